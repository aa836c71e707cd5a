//! Puts markers in the place of what was found.

use std::ops::Range;

use super::search::Span;

/// `text` from the character at `from` on.
pub(super) fn text(text: &[u8], from: usize, spans: &[Span]) -> String {
    let mut done = if from == 0 {
        0
    } else {
        past_character(text, from.min(text.len()))
    };
    let mut out = String::with_capacity(text.len() - done);
    for span in spans {
        if span.end > done {
            out += &String::from_utf8_lossy(&text[done..span.start.max(done)]);
            out += span.marker;
            done = span.end;
        }
    }
    out + &String::from_utf8_lossy(&text[done..])
}

/// Changes only the insides of strings, and numbers, which become strings. So the result has the
/// structure of `message` even where a span runs across that structure.
pub(super) fn json(message: &[u8], spans: &[Span]) -> Vec<u8> {
    let mut edit = Edit {
        message,
        out: Vec::with_capacity(message.len()),
        done: 0,
    };
    let (mut at, mut spans) = (0, spans);
    while let (Some(&byte), Some(span)) = (message.get(at), spans.first()) {
        if span.end <= at {
            spans = &spans[1..];
        } else if byte == b'"' {
            let inside = at + 1..closing_quote(message, at + 1);
            at = inside.end + 1;
            edit.string(inside, spans);
        } else {
            let length = message[at..].iter().take_while(|&&b| is_bare(b)).count();
            let word = at..at + length;
            let is_fixed = matches!(&message[word.clone()], b"" | b"true" | b"false" | b"null");
            if span.start < word.end && !is_fixed {
                edit.replace(word, &["\"", span.marker, "\""]);
            }
            at += length.max(1);
        }
    }
    edit.out.extend_from_slice(&message[edit.done..]);
    edit.out
}

struct Edit<'a> {
    message: &'a [u8],
    out: Vec<u8>,
    /// `out` stands for the message up to here.
    done: usize,
}

impl Edit<'_> {
    fn replace(&mut self, old: Range<usize>, new: &[&str]) {
        self.out
            .extend_from_slice(&self.message[self.done..old.start]);
        new.iter()
            .for_each(|text| self.out.extend_from_slice(text.as_bytes()));
        self.done = old.end;
    }

    /// Replaces whole characters only: half an escape would not be JSON.
    fn string(&mut self, inside: Range<usize>, spans: &[Span]) {
        let text = &self.message[..inside.end];
        let mut at = inside.start;
        for span in spans.iter().take_while(|span| span.start < inside.end) {
            let start = character_around(text, at, span.start.max(at)).start;
            let last = span.end.min(inside.end) - 1;
            if start <= last {
                at = character_around(text, start, last).end;
                self.replace(start..at, &[span.marker]);
            }
        }
    }
}

fn is_bare(byte: u8) -> bool {
    !byte.is_ascii_whitespace() && !b"\"{}[],:".contains(&byte)
}

fn closing_quote(message: &[u8], start: usize) -> usize {
    let mut quotes = memchr::memchr_iter(b'"', &message[start..]).map(|at| start + at);
    let backslashes = |at: usize| {
        message[start..at]
            .iter()
            .rev()
            .take_while(|&&b| b == b'\\')
            .count()
    };
    quotes
        .find(|&at| backslashes(at) % 2 == 0)
        .unwrap_or(message.len())
}

/// The character or escape of a JSON string that `target` lies in. One starts at `from`.
fn character_around(text: &[u8], mut from: usize, target: usize) -> Range<usize> {
    while let Some(ahead) = text
        .get(from..=target)
        .and_then(|t| memchr::memchr(b'\\', t))
    {
        let start = from + ahead;
        let length = match text[start..] {
            [
                _,
                b'u',
                b'd' | b'D',
                b'8' | b'9' | b'a' | b'b' | b'A' | b'B',
                _,
                _,
                b'\\',
                b'u',
                ..,
            ] => 12,
            [_, b'u', ..] => 6,
            _ => 2,
        };
        from = text.len().min(start + length);
        if from > target {
            return start..from;
        }
    }
    let start = (from..=target).rfind(|&at| !text.get(at).is_some_and(continues));
    start.unwrap_or(from)..past_character(text, text.len().min(target + 1))
}

fn past_character(text: &[u8], at: usize) -> usize {
    at + text[at..]
        .iter()
        .take(3)
        .take_while(|b| continues(b))
        .count()
}

fn continues(byte: &u8) -> bool {
    byte & 0xc0 == 0x80
}
