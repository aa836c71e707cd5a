//! Serves one granted server to the agent.
//!
//! A request goes `listener` → `endpoint` → `dispatch` → `gate` → `connection` → `link`. What the
//! server sends comes back through `inbox`, and `route` finds the client that it is meant for.

#![forbid(unsafe_code)]

mod admission;
mod budget;
mod caller;
mod catalog;
mod clients;
mod connection;
mod dispatch;
mod endpoint;
mod exchange;
mod failure;
mod gate;
mod handshake;
mod in_process;
mod inbox;
mod link;
mod listener;
mod lists;
mod mirror;
mod modern;
mod owner;
mod peer;
mod remote;
mod reply;
mod route;
mod session;
#[cfg(test)]
mod simulation;
mod site;
mod stdio;
mod subscriptions;
mod supervisor;
mod timeout_stream;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

pub(crate) use catalog::Tool;
pub(crate) use link::{Remote, Responder, Source};
pub(crate) use owner::{Answer, Owner, Question};
pub(crate) use site::Host;

use crate::plan::{Granted, Policy};
use dispatch::Service;
use listener::Listener;

/// A server behind its own endpoint.
#[derive(Clone)]
pub(crate) struct Hosted {
    service: Arc<Service>,
    listener: Arc<Listener>,
}

impl Hosted {
    /// Opens the endpoint. `pins` maps each pinned tool to the digest of its definition.
    pub(crate) fn bind(
        host: &Arc<Host>,
        granted: &Granted,
        source: Source,
        pins: Option<BTreeMap<String, String>>,
    ) -> io::Result<Self> {
        let service = Service::new(host, granted, Box::new(source), pins);
        let listener = Listener::bind(granted.server().port.unwrap_or(0), service.clone())?;
        Ok(Self {
            service,
            listener: Arc::new(listener),
        })
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}{}", self.listener.address, admission::PATH)
    }

    pub(crate) fn slug(&self) -> &str {
        &self.service.site.slug
    }

    /// The first start. The error is for the operator, with the end of the server's stderr.
    pub(crate) async fn start(&self) -> Result<(), String> {
        self.service.supervisor.start().await
    }

    /// Decides every later call, and those that wait for approval.
    pub(crate) fn set_policy(&self, policy: Policy) {
        let Service { site, supervisor } = &*self.service;
        supervisor.set_wanted(policy.usable());
        site.policy.send_replace(policy);
        route::lists_changed(site, supervisor.current().as_deref());
    }

    /// Later calls go to `source`; those in flight finish where they are. On an error nothing changes.
    pub(crate) async fn replace(&self, source: Source) -> Result<(), String> {
        self.service.supervisor.replace(Box::new(source)).await
    }

    /// Every tool that the server offers, whatever the grant says.
    pub(crate) async fn tools(&self) -> Result<Vec<Tool>, String> {
        let listing = async { lists::catalog(&self.service.supervisor.ready().await?, None).await };
        match listing.await {
            Ok(catalog) => Ok(catalog.describe()),
            Err(failure) => Err(failure.what),
        }
    }

    pub(crate) async fn stop(&self) {
        self.service.supervisor.stop().await;
        self.service.site.clients.end_all().await;
        self.listener.close().await;
    }
}
