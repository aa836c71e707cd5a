//! A tool's definition as `valet.lock` has it.

use bytes::Bytes;
use serde_json::Value;

use crate::scrub::Scrubber;
use crate::text::sha256;

/// All of it is scrubbed, since the lock is shared.
#[derive(Clone)]
pub(crate) struct Pinned {
    pub name: String,
    /// With sorted keys, since servers keep neither their order nor the spacing stable.
    pub definition: Value,
    pub digest: String,
}

impl Pinned {
    /// `json` is a live definition or a stored one. Both go through here, so a lock still holds
    /// when a later release scrubs more.
    pub(crate) fn new(name: &str, json: Bytes, scrubber: &Scrubber) -> Self {
        let scrubber = scrubber.for_pins();
        let text = scrubber.json(json);
        let as_text = |_| Value::from(String::from_utf8_lossy(&text));
        let mut definition = serde_json::from_slice(&text).unwrap_or_else(as_text);
        definition.sort_all_objects();
        Self {
            name: scrubber.text(name.as_bytes()),
            digest: sha256(definition.to_string().as_bytes()),
            definition,
        }
    }
}

/// For each pinned tool's name, the digests that its definition may have.
pub(crate) type Digests = std::collections::BTreeMap<String, [String; 2]>;
