//! One attempt from start to end: its secrets, servers, questions and events.

#![forbid(unsafe_code)]

pub(crate) mod approvals;
mod command;
mod confinement;
pub(crate) mod environment;
mod error;
mod event;
mod hooks;
pub(crate) mod inspect;
mod lifecycle;
pub(crate) mod lockfile;
mod outbox;
mod ready;
mod reporter;
mod rotation;
mod secrets;
mod servers;
pub(crate) mod tamper;

use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

pub use approvals::Remember;
pub use error::Error;
pub use event::{Confirm, Endpoint, Event, Ready};
pub(crate) use lifecycle::Stage;
use lifecycle::{Core, Phase};

use crate::config::{Config, GrantSnapshot};
use crate::process::Keeper;

type Log = Arc<dyn Fn(&str) + Send + Sync>;

/// What an attempt needs from its host, beside the attempt file.
#[derive(Clone)]
pub struct Options {
    keeper: Keeper,
    state_dir: PathBuf,
    log: Log,
    pub(crate) driver: Driver,
    /// Under `run`: someone can be asked about a whole server before the agent starts.
    pub(crate) has_terminal: bool,
}

/// Who reads the events.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Driver {
    /// A runner, which starts the agent and answers questions.
    Runner,
    /// Only a log, as for a sidecar.
    Nobody,
    /// Our own `run`, which starts the agent confined.
    Run,
}

impl Options {
    /// `keeper` is the path of the `mcp-valet` program, a copy of which parents each child so that
    /// none outlives the attempt. `state_dir` holds the health log, audit logs and stores.
    pub fn new(keeper: impl Into<PathBuf>, state_dir: impl Into<PathBuf>) -> Self {
        Self::with_keeper(Keeper::at(keeper.into()), state_dir.into())
    }

    pub(crate) fn with_keeper(keeper: Keeper, state_dir: PathBuf) -> Self {
        Self {
            keeper,
            state_dir: std::path::absolute(&state_dir).unwrap_or(state_dir),
            log: Arc::new(|_| {}),
            driver: Driver::Runner,
            has_terminal: false,
        }
    }

    /// Receives the scrubbed warnings that `serve` writes to stderr. It must not block.
    #[must_use]
    pub fn log(self, log: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self {
            log: Arc::new(log),
            ..self
        }
    }
}

/// A running attempt. Dropping it begins the tear-down; [`Attempt::stop`] also waits for it.
pub struct Attempt(Arc<Core>);

impl Attempt {
    /// Begins to plan, ask, fetch secrets and start servers. [`Event::Ready`] or a fatal
    /// [`Event::Error`] tells how that went.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime that has I/O and time enabled.
    pub fn start(config: Config, options: Options) -> Self {
        let core = Core::new(config, options);
        tokio::spawn(core.clone().live());
        Self(core)
    }

    /// The next event, or `None` once the attempt has ended. Cancel-safe.
    pub async fn next_event(&self) -> Option<Event> {
        self.0.reporter.outbox.next().await
    }

    /// The next event, if one is waiting.
    pub fn try_next_event(&self) -> Option<Event> {
        self.0.reporter.outbox.try_next()
    }

    /// Answers an [`Event::Confirm`].
    pub fn answer(&self, id: u64, allow: bool, remember: Option<Remember>) -> Result<(), Error> {
        self.0.approvals.answer(id, allow, remember)
    }

    /// Replaces the `grant_snapshot` with this JSON text, which decides every later hosted call.
    pub fn set_grants(&self, grant_snapshot: &str) -> Result<(), Error> {
        let snapshot = GrantSnapshot::from_json(grant_snapshot).map_err(|error| {
            let message = format!("the grants stay as they were: {error}");
            self.scrubbed(Error::new("bad_op", message))
        })?;
        self.0.servers.set_grants(Arc::new(snapshot));
        Ok(())
    }

    /// Gives a secret a new value, and returns once that holds for every later call.
    pub async fn rotate(&self, name: &str, value: &str) -> Result<(), Error> {
        self.0
            .rotate(name, value)
            .await
            .map_err(|error| self.scrubbed(error))
    }

    /// Ends the attempt, and returns once its processes are gone and its logs are written.
    pub async fn stop(&self) {
        self.0.stopping.send_replace(true);
        self.ended().await;
    }

    pub(crate) async fn ended(&self) {
        let _ = self
            .0
            .phase
            .subscribe()
            .wait_for(|phase| matches!(phase, Phase::Ended))
            .await;
    }

    fn scrubbed(&self, error: Error) -> Error {
        error.scrubbed(&self.0.reporter.scrubber)
    }

    pub(crate) fn scrub(&self, value: &Value) -> Value {
        self.0.reporter.scrub_value(value)
    }

    /// What the start is still waiting for, in words.
    pub(crate) fn awaited(&self) -> Vec<String> {
        self.0.servers.awaited()
    }

    /// `Some` from [`Event::Ready`] until the attempt ends.
    pub(crate) fn stage(&self) -> Option<Arc<Stage>> {
        match &*self.0.phase.borrow() {
            Phase::Running(stage) => Some(stage.clone()),
            Phase::Starting | Phase::Ending | Phase::Ended => None,
        }
    }

    pub(crate) fn note(&self, event: &str, fields: &Value) {
        self.0.reporter.note(event, fields);
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.0.stopping.send_replace(true);
    }
}
