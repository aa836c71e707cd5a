//! What an attempt may still do: the runner's grants and its lease, in one place.
//!
//! The gate reads it for each call, and `egress` for each use of a placeholder, from any thread.
//! Whatever stays open waits on [`Authority::lapsed`], and ends when that is ready.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::config::{Config, Grant, GrantSnapshot};
use crate::plan::Policy;

pub(crate) struct Authority {
    lease: Option<Duration>,
    snapshot_in_file: Option<Arc<GrantSnapshot>>,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    regranted: Regrant,
    /// `None` until the lease first runs.
    leased_until: Option<Instant>,
    /// By a server's slug, or by `login:NAME`.
    policies: BTreeMap<String, Arc<LivePolicy>>,
}

/// Why nothing may be sent with a secret now. It completes a sentence after "since".
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Lapse {
    #[error("the runner has not renewed this attempt's lease (lease_seconds)")]
    LeaseEnded,
    #[error("the contract is not dispatchable")]
    NotDispatchable,
    #[error("the runner has revoked its grant")]
    Revoked,
}

/// What the runner has replaced of the attempt file's grants. A part is `None` while the file's stands.
#[derive(Default)]
pub(crate) struct Regrant {
    pub snapshot: Option<Arc<GrantSnapshot>>,
    pub limit: Option<Arc<Grant>>,
}

/// The policy of one server or login, which follows the runner's grants.
pub(crate) struct LivePolicy {
    planned: Policy,
    current: Mutex<Arc<Epoch>>,
}

/// One policy's time in force.
pub(crate) struct Epoch {
    pub policy: Policy,
    /// Cancelled by new grants and by the end of the lease. What was allowed under this epoch
    /// and is not sent yet must then be decided again.
    pub ended: CancellationToken,
    /// The runner has left nothing of it to use.
    pub is_revoked: bool,
}

impl Authority {
    pub(crate) fn new(config: &Config) -> Arc<Self> {
        Arc::new(Self {
            lease: config.lease,
            snapshot_in_file: config.grant_snapshot.clone().map(Arc::new),
            state: watch::Sender::default(),
        })
    }

    /// Puts a server or a login under this authority, with the policy that the plan gave it.
    pub(crate) fn register(&self, name: &str, planned: &Policy) -> Arc<LivePolicy> {
        let live = Arc::new(LivePolicy {
            planned: planned.clone(),
            current: Mutex::new(Regrant::default().epoch(planned)),
        });
        self.state.send_modify(|state| {
            live.begin_epoch(&state.regranted);
            state.policies.insert(name.to_owned(), live.clone());
        });
        live
    }

    /// Whether a secret may be sent now, for a registered name or with `None` for the agent. It
    /// reads the clock, so nothing gets through while a timer is late.
    pub(crate) fn check(&self, holder: Option<&str>) -> Result<(), Lapse> {
        let state = self.state.borrow();
        let snapshot = (state.regranted.snapshot.as_ref()).or(self.snapshot_in_file.as_ref());
        let is_revoked = |name| (state.policies.get(name)).is_none_or(|it| it.current().is_revoked);
        if !state.lease_holds() {
            Err(Lapse::LeaseEnded)
        } else if snapshot.is_some_and(|snapshot| !snapshot.dispatchable) {
            Err(Lapse::NotDispatchable)
        } else if holder.is_some_and(is_revoked) {
            Err(Lapse::Revoked)
        } else {
            Ok(())
        }
    }

    /// Ready as soon as [`Self::check`] fails.
    pub(crate) async fn lapsed(&self, holder: Option<&str>) -> Lapse {
        let mut changes = self.state.subscribe();
        loop {
            if let Err(lapse) = self.check(holder) {
                return lapse;
            }
            let _ = changes.changed().await;
        }
    }

    /// What `later` leaves out stays as it was.
    pub(crate) fn regrant(&self, later: Regrant) {
        self.state.send_modify(|state| {
            let regranted = &mut state.regranted;
            regranted.snapshot = later.snapshot.or(regranted.snapshot.take());
            regranted.limit = later.limit.or(regranted.limit.take());
            state.begin_epochs();
        });
    }

    pub(crate) fn is_regranted(&self) -> bool {
        !self.state.borrow().regranted.is_empty()
    }

    /// Whether the runner has left nothing of a policy, registered or not.
    pub(crate) fn revokes(&self, planned: &Policy) -> bool {
        self.state.borrow().regranted.epoch(planned).is_revoked
    }

    pub(crate) fn snapshot(&self) -> Option<Arc<GrantSnapshot>> {
        let regranted = self.state.borrow().regranted.snapshot.clone();
        regranted.or_else(|| self.snapshot_in_file.clone())
    }

    pub(crate) fn lease_holds(&self) -> bool {
        self.lease.is_none() || self.state.borrow().lease_holds()
    }

    /// `false` if the attempt has no lease.
    pub(crate) fn renew(&self) -> bool {
        let Some(length) = self.lease else {
            return false;
        };
        let until = Some(Instant::now() + length);
        self.state.send_modify(|state| state.leased_until = until);
        true
    }

    /// Runs the lease from now, and tells `changed` each time that it ends or holds again. A
    /// runner that hangs cannot revoke anything, so its silence must.
    pub(crate) async fn run_lease(&self, changed: impl Fn(bool)) -> Infallible {
        self.renew();
        let mut changes = self.state.subscribe();
        loop {
            let Some(until) = changes.borrow().leased_until else {
                break;
            };
            sleep_until(until).await;
            let is_renewed = |state: &State| state.leased_until != Some(until);
            if !is_renewed(&changes.borrow()) {
                self.state.send_modify(|state| state.begin_epochs());
                changed(false);
                let _ = changes.wait_for(is_renewed).await;
                changed(true);
            }
        }
        std::future::pending().await
    }
}

impl State {
    fn lease_holds(&self) -> bool {
        self.leased_until.is_none_or(|until| Instant::now() < until)
    }

    fn begin_epochs(&self) {
        for live in self.policies.values() {
            live.begin_epoch(&self.regranted);
        }
    }
}

impl Regrant {
    fn is_empty(&self) -> bool {
        self.snapshot.is_none() && self.limit.is_none()
    }

    fn epoch(&self, planned: &Policy) -> Arc<Epoch> {
        let mut policy = planned.clone();
        if let Some(snapshot) = &self.snapshot {
            policy = policy.with_snapshot(snapshot);
        }
        if let Some(limit) = &self.limit {
            policy = policy.with_limit(limit);
        }
        Arc::new(Epoch {
            is_revoked: !self.is_empty() && !policy.usable(),
            ended: CancellationToken::new(),
            policy,
        })
    }
}

impl LivePolicy {
    pub(crate) fn current(&self) -> Arc<Epoch> {
        self.current.lock().clone()
    }

    fn begin_epoch(&self, regranted: &Regrant) {
        let next = regranted.epoch(&self.planned);
        let mut current = self.current.lock();
        current.ended.cancel();
        *current = next;
    }
}
