//! What the program around an attempt gives it.

use std::path::PathBuf;
use std::sync::Arc;

use crate::config::ClientFeatures;
use crate::hosted::Extensions;
use crate::process::Keeper;

pub(super) type Log = Arc<dyn Fn(&str) + Send + Sync>;

/// What an attempt needs from its host, beside the attempt file.
#[derive(Clone)]
pub struct Options {
    pub(super) keeper: Keeper,
    pub(super) state_dir: PathBuf,
    pub(super) log: Log,
    pub(crate) mode: Mode,
    /// The client's, if they are known before the servers start.
    pub(crate) extensions: Option<Extensions>,
}

/// Who reads the events, and who starts the agent.
#[derive(Clone)]
pub(crate) enum Mode {
    /// A runner, which starts the agent and answers questions.
    Runner,
    /// Only a log reads the events, and someone else starts the agent.
    Sidecar,
    /// Our own `run`, which starts the agent confined.
    Run(RunMode),
    /// `check`, which starts no agent.
    Check,
}

#[derive(Clone)]
pub(crate) struct RunMode {
    /// The agent's program, for the audit log.
    pub program: Option<String>,
    /// What the agent's CLI can do, if it is one that we know.
    pub client_features: Option<ClientFeatures>,
    /// Someone can be asked about a whole server before the agent starts.
    pub has_terminal: bool,
    /// Someone can be asked about a call too, over the agent's screen.
    pub relays_terminal: bool,
}

impl Mode {
    pub(super) fn run(&self) -> Option<&RunMode> {
        match self {
            Self::Run(run) => Some(run),
            Self::Runner | Self::Sidecar | Self::Check => None,
        }
    }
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
            mode: Mode::Runner,
            extensions: None,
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
