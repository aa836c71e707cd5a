//! What outlives a server's processes: its settings, its grant and its clients.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::watch;

use super::budget::Budget;
use super::clients::Clients;
use super::gate::Continuations;
use super::owner::Owner;
use super::peer::Unauthenticated;
use crate::config::{ClientFeatures, Limits};
use crate::plan::{Granted, Policy};
use crate::process::Keeper;
use crate::secret::{Scrubber, Secret};

/// What all the servers of an attempt share.
pub(crate) struct Host {
    pub(super) bearer: Secret,
    pub(super) scrubber: Scrubber,
    pub(super) limits: Limits,
    pub(super) keeper: Keeper,
    pub(super) owner: Arc<dyn Owner>,
    pub(super) budget: Budget,
    pub(super) unauthenticated: Arc<Unauthenticated>,
    last_call: AtomicU64,
}

impl Host {
    pub(crate) fn new(
        bearer: Secret,
        scrubber: Scrubber,
        limits: Limits,
        keeper: Keeper,
        owner: Arc<dyn Owner>,
    ) -> Arc<Self> {
        let budget = Budget::new(limits.buffered_bytes);
        Arc::new(Self {
            bearer,
            scrubber,
            limits,
            keeper,
            owner,
            budget,
            unauthenticated: Arc::default(),
            last_call: AtomicU64::new(0),
        })
    }

    /// The id by which events and audit records name a call.
    pub(super) fn next_call(&self) -> u64 {
        self.last_call.fetch_add(1, Relaxed) + 1
    }

    pub(super) fn slow_sender(&self) -> Duration {
        Duration::from_secs(self.limits.slow_sender_seconds)
    }
}

pub(super) struct Site {
    pub host: Arc<Host>,
    pub slug: Arc<str>,
    pub features: ClientFeatures,
    pub startup_timeout: Duration,
    pub call_timeout: Duration,
    pub policy: watch::Sender<Policy>,
    pub pins: Option<BTreeMap<String, String>>,
    pub clients: Clients,
    pub continuations: Continuations,
    next_id: AtomicU64,
}

impl Site {
    pub(super) fn new(
        host: &Arc<Host>,
        granted: &Granted,
        pins: Option<BTreeMap<String, String>>,
    ) -> Arc<Self> {
        let server = granted.server();
        // Far from the ids that servers choose, so that a logged message is not taken for a
        // reply, and low enough for a server that keeps ids in 32 bits.
        let first_id = (1 << 28) + u64::from(uuid::Uuid::new_v4().as_fields().0 >> 4);
        Arc::new(Self {
            host: host.clone(),
            slug: server.slug.as_str().into(),
            features: server.client_features,
            startup_timeout: server.startup_timeout,
            call_timeout: server.call_timeout,
            policy: watch::Sender::new(granted.policy().clone()),
            pins,
            clients: Clients::default(),
            continuations: Continuations::default(),
            next_id: AtomicU64::new(first_id),
        })
    }

    /// Never repeats, also across restarts.
    pub(super) fn next_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    /// Whether `client_features` lets the server ask this of a client.
    pub(super) fn may_ask(&self, method: &str) -> bool {
        match method {
            "elicitation/create" => self.features.elicitation,
            "sampling/createMessage" => self.features.sampling,
            "roots/list" => self.features.roots,
            _ => false,
        }
    }

    pub(super) fn scrub(&self, text: &str) -> String {
        self.host.scrubber.text(text.as_bytes())
    }

    /// Scrubs, then shortens: a cut must not split a secret.
    pub(super) fn excerpt(&self, text: &[u8]) -> String {
        let mut text = self.host.scrubber.text(text);
        if text.len() > 300 {
            text.truncate(text.floor_char_boundary(300));
            text.push('…');
        }
        text
    }

    pub(super) fn notice(&self, text: &str) {
        self.host.owner.notice(&self.slug, &self.scrub(text));
    }
}
