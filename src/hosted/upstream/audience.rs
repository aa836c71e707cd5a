//! Whom a server speaks to. Its lists may differ from one audience to the next.

use serde_json::{Map, Value};

use crate::vault::Identity;
use crate::wire::era::CAPABILITIES_KEY;
use crate::wire::{Field, Json, Message, Method};

/// Tasks differ between the eras, so this extension passes only from a modern client's own request.
const TASKS: &str = "io.modelcontextprotocol/tasks";

#[derive(Clone, Default, PartialEq)]
pub(super) struct Audience {
    pub identity: Identity,
    pub extensions: Extensions,
}

/// The `extensions` of a set of capabilities, such as MCP Apps.
#[derive(Clone, Default, PartialEq, serde::Serialize)]
pub(crate) struct Extensions(Map<String, Value>);

impl Extensions {
    /// `None` if there are none that we pass on.
    pub(crate) fn of(capabilities: Json<'_>) -> Option<Self> {
        let mut all: Map<_, _> =
            serde_json::from_slice(capabilities.get("extensions").raw()).ok()?;
        all.shift_remove(TASKS);
        all.sort_keys();
        (!all.is_empty()).then_some(Self(all))
    }

    /// Those that a client of either era declares in one of its first requests.
    pub(crate) fn declared_in(request: &Message) -> Option<Self> {
        match request.known() {
            Method::Initialize => Self::of(request.params().get("capabilities")),
            Method::Discover | Method::ListTools => {
                Self::of(request.field(Field::Meta).get(CAPABILITIES_KEY))
            }
            _ => None,
        }
    }

    /// `capabilities` with these.
    pub(crate) fn added_to(&self, mut capabilities: Value) -> Value {
        if !self.0.is_empty() {
            capabilities["extensions"] = self.0.clone().into();
        }
        capabilities
    }
}
