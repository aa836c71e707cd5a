//! A running attempt: its start, its rotations and its tear-down.

use std::sync::{Arc, OnceLock};

use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::agent::Agents;
use super::context::Context;
use super::ready::Prepared;
use super::startup::Running;
use super::{Error, Event};
use crate::audit::Ending;
use crate::secret::Secret;
use crate::vault::Watch;

pub(super) struct Lifecycle {
    pub context: Context,
    pub phase: watch::Sender<Phase>,
    pub stopping: watch::Sender<bool>,
    /// The first reason that was given for stopping.
    pub ending: OnceLock<Ending>,
    /// Tells the agents behind `ready.confine` to end. It is closed once they have.
    dismissed: watch::Sender<bool>,
    /// Rotations take turns, in the order in which they came.
    rotating: tokio::sync::Mutex<()>,
}

pub(super) enum Phase {
    Starting,
    Running(Arc<Prepared>),
    Ending,
    Ended,
}

impl Lifecycle {
    pub(super) fn new(context: Context) -> Arc<Self> {
        Arc::new(Self {
            context,
            phase: watch::Sender::new(Phase::Starting),
            stopping: watch::Sender::new(false),
            ending: OnceLock::new(),
            dismissed: watch::Sender::new(false),
            rotating: tokio::sync::Mutex::default(),
        })
    }

    pub(super) async fn run(self: Arc<Self>) {
        // A task of its own, so that even a panic is followed by the tear-down.
        let mut life = tokio::spawn(self.clone().start_and_serve());
        let mut stopping = self.stopping.subscribe();
        let stop = async { drop(stopping.wait_for(|stop| *stop).await) };
        let failure = tokio::select! {
            biased;
            failed = &mut life => Some(failed.unwrap_or_else(|panic| Error::new("internal", panic))),
            () = stop => {
                life.abort();
                life.await.ok()
            }
        };
        self.stopping.send_replace(true);
        self.dismissed.send_replace(true);
        tokio::join!(self.context.servers.stop(), self.dismissed.closed());
        self.context.servers.networks.close();
        // This drops `Prepared`, and its files must be gone before the runner hears of the end.
        self.phase.send_replace(Phase::Ending);
        let reason = match failure {
            Some(_) => Ending::Failed,
            None => self.ending.get().copied().unwrap_or_default(),
        };
        self.context.reporter.close(failure, reason).await;
        self.phase.send_replace(Phase::Ended);
    }

    /// Returns only if the start fails.
    async fn start_and_serve(self: Arc<Self>) -> Error {
        let reporter = &self.context.reporter;
        let Running {
            prepared,
            ready,
            listener,
        } = match self.context.start().await {
            Ok(running) => running,
            Err(error) => return error,
        };
        let values = prepared.fetched.clone();
        let agents = Agents {
            prepared: Arc::new(prepared),
            reporter: reporter.clone(),
            dismissed: self.dismissed.subscribe(),
        };
        self.phase
            .send_replace(Phase::Running(agents.prepared.clone()));
        reporter.emit(Event::Ready(ready));
        self.context.servers.networks.release();
        let refresh = |(name, value)| self.clone().refresh(name, value);
        let _refreshers: JoinSet<()> = values.into_iter().map(refresh).collect();
        let lease = (self.context.authority).run_lease(|holds| self.lease_changed(holds));
        match tokio::join!(lease, agents.admit(listener), reporter.release_health()).0 {}
    }

    fn lease_changed(&self, holds: bool) {
        let Context {
            reporter, servers, ..
        } = &self.context;
        reporter.note("lease", json!({ "holds": holds }));
        if !holds {
            servers.decide_again();
            reporter.notice("the lease has ended, so every call is refused until the next `renew`");
        }
    }

    pub(super) async fn rotate(&self, name: &str, value: &str) -> Result<(), Error> {
        let Context { config, vault, .. } = &self.context;
        let used = config
            .servers
            .iter()
            .any(|server| server.secrets().any(|own| own == name));
        let exported = (config.otlp.iter()).any(|otlp| otlp.secrets().any(|own| own == name));
        if !config.secrets.contains_key(name) && !used && !exported {
            let message = format!("the attempt has no secret named {name:?}");
            return Err(Error::new("unknown_secret", message).of_secret(name));
        }
        let value = vault.accept(name, value).map_err(|why| {
            let message = format!("{name:?} keeps its old value, since the new one {why}");
            Error::new("rotation_failed", message).of_secret(name)
        })?;
        self.move_to(name, &value).await
    }

    async fn move_to(&self, name: &str, value: &Secret) -> Result<(), Error> {
        let ended = || Error::new("attempt_ended", "the attempt has ended");
        let rotation = async {
            let _turn = self.rotating.lock().await;
            let mut phase = self.phase.subscribe();
            let prepared = match phase
                .wait_for(|phase| !matches!(phase, Phase::Starting))
                .await
                .as_deref()
            {
                Ok(Phase::Running(prepared)) => prepared.clone(),
                _ => return Err(ended()),
            };
            self.context
                .reporter
                .set_secrets([(&name.to_owned(), value)]);
            self.context
                .servers
                .rotate(name, value, &prepared.confiner)
                .await
        };
        let mut stopping = self.stopping.subscribe();
        tokio::select! {
            biased;
            _ = stopping.wait_for(|stop| *stop) => Err(ended()),
            rotated = rotation => rotated,
        }
    }

    /// Acts only when the source's value changes, so that it does not undo the runner's rotation.
    async fn refresh(self: Arc<Self>, name: String, first: Secret) {
        let Context {
            vault, reporter, ..
        } = &self.context;
        let Some(mut watch) = Watch::new(vault, &name, first) else {
            return;
        };
        loop {
            let moved = match watch.next().await {
                Ok(value) => self
                    .move_to(&name, &value)
                    .await
                    .map(|()| watch.applied(value)),
                Err(error) => Err(error.into()),
            };
            if let Err(error) = moved
                && !*self.stopping.borrow()
            {
                let message = format!("a refresh failed, so the old value stays: {error}");
                reporter.notice(&message);
                reporter.error(Error::new("refresh_failed", message).of_secret(&name));
            }
        }
    }
}
