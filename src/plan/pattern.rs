//! Patterns as Python's `fnmatchcase` reads them: `*`, `?`, `[a-z]` and `[!a]`, by character,
//! with no escapes and no braces.
//!
//! The pieces between stars have a fixed length, so each can take its leftmost place and no choice
//! is ever undone: matching is linear in the text and allocates nothing.

/// A compiled pattern. Every string is one.
#[derive(Debug, Clone)]
pub(crate) struct Pattern {
    head: Piece,
    /// What follows each run of stars.
    rest: Vec<Piece>,
}

#[derive(Debug, Clone, Default)]
struct Piece(Vec<Atom>);

#[derive(Debug, Clone)]
enum Atom {
    Text(String),
    /// One character. `?` is the negated empty set.
    Set {
        negated: bool,
        ranges: Vec<(char, char)>,
    },
}

impl Pattern {
    pub(crate) fn new(source: &str) -> Self {
        let mut pattern = Self {
            head: Piece::default(),
            rest: Vec::new(),
        };
        // Once one `[` finds no `]`, none will: remembering that keeps compiling linear too.
        let mut may_close = true;
        let mut chars = source.chars();
        while let Some(c) = chars.next() {
            if c == '*' {
                if pattern.rest.last().is_none_or(|piece| !piece.0.is_empty()) {
                    pattern.rest.push(Piece::default());
                }
                continue;
            }
            let piece = pattern.rest.last_mut().unwrap_or(&mut pattern.head);
            if c == '?' {
                piece.0.push(Atom::Set {
                    negated: true,
                    ranges: Vec::new(),
                });
                continue;
            }
            if c == '[' && may_close {
                if let Some((set, after)) = set(chars.as_str()) {
                    piece.0.push(set);
                    chars = after.chars();
                    continue;
                }
                may_close = false;
            }
            match piece.0.last_mut() {
                Some(Atom::Text(text)) => text.push(c),
                _ => piece.0.push(Atom::Text(c.into())),
            }
        }
        pattern
    }

    pub(crate) fn matches(&self, text: &str) -> bool {
        let Some(text) = self.head.strip_front(text) else {
            return false;
        };
        let Some((tail, middle)) = self.rest.split_last() else {
            return text.is_empty();
        };
        tail.strip_back(text)
            .and_then(|text| {
                middle
                    .iter()
                    .try_fold(text, |text, piece| piece.skip_past(text))
            })
            .is_some()
    }

    /// A text that it matches, with `any` wherever that will do.
    pub(crate) fn example(&self, any: char) -> String {
        let spell = |atom: &Atom| match atom {
            Atom::Text(text) => text.clone(),
            Atom::Set { negated, ranges } => {
                let member = ranges.last().filter(|_| !negated);
                member.map_or(any, |&(_, high)| high).into()
            }
        };
        let pieces = std::iter::once(&self.head).chain(&self.rest);
        let pieces = pieces.map(|piece| piece.0.iter().map(spell).collect::<String>());
        pieces.collect::<Vec<_>>().join(&any.to_string())
    }

    /// It matches its own text and nothing else.
    pub(crate) fn is_literal(&self) -> bool {
        self.rest.is_empty() && matches!(self.head.0.as_slice(), [] | [Atom::Text(_)])
    }

    /// It is nothing but stars.
    pub(crate) fn matches_everything(&self) -> bool {
        self.head.0.is_empty() && matches!(self.rest.as_slice(), [tail] if tail.0.is_empty())
    }
}

/// Reads a set from the text after a `[`, and returns it with the text after its `]`.
fn set(text: &str) -> Option<(Atom, &str)> {
    let mut negated = text.starts_with('!');
    let text = text.strip_prefix('!').unwrap_or(text);
    let (close, _) = text.char_indices().skip(1).find(|&(_, c)| c == ']')?;
    let (body, after) = text.split_at(close);

    let body: Vec<char> = body.chars().collect();
    let mut body = body.as_slice();
    let mut ranges = Vec::new();
    loop {
        let (low, high, is_range, rest) = match *body {
            [low, '-', high, ref rest @ ..] => (low, high, true, rest),
            [only, ref rest @ ..] => (only, only, false, rest),
            [] => break,
        };
        body = rest;
        if low > high {
            continue;
        }
        // Python drops backward ranges before it looks for `!`, so `[b-a!x]` is `[!x]`.
        if low == '!' && !negated && ranges.is_empty() {
            negated = true;
            if is_range {
                ranges.extend([('-', '-'), (high, high)]);
            }
        } else {
            ranges.push((low, high));
        }
    }
    Some((Atom::Set { negated, ranges }, after.get(1..)?))
}

impl Piece {
    fn strip_front<'a>(&self, text: &'a str) -> Option<&'a str> {
        self.0.iter().try_fold(text, |text, atom| match atom {
            Atom::Text(literal) => text.strip_prefix(literal.as_str()),
            Atom::Set { negated, ranges } => text.strip_prefix(|c| within(ranges, c) != *negated),
        })
    }

    fn strip_back<'a>(&self, text: &'a str) -> Option<&'a str> {
        self.0.iter().try_rfold(text, |text, atom| match atom {
            Atom::Text(literal) => text.strip_suffix(literal.as_str()),
            Atom::Set { negated, ranges } => text.strip_suffix(|c| within(ranges, c) != *negated),
        })
    }

    /// The text after this piece's leftmost match.
    fn skip_past<'a>(&self, text: &'a str) -> Option<&'a str> {
        if let [Atom::Text(literal)] = self.0.as_slice() {
            return text.split_once(literal.as_str()).map(|(_, after)| after);
        }
        text.char_indices()
            .find_map(|(start, _)| self.strip_front(text.get(start..)?))
    }
}

fn within(ranges: &[(char, char)], c: char) -> bool {
    ranges.iter().any(|&(low, high)| (low..=high).contains(&c))
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    /// Each expected value is what Python 3.12's `fnmatchcase` returns.
    #[test]
    fn agrees_with_fnmatchcase() {
        for (pattern, text, expected) in [
            ("", "", true),
            ("*", "", true),
            ("**", "a/b\nc", true),
            ("get_*", "Get_x", false),
            ("gr??e", "größe", true),
            ("a*a", "a", false),
            ("*ab*ab", "abab", true),
            ("*a?c*d", "aabcabd", true),
            ("{a,b}", "a", false),
            ("a\\*", "a\\b", true),
            ("a\\*", "a*", false),
            ("odd[1", "odd[1", true),
            ("odd[1]", "odd[1]", false),
            ("odd[[]1]", "odd[1]", true),
            ("[]x]", "]", true),
            ("[]", "[]", true),
            ("[!]", "[!]", true),
            ("[!]]", "a", true),
            ("[^g]", "^", true),
            ("[^g]", "a", false),
            ("[a-]", "-", true),
            ("[a-c-e]", "d", false),
            ("[a-c-e]", "-", true),
            ("[z-a]", "m", false),
            ("[!z-a]", "m", true),
            ("[b-a!x]", "y", true),
            ("[*]", "x", false),
        ] {
            let found = Pattern::new(pattern).matches(text);
            assert_eq!(found, expected, "{pattern:?} on {text:?}");
        }
    }

    #[test]
    fn input_that_makes_backtracking_explode_is_answered() {
        let text = "a".repeat(100_000);
        assert!(!Pattern::new(&format!("{}*b*", "*a?".repeat(200))).matches(&text));
        let brackets = "[".repeat(100_000);
        assert!(Pattern::new(&brackets).matches(&brackets));
    }
}
