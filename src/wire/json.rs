//! Looks into valid JSON, and changes one member of it, leaving every other byte alone.

use std::borrow::Cow;
use std::ops::Range;

use super::scan::{Level, Rules, scan};

/// A valid JSON value, or nothing. Looking into what is not there gives nothing again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Json<'a>(&'a [u8]);

impl<'a> Json<'a> {
    /// `valid` must be one JSON value with no white space around it.
    pub(crate) fn new(valid: &'a [u8]) -> Self {
        Self(valid)
    }

    /// `None` unless the text is one JSON value in UTF-8, no deeper than this and with no repeated key.
    pub(crate) fn strict(text: &'a [u8], nesting: usize) -> Option<Self> {
        let unique_keys = true;
        let value = scan(
            text,
            Rules {
                nesting,
                unique_keys,
            },
            |_, _| (),
        )
        .ok()?
        .value;
        let is_all = text[value.end..].trim_ascii().is_empty() && str::from_utf8(text).is_ok();
        is_all.then(|| Self(&text[value]))
    }

    pub(crate) fn raw(self) -> &'a [u8] {
        self.0
    }

    /// It is there and is not `null`.
    pub(crate) fn exists(self) -> bool {
        !matches!(self.0, b"" | b"null")
    }

    pub(crate) fn is_object(self) -> bool {
        self.0.starts_with(b"{")
    }

    pub(crate) fn is_true(self) -> bool {
        self.0 == b"true"
    }

    pub(crate) fn is_number(self) -> bool {
        matches!(self.0.first(), Some(b'-' | b'0'..=b'9'))
    }

    /// `None` also for a string with half a surrogate pair, which parsers read differently.
    pub(crate) fn string(self) -> Option<Cow<'a, str>> {
        match self.0 {
            [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => {
                std::str::from_utf8(inner).ok().map(Cow::Borrowed)
            }
            [b'"', ..] => serde_json::from_slice(self.0).ok().map(Cow::Owned),
            _ => None,
        }
    }

    /// Whether it is this string, which must need no escapes.
    pub(crate) fn is(self, text: &str) -> bool {
        match self.0 {
            [b'"', inner @ .., b'"'] if inner.len() <= text.len() => inner == text.as_bytes(),
            [b'"', ..] => self.0.contains(&b'\\') && self.string().is_some_and(|own| own == text),
            _ => false,
        }
    }

    /// A whole number, also as `7.0` or `"7"`: servers echo ids through their own types.
    pub(crate) fn integer(self) -> Option<u64> {
        let text = std::str::from_utf8(self.0).ok()?.trim_matches('"');
        text.strip_suffix(".0").unwrap_or(text).parse().ok()
    }

    /// The last member of that name, as most parsers choose.
    #[inline]
    pub(crate) fn get(self, key: &str) -> Self {
        if !self.is_object() {
            return Self::default();
        }
        self.place_of(key)
            .map_or_else(Self::default, |place| Self(&self.0[place]))
    }

    pub(crate) fn members(self) -> Vec<(Cow<'a, [u8]>, Self)> {
        let mut members = Vec::new();
        self.each(b"{", |level, value| {
            members.push((level.key.clone(), Self(&self.0[value])))
        });
        members
    }

    pub(crate) fn items(self) -> Vec<Self> {
        let mut items = Vec::new();
        self.each(b"[", |_, value| items.push(Self(&self.0[value])));
        items
    }

    /// This object with the member at `path` set to `value`. Missing objects are made.
    pub(crate) fn with(self, path: &[&str], value: &[u8]) -> Vec<u8> {
        let [key, rest @ ..] = path else {
            return value.to_vec();
        };
        if let Some(place) = self.place_of(key) {
            let inner = Self(&self.0[place.clone()]).with(rest, value);
            return [&self.0[..place.start], &inner, &self.0[place.end..]].concat();
        }
        let (open, comma): (&[u8], &[u8]) = match self.0 {
            [b'{', inner @ .., b'}'] if !inner.trim_ascii().is_empty() => {
                (&self.0[..=inner.len()], b",")
            }
            _ => (b"{", b""),
        };
        let inner = Self::default().with(rest, value);
        [open, comma, quote(key).as_bytes(), b":", &inner, b"}"].concat()
    }

    /// This object with only the members whose key passes.
    pub(crate) fn retain(self, keep: impl Fn(&[u8]) -> bool) -> Vec<u8> {
        let mut kept = Vec::new();
        self.each(b"{", |level, value| {
            if keep(&level.key) {
                kept.push([level.quoted, b":", &self.0[value]].concat());
            }
        });
        [b"{", &kept.join(&b',')[..], b"}"].concat()
    }

    pub(crate) fn array(items: impl IntoIterator<Item = Self>) -> Vec<u8> {
        let items: Vec<&[u8]> = items.into_iter().map(Self::raw).collect();
        [b"[", &items.join(&b',')[..], b"]"].concat()
    }

    fn place_of(self, wanted: &str) -> Option<Range<usize>> {
        let mut place = None;
        self.each(b"{", |level, value| {
            if *level.key == *wanted.as_bytes() {
                place = Some(value);
            }
        });
        place
    }

    fn each(self, opener: &[u8], mut visit: impl FnMut(&Level<'a>, Range<usize>)) {
        if self.0.starts_with(opener) {
            let rules = Rules {
                nesting: usize::MAX,
                unique_keys: false,
            };
            let _ = scan(self.0, rules, |path, value| {
                if let [only] = path {
                    visit(only, value);
                }
            });
        }
    }
}

/// `text` as a JSON string.
pub(crate) fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(text: &str, path: &[&str]) -> String {
        String::from_utf8(Json::new(text.as_bytes()).with(path, b"7")).unwrap()
    }

    #[test]
    fn an_edit_leaves_every_other_byte_alone() {
        assert_eq!(
            with(r#"{"9":1.10, "a" : [1] }"#, &["a"]),
            r#"{"9":1.10, "a" : 7 }"#
        );
        assert_eq!(
            with(r#"{"\u0061":{"x":1e3}}"#, &["a", "b"]),
            r#"{"\u0061":{"x":1e3,"b":7}}"#
        );
        assert_eq!(with("{ }", &["a", "b"]), r#"{"a":{"b":7}}"#);
        assert_eq!(with(r#"{"a":null}"#, &["a", "b"]), r#"{"a":{"b":7}}"#);
    }

    #[test]
    fn only_direct_members_are_found() {
        let json = Json::new(br#"{"x":{"a":1},"b":[{"a":2},3]}"#);
        assert!(!json.get("a").exists());
        assert_eq!(
            json.get("b").items(),
            [Json::new(br#"{"a":2}"#), Json::new(b"3")]
        );
        assert_eq!(json.retain(|key| key != b"b"), br#"{"x":{"a":1}}"#);
    }
}
