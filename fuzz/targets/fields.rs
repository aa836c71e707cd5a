//! Input: a query, a form or a JSON body. The value may go only where its field held `PH`.

#![no_main]

#[path = "../../src/egress/ways/fields.rs"]
mod fields;

use fields::Format;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    const VALUE: &str = "a&b=\"c\"";
    for format in [Format::Query, Format::Form, Format::Json] {
        let Some(filled) = format.fill(input, "key", "PH", VALUE) else {
            continue;
        };
        let (before, after) = (format.fields(input), format.fields(&filled));
        assert_eq!(before.len(), after.len());
        for (before, after) in before.iter().zip(&after) {
            assert_eq!(before.name, after.name);
            let is_its = before.name == b"key" && before.value == b"PH";
            assert!(is_its || before.value == after.value || before.value.contains(&b'&'));
            assert!(!is_its || after.value == VALUE.as_bytes());
        }
    }
});
