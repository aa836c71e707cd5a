//! The one interface behind which every kind of server sits.
//!
//! A link carries JSON-RPC messages and knows nothing of sessions, grants or restarts. What the
//! server sends goes to an [`Inbox`], which scrubs it.

use std::future::Future;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use hyper::header::{HeaderName, HeaderValue};

use super::inbox::Inbox;
use super::{Host, in_process, remote, stdio};
use crate::process::Spawn;
use crate::vault::Live;

pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Where a hosted server comes from, with its secrets filled in.
pub(crate) enum Source {
    Stdio(Spawn),
    Remote(Remote),
    InProcess(Arc<dyn Responder>),
}

#[derive(Clone)]
pub(crate) struct Remote {
    pub url: String,
    /// Read for each request, so a rotation needs no new link.
    pub headers: Vec<(String, Live)>,
    /// Named when the server refuses the credentials.
    pub secret_names: Vec<String>,
    pub ca_file: Option<PathBuf>,
}

/// A server inside this process.
pub(crate) trait Responder: Send + Sync {
    /// Takes one JSON-RPC message and gives its response. May block.
    fn respond(&self, message: &[u8]) -> Option<Vec<u8>>;
}

/// Opens links to one server.
pub(super) trait Connector: Send + Sync {
    /// An error completes the sentence "The server …".
    fn connect<'a>(
        &'a self,
        host: &'a Host,
        inbox: Inbox,
    ) -> BoxFuture<'a, Result<Box<dyn Link>, String>>;

    /// Its settings, if it is remote. Such a server is reopened by the next call, not restarted.
    fn remote(&self) -> Option<&Remote> {
        None
    }

    /// Advice for an operator whose server would not start, given the end of its stderr.
    fn hint(&self, _stderr: &str) -> Option<&'static str> {
        None
    }
}

/// One process, or one session with a remote server. Dropping it ends its tasks.
pub(super) trait Link: Send + Sync {
    /// Queues a message. A request ends in its response, `Inbox::failed`, `Inbox::expired` or
    /// `Inbox::closed`. Nothing sent after `notifications/initialized` may overtake it.
    fn send(&self, message: Outgoing);

    /// Nobody waits for this request any more.
    fn withdraw(&self, id: u64) -> Withdrawn;

    /// The server has agreed on a version. `notifications/initialized`, if any, comes next.
    fn opened(&self, _era: Era, _version: &str) {}

    /// Ends it politely, within a few seconds. Gives the scrubbed end of its stderr, if any.
    fn close(&self) -> BoxFuture<'_, String>;
}

pub(super) struct Outgoing {
    /// Set for a request.
    pub id: Option<u64>,
    /// One line, without its end.
    pub bytes: Bytes,
    /// The headers that mirror a 2026 request, its version included. Empty for any other message.
    pub headers: Vec<(HeaderName, HeaderValue)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Withdrawn {
    /// It never left, and never will.
    Unsent,
    /// The server may have it, and has been told by the end of its stream.
    Disconnected,
    /// The server may have it, and needs a `notifications/cancelled`.
    Sent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Era {
    /// Opens with `initialize`: 2025-11-25 and before.
    Legacy,
    /// Says its version in every request: 2026-07-28 and after.
    Modern,
}

impl Connector for Source {
    fn connect<'a>(
        &'a self,
        host: &'a Host,
        inbox: Inbox,
    ) -> BoxFuture<'a, Result<Box<dyn Link>, String>> {
        Box::pin(async move {
            match self {
                Self::Stdio(spawn) => stdio::connect(host, spawn, inbox).await,
                Self::Remote(settings) => {
                    remote::connect(settings, host.limits, host.budget.clone(), inbox)
                        .map_err(|error| error.to_string())
                }
                Self::InProcess(responder) => Ok(in_process::connect(responder.clone(), inbox)),
            }
        })
    }

    fn remote(&self) -> Option<&Remote> {
        match self {
            Self::Remote(settings) => Some(settings),
            _ => None,
        }
    }

    fn hint(&self, stderr: &str) -> Option<&'static str> {
        match self {
            Self::Stdio(spawn) => stdio::hint(spawn, stderr),
            _ => None,
        }
    }
}
