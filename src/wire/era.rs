//! MCP's two eras, and the keys that the modern one puts into `_meta`.

use serde_json::{Value, json};

use super::envelope::{Field, Invalid, Message};
use super::method::Method;

/// Oldest first.
pub(crate) const LEGACY_VERSIONS: [&str; 5] = [
    "2024-10-07",
    "2024-11-05",
    "2025-03-26",
    "2025-06-18",
    "2025-11-25",
];
pub(crate) const MODERN_VERSION: &str = "2026-07-28";

pub(crate) const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub(crate) const LOG_LEVEL_KEY: &str = "io.modelcontextprotocol/logLevel";
pub(crate) const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";
pub(crate) const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
pub(crate) const SERVER_KEY: &str = "io.modelcontextprotocol/serverInfo";
const CLIENT_KEY: &str = "io.modelcontextprotocol/clientInfo";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Era {
    /// Opens with `initialize`: 2025-11-25 and before.
    Legacy,
    /// Says its version in every request: 2026-07-28 and after.
    Modern,
}

impl Era {
    /// `header` is the version that the transport names, if it does.
    pub(crate) fn of(request: &Message, header: Option<&[u8]>) -> Self {
        let is_legacy = |version| LEGACY_VERSIONS.map(str::as_bytes).contains(&version);
        // The header of an `initialize` is a wish, and the answer settles the version.
        let newer = header.is_some_and(|version| !is_legacy(version))
            && request.known() != Method::Initialize;
        if newer || request.field(Field::Meta).get(VERSION_KEY).exists() {
            Self::Modern
        } else {
            Self::Legacy
        }
    }
}

pub(crate) fn identity() -> Value {
    json!({"name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION")})
}

/// The `_meta` of a modern request of our own.
pub(crate) fn meta(capabilities: Value) -> Value {
    json!({VERSION_KEY: MODERN_VERSION, CLIENT_KEY: identity(), CAPABILITIES_KEY: capabilities})
}

/// Makes a modern request of a bare one, such as a script sends.
pub(crate) fn complete(request: &Message) -> Result<Message, Invalid> {
    let mut request = request.clone();
    for (key, value) in meta(json!({})).as_object().into_iter().flatten() {
        if key != CLIENT_KEY || !request.field(Field::Meta).get(key).exists() {
            request = request.with(&["params", "_meta", key], value.to_string().as_bytes())?;
        }
    }
    Ok(request)
}
