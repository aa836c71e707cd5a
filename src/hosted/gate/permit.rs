//! The only thing that an upstream sends.

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::wire::{Invalid, Message, rpc};

/// The client's requests that need no verdict. Their replies are still filtered.
const ALWAYS_PASS: [&str; 8] = [
    "ping",
    "server/discover",
    "logging/setLevel",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/unsubscribe",
];

pub(super) fn always_passes(method: &str) -> bool {
    ALWAYS_PASS.contains(&method)
}

/// The requests that an upstream may make by itself.
#[derive(Clone, Copy)]
pub(crate) enum Own {
    Initialize,
    Discover,
    ListTools,
    ListPrompts,
    ListResources,
    ListTemplates,
    WatchLists,
}

impl Own {
    pub(crate) fn method(self) -> &'static str {
        match self {
            Self::Initialize => "initialize",
            Self::Discover => "server/discover",
            Self::ListTools => "tools/list",
            Self::ListPrompts => "prompts/list",
            Self::ListResources => "resources/list",
            Self::ListTemplates => "resources/templates/list",
            Self::WatchLists => "subscriptions/listen",
        }
    }
}

/// Leave to send one message once. It holds the message, so it cannot be used for another.
pub(crate) struct Permit {
    message: Message,
    /// Cancelled when the grant that gave the verdict is replaced.
    void: Option<CancellationToken>,
}

impl Permit {
    /// For a message that the grant allows, or that the owner has approved.
    pub(super) fn granted(message: Message, void: CancellationToken) -> Self {
        Self {
            message,
            void: Some(void),
        }
    }

    pub(super) fn always(request: Message) -> Option<Self> {
        always_passes(&request.method()).then(|| Self::exempt(request))
    }

    /// For the answer to a request that the server made.
    pub(super) fn answer(response: Message) -> Option<Self> {
        response.method().is_empty().then(|| Self::exempt(response))
    }

    pub(crate) fn own(own: Own, params: &Value) -> Result<Self, Invalid> {
        rpc::request(own.method(), params).map(Self::exempt)
    }

    pub(crate) fn initialized() -> Result<Self, Invalid> {
        rpc::parse(rpc::notification("notifications/initialized", b"{}")).map(Self::exempt)
    }

    pub(crate) fn cancellation(id: u64, reason: &str) -> Result<Self, Invalid> {
        rpc::parse(rpc::cancelled(id, reason)).map(Self::exempt)
    }

    fn exempt(message: Message) -> Self {
        Self {
            message,
            void: None,
        }
    }

    pub(crate) fn message(&self) -> &Message {
        &self.message
    }

    pub(crate) fn void(&self) -> Option<&CancellationToken> {
        self.void.as_ref()
    }
}
