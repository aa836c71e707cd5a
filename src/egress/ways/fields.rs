//! The top-level fields of a query, a form or a JSON object, and where their values stand.
//!
//! The fuzz target includes this file by path, so it imports nothing from the crate.

use std::collections::BTreeMap;
use std::ops::Range;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use serde_json::value::RawValue;

/// All but RFC 3986's unreserved characters.
const ENCODED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Format {
    Query,
    Form,
    Json,
}

#[derive(Debug, PartialEq)]
pub(super) struct Field {
    pub name: Vec<u8>,
    /// Decoded. In JSON, anything but a string stays as it is written.
    pub value: Vec<u8>,
    /// Where the value is written.
    pub place: Range<usize>,
}

impl Format {
    /// In the order of the text. None if the text is not plainly of this format.
    pub(super) fn fields(self, text: &[u8]) -> Vec<Field> {
        // Some APIs read JSON or XML whatever the `Content-Type`, and would find the value in the
        // middle of a string that only we took for a form.
        let is_foreign = |byte: &u8| b"\"<>{}\r\n".contains(byte);
        match self {
            Self::Json => members(text),
            Self::Form if text.iter().any(is_foreign) => Vec::new(),
            Self::Form | Self::Query => pairs(text),
        }
    }

    /// A value as it is written in a field's place.
    pub(super) fn encode(self, value: &str) -> String {
        match self {
            Self::Json => serde_json::Value::from(value).to_string(),
            Self::Form | Self::Query => utf8_percent_encode(value, ENCODED).to_string(),
        }
    }

    /// The text with `value` in each field called `name` that holds `placeholder` and nothing else.
    /// `None` if there is no such field.
    pub(super) fn fill(
        self,
        text: &[u8],
        name: &str,
        placeholder: &str,
        value: &str,
    ) -> Option<Vec<u8>> {
        let mut fields = self.fields(text);
        fields
            .retain(|field| field.name == name.as_bytes() && field.value == placeholder.as_bytes());
        let mut filled = text.to_vec();
        for field in fields.iter().rev() {
            filled.splice(field.place.clone(), self.encode(value).into_bytes());
        }
        if self == Self::Json {
            // An API that reads a form whatever the `Content-Type` must find no field in a string.
            let pieces = Vec::from_iter(filled.split(|&byte| byte == b'&'));
            filled = pieces.join(&b"\\u0026"[..]);
        }
        (!fields.is_empty()).then_some(filled)
    }
}

fn pairs(text: &[u8]) -> Vec<Field> {
    let decode = |encoded: &[u8]| {
        let spaced = encoded.iter().map(|&b| if b == b'+' { b' ' } else { b });
        Vec::from_iter(percent_decode(&Vec::from_iter(spaced)))
    };
    let pair = |pair: &[u8]| {
        let (name, rest) = pair.split_at(pair.iter().position(|&byte| byte == b'=')?);
        Some(Field {
            name: decode(name),
            value: decode(&rest[1..]),
            place: place(text, &rest[1..]),
        })
    };
    text.split(|&byte| byte == b'&').filter_map(pair).collect()
}

/// Of a repeated key the last counts, as for most parsers.
fn members(text: &[u8]) -> Vec<Field> {
    let object: BTreeMap<String, &RawValue> = serde_json::from_slice(text).unwrap_or_default();
    let member = |(name, written): (String, &RawValue)| {
        let string = serde_json::from_str::<String>(written.get());
        Field {
            name: name.into(),
            value: string.unwrap_or_else(|_| written.get().into()).into(),
            place: place(text, written.get().as_bytes()),
        }
    };
    let mut fields = Vec::from_iter(object.into_iter().map(member));
    fields.sort_by_key(|field| field.place.start);
    fields
}

/// Where `part`, which is a slice of `whole`, stands in it.
fn place(whole: &[u8], part: &[u8]) -> Range<usize> {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    start..start + part.len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;

    use super::*;

    const VALUE: &str = "s3&c=r\"e+t";

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000, rng_seed: RngSeed::Fixed(13), failure_persistence: None,
            ..ProptestConfig::default()
        })]

        /// The `url` crate's reading is the reference.
        #[test]
        fn in_a_form_only_the_field_changes(text in "(key|k%65y|q|=|&|;|PH|%50H|%26|\\+|&key=PH){0,9}") {
            let read = |text: &[u8]| Vec::from_iter(url::form_urlencoded::parse(text).into_owned());
            let mut expected = read(text.as_bytes());
            let mut fields = expected.iter_mut().filter(|(name, value)| name == "key" && value == "PH");
            let count = fields.by_ref().map(|(_, value)| *value = VALUE.into()).count();
            let filled = Format::Form.fill(text.as_bytes(), "key", "PH", VALUE);
            prop_assert_eq!(filled.as_deref().map(read), (count > 0).then_some(expected));
        }

        #[test]
        fn in_json_only_the_field_changes(
            members in prop::collection::vec(
                r#""(key|k\\u0065y|q)" ?:("PH"|"\\u0050H"|"PH&a="|\["PH"\]|\{"key":"PH"\}|"\\",\\"key\\":\\"PH")"#,
                0..4,
            ),
        ) {
            let text = format!(" {{{}}}\n", members.join(","));
            let mut expected: Value = serde_json::from_str(&text).unwrap();
            let is_there = expected["key"] == "PH";
            expected["key"] = VALUE.into();
            let filled = Format::Json.fill(text.as_bytes(), "key", "PH", VALUE);
            prop_assert!(!filled.iter().flatten().any(|&byte| byte == b'&'));
            let filled = filled.map(|text| serde_json::from_slice::<Value>(&text).unwrap());
            prop_assert_eq!(filled, is_there.then_some(expected));
        }
    }
}
