//! The CLIs, and what each is told of an attempt.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::config::ClientFeatures;
use crate::process::Confinement;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Client {
    Claude,
    Codex,
    Gemini,
    Opencode,
}

/// A granted server, as the CLI is to see it.
#[derive(Debug, Clone)]
pub(crate) struct Offer {
    pub slug: String,
    pub required: bool,
    /// The longest that a call may be held, approval included.
    pub call_timeout: Duration,
    pub startup_timeout: Duration,
    pub reach: Reach,
}

#[derive(Debug, Clone)]
pub(crate) enum Reach {
    Hosted { url: String },
    Url { url: String },
    Command { command: String, args: Vec<String> },
}

#[derive(Clone, Copy)]
pub(crate) struct Setup<'a> {
    pub offers: &'a [Offer],
    pub bearer_env: &'a str,
    pub prompt: &'a str,
    /// The attempt comes from a runner, whose agents have no settings of their own to keep.
    pub registry: bool,
    pub workspace: &'a Path,
    /// The agent's environment.
    pub env: &'a [(OsString, OsString)],
    /// The user that the agent runs as, if not ours.
    pub user: Option<&'a str>,
    /// What the agent may not read.
    pub hidden: &'a [PathBuf],
    /// The agent's, unless a runner starts it.
    pub confinement: Option<&'a Confinement>,
}

impl Client {
    pub(super) const ALL: [Self; 4] = [Self::Claude, Self::Codex, Self::Gemini, Self::Opencode];

    pub(crate) fn recognise(program: &OsStr) -> Option<Self> {
        let file = Path::new(program).file_name()?.to_str()?;
        // npm's commands are links to `codex.js`, `claude.exe` and the like.
        let name = file
            .strip_suffix(".js")
            .or(file.strip_suffix(".exe"))
            .unwrap_or(file);
        Self::ALL.into_iter().find(|client| client.name() == name)
    }

    /// What it declares in its own `initialize`.
    pub(crate) fn features(self) -> ClientFeatures {
        ClientFeatures {
            elicitation: matches!(self, Self::Claude | Self::Codex),
            sampling: false,
            roots: self != Self::Codex,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Opencode => "opencode",
        }
    }
}

impl Offer {
    pub(super) fn call_limit(&self) -> Duration {
        with_margin(self.call_timeout)
    }

    pub(super) fn startup_limit(&self) -> Duration {
        with_margin(self.startup_timeout)
    }
}

/// Our deadline must pass first: its error tells the model what happened, and a CLI's does not.
fn with_margin(ours: Duration) -> Duration {
    // A longer JavaScript timer fires at once.
    let longest = Duration::from_millis(i32::MAX as u64);
    ours.saturating_add(Duration::from_secs(10)).min(longest)
}

impl Setup<'_> {
    pub(super) fn var(&self, name: &str) -> Option<&OsStr> {
        let (_, value) = self.env.iter().rev().find(|(key, _)| key == name)?;
        (!value.is_empty()).then_some(value)
    }

    /// The path in a variable, resolved as the CLI will resolve it.
    pub(super) fn path_var(&self, name: &str) -> Option<PathBuf> {
        self.var(name).map(|path| self.workspace.join(path))
    }

    pub(super) fn home(&self) -> Option<PathBuf> {
        self.path_var("HOME").or_else(std::env::home_dir)
    }

    /// Where the agent finds one of the owner's paths. Under Landlock its home lies elsewhere.
    pub(super) fn seen_at(&self, path: PathBuf) -> PathBuf {
        let homes = self.confinement.iter().flat_map(|it| &it.homes);
        let mut moved =
            homes.filter_map(|it| Some(it.path().join(path.strip_prefix(&it.outside).ok()?)));
        moved.next_back().unwrap_or(path)
    }

    pub(super) fn on_path(&self, program: &str) -> bool {
        let path = self.var("PATH").unwrap_or_default();
        std::env::split_paths(path).any(|folder| folder.join(program).is_file())
    }
}
