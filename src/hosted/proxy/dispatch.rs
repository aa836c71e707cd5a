//! Takes each message of a client, and owns the calls in flight.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::caller::Caller;
use super::clients::Clients;
use super::exchange::Exchange;
use super::legacy;
use super::outlet::Outlet;
use super::session::{Level, Session};
use crate::hosted::context::Context;
use crate::hosted::failure::Fate;
use crate::hosted::gate::{Downstream, Gate, Request};
use crate::hosted::origin::Origin;
use crate::hosted::reply::Reply;
use crate::wire::mcp_headers::McpHeaders;
use crate::wire::{Era, Kind, Message, Method, rpc};

/// How long the end of an attempt waits for clients to take their last replies.
const LAST_REPLIES: Duration = Duration::from_millis(200);

pub(crate) struct Proxy {
    pub gate: Gate,
    context: Arc<Context>,
    clients: Arc<Clients>,
}

/// What a front knows about a request besides its message.
pub(crate) struct Envelope {
    pub era: Era,
    pub session: Option<Arc<Session>>,
    /// `None` if the request is not held to any.
    pub headers: Option<McpHeaders>,
    /// Whether other messages can go to the client before the reply.
    pub may_stream: bool,
}

impl Proxy {
    pub(crate) fn new(
        context: Arc<Context>,
        gate: impl FnOnce(Arc<dyn Downstream>) -> Gate,
    ) -> Arc<Self> {
        let clients = Arc::new(Clients::new(context.limits));
        Arc::new(Self {
            gate: gate(clients.clone()),
            context,
            clients,
        })
    }

    pub(crate) fn slug(&self) -> &str {
        &self.context.slug
    }

    /// Starts a request. Its exchange always ends, and in exactly one reply.
    pub(crate) fn request(self: &Arc<Self>, message: Message, envelope: Envelope) -> Exchange {
        let Envelope {
            era,
            session,
            headers,
            may_stream,
        } = envelope;
        let origin = Arc::new(Origin::new(self.clients.next_key()));
        let session = session.filter(|_| era == Era::Legacy);
        let caller = Arc::new(Caller {
            request: Request {
                message,
                era,
                headers,
                origin,
                capabilities: session.as_ref().map(|session| session.capabilities.clone()),
                log_level: session
                    .as_ref()
                    .and_then(|session| *session.level.lock())
                    .map(Level::name),
                left: CancellationToken::new(),
            },
            session,
            outlet: Outlet::new(may_stream),
            acknowledged: AtomicBool::new(false),
            cancelled: CancellationToken::new(),
        });
        let exchange = Exchange::new(&self.clients, caller.outlet.clone(), Some(caller.clone()));
        if let Err(cause) = self.clients.admit(&caller) {
            let failure = cause.with(Fate::NotRun);
            caller.outlet.end(Reply::failure(
                &self.context,
                caller.message().id(),
                &failure,
            ));
            return exchange;
        }
        let (proxy, busy) = (self.clone(), self.clients.busy.subscribe());
        tokio::spawn(async move {
            // A call that the server's end has just failed says so, rather than that it was cancelled.
            let reply = tokio::select! {
                biased;
                reply = proxy.serve(&caller) => reply,
                () = caller.cancelled.cancelled() => Reply::cancelled(caller.message().id()),
            };
            proxy.clients.dismiss(&caller, reply.is_task);
            caller.outlet.end(reply);
            drop(busy);
        });
        exchange
    }

    async fn serve(&self, caller: &Caller) -> Reply {
        let Self {
            gate,
            context,
            clients,
        } = self;
        let served = match caller.request.era {
            Era::Modern => Ok(gate.serve(&caller.request).await),
            Era::Legacy => legacy::serve(context, gate, clients, caller).await,
        };
        served.unwrap_or_else(|failure| Reply::failure(context, caller.message().id(), &failure))
    }

    /// A client's notification, or its response to a server's request.
    pub(crate) fn accept(&self, message: Message, session: Option<&Arc<Session>>) {
        if message.kind() == Kind::Response {
            session.inspect(|session| self.clients.answer(session, &message));
        } else if message.known() == Method::Cancelled {
            self.clients.cancel(session, &message);
        } else {
            let is_asked = session.is_some_and(|session| self.clients.is_asked(session));
            self.gate.notify(message, is_asked);
        }
    }

    pub(crate) fn session(&self, id: &[u8]) -> Option<Arc<Session>> {
        self.clients.session(id)
    }

    /// A session's standing stream, for messages that belong to no call.
    pub(crate) fn listen(&self, session: &Session) -> Exchange {
        let exchange = Exchange::new(&self.clients, session.open_stream(), None);
        // The server was opened before this client came, so it has not had its roots yet.
        let roots = rpc::parse(rpc::notification(Method::RootsChanged.name(), b"{}"));
        if let (true, Ok(roots)) = (session.has_roots, roots) {
            self.gate.notify(roots, false);
        }
        exchange
    }

    pub(crate) fn end_session(self: &Arc<Self>, session: &Arc<Session>) {
        self.clients.end_session(session);
        let mut unwanted = std::mem::take(&mut *session.subscriptions.lock());
        let (wanted, proxy) = (self.clients.subscribed(), self.clone());
        unwanted.retain(|uri, _| !wanted.contains(uri));
        tokio::spawn(async move {
            for (uri, _lease) in unwanted {
                proxy.gate.release(&uri).await;
            }
        });
    }

    pub(crate) fn authority_changed(&self) {
        // Asked first, since a server that the new policy stops offers only tools.
        let offered =
            ["tools", "prompts", "resources"].map(|list| self.gate.offers(list).then_some(list));
        self.gate.authority_changed();
        self.clients
            .lists_changed(|list| offered.contains(&Some(list)));
    }

    /// Returns once the server is gone and every call has been recorded.
    pub(crate) async fn stop(&self) {
        self.gate.stop();
        self.gate.settled().await;
        for caller in self.clients.callers(|_| true) {
            caller.cancel("the attempt has ended");
        }
        for session in self.clients.sessions() {
            self.clients.end_session(&session);
        }
        let _ = tokio::time::timeout(LAST_REPLIES, self.clients.busy.closed()).await;
    }

    #[cfg(test)]
    pub(crate) fn is_idle(&self) -> bool {
        self.clients.callers(|_| true).is_empty() && self.clients.take_asks(|_, _| true).is_empty()
    }
}
