//! The values that `audit_arguments` puts into a call's records.

use serde_json::{Map, Value};

use super::restrict::{UNCLEAR, joined};
use crate::plan::values_at;
use crate::scrub::Scrubber;
use crate::wire::Json;

/// How much of one value is kept.
const VALUE_BYTES: usize = 1024;
/// A value that could nest deeper is kept as text, so that any reader can parse the record.
const NESTING: usize = 32;

/// `None` if the call has none of them.
pub(super) fn arguments(
    names: &[String],
    arguments: Json<'_>,
    scrubber: &Scrubber,
) -> Option<Value> {
    let given = names.iter().filter_map(|name| {
        let value = match values_at(arguments, name) {
            Ok(found) => joined(&found)?,
            Err(_) => UNCLEAR.into(),
        };
        Some((name.clone(), capped(value, scrubber)))
    });
    let given = Map::from_iter(given);
    (!given.is_empty()).then(|| given.into())
}

/// It is scrubbed first, since the cut must not split a secret.
fn capped(value: Vec<u8>, scrubber: &Scrubber) -> Value {
    let scrubbed = scrubber.json(value.into());
    let written = String::from_utf8_lossy(&scrubbed);
    if written.len() <= VALUE_BYTES
        && written.matches(['[', '{']).count() <= NESTING
        && let Ok(value) = serde_json::from_str::<Value>(&written)
        && value
            .as_number()
            .is_none_or(|number| *number.to_string() == *written)
    {
        return value;
    }
    let text = Json::new(written.as_bytes()).string();
    let text = text.as_deref().unwrap_or(&written);
    let kept = &text[..text.floor_char_boundary(VALUE_BYTES)];
    let more = if kept.len() < text.len() { "…" } else { "" };
    format!("{kept}{more}").into()
}
