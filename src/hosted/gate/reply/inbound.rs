//! What a server sends unasked: filtered by the grant, scrubbed, and handed to the proxy.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::json;

use super::outgoing::scrub;
use crate::hosted::context::Context;
use crate::hosted::gate::era::admit;
use crate::hosted::gate::grant::Grants;
use crate::hosted::gate::methods::tasks::Tasks;
use crate::hosted::gate::permit::Permit;
use crate::hosted::upstream::{Observer, Sender};
use crate::scrub::Scrubbed;
use crate::wire::rpc::{self, code};
use crate::wire::{Json, Kind, Message};

/// The clients, as the gate sees them. Calls are named by their `Origin::key`, newest first.
pub(crate) trait Downstream: Send + Sync {
    fn notification(&self, message: &Scrubbed<Message>, calls: &[u64]);

    fn request(&self, message: &Scrubbed<Message>, request: ServerRequest, calls: &[u64]);

    /// The server no longer waits for these requests.
    fn withdraw(&self, which: &dyn Fn(&ServerRequest) -> bool);

    /// A call was given up, so what was asked in it needs no answer.
    fn abandoned(&self, call: u64);

    /// `list` is `tools`, `prompts` or `resources`.
    fn list_changed(&self, list: &str);

    /// The most verbose log level that a session has asked for.
    fn log_level(&self) -> Option<&'static str>;

    fn subscriptions(&self) -> BTreeSet<String>;
}

/// The right to answer one request of the server's.
pub(crate) struct ServerRequest {
    from: Weak<dyn Sender>,
    id: Vec<u8>,
}

impl ServerRequest {
    pub(crate) fn answer(self, response: &Message) {
        self.send(response.replacing([(response.id(), &self.id)]));
    }

    pub(crate) fn fail(self, code: i32, why: &str) {
        self.send(rpc::error(Json::new(&self.id), code, why));
    }

    fn send(&self, response: Bytes) {
        let permit = rpc::parse(response).ok().and_then(Permit::answer);
        if let Some((connection, permit)) = self.from.upgrade().zip(permit) {
            connection.tell(permit);
        }
    }
}

pub(in crate::hosted::gate) struct Inbound {
    pub context: Arc<Context>,
    pub grants: Arc<Grants>,
    pub downstream: Arc<dyn Downstream>,
    /// The resources to which the owner has approved a subscription.
    pub approved: Mutex<BTreeSet<String>>,
    pub tasks: Tasks,
}

impl Inbound {
    fn request(&self, from: Weak<dyn Sender>, message: Message, calls: &[u64]) {
        let request = ServerRequest {
            from,
            id: message.id().raw().to_vec(),
        };
        if message.is("ping") {
            return request.send(rpc::result(message.id(), b"{}"));
        }
        if !self.grants.current().may_ask(&message.method()) {
            let why = "Method not found, or not among this server's client_features in mcp-valet";
            return request.fail(code::NO_SUCH_METHOD, why);
        }
        match scrub(&self.context, message) {
            Ok(message) => self.downstream.request(&message, request, calls),
            Err(_) => request.fail(code::INTERNAL, "mcp-valet cannot pass this request on"),
        }
    }
}

impl Observer for Inbound {
    fn message(&self, from: Weak<dyn Sender>, message: Message, calls: &[u64]) {
        if message.kind() == Kind::Request {
            return self.request(from, message, calls);
        }
        if message.is("notifications/cancelled") {
            let id = message.params().get("requestId").raw();
            return (self.downstream)
                .withdraw(&|request| request.from.ptr_eq(&from) && request.id == id);
        }
        let (grant, params) = (self.grants.current(), message.params());
        let passes = match &*message.method() {
            "notifications/resources/updated" => params
                .get("uri")
                .string()
                .is_some_and(|uri| grant.may_read(&uri, true)),
            "notifications/tasks/status" | "notifications/tasks" => {
                self.tasks.observe(params);
                // A task that is not known yet may be one whose response is still on its way.
                self.tasks
                    .denial(&grant, params.get("taskId"))
                    .flatten()
                    .is_none()
                    && admit::check_questions(&grant, params).is_ok()
            }
            _ => true,
        };
        if passes && let Ok(message) = scrub(&self.context, message) {
            self.downstream.notification(&message, calls);
        }
    }

    fn abandoned(&self, call: u64) {
        self.downstream.abandoned(call);
    }

    fn list_changed(&self, list: &str) {
        self.downstream.list_changed(list);
    }

    fn closed(&self, connection: Weak<dyn Sender>) {
        self.downstream
            .withdraw(&|request| request.from.ptr_eq(&connection));
    }

    fn to_restore(&self) -> Vec<Permit> {
        let (grant, mut uris) = (self.grants.current(), self.downstream.subscriptions());
        uris.retain(|uri| grant.may_read(uri, self.approved.lock().contains(uri)));
        let level = self.downstream.log_level().and_then(|level| {
            Permit::always(rpc::request("logging/setLevel", &json!({"level": level})).ok()?)
        });
        let subscriptions = uris.iter().filter_map(|uri| {
            Some(grant.permit(rpc::request("resources/subscribe", &json!({"uri": uri})).ok()?))
        });
        level.into_iter().chain(subscriptions).collect()
    }
}
