//! What an HTTP status other than success means.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::{HeaderMap, LOCATION, RETRY_AFTER};
use serde_json::json;

use super::error::Error;
use super::server::{Draft, RemoteServer};
use super::{receive, words};
use crate::hosted::budget::Lease;
use crate::net::{Recall, Response};
use crate::vault::oauth::Challenge;
use crate::wire::rpc::{self, code};
use crate::wire::{Kind, Message};

const BODY_BYTES: usize = 1 << 20;
const BODY_TIME: Duration = Duration::from_secs(10);
const PING_TIME: Duration = Duration::from_secs(10);

pub(super) struct Refusal {
    status: StatusCode,
    headers: HeaderMap,
    body: Bytes,
    /// The body, if it is a JSON-RPC response.
    answer: Option<Message>,
    _lease: Lease,
}

impl Refusal {
    pub(super) async fn read(server: &Arc<RemoteServer>, response: Response) -> Self {
        let status = response.status();
        let headers = response.headers().clone();
        let limits = &server.context.limits;
        let body = receive::body(server, response, BODY_BYTES.min(limits.reply_bytes));
        let (body, lease) = match tokio::time::timeout(BODY_TIME, body).await {
            Ok(Ok(body)) => body,
            _ => (Bytes::new(), server.context.budget.lease()),
        };
        let parse = |server: &RemoteServer, body| receive::parse(server, body).ok();
        let message = receive::process(server, body.clone(), server.context.budget.lease(), parse);
        Self {
            answer: message
                .await
                .filter(|message| message.kind() == Kind::Response),
            status,
            headers,
            body,
            _lease: lease,
        }
    }

    /// The specification's sign, in answer to `initialize`, that the server may speak HTTP+SSE.
    pub(super) fn suggests_http_sse(&self) -> bool {
        let modern = [
            code::NO_SUCH_METHOD,
            code::HEADER_MISMATCH,
            code::MISSING_CAPABILITY,
            code::UNSUPPORTED_VERSION,
        ];
        matches!(self.status.as_u16(), 400 | 404 | 405) && !modern.contains(&self.code())
    }

    /// `Ok` if the body was the JSON-RPC response to the request `id`, and the inbox has it.
    pub(super) async fn settle(
        self,
        server: &Arc<RemoteServer>,
        id: Option<u64>,
    ) -> Result<(), Error> {
        let own =
            (self.answer.as_ref()).filter(|answer| id.is_some() && answer.id().integer() == id);
        let mut is_lost = false;
        if server.has_session() && self.may_blame_session() {
            if self.status == StatusCode::NOT_FOUND && own.is_none() {
                return Err(Error::Expired);
            }
            // Servers give a lost session 400, and a call's own failure 404, and words do not tell
            // them apart. A ping does: if it fares just the same, the call got no further.
            if own.is_none_or(|answer| answer.error().exists())
                && let Some(ping) = refused_ping(server).await
            {
                if (ping.status, ping.gist()) == (self.status, self.gist()) {
                    return Err(Error::Expired);
                }
                is_lost = true;
            }
        }
        if is_lost {
            server.expire(None);
        }
        let Some(answer) = id.and_then(|id| self.answer_to(server, id)) else {
            return Err(self.into_error(server));
        };
        drop(self);
        server.inbox.message(answer, id);
        Ok(())
    }

    pub(super) fn into_error(self, server: &RemoteServer) -> Error {
        let (status, said) = (self.status, words::of_body(&self.body));
        let header = |name| words::quote(self.headers.get(name)?.as_bytes());
        match status.as_u16() {
            401 if server.settings.secret_names.is_empty()
                && Challenge::of(&self.headers).resource_metadata.is_some() =>
            {
                Error::WantsOAuth(server.context.slug.clone())
            }
            401 | 403 if server.settings.oauth.is_none() => Error::Unauthorized {
                status,
                secrets: server.settings.secret_names.clone(),
                said,
            },
            300..=399 => Error::Redirect {
                status,
                location: header(LOCATION),
            },
            _ => Error::Status {
                status,
                said,
                retry_after: header(RETRY_AFTER),
            },
        }
    }

    fn answer_to(&self, server: &RemoteServer, id: u64) -> Option<Message> {
        let answer = self.answer.clone()?;
        match self.status.as_u16() {
            300..=399 | 401 | 403 => None,
            // Taken for a refusal of the handshake, it would send the server into the other era.
            408 | 429 | 502..=504 if !server.is_opened() => None,
            _ if answer.id().integer() == Some(id) => Some(answer),
            400..=499 => receive::readdressed(&answer, id),
            _ => None,
        }
    }

    fn may_blame_session(&self) -> bool {
        matches!(self.status.as_u16(), 400 | 404)
    }

    fn code(&self) -> i32 {
        self.answer.as_ref().map_or(0, rpc::error_code)
    }

    /// The body without the request's id.
    fn gist(&self) -> &[u8] {
        (self.answer.as_ref()).map_or(&self.body[..], |answer| answer.error().raw())
    }
}

/// How the server turns a ping away, if that shows that it has lost the session.
pub(super) async fn refused_ping(server: &Arc<RemoteServer>) -> Option<Refusal> {
    let ping = json!({"jsonrpc": "2.0", "id": server.next_ping(), "method": "ping"});
    let ping = Draft::post(Vec::new(), ping.to_string().into());
    let response = tokio::time::timeout(PING_TIME, server.send(&ping, &Recall::default())).await;
    let response = response.ok()?.ok()?;
    if response.status().is_success() {
        return None;
    }
    let refusal = Refusal::read(server, response).await;
    (refusal.may_blame_session() && refusal.code() != code::NO_SUCH_METHOD).then_some(refusal)
}
