//! Input: one message. The gate must read in it what serde_json reads.

#![no_main]

#[path = "../../src/wire/mod.rs"]
mod wire;

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use wire::{Field, Invalid, Json, Kind, Message};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let strict = Message::from_client(Bytes::copy_from_slice(input), 100);
    let lenient = Message::from_server(Bytes::copy_from_slice(input), 100);
    assert!(strict.is_err() || lenient.is_ok());

    let is_json =
        str::from_utf8(input).is_ok() && serde_json::from_slice::<IgnoredAny>(input).is_ok();
    match &lenient {
        Err(Invalid::TooDeep(_)) => {}
        Err(Invalid::Syntax(_) | Invalid::Unfinished) => assert!(!is_json),
        _ => assert!(is_json),
    }
    let Ok(message) = lenient else { return };
    assert!(!message.bytes().contains(&b'\n') && !message.bytes().contains(&b'\r'));

    // Valid JSON may still be beyond a `Value`: half a surrogate pair, or a huge number.
    let Ok(mut value) = serde_json::from_slice::<Value>(input) else {
        return;
    };
    assert_eq!(read(message.json()), value);
    assert_eq!(read(message.id()), value["id"]);
    assert_eq!(read(message.result()), value["result"]);
    assert_eq!(message.method(), value["method"].as_str().unwrap_or(""));
    assert_eq!(
        message.kind() == Kind::Response,
        value.get("method").is_none()
    );
    if strict.is_ok() && message.kind() != Kind::Response {
        assert_eq!(read(message.field(Field::Name)), value["params"]["name"]);
        assert_eq!(
            read(message.field(Field::Arguments)),
            value["params"]["arguments"]
        );
        assert_eq!(read(message.params().get("uri")), value["params"]["uri"]);
    }
    if message.id().exists() {
        value["id"] = json!(77);
        assert_eq!(
            read(Json::new(&message.replacing([(message.id(), b"77")]))),
            value
        );
    }
});

fn read(json: Json<'_>) -> Value {
    match json.raw() {
        [] => Value::Null,
        raw => serde_json::from_slice(raw).expect("a whole value"),
    }
}
