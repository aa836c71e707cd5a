//! Sorts what a server sends: a response to its request, and the rest to the observer.

use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use serde_json::json;

use super::connection::Connection;
use super::link::Inbox;
use crate::hosted::failure::{Cause, Failure, Fate};
use crate::wire::era::SUBSCRIPTION_KEY;
use crate::wire::{Era, Field, Kind, Message, Method, rpc, skim};

/// Weak, since the connection owns the link that delivers here.
pub(super) struct Deliveries(pub Weak<Connection>);

impl Inbox for Deliveries {
    fn message(&self, message: Message, parent: Option<u64>) {
        let Some(connection) = self.0.upgrade() else {
            return;
        };
        let budget = &connection.settings.context.budget;
        let (kind, id) = (message.kind(), message.id().integer());
        let message = match budget.hold(message.bytes().clone()) {
            Some(held) => Ok(message.backed_by(held)),
            None => Err(Cause::ReplyOverBudget(budget.clone()).with(Fate::MayHaveRun)),
        };
        if kind == Kind::Response {
            if !id.is_some_and(|id| connection.settle(id, message)) {
                connection.strays.fetch_add(1, Relaxed);
            }
        } else if let Ok(message) = message {
            unasked(&connection, message, parent);
        }
    }

    fn bytes(&self, bytes: Bytes, parent: Option<u64>) {
        let Some(connection) = self.0.upgrade() else {
            return;
        };
        match Message::from_server(bytes.clone(), connection.settings.context.limits.nesting) {
            Ok(message) => self.message(message, parent),
            Err(invalid) => {
                if let Some(id) = skim::response_id(&bytes) {
                    self.failed(id, invalid.into());
                }
            }
        }
    }

    fn failed(&self, id: u64, failure: Failure) {
        if let Some(connection) = self.0.upgrade() {
            connection.settle(id, Err(failure));
        }
    }

    fn expired(&self, id: Option<u64>) {
        if let Some(connection) = self.0.upgrade() {
            connection.retire();
        }
        if let Some(id) = id {
            self.failed(id, Cause::Expired.with(Fate::Retry));
        }
    }

    fn closed(&self, cause: Cause) {
        if let Some(connection) = self.0.upgrade() {
            connection.close(&cause);
        }
    }
}

fn unasked(connection: &Connection, message: Message, parent: Option<u64>) {
    let named = |id: Option<u64>, subscription| {
        id.map_or(Vec::new(), |id| connection.origins(Some(id), subscription))
    };
    if message.known() == Method::ToolsChanged {
        connection.catalog.invalidate();
    }
    let subscription = message.field(Field::Meta).get(SUBSCRIPTION_KEY);
    let origins = match message.known() {
        _ if message.kind() == Kind::Request => connection.origins(parent, false),
        Method::Progress => {
            let origins = named(message.params().get("progressToken").integer(), false);
            origins.iter().for_each(|origin| origin.note_progress());
            origins
        }
        // A modern server ends a subscription so, where a response would also do.
        Method::Cancelled if connection.era() == Era::Modern => {
            let id = message.params().get("requestId").integer();
            if let Some(id) = id.filter(|_| !named(id, true).is_empty()) {
                let result = json!({"resultType": "complete", "_meta": {SUBSCRIPTION_KEY: id}});
                let end = json!({"jsonrpc": "2.0", "id": id, "result": result}).to_string();
                connection.settle(id, rpc::parse(end.into()).map_err(Failure::from));
            }
            return;
        }
        Method::Acknowledged => {
            let origins = named(subscription.integer(), true);
            origins
                .iter()
                .for_each(|origin| origin.acknowledged.cancel());
            origins
        }
        _ if subscription.exists() => named(subscription.integer(), true),
        _ => connection.origins(parent, false),
    };
    let calls = Vec::from_iter(origins.iter().map(|origin| origin.key));
    (connection.settings.observer).message(connection.itself.clone(), message, &calls);
}
