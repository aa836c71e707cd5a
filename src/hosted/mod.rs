//! Serves one granted server to the agent, through four parts that import only downward.
//!
//! - `front` speaks HTTP or stdio to the agent, and alone knows the bearer.
//! - `proxy` owns the calls in flight and the MCP sessions, and finds the client for a message.
//! - `gate` validates, decides, asks, records and scrubs. It alone holds the upstream.
//! - `upstream` keeps the server running, and knows no client.
//!
//! Two types carry the promise. An upstream sends only a `Permit`, which only the gate makes, and
//! a front gets only what is `Outbound`: scrubbed, or of our own words. The files beside this
//! one are what the parts share.

#![forbid(unsafe_code)]

mod context;
mod failure;
mod front;
mod gate;
mod origin;
mod owner;
mod pin;
mod proxy;
mod relayed;
mod reply;
#[cfg(test)]
mod simulation;
mod upstream;

use std::io;
use std::sync::Arc;

pub(crate) use front::stdio::{Elicitor, StdioInput};
pub(crate) use gate::{GateOptions, Named, Pass, RequestGate, Tool};
pub(crate) use owner::{Answer, Owner, Question};
pub(crate) use pin::{Digests, Pinned};
pub(crate) use upstream::{
    Extensions, LazyFiles, Packages, Remote, Responder, ServerError, Source, StartOptions,
};

use self::context::Context;
use self::front::{Admission, Listener};
use self::gate::CallIds;
use self::proxy::Proxy;
use self::upstream::Connector;
use crate::authority::Authority;
use crate::config::Limits;
use crate::plan::{Granted, Policy};
use crate::process::Keeper;
use crate::scrub::Scrubber;
use crate::secret::Secret;
use crate::vault::Identity;
use crate::wire::budget::{self, Budget};

/// What all the servers of an attempt share. Each part is given only its own share of it.
pub(crate) struct Host {
    admission: Arc<Admission>,
    keeper: Keeper,
    call_ids: CallIds,
    context: Context,
}

impl Host {
    pub(crate) fn new(
        bearer: Secret,
        scrubber: Scrubber,
        limits: Limits,
        budget: Budget,
        keeper: Keeper,
        authority: Arc<Authority>,
        owner: Arc<dyn Owner>,
    ) -> Arc<Self> {
        Arc::new(Self {
            admission: Arc::new(Admission::new(bearer, limits, budget.clone())),
            keeper,
            call_ids: CallIds::default(),
            context: Context {
                slug: "".into(),
                limits,
                budget,
                scrubber,
                authority,
                owner,
            },
        })
    }

    /// Serves these servers on stdin and stdout, until stdin ends.
    pub(crate) async fn serve_stdio(
        &self,
        servers: &[Hosted],
        prefixed: bool,
        input: StdioInput,
        elicitor: Arc<Elicitor>,
    ) -> io::Result<()> {
        let proxies = servers.iter().map(|hosted| hosted.proxy.clone()).collect();
        front::stdio::serve(
            proxies,
            prefixed,
            input,
            elicitor,
            self.context.limits,
            self.context.budget.clone(),
        )
        .await
    }

    /// The gate for requests that are not MCP. `name` is the `server` of their questions and records.
    pub(crate) fn request_gate(&self, name: &str, policy: &Policy) -> RequestGate {
        RequestGate::new(self.context_for(name), policy, self.call_ids.clone())
    }

    fn context_for(&self, slug: &str) -> Arc<Context> {
        Arc::new(Context {
            slug: slug.into(),
            ..self.context.clone()
        })
    }

    fn proxy(
        &self,
        granted: &Granted,
        connector: Arc<dyn Connector>,
        options: GateOptions,
    ) -> Arc<Proxy> {
        let context = self.context_for(&granted.server().slug);
        Proxy::new(context.clone(), |clients| {
            gate::Gate::new(
                context,
                granted,
                connector,
                options,
                self.call_ids.clone(),
                clients,
            )
        })
    }
}

/// A server behind its own endpoint.
#[derive(Clone)]
pub(crate) struct Hosted {
    proxy: Arc<Proxy>,
    listener: Arc<Listener>,
    keeper: Keeper,
}

impl Hosted {
    /// Opens the endpoint.
    pub(crate) fn bind(
        host: &Host,
        granted: &Granted,
        source: Source,
        options: GateOptions,
    ) -> io::Result<Self> {
        let proxy = host.proxy(granted, source.connector(&host.keeper), options);
        let port = granted.server().port.unwrap_or(0);
        let listener = Listener::bind(port, host.admission.clone(), proxy.clone())?;
        Ok(Self {
            proxy,
            listener: Arc::new(listener),
            keeper: host.keeper.clone(),
        })
    }

    pub(crate) fn url(&self) -> String {
        self.listener.url()
    }

    pub(crate) fn slug(&self) -> &str {
        self.proxy.slug()
    }

    /// Whether it is lazy, has not started, and need not until it is called.
    pub(crate) fn is_asleep(&self) -> bool {
        self.proxy.gate.is_asleep()
    }

    /// The first start. A server of which nothing is granted any more is not started.
    pub(crate) async fn start(&self) -> Result<(), ServerError> {
        self.proxy.gate.start().await
    }

    /// Follows the [`Authority`] into a new epoch: queued calls are taken back and decided again.
    /// If nothing is granted any more, the server is stopped; see [`Self::settled`].
    pub(crate) fn authority_changed(&self) {
        self.proxy.authority_changed();
    }

    /// Waits until no process or session that was told to end is left.
    pub(crate) async fn settled(&self) {
        self.proxy.gate.settled().await;
    }

    /// Later calls go to `source`; those in flight finish where they are. On an error nothing changes.
    pub(crate) async fn replace(
        &self,
        source: Source,
        rotated: Identity,
    ) -> Result<(), ServerError> {
        self.proxy
            .gate
            .replace(source.connector(&self.keeper), rotated)
            .await
    }

    /// Its key has changed with no restart, so no later call is decided on the tools of the old one.
    pub(crate) fn rekey(&self, rotated: &Identity) {
        self.proxy.gate.rekey(rotated);
    }

    /// Every tool that the server offers, whatever the grant says.
    pub(crate) async fn tools(&self) -> Result<Vec<Tool>, ServerError> {
        self.proxy.gate.tools().await
    }

    pub(crate) async fn stop(&self) {
        self.proxy.stop().await;
        self.listener.close().await;
    }
}
