//! The one interface behind which every transport sits.
//!
//! A link carries JSON-RPC messages, and knows nothing of sessions, grants or restarts.

use std::sync::Arc;

use bytes::Bytes;
use hyper::header::{HeaderName, HeaderValue};
use tokio_util::sync::CancellationToken;

use crate::hosted::context::Context;
use crate::hosted::failure::{Cause, Failure};
use crate::hosted::owner::BoxFuture;
use crate::vault::Identity;
use crate::vault::oauth::Authorizer;
use crate::wire::{Era, Message};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Stdio,
    /// Reopened by the next call, and not restarted.
    Remote,
    BuiltIn,
}

/// Opens links to one server.
pub(crate) trait Connector: Send + Sync {
    fn connect<'a>(
        &'a self,
        context: &'a Context,
        inbox: Arc<dyn Inbox>,
    ) -> BoxFuture<'a, Result<Box<dyn Link>, Cause>>;

    fn transport(&self) -> Transport;

    /// For a server with `oauth`.
    fn authorizer(&self) -> Option<Arc<Authorizer>> {
        None
    }

    /// Advice for an operator whose server would not start, given the end of its stderr.
    fn hint(&self, _stderr: &str) -> Option<String> {
        None
    }
}

/// One process, or one session with a remote server. Dropping it ends its tasks.
///
/// `send`, `recall` and `purge` run under the connection's lock, so they must not call the inbox.
pub(crate) trait Link: Send + Sync {
    /// Queues a message. A request ends in its response, `Inbox::failed`, `Inbox::expired` or
    /// `Inbox::closed`. Nothing sent after `notifications/initialized` may overtake it.
    fn send(&self, message: Outgoing) -> Result<(), Cause>;

    /// Nobody waits for this request any more.
    fn withdraw(&self, id: u64) -> Withdrawn;

    /// Takes a request back if none of it has left, and otherwise leaves it alone.
    fn recall(&self, _id: u64) -> bool {
        false
    }

    /// Drops the unsent notifications that have become `void`.
    fn purge(&self) {}

    /// Who the later messages are from. It is called before the first, and after each rotation.
    fn set_identity(&self, _identity: &Identity) {}

    /// The server has agreed on a version. `notifications/initialized`, if any, comes next.
    fn opened(&self, _era: Era, _version: &str) {}

    /// Ends it politely, within a few seconds. Gives the scrubbed end of its stderr, if any.
    fn close(&self) -> BoxFuture<'_, String>;
}

/// Where a link delivers what its server sends.
pub(crate) trait Inbox: Send + Sync {
    /// `parent` is the request on whose stream it came.
    fn message(&self, message: Message, parent: Option<u64>);

    /// A whole body or SSE event, which may not be a message.
    fn bytes(&self, bytes: Bytes, parent: Option<u64>);

    /// Ends request `id` without a response. Does nothing if it has had one.
    fn failed(&self, id: u64, failure: Failure);

    /// The server has forgotten this link's session, so request `id`, if any, never ran. A new
    /// link is opened and the request goes there.
    fn expired(&self, id: Option<u64>);

    /// The server is gone, and every open request may have run.
    fn closed(&self, cause: Cause);
}

/// Only a connection makes one, from a permit.
pub(crate) struct Outgoing {
    /// Set for a request.
    pub id: Option<u64>,
    /// One line, without its end.
    pub bytes: Bytes,
    /// The headers that mirror a modern request, its version included.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    /// For a notification that a verdict let through: cancelled when that no longer holds.
    pub void: Option<CancellationToken>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Withdrawn {
    /// It never left, and never will.
    Unsent,
    /// The server may have it, and has been told by the end of its stream.
    Disconnected,
    /// The server may have it, and needs a `notifications/cancelled`.
    Sent,
}
