//! All that the proxy and the attempt can ask of the gate.

use std::sync::Arc;

use serde_json::{Value, json};

use super::call;
use super::decide::Decider;
use super::era::admit;
use super::grant::Grants;
use super::methods::{listen, open, poll, task_id};
use super::permit::{Exemption, Permit, is_open};
use super::record::CallIds;
use super::refusal::Refusal;
use super::reply::inbound::{Downstream, Inbound};
use super::request::Request;
use super::state::State;
use crate::hosted::context::Context;
use crate::hosted::pin::{Digests, Pinned};
use crate::hosted::reply::Reply;
use crate::hosted::upstream::{
    self, Connection, Connector, Entry, Sender, ServerError, StartOptions, Supervisor,
};
use crate::plan::{Granted, Hints};
use crate::vault::Identity;
use crate::wire::{Era, Message, Method, folded, rpc};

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
    pub pins: Option<Digests>,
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
            decider: Decider::new(context.clone(), grants.clone(), call_ids),
            context,
            grants,
            upstream: Arc::new(upstream),
            follows: Default::default(),
            request_states: Default::default(),
            inbound,
            continuations: Default::default(),
            interrupted: Default::default(),
            audit_arguments: granted.server().audit_arguments.clone(),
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
        let request = rpc::request(Method::Unsubscribe.name(), &json!({"uri": uri}));
        let permit = (request.ok()).and_then(|it| Permit::exempt(Exemption::Open, it));
        if let Some((connection, permit)) = self.legacy_connection().zip(permit) {
            let _ = connection.request(permit, &[], None).await;
        }
    }

    /// Passes a client's notification on, if it may be. `is_asked`: the server waits for this client.
    pub(crate) fn notify(&self, notification: Message, is_asked: bool) {
        let connection = match notification.known() {
            Method::RootsChanged | Method::Progress => self.legacy_connection(),
            _ => self.0.upstream.current(),
        };
        let grant = &self.0.grants.current();
        if let (Some(connection), Ok(message)) = (connection, task_id::for_server(notification))
            && let Some(permit) =
                Permit::exempt(Exemption::Notification { grant, is_asked }, message)
        {
            connection.tell(permit);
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
            let Pinned {
                name,
                definition,
                digest,
            } = entry.pinned(&context.scrubber);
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

    pub(crate) async fn replace(
        &self,
        connector: Arc<dyn Connector>,
        rotated: Identity,
    ) -> Result<(), ServerError> {
        self.0.upstream.replace(connector, rotated).await
    }

    pub(crate) fn rekey(&self, rotated: &Identity) {
        self.0.upstream.rekey(rotated);
    }

    pub(crate) fn stop(&self) {
        self.0.upstream.stop();
        self.0.inbound.tasks.clear();
    }

    pub(crate) async fn settled(&self) {
        self.0.upstream.settled().await;
    }
}

/// A future is as large as its largest branch, and is copied for each call, so rare ones are boxed.
async fn by_method(gate: &State, request: &Request, subscribed: bool) -> Result<Reply, Refusal> {
    use Method::*;
    match (request.message.known(), request.era) {
        (Initialize, Era::Legacy) => Box::pin(open::initialize(gate, request)).await,
        (Listen, Era::Modern) => Box::pin(listen::listen(gate, request)).await,
        (Initialize | Listen, _)
        | (Discover, Era::Legacy)
        | (SetLevel | Subscribe | Unsubscribe, Era::Modern) => {
            gate.connection_for(request).await?;
            Err(Refusal::NoSuchMethod)
        }
        (ListTasks, _) => Box::pin(poll::list(gate, request)).await,
        (method, _) if method.is_about_tasks() => Box::pin(poll::poll(gate, request)).await,
        (Unsubscribe, _) if !subscribed => call::call(gate, request).await,
        (method, _) if is_open(method) => Box::pin(open::relay(gate, request)).await,
        _ if could_be_misread(&request.message) => Err(Refusal::NoSuchMethod),
        _ => call::call(gate, request).await,
    }
}

/// Whether a forgiving server could take the request for a notification, or for a method that
/// the gate would have decided otherwise.
fn could_be_misread(request: &Message) -> bool {
    if request.known() == Method::CallTool {
        return false;
    }
    let name = folded(&request.method());
    name.starts_with("notifications/")
        || request.known() == Method::Other && Method::resembles_one(&name)
}
