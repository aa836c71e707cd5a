//! Input: a line limit (odd if the handshake is over), a chunk size and a server's stdout.

#![no_main]

#[path = "../../src/wire/mod.rs"]
mod wire;

use serde::de::IgnoredAny;
use wire::lines::{Item, Lines};

const CLEAN: &str = r#"{"jsonrpc":"2.0","id":7,"result":{}}"#;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let &[longest, chunk, ref noise @ ..] = input else {
        return;
    };
    let stdout = [noise, b"\n", CLEAN.as_bytes(), b"\n"].concat();
    let read = |chunk: usize| {
        let mut lines = Lines::new(CLEAN.len() + usize::from(longest) * 4, 16);
        if longest % 2 == 1 {
            lines.end_handshake();
        }
        let mut items = Vec::new();
        for chunk in stdout.chunks(chunk) {
            lines.buffer().extend_from_slice(chunk);
            items.extend(std::iter::from_fn(|| lines.next()).map(describe));
        }
        items
    };
    let whole = read(usize::MAX);
    assert_eq!(
        read(usize::from(chunk % 64) + 1),
        whole,
        "the cuts made a difference"
    );
    assert_eq!(whole.last().unwrap(), CLEAN, "noise cost a clean line");
});

fn describe(item: Item) -> String {
    let Item::Message(message) = item else {
        return format!("{item:?}");
    };
    let text = str::from_utf8(message.bytes()).expect("UTF-8");
    serde_json::from_str::<IgnoredAny>(text).expect("valid JSON");
    assert!(!text.contains(['\r', '\n']));
    text.into()
}
