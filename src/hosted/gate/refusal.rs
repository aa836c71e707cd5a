//! Why the gate did not pass a request on, or its response back.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::json;

use super::request::{Request, Subject};
use crate::audit::Outcome;
use crate::hosted::context::Context;
use crate::hosted::failure::Failure;
use crate::hosted::reply::Reply;
use crate::scrub::Scrubbed;
use crate::wire::Invalid;
use crate::wire::era::{CAPABILITIES_KEY, MODERN_VERSION, VERSION_KEY};
use crate::wire::mcp_headers::Mismatch;
use crate::wire::rpc::code;

/// How much of a name a refusal repeats.
const NAME_SHOWN: usize = 300;

pub(super) enum Refusal {
    Failed(Failure),
    Denied(Denial),
    /// The client left while the owner was being asked.
    Abandoned,
    NoSuchMethod,
    MissingParam(&'static str),
    MissingMeta,
    Header(Mismatch),
    UnsupportedVersion(String),
    LegacyServer,
    /// With the version that the client asked for.
    ModernServer(Option<String>),
    /// The request answers with a client feature that is off.
    AnswersWith(&'static str),
    /// The response asks for one.
    AsksFor(&'static str),
    /// A legacy client could not give what a modern server asked for.
    NoInput,
    /// The process or session that had the task has ended, and its successor has reused the id.
    TaskGone,
}

/// Completes the sentence "The tool on the MCP server …". A rule may quote a value that is a secret.
#[derive(Debug, thiserror::Error)]
pub(super) enum Denial {
    #[error("is not granted ({0}). The call did not run. Do not try it again; go on without it.")]
    NotGranted(Scrubbed<Arc<str>>),
    #[error(
        "is restricted ({0}). The call did not run. Call it again with arguments that pass, or go \
         on without it."
    )]
    Restricted(Scrubbed<Arc<str>>),
    #[error("is restricted ({0}). The call did not run. Do not try it again; go on without it.")]
    UsedUp(Scrubbed<Arc<str>>),
    #[error(
        "was declined by the owner. The call did not run. Do not try it again; go on without it."
    )]
    Declined,
    #[error("was declined by the owner. The call did not run. The owner says: {0}")]
    Because(Arc<str>),
    #[error(
        "needs the owner's approval, and no answer came in time (confirm_timeout_seconds). The call \
         did not run. Go on without it, and say that it is waiting for approval."
    )]
    Unanswered,
    #[error(
        "needs the owner's approval ({0}), and there is nobody to ask. The call did not run. Go on \
         without it. To allow it, the owner can run `mcp-valet approve` in another terminal, set an \
         `approver`, or add it to the server's `allow` list."
    )]
    NobodyToAsk(Scrubbed<Arc<str>>),
    #[error(
        "cannot be used now, since the runner has not renewed this attempt's lease \
         (lease_seconds). The call did not run. Try again later, or stop."
    )]
    LeaseEnded,
    #[error(
        "cannot be used now, since the audit log cannot be written (audit_required). The call did \
         not run. Try again later, or stop."
    )]
    Unrecorded,
    #[error("has arguments that cannot be shown to the owner. The call did not run.")]
    Unshowable,
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl From<Invalid> for Refusal {
    fn from(invalid: Invalid) -> Self {
        Self::Failed(invalid.into())
    }
}

impl From<Denial> for Refusal {
    fn from(denial: Denial) -> Self {
        Self::Denied(denial)
    }
}

impl Refusal {
    pub(super) fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Failed(failure) => Some(failure),
            _ => None,
        }
    }

    /// The client's own text is repeated as it came. Scrubbing it would confirm a guessed secret.
    pub(super) fn reply(self, context: &Context, request: &Request) -> Reply {
        let (id, era, slug) = (request.message.id(), request.era, &context.slug);
        let unsupported = |requested: &str, text: &str| {
            let data = json!({"supported": [MODERN_VERSION], "requested": requested});
            Reply::bad_request(id, code::UNSUPPORTED_VERSION, text, Some(data))
        };
        match self {
            Self::Failed(failure) => Reply::failure(context, id, &failure),
            Self::Denied(denial) => denial.reply(slug, request),
            Self::Abandoned => Reply::nothing(),
            Self::NoSuchMethod => Reply::error(id, code::NO_SUCH_METHOD, "Method not found", era),
            Self::MissingParam(key) => {
                let text = format!(
                    "Invalid params: \"{key}\" is missing or malformed. The call did not run."
                );
                Reply::error(id, code::INVALID_PARAMS, &text, era)
            }
            Self::MissingMeta => {
                let text =
                    format!("Invalid params: _meta needs {VERSION_KEY} and {CAPABILITIES_KEY}.");
                Reply::bad_request(id, code::INVALID_PARAMS, &text, None)
            }
            Self::Header(mismatch) => {
                Reply::bad_request(id, code::HEADER_MISMATCH, &mismatch.to_string(), None)
            }
            Self::UnsupportedVersion(requested) => {
                let text =
                    format!("Unsupported protocol version: this server speaks {MODERN_VERSION}.");
                unsupported(&requested, &text)
            }
            // A modern client falls back on this error.
            Self::LegacyServer => {
                let text = format!(
                    "The MCP server \"{slug}\" was opened with `initialize` and speaks MCP 2025-11-25 \
                     or older. Send `initialize`; or, if the server supports {MODERN_VERSION}, set \
                     protocol = \"modern\" for it."
                );
                Reply::bad_request(id, code::INVALID_REQUEST, &text, None)
            }
            Self::ModernServer(requested) => {
                let text = format!(
                    "The MCP server \"{slug}\" speaks only MCP {MODERN_VERSION} here, and this request \
                     does not. Send `initialize` first, and then the session's id with each request."
                );
                match requested {
                    Some(requested) => unsupported(&requested, &text),
                    None => Reply::bad_request(id, code::HEADER_MISMATCH, &text, None),
                }
            }
            Self::AnswersWith(feature) => {
                let text = format!(
                    "Error: {feature} is not among this server's client_features. The call did not run."
                );
                Reply::error(id, code::REFUSED, &text, era)
            }
            Self::TaskGone => {
                let text = format!(
                    "Task not found: the MCP server \"{slug}\" was restarted, and no longer has it."
                );
                Reply::error(id, code::INVALID_PARAMS, &text, era)
            }
            Self::NoInput => {
                let text = format!(
                    "Error: the MCP server \"{slug}\" needs input that this client did not give. The call did not finish."
                );
                Reply::error(id, code::INTERNAL, &text, era)
            }
            Self::AsksFor(feature) => {
                let text = format!(
                    "Error: the MCP server \"{slug}\" needs {feature} to go on, which its \
                     client_features do not include. The call did not finish. Go on without it."
                );
                let data = json!({"requiredCapabilities": {feature: {}}});
                Reply::bad_request(id, code::MISSING_CAPABILITY, &text, Some(data))
            }
        }
    }
}

impl Denial {
    pub(super) fn outcome(&self) -> Outcome {
        match self {
            Self::Declined | Self::Because(_) | Self::Unanswered => Outcome::Declined,
            Self::NotGranted(_)
            | Self::Unrecorded
            | Self::LeaseEnded
            | Self::NobodyToAsk(_)
            | Self::Unshowable
            | Self::Restricted(_)
            | Self::UsedUp(_) => Outcome::Refused,
        }
    }

    fn reply(self, slug: &str, request: &Request) -> Reply {
        let (id, era, outcome) = (request.message.id(), request.era, self.outcome());
        let subject =
            Subject::of(&request.message).unwrap_or(Subject::Method(request.message.method()));
        let label = subject.label();
        let shown = shortened(&label);
        let text = format!("Error: \"{shown}\" on the MCP server \"{slug}\" {self}");
        let reply = match subject {
            Subject::Tool(_) => Reply::tool_error(id, &text, era),
            // Clients probe for optional methods, and know what to do with this code.
            Subject::Method(method)
                if outcome == Outcome::Refused && !method.starts_with("tasks/") =>
            {
                Reply::error(id, code::NO_SUCH_METHOD, &text, era)
            }
            _ => Reply::error(id, code::REFUSED, &text, era),
        };
        Reply { outcome, ..reply }
    }
}

/// As much of a name as a refusal repeats.
pub(super) fn shortened(name: &str) -> Cow<'_, str> {
    match &name[..name.floor_char_boundary(NAME_SHOWN)] {
        start if start == name => name.into(),
        start => format!("{start}…").into(),
    }
}
