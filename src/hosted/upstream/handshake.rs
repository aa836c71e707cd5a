//! What a server said when it was opened.

use crate::wire::{Era, Json, Message};

pub(crate) struct Handshake {
    pub era: Era,
    pub version: String,
    /// The response to `initialize` or `server/discover`.
    pub response: Message,
}

impl Handshake {
    pub(crate) fn capabilities(&self) -> Json<'_> {
        self.response.result().get("capabilities")
    }

    /// Whether the server says when this list changes.
    pub(crate) fn announces(&self, list: &str) -> bool {
        self.capabilities().get(list).get("listChanged").is_true()
    }
}
