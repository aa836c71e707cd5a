//! Input: three bytes that choose an encoding, then `|secret|text`.

#![no_main]

#[path = "../../src/scrub/mod.rs"]
mod scrub;
#[path = "../../src/secret.rs"]
mod secret;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};
use scrub::Scrubber;
use secret::Secret;
use serde_json::{Value, json};

const MARKER: &str = "[redacted:s]";

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[first, second, third, b'|', ref rest @ ..] = input else {
        return;
    };
    let Some(bar) = rest.iter().position(|&byte| byte == b'|') else {
        return;
    };
    let (Ok(value), bytes) = (str::from_utf8(&rest[..bar]), &rest[bar + 1..]) else {
        return;
    };
    let scrubber = Scrubber::default();
    let accepted = scrubber.add("s", &Secret::new(value.into())).is_ok();

    // No bytes make it panic, and JSON keeps its structure.
    scrubber.tail(bytes);
    let scrubbed = scrubber.json(bytes.to_vec().into());
    if let Ok(before) = serde_json::from_slice::<Value>(bytes) {
        let after: Value = serde_json::from_slice(&scrubbed).expect("valid JSON");
        assert_eq!(
            before.as_array().map(Vec::len),
            after.as_array().map(Vec::len)
        );
    }
    if !accepted {
        return;
    }

    // Wherever the secret is put, and however it is encoded, it is found.
    let text = String::from_utf8_lossy(bytes);
    let (before, after) = text.split_at(text.floor_char_boundary(usize::from(first) * 3));
    let shown = if first % 4 == 0 {
        let alphabet = if first % 8 == 0 { STANDARD } else { URL_SAFE };
        let digits = alphabet.encode([before, value, after].concat());
        let lines = digits
            .as_bytes()
            .chunks(64)
            .map(|line| str::from_utf8(line).unwrap());
        escape(&lines.collect::<Vec<_>>().join("\r\n"), second)
    } else {
        [before, &escape(value, second), after].concat()
    };
    let shown = escape(&shown, third);
    assert!(
        scrubber.text(shown.as_bytes()).contains(MARKER),
        "{value:?} in {shown:?}"
    );

    let message = scrubber.json(json!([shown]).to_string().into());
    let [left]: [String; 1] = serde_json::from_slice(&message).expect("valid JSON");
    assert!(
        left.split(MARKER).all(|piece| !piece.contains(value)),
        "{value:?} in {left:?}"
    );
});

/// One layer of JSON or percent escapes, with a needless one every few characters.
fn escape(text: &str, choice: u8) -> String {
    let spell = |(at, c): (usize, char)| {
        let needless = at % usize::from(choice / 4 + 1) == 0 && choice < 192;
        let plain = c.to_string();
        match choice % 4 {
            0 => plain,
            1 if needless => plain
                .encode_utf16()
                .map(|unit| format!("\\u{unit:04x}"))
                .collect(),
            1 if c == '/' => "\\/".into(),
            1 => {
                let quoted = json!(plain).to_string();
                quoted[1..quoted.len() - 1].into()
            }
            _ if c.is_ascii_alphanumeric() && !needless => plain,
            2 if c == ' ' => "+".into(),
            2 => plain.bytes().map(|byte| format!("%{byte:02x}")).collect(),
            _ => plain.bytes().map(|byte| format!("%{byte:02X}")).collect(),
        }
    };
    text.chars().enumerate().map(spell).collect()
}
