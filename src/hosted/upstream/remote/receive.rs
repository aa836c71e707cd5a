//! From a response's bytes to the inbox.

use std::sync::Arc;

use bytes::Bytes;
use hyper::body::Body as _;
use serde_json::value::RawValue;

use super::error::Error;
use super::server::RemoteServer;
use crate::hosted::budget::Lease;
use crate::hosted::context::offload;
use crate::net::{Body, Response};
use crate::wire::sse::{Event, Parser};
use crate::wire::{Invalid, Kind, Message, skim};

const BOM: &[u8] = b"\xef\xbb\xbf";

/// The whole body, with its share of the budget.
pub(super) async fn body(
    server: &RemoteServer,
    response: Response,
    limit: usize,
) -> Result<(Bytes, Lease), Error> {
    if response.body().size_hint().lower() > limit as u64 {
        return Err(Error::TooLong);
    }
    let (mut body, mut lease) = (Vec::new(), server.context.budget.lease());
    let mut decoded = Body::new(response)?;
    while let Some(chunk) = decoded.chunk().await? {
        if chunk.len() > limit - body.len() {
            return Err(Error::TooLong);
        }
        if !lease.grow_to(body.len() + chunk.len()) {
            return Err(Error::OverBudget(server.context.budget.clone()));
        }
        body.extend_from_slice(&chunk);
    }
    Ok((body.into(), lease))
}

/// Does `work` on `bytes`, on another thread if they are many. `lease` counts them while they wait
/// for it; from then on the inbox does.
pub(super) async fn process<T: Send + 'static>(
    server: &Arc<RemoteServer>,
    bytes: Bytes,
    lease: Lease,
    work: impl FnOnce(&RemoteServer, Bytes) -> T + Send + 'static,
) -> T {
    let server = server.clone();
    offload(bytes.len(), move || {
        drop(lease);
        work(&server, bytes)
    })
    .await
}

/// Hands a body to the inbox, and says whether that ended the request `id`.
pub(super) async fn deliver_body(
    server: &Arc<RemoteServer>,
    body: Bytes,
    lease: Lease,
    id: u64,
) -> bool {
    process(server, body, lease, move |server, body| {
        if deliver_batch(server, body.clone(), Some(id)) {
            return true;
        }
        // It may be an event stream under another content type.
        let mut parser = Parser::new(body.len());
        let mut ended = false;
        for mut input in [&body[..], b"\n\n"] {
            while let Some(event) = parser.next(&mut input) {
                if let Event::Message(data) = event {
                    ended |= deliver_batch(server, data.into(), Some(id));
                }
            }
        }
        ended
    })
    .await
}

/// Hands an event to the inbox, and says whether that ended the request `parent`.
pub(super) async fn deliver(
    server: &Arc<RemoteServer>,
    bytes: Bytes,
    lease: Lease,
    parent: Option<u64>,
) -> bool {
    let work = move |server: &RemoteServer, bytes| deliver_batch(server, bytes, parent);
    process(server, bytes, lease, work).await
}

fn deliver_batch(server: &RemoteServer, bytes: Bytes, parent: Option<u64>) -> bool {
    if !bytes.trim_ascii_start().starts_with(b"[") {
        return deliver_one(server, bytes, parent);
    }
    // Protocol version 2025-03-26 lets a server send a batch.
    let batch: Vec<&RawValue> = serde_json::from_slice(&bytes).unwrap_or_default();
    let mut ended = false;
    for item in batch {
        ended |= deliver_one(server, bytes.slice_ref(item.get().as_bytes()), parent);
    }
    ended
}

fn deliver_one(server: &RemoteServer, bytes: Bytes, parent: Option<u64>) -> bool {
    let parsed = parse(server, bytes.clone()).map(|message| {
        let unaddressed = parent.filter(|_| message.id().integer().is_none());
        unaddressed
            .and_then(|id| readdressed(&message, id))
            .unwrap_or(message)
    });
    let answers = match &parsed {
        Ok(message) if message.kind() != Kind::Response => None,
        Ok(message) => message.id().integer(),
        Err(_) => skim::response_id(&bytes),
    };
    let ended = answers.filter(|_| answers == parent || parent.is_none());
    if let Some(id) = ended {
        server.pending.forget(id);
    }
    match parsed {
        Ok(message) => server.inbox.message(message, parent),
        Err(_) => server.inbox.bytes(bytes, parent),
    }
    ended.is_some() && parent.is_some()
}

/// Like `fetch`, it drops a byte order mark and replaces what is not UTF-8.
pub(super) fn parse(server: &RemoteServer, bytes: Bytes) -> Result<Message, Invalid> {
    let limits = &server.context.limits;
    Message::from_server(bytes.clone(), limits.nesting).or_else(|invalid| {
        let text = String::from_utf8_lossy(bytes.strip_prefix(BOM).unwrap_or(&bytes));
        if text.as_bytes() == &bytes[..] || text.len() > limits.reply_bytes {
            return Err(invalid);
        }
        Message::from_server(text.into_owned().into(), limits.nesting)
    })
}

/// A server that turns a request away before reading it cannot give its error the right id.
pub(super) fn readdressed(error: &Message, id: u64) -> Option<Message> {
    (error.error().exists()).then(|| error.with(&["id"], id.to_string().as_bytes()).ok())?
}
