//! Finds cards by words, ignoring case.

use std::collections::BTreeMap;

const SNIPPET_CHARS: usize = 160;
const CHARS_BEFORE_MATCH: usize = 40;

pub(super) struct Match<'a> {
    pub key: &'a str,
    content: &'a str,
    /// Where the first word is in the folded content.
    at: usize,
}

/// Cards whose key alone matches come first; otherwise they are in order of key.
pub(super) fn cards<'a>(cards: &'a BTreeMap<String, String>, query: &str) -> Vec<Match<'a>> {
    let query = folded(query);
    let words: Vec<_> = query.split_whitespace().collect();
    let (mut by_key, mut by_content) = (Vec::new(), Vec::new());
    for (key, content) in cards {
        let (name, text) = (folded(key), folded(content));
        let list = if words.iter().all(|word| name.contains(word)) {
            &mut by_key
        } else if words
            .iter()
            .all(|word| name.contains(word) || text.contains(word))
        {
            &mut by_content
        } else {
            continue;
        };
        let at = words.iter().find_map(|word| text.find(word)).unwrap_or(0);
        list.push(Match { key, content, at });
    }
    by_key.append(&mut by_content);
    by_key
}

impl Match<'_> {
    pub(super) fn snippet(&self) -> String {
        // Folding changes lengths, so the place is found again character by character.
        let mut bytes = 0;
        let before = self.content.chars().take_while(|&c| {
            bytes += fold(c).map(char::len_utf8).sum::<usize>();
            bytes <= self.at
        });
        let skipped = before.count().saturating_sub(CHARS_BEFORE_MATCH);
        let mut rest = self.content.chars().skip(skipped);
        let shown: String = rest.by_ref().take(SNIPPET_CHARS).collect();
        let mark = |cut: bool| if cut { "…" } else { "" };
        format!(
            "{}{shown}{}",
            mark(skipped > 0),
            mark(rest.next().is_some())
        )
    }
}

fn folded(text: &str) -> String {
    if text.is_ascii() {
        text.to_ascii_lowercase()
    } else {
        text.chars().flat_map(fold).collect()
    }
}

/// Through upper case, so that `ß` is `ss` and both forms of sigma are one.
fn fold(c: char) -> impl Iterator<Item = char> {
    c.to_lowercase()
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
}
