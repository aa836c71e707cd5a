//! From a response's bytes to the inbox.

use std::sync::Arc;

use bytes::Bytes;
use hyper::body::Body;
use serde_json::value::RawValue;

use super::error::Error;
use super::server::RemoteServer;
use crate::hosted::budget::Lease;
use crate::hosted::context::offload;
use crate::net::{self, Response};
use crate::wire::{Kind, Message, skim};

/// The whole body, with its share of the budget.
pub(super) async fn body(
    server: &RemoteServer,
    response: &mut Response,
    limit: usize,
) -> Result<(Bytes, Lease), Error> {
    if response.body().size_hint().lower() > limit as u64 {
        return Err(Error::TooLong);
    }
    let (mut body, mut lease) = (Vec::new(), server.context.budget.lease());
    while let Some(chunk) = net::chunk(response).await? {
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

/// Hands a body or an event to the inbox, and says whether that ended the request `parent`.
pub(super) async fn deliver(
    server: &Arc<RemoteServer>,
    bytes: Bytes,
    lease: Lease,
    parent: Option<u64>,
) -> bool {
    process(server, bytes, lease, move |server, bytes| {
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
    })
    .await
}

fn deliver_one(server: &RemoteServer, bytes: Bytes, parent: Option<u64>) -> bool {
    let parsed = Message::from_server(bytes.clone(), server.context.limits.nesting);
    let answers = match &parsed {
        Ok(message) if message.kind() != Kind::Response => None,
        Ok(message) => message.id().integer(),
        Err(_) => skim::response_id(&bytes),
    };
    let ended = answers.filter(|_| answers == parent);
    if let Some(id) = ended {
        server.pending.forget(id);
    }
    match parsed {
        Ok(message) => server.inbox.message(message, parent),
        Err(_) => server.inbox.bytes(bytes, parent),
    }
    ended.is_some()
}
