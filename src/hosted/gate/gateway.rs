//! All that the proxy and the attempt can ask of the gate.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::call;
use super::era::admit;
use super::grant::{Grants, passes};
use super::methods::{listen, open, poll};
use super::permit::{Permit, always_passes};
use super::record::CallIds;
use super::refusal::Refusal;
use super::reply::inbound::{Downstream, Inbound};
use super::request::Request;
use super::state::State;
use crate::hosted::context::Context;
use crate::hosted::reply::Reply;
use crate::hosted::upstream::{
    self, Connection, Connector, Entry, Sender, ServerError, StartOptions, Supervisor,
};
use crate::plan::{Granted, Hints};
use crate::wire::{Era, Message, folded, rpc};

/// The methods whose names the gate relies on.
const KNOWN: [&str; 20] = [
    "initialize",
    "server/discover",
    "ping",
    "logging/setLevel",
    "tools/list",
    "tools/call",
    "prompts/list",
    "prompts/get",
    "resources/list",
    "resources/templates/list",
    "resources/read",
    "resources/subscribe",
    "resources/unsubscribe",
    "subscriptions/listen",
    "completion/complete",
    "tasks/get",
    "tasks/result",
    "tasks/update",
    "tasks/cancel",
    "tasks/list",
];

/// A tool as `check` shows and pins it.
pub(crate) struct Tool {
    /// Scrubbed, as are the definition and what the digest is of.
    pub name: String,
    /// The name that rules are held against. It must not be shown.
    pub real_name: String,
    pub hints: Hints,
    /// With sorted keys.
    pub definition: Value,
    pub digest: String,
}

#[derive(Default)]
pub(crate) struct GateOptions {
    /// The digest of each pinned tool's definition.
    pub pins: Option<BTreeMap<String, String>>,
    pub start: StartOptions,
}

pub(crate) struct Gate(State);

impl Gate {
    pub(crate) fn new(
        context: Arc<Context>,
        granted: &Granted,
        connector: Arc<dyn Connector>,
        options: GateOptions,
        call_ids: CallIds,
        downstream: Arc<dyn Downstream>,
    ) -> Self {
        let grants = Arc::new(Grants::new(&context, granted, options.pins));
        let inbound = Arc::new(Inbound {
            context: context.clone(),
            grants: grants.clone(),
            downstream,
            approved: Default::default(),
            tasks: Default::default(),
        });
        let upstream = Supervisor::new(
            context.clone(),
            granted.server(),
            connector,
            inbound.clone(),
            options.start,
        );
        Self(State {
            context,
            grants,
            upstream: Arc::new(upstream),
            follows: Default::default(),
            request_states: Default::default(),
            inbound,
            continuations: Default::default(),
            standings: Default::default(),
            tally: Default::default(),
            audit_arguments: granted.server().audit_arguments.clone(),
            call_ids,
        })
    }

    /// Answers any request. Dropping the future cancels it.
    pub(crate) async fn serve(&self, request: &Request) -> Reply {
        self.answer(request, false).await
    }

    /// Ends a subscription that was granted, which needs no second verdict.
    pub(crate) async fn unsubscribe(&self, request: &Request) -> Reply {
        self.answer(request, true).await
    }

    async fn answer(&self, request: &Request, subscribed: bool) -> Reply {
        let answered = async {
            let message = admit::narrow(&self.0.grants.current(), &request.message)?;
            by_method(
                &self.0,
                &Request {
                    message,
                    ..request.clone()
                },
                subscribed,
            )
            .await
        };
        (answered.await).unwrap_or_else(|refusal| refusal.reply(&self.0.context, request))
    }

    /// Ends subscriptions that no client holds any more.
    pub(crate) async fn release(&self, uri: &str) {
        self.0.follows.remove(uri);
        let request = rpc::request("resources/unsubscribe", &json!({"uri": uri}));
        let permit = request.ok().and_then(Permit::always);
        if let Some((connection, permit)) = self.legacy_connection().zip(permit) {
            let _ = connection.request(permit, &[], None).await;
        }
    }

    /// Passes a client's notification on, if it may be. `is_asked`: the server waits for this client.
    pub(crate) fn notify(&self, notification: Message, is_asked: bool) {
        let grant = self.0.grants.current();
        let may_pass = match &*notification.method() {
            _ if !self.0.context.authority.lease_holds() => false,
            "notifications/roots/list_changed" | "notifications/progress"
                if self.legacy_connection().is_none() =>
            {
                false
            }
            "notifications/roots/list_changed" => grant.features.roots,
            "notifications/progress" => is_asked,
            method => {
                // The handshake and cancellations are ours to send.
                let ours = ["notifications/initialized", "notifications/cancelled"];
                method.starts_with("notifications/")
                    && !ours.contains(&&*folded(method))
                    && passes(&grant.policy.other_method(), false)
            }
        };
        if let Some(connection) = self.0.upstream.current().filter(|_| may_pass) {
            connection.tell(grant.permit(notification));
        }
    }

    fn legacy_connection(&self) -> Option<Arc<Connection>> {
        self.0
            .upstream
            .current()
            .filter(|connection| connection.era() == Era::Legacy)
    }

    /// Whether a lazy server's handshake and lists are known without starting it.
    pub(crate) fn is_asleep(&self) -> bool {
        self.0.upstream.current().is_none() && self.0.upstream.known().is_some()
    }

    pub(crate) fn authority_changed(&self) {
        let wanted = !self.0.grants.current().is_revoked;
        self.0.upstream.regrant(wanted);
    }

    /// Whether the server has `tools`, `prompts` or `resources`. One that is down has only tools.
    pub(crate) fn offers(&self, list: &str) -> bool {
        let connection = self.0.upstream.known();
        let handshake = connection
            .as_ref()
            .and_then(|connection| connection.handshake());
        handshake.map_or(list == "tools", |handshake| {
            handshake.capabilities().get(list).exists()
        })
    }

    pub(crate) fn era(&self) -> Option<Era> {
        self.0.upstream.era()
    }

    pub(crate) async fn tools(&self) -> Result<Vec<Tool>, ServerError> {
        let State {
            context, upstream, ..
        } = &self.0;
        let listing = async { upstream::catalog(&*upstream.ready().await?, None).await };
        let catalog = listing
            .await
            .map_err(|failure| ServerError::new(context, failure.cause, "", None))?;
        upstream.keep().await;
        let describe = |entry: &Entry| {
            let (name, digest) = entry.pin(&context.scrubber).clone();
            let definition = entry.definition(&context.scrubber);
            Tool {
                name,
                real_name: entry.name.clone(),
                hints: entry.hints,
                definition,
                digest,
            }
        };
        Ok(catalog.entries.iter().map(describe).collect())
    }

    pub(crate) async fn start(&self) -> Result<(), ServerError> {
        self.0.upstream.start().await
    }

    pub(crate) async fn replace(&self, connector: Arc<dyn Connector>) -> Result<(), ServerError> {
        self.0.upstream.replace(connector).await
    }

    pub(crate) fn list_again(&self) {
        self.0.upstream.list_again();
    }

    pub(crate) fn stop(&self) {
        self.0.upstream.stop();
        self.0.inbound.tasks.clear();
    }

    pub(crate) async fn settled(&self) {
        self.0.upstream.settled().await;
    }
}

async fn by_method(gate: &State, request: &Request, subscribed: bool) -> Result<Reply, Refusal> {
    let method = request.message.method();
    if !KNOWN.contains(&&*method) {
        let folded = folded(&method);
        if folded.starts_with("notifications/")
            || KNOWN
                .iter()
                .any(|known| known.eq_ignore_ascii_case(&folded))
        {
            return Err(Refusal::NoSuchMethod);
        }
    }
    match (&*method, request.era) {
        ("initialize", Era::Legacy) => open::initialize(gate, request).await,
        ("subscriptions/listen", Era::Modern) => listen::listen(gate, request).await,
        ("initialize" | "subscriptions/listen", _)
        | ("server/discover", Era::Legacy)
        | ("logging/setLevel" | "resources/subscribe" | "resources/unsubscribe", Era::Modern) => {
            gate.connection_for(request).await?;
            Err(Refusal::NoSuchMethod)
        }
        ("tasks/get" | "tasks/result" | "tasks/update" | "tasks/cancel" | "tasks/list", _) => {
            poll::poll(gate, request).await
        }
        ("resources/unsubscribe", _) if !subscribed => call::call(gate, request).await,
        (method, _) if always_passes(method) => open::relay(gate, request).await,
        _ => call::call(gate, request).await,
    }
}
