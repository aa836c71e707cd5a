//! Where a link delivers what its server sends. Everything is scrubbed here, on the way in.

use std::sync::{Arc, Weak};

use bytes::Bytes;

use super::connection::Connection;
use super::failure::{Cause, Failure};
use super::route;
use crate::wire::{Kind, Message, skim};

#[derive(Clone)]
pub(super) struct Inbox(Weak<Connection>);

impl Inbox {
    pub(super) fn new(connection: &Arc<Connection>) -> Self {
        Self(Arc::downgrade(connection))
    }

    /// A whole body or SSE event. `parent` is the request on whose stream it came.
    pub(super) fn bytes(&self, bytes: Bytes, parent: Option<u64>) {
        let Some(connection) = self.0.upgrade() else {
            return;
        };
        match Message::from_server(bytes.clone(), connection.site.host.limits.nesting) {
            Ok(message) => self.message(message, parent),
            Err(invalid) => {
                if let Some(id) = skim::response_id(&bytes) {
                    self.unreadable(id, &invalid.to_string());
                }
            }
        }
    }

    pub(super) fn message(&self, message: Message, parent: Option<u64>) {
        let Some(connection) = self.0.upgrade() else {
            return;
        };
        let host = &connection.site.host;
        let answers = (message.kind() == Kind::Response)
            .then(|| message.id().integer())
            .flatten();
        let scrubbed = host.scrubber.json(message.bytes().clone()).into_inner();
        let Some(held) = host.budget.hold(scrubbed.clone()) else {
            if let Some(id) = answers {
                let what = format!("sent a reply that does not fit in {}", host.budget);
                self.failed(id, Failure::after_sending(Cause::Limit, what));
            }
            return;
        };
        let untouched = std::ptr::eq(&scrubbed[..], &message.bytes()[..]);
        let message = if untouched {
            Ok(message.backed_by(held))
        } else {
            Message::from_server(held, host.limits.nesting)
        };
        match (message, answers) {
            (Ok(message), Some(id)) => connection.settle(id, Ok(message)),
            (Ok(message), None) => route::from_server(&connection, &message, parent),
            (Err(_), Some(id)) => self.unreadable(id, "a secret was part of its envelope"),
            (Err(_), None) => {}
        }
    }

    /// The reply to `id` came, but cannot be passed on.
    pub(super) fn unreadable(&self, id: u64, why: &str) {
        let what = format!("sent a reply that cannot be read: {why}");
        self.failed(id, Failure::after_sending(Cause::BadReply, what));
    }

    /// The reply to `id` is over `limits.reply_bytes`.
    pub(super) fn too_long(&self, id: u64) {
        let Some(connection) = self.0.upgrade() else {
            return;
        };
        let limit = connection.site.host.limits.reply_bytes;
        let what = format!("sent a reply over the limit of {limit} bytes (limits.reply_bytes)");
        self.failed(id, Failure::after_sending(Cause::Limit, what));
    }

    /// Ends request `id` without a response. Does nothing if it has had one.
    pub(super) fn failed(&self, id: u64, mut failure: Failure) {
        let Some(connection) = self.0.upgrade() else {
            return;
        };
        failure.what = connection.site.scrub(&failure.what);
        connection.settle(id, Err(failure));
    }

    /// The server has forgotten this link's session, so request `id`, if any, never ran. A new
    /// link is opened and the request goes there.
    pub(super) fn expired(&self, id: Option<u64>) {
        let Some(connection) = self.0.upgrade() else {
            return;
        };
        connection.retire();
        if let Some(id) = id {
            connection.settle(id, Err(Failure::moved()));
        }
    }

    /// The server is gone, and every open request may have run. `what` completes "The server …".
    pub(super) fn closed(&self, what: &str) {
        let Some(connection) = self.0.upgrade() else {
            return;
        };
        connection.fail_all(&connection.site.scrub(what));
    }

    /// Tells the operator. `text` completes "The server …".
    pub(super) fn notice(&self, text: &str) {
        let Some(connection) = self.0.upgrade() else {
            return;
        };
        connection.site.notice(text);
    }
}
