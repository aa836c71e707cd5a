//! Input: a pattern, a line end and a text. The matcher must agree with the textbook one.

#![no_main]

#[path = "../../src/plan/pattern.rs"]
mod pattern;

use pattern::Pattern;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let Some((source, text)) = input.split_once('\n') else {
        return;
    };
    let pattern = Pattern::new(source);
    let matched = pattern.matches(text);
    if pattern.is_literal() {
        assert_eq!(matched, source == text);
    }
    assert!(matched || !pattern.matches_everything());
    let (source, text): (Vec<_>, Vec<_>) = (source.chars().collect(), text.chars().collect());
    if source.len() * text.len() < 10_000
        && let Some(expected) = textbook(&source, &text)
    {
        assert_eq!(matched, expected);
    }
});

/// `None` for a `!` after a backward range, where Python has a quirk that unit tests cover.
fn textbook(mut source: &[char], text: &[char]) -> Option<bool> {
    // Whether the pattern so far can match each prefix of the text.
    let mut reached = vec![false; text.len() + 1];
    reached[0] = true;
    while let [first, rest @ ..] = source {
        source = rest;
        if *first == '*' {
            (1..reached.len()).for_each(|at| reached[at] |= reached[at - 1]);
            continue;
        }
        let (mut negated, mut ranges) = (false, vec![*first..=*first]);
        let bang = usize::from(rest.first() == Some(&'!'));
        if *first == '?' {
            (negated, ranges) = (true, Vec::new());
        } else if *first == '['
            && let Some(close) = (bang + 1..rest.len()).find(|&at| rest[at] == ']')
        {
            (negated, ranges, source) = (bang == 1, Vec::new(), &rest[close + 1..]);
            let mut at = bang;
            while at < close {
                let last = if at + 2 < close && rest[at + 1] == '-' {
                    at + 2
                } else {
                    at
                };
                if rest[at] == '!' && !negated && ranges.iter().all(|range| range.is_empty()) {
                    return None;
                }
                ranges.push(rest[at]..=rest[last]);
                at = last + 1;
            }
        }
        for (at, c) in text.iter().enumerate().rev() {
            reached[at + 1] = reached[at] && ranges.iter().any(|r| r.contains(c)) != negated;
        }
        reached[0] = false;
    }
    reached.pop()
}
