//! What a server sends unasked: filtered by the grant, scrubbed, and handed to the proxy.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::json;

use crate::hosted::context::Context;
use crate::hosted::gate::era::admit;
use crate::hosted::gate::grant::Grants;
use crate::hosted::gate::methods::task_id::{self, TaskId};
use crate::hosted::gate::methods::tasks::Tasks;
use crate::hosted::gate::permit::{Exemption, Permit};
use crate::hosted::relayed::{Relayed, scrub};
use crate::hosted::upstream::{Observer, Sender};
use crate::wire::rpc::{self, code};
use crate::wire::{Json, Kind, Message, Method};

/// The clients, as the gate sees them. Calls are named by their `Origin::key`, newest first.
pub(crate) trait Downstream: Send + Sync {
    fn notification(&self, message: &Relayed, calls: &[u64]);

    fn request(&self, message: &Relayed, request: ServerRequest, calls: &[u64]);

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
        let response = rpc::parse(response).and_then(task_id::for_server).ok();
        let permit = response.and_then(|it| Permit::exempt(Exemption::Answer, it));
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
        if message.known() == Method::Ping {
            return request.send(rpc::result(message.id(), b"{}"));
        }
        if !self.grants.current().may_ask(message.known()) {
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
        let Ok(message) = self.tasks.for_client(&from, message, false) else {
            return;
        };
        if message.kind() == Kind::Request {
            return self.request(from, message, calls);
        }
        if message.known() == Method::Cancelled {
            let id = message.params().get("requestId").raw();
            return (self.downstream)
                .withdraw(&|request| request.from.ptr_eq(&from) && request.id == id);
        }
        let (grant, params) = (self.grants.current(), message.params());
        let passes = match message.known() {
            Method::ResourceUpdated => params
                .get("uri")
                .string()
                .is_some_and(|uri| grant.may_read(&uri, true)),
            Method::TaskStatus | Method::TaskChanged => {
                self.tasks.observe(params);
                // A task that is not known yet may be one whose response is still on its way.
                let id = params.get("taskId").string();
                let task = id.and_then(|id| self.tasks.find(&TaskId::parse(&id)));
                task.is_none_or(|task| task.denial(&grant).is_none())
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
        let grant = &self.grants.current();
        let request = |method: Method, params| rpc::request(method.name(), &params).ok();
        let level = self.downstream.log_level().and_then(|level| {
            let request = request(Method::SetLevel, json!({"level": level}))?;
            Permit::exempt(Exemption::Open, request)
        });
        let is_approved = &|uri: &str| self.approved.lock().contains(uri);
        let uris = self.downstream.subscriptions();
        let subscriptions = uris.iter().filter_map(|uri| {
            let request = request(Method::Subscribe, json!({"uri": uri}))?;
            Permit::exempt(Exemption::Subscription { grant, is_approved }, request)
        });
        level.into_iter().chain(subscriptions).collect()
    }
}
