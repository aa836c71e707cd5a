//! The only thing that an upstream sends. A permit is made from a verdict with its record, from
//! one of the [`Exemption`]s, which is checked here, or from words of our own.

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::decide::Recorded;
use super::grant::{Grant, passes};
use super::request::Subject;
use crate::config::Decision;
use crate::hosted::upstream::Catalog;
use crate::wire::{Invalid, Kind, Message, Method, folded, rpc};

/// Why a client's message needs no verdict and no record of its own.
pub(super) enum Exemption<'a> {
    /// A request that runs nothing, such as a list. Its reply is still filtered.
    Open,
    /// The answer to a request that the server made.
    Answer,
    /// `is_asked`: the server waits for an answer of this client.
    Notification { grant: &'a Grant, is_asked: bool },
    /// A request about the task that a recorded call to this tool started.
    Task {
        grant: &'a Grant,
        tool: &'a str,
        catalog: Option<&'a Catalog>,
    },
    /// The list of tasks. Its reply is filtered.
    TaskList(&'a Grant),
    /// A subscription, first or repeated, to resources that each had a verdict and a record.
    Subscription {
        grant: &'a Grant,
        is_approved: &'a (dyn Fn(&str) -> bool + Sync),
    },
}

/// Whether [`Exemption::Open`] covers it.
pub(super) fn is_open(method: Method) -> bool {
    use Method::*;
    method.is_list() || matches!(method, Ping | Discover | SetLevel | Unsubscribe)
}

impl Exemption<'_> {
    fn covers(&self, message: &Message) -> bool {
        let method = message.known();
        match *self {
            Self::Open => is_open(method),
            Self::Answer => message.kind() == Kind::Response,
            Self::Notification { grant, is_asked } => {
                grant.is_leased && !grant.is_revoked && may_notify(grant, message, is_asked)
            }
            // Ending a task only takes something back.
            Self::Task { .. } if method == Method::CancelTask => true,
            Self::Task {
                grant,
                tool,
                catalog,
            } => {
                let verdict = grant.verdict(&Subject::Tool(tool.into()), catalog);
                method.is_about_tasks() && grant.is_leased && verdict.decision != Decision::Deny
            }
            Self::TaskList(grant) => method == Method::ListTasks && grant.is_leased,
            Self::Subscription { grant, is_approved } => {
                let params = message.params();
                let uris = match method {
                    Method::Subscribe => vec![params.get("uri")],
                    Method::Listen => (params.get("notifications"))
                        .get("resourceSubscriptions")
                        .items(),
                    _ => return false,
                };
                uris.iter().all(|uri| {
                    uri.string()
                        .is_some_and(|uri| grant.may_read(&uri, is_approved(&uri)))
                })
            }
        }
    }

    fn grant(&self) -> Option<&Grant> {
        match *self {
            Self::Open | Self::Answer => None,
            Self::Notification { grant, .. }
            | Self::Task { grant, .. }
            | Self::TaskList(grant)
            | Self::Subscription { grant, .. } => Some(grant),
        }
    }
}

fn may_notify(grant: &Grant, notification: &Message, is_asked: bool) -> bool {
    match notification.known() {
        Method::RootsChanged => grant.features.roots,
        Method::Progress => is_asked,
        _ => {
            let name = notification.method();
            // The handshake and cancellations are ours to send.
            let read_as = Method::named(&folded(&name));
            name.starts_with("notifications/")
                && !matches!(read_as, Method::Initialized | Method::Cancelled)
                && passes(&grant.policy.other_method(), false)
        }
    }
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
        let method = match self {
            Self::Initialize => Method::Initialize,
            Self::Discover => Method::Discover,
            Self::ListTools => Method::ListTools,
            Self::ListPrompts => Method::ListPrompts,
            Self::ListResources => Method::ListResources,
            Self::ListTemplates => Method::ListTemplates,
            Self::WatchLists => Method::Listen,
        };
        method.name()
    }
}

/// Leave to send one message once. It holds the message, so it cannot be used for another.
pub(crate) struct Permit {
    message: Message,
    /// Cancelled when the epoch of the grant that it rests on has ended.
    void: Option<CancellationToken>,
}

impl Permit {
    pub(super) fn recorded(proof: Recorded, message: Message) -> Self {
        let void = Some(proof.grant().ended.clone());
        Self { message, void }
    }

    /// `None` unless the exemption covers this message now.
    pub(super) fn exempt(why: Exemption<'_>, message: Message) -> Option<Self> {
        let void = why.grant().map(|grant| grant.ended.clone());
        why.covers(&message).then_some(Self { message, void })
    }

    pub(crate) fn own(own: Own, params: &Value) -> Result<Self, Invalid> {
        rpc::request(own.method(), params).map(Self::ours)
    }

    pub(crate) fn initialized() -> Result<Self, Invalid> {
        rpc::parse(rpc::notification(Method::Initialized.name(), b"{}")).map(Self::ours)
    }

    pub(crate) fn cancellation(id: u64, reason: &str) -> Result<Self, Invalid> {
        rpc::parse(rpc::cancelled(id, reason)).map(Self::ours)
    }

    fn ours(message: Message) -> Self {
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
