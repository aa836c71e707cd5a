//! What a server said, for an error message.

use serde_json::Value;

/// The server's words are quoted whole or not at all: a cut could hide a secret from the scrubber.
const QUOTE_BYTES: usize = 400;
/// Where web frameworks and gateways put the text of an error.
const PLACES: [&str; 5] = [
    "/error/message",
    "/error_description",
    "/message",
    "/detail",
    "/error",
];

pub(super) fn quote(bytes: &[u8]) -> Option<String> {
    let text = str::from_utf8(bytes).ok()?.trim();
    let fit = (1..=QUOTE_BYTES).contains(&text.len()) && !text.starts_with('<');
    fit.then(|| text.to_owned())
}

/// A short body, or else the error's text in a long one.
pub(super) fn of_body(body: &[u8]) -> Option<String> {
    quote(body).or_else(|| {
        let small = Some(body).filter(|body| body.len() <= 64 << 10)?;
        let json: Value = serde_json::from_slice(small).ok()?;
        (PLACES.iter()).find_map(|place| quote(json.pointer(place)?.as_str()?.as_bytes()))
    })
}
