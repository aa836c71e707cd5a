//! One POST, from its sending to its answer.

use std::time::Duration;

use bytes::Bytes;
use hyper::Method;
use serde_json::value::RawValue;

use super::pool::Reply;
use super::refusal::{self, Refusal};
use super::session::Session;
use super::stream;
use crate::hosted::failure::{Cause, Failure};
use crate::hosted::link::Outgoing;
use crate::wire::{Kind, Message, skim};

/// How long the server may take to accept a notification or a response.
const ONE_WAY: Duration = Duration::from_secs(30);

/// Why a request has no answer.
pub(super) enum Unanswered {
    Failed(Failure),
    /// No connection could be made.
    Unreachable(Failure),
    TooLong,
    /// The session is gone and the request never ran.
    Expired,
}

impl From<Failure> for Unanswered {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

pub(super) async fn request(session: &Session, id: u64, message: Outgoing) {
    let outcome = post(session, id, message).await;
    session.forget(id);
    match outcome {
        Ok(()) => {}
        Err(Unanswered::Failed(failure)) => session.inbox.failed(id, failure),
        Err(Unanswered::Unreachable(failure)) => {
            session.inbox.failed(id, failure.clone());
            // This is what an exit is to a process, unless other calls show that it lives.
            if session.is_idle() {
                session.inbox.closed(&failure.what);
            }
        }
        Err(Unanswered::TooLong) => session.inbox.too_long(id),
        Err(Unanswered::Expired) => session.expire(Some(id)),
    }
}

async fn post(session: &Session, id: u64, message: Outgoing) -> Result<(), Unanswered> {
    let request = session.http(Method::POST, message.headers, message.bytes);
    let reply = match session.pool.send(request, || session.depart(id)).await {
        Err(failure) if !failure.may_have_run => return Err(Unanswered::Unreachable(failure)),
        reply => reply?,
    };
    if !reply.status().is_success() {
        return match refusal::read(session, reply, Some(id)).await {
            Refusal::Expired => Err(Unanswered::Expired),
            Refusal::Failed(failure) => Err(failure.into()),
            Refusal::Answer(answer) => {
                session.inbox.message(answer, Some(id));
                Ok(())
            }
        };
    }
    session.adopt(reply.headers());
    if reply.is_event_stream() {
        stream::follow(session, id, reply).await
    } else {
        whole_body(session, id, reply).await
    }
}

async fn whole_body(session: &Session, id: u64, reply: Reply<'_>) -> Result<(), Unanswered> {
    let (status, kind) = (reply.status(), reply.media_type());
    let body = reply.body(session, session.limits.reply_bytes).await?;
    if deliver(session, body.ok_or(Unanswered::TooLong)?, Some(id)) {
        return Ok(());
    }
    let what = format!(
        "answered HTTP {status} ({kind}) with no JSON-RPC response to the request. \
         Check that `url` is its MCP endpoint"
    );
    Err(Failure::after_sending(Cause::BadReply, what).into())
}

/// Sends a notification, or a response to a request of the server's.
pub(super) async fn one_way(session: &Session, message: Outgoing) {
    let request = session.http(Method::POST, message.headers, message.bytes);
    let post = async {
        let reply = session.pool.send(request, || true).await?;
        if reply.status().is_success() {
            reply.drain().await;
            return Ok(());
        }
        match refusal::read(session, reply, None).await {
            Refusal::Failed(failure) => return Err(failure),
            Refusal::Expired => session.expire(None),
            Refusal::Answer(_) => {}
        }
        Ok(())
    };
    match tokio::time::timeout(ONE_WAY, post).await {
        Ok(Ok(())) => {}
        Ok(Err(failure)) => session.complain(&failure.what),
        Err(_) => session.complain(&format!("did not answer within {} s", ONE_WAY.as_secs())),
    }
}

/// Hands a body or an event to the inbox, and says whether that ended the request `parent`.
pub(super) fn deliver(session: &Session, bytes: Bytes, parent: Option<u64>) -> bool {
    if !bytes.trim_ascii_start().starts_with(b"[") {
        return deliver_one(session, bytes, parent);
    }
    // Protocol version 2025-03-26 lets a server send a batch.
    let batch: Vec<&RawValue> = serde_json::from_slice(&bytes).unwrap_or_default();
    let mut ended = false;
    for item in batch {
        ended |= deliver_one(session, bytes.slice_ref(item.get().as_bytes()), parent);
    }
    ended
}

fn deliver_one(session: &Session, bytes: Bytes, parent: Option<u64>) -> bool {
    let parsed = Message::from_server(bytes.clone(), session.limits.nesting);
    let answers = match &parsed {
        Ok(message) if message.kind() != Kind::Response => None,
        Ok(message) => message.id().integer(),
        Err(_) => skim::response_id(&bytes),
    };
    let ended = answers.filter(|_| answers == parent);
    if let Some(id) = ended {
        session.forget(id);
    }
    match parsed {
        Ok(message) => session.inbox.message(message, parent),
        Err(_) => session.inbox.bytes(bytes, parent),
    }
    ended.is_some()
}
