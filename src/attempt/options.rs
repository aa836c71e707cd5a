//! What the program around an attempt gives it.

use std::path::PathBuf;
use std::sync::Arc;

use crate::config::ClientFeatures;
use crate::process::Keeper;

pub(super) type Log = Arc<dyn Fn(&str) + Send + Sync>;

/// What an attempt needs from its host, beside the attempt file.
#[derive(Clone)]
pub struct Options {
    pub(super) keeper: Keeper,
    pub(super) state_dir: PathBuf,
    pub(super) log: Log,
    pub(crate) driver: Driver,
    /// Under `run`: someone can be asked about a whole server before the agent starts.
    pub(crate) has_terminal: bool,
    /// Under `run`: the agent's program, for the audit log.
    pub(crate) program: Option<String>,
    /// Under `run`: someone can be asked about a call too, over the agent's screen.
    pub(crate) relays_terminal: bool,
    /// Under `run`: what the agent's CLI can do, if it is one that we know.
    pub(crate) client_features: Option<ClientFeatures>,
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
    /// `check`, which starts no agent.
    Check,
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
            program: None,
            relays_terminal: false,
            client_features: None,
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
