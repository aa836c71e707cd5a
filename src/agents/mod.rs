//! Starts each agent CLI with exactly the granted servers, and words the prompt.
//!
//! A CLI's module turns a [`Setup`] and the user's arguments into a [`Draft`]. It may read the
//! user's files but changes none: the files that a draft asks for go into a [`Scratch`] folder.

mod args;
mod claude;
mod codex;
mod gemini;
mod names;
mod opencode;
mod prompt;
mod scratch;
mod settings;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Map, Value, json};

use self::args::Args;
pub(crate) use self::names::{dropped_names, suits_every_client};
pub(crate) use self::prompt::prompt;
use self::scratch::Contents;
pub(crate) use self::scratch::Scratch;
use crate::secret::Secret;

/// Linux's limit on one argument or variable, less room for a variable's name.
const LONGEST_ARGUMENT: usize = 128 * 1024 - 64;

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
}

/// How to start a CLI. Keep it until the CLI has exited.
#[derive(Debug)]
pub(crate) struct Launch {
    /// Everything after the program's name, the user's arguments included.
    pub args: Vec<OsString>,
    /// To be set on top of the agent's environment.
    pub env: Vec<(OsString, OsString)>,
    pub warnings: Vec<String>,
    _scratch: Option<Scratch>,
}

/// A [`Launch`] whose files are not on disk yet.
#[derive(Default)]
struct Draft {
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    warnings: Vec<String>,
    files: Contents,
}

impl Client {
    const ALL: [Self; 4] = [Self::Claude, Self::Codex, Self::Gemini, Self::Opencode];

    pub(crate) fn recognise(program: &OsStr) -> Option<Self> {
        let file = Path::new(program).file_name()?.to_str()?;
        // npm's commands are links to `codex.js`, `claude.exe` and the like.
        let name = file
            .strip_suffix(".js")
            .or(file.strip_suffix(".exe"))
            .unwrap_or(file);
        Self::ALL.into_iter().find(|client| client.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
            Self::Gemini => "gemini",
            Self::Opencode => "opencode",
        }
    }

    /// Commands that start no agent. They act on the user's real settings, so they run as typed.
    fn housekeeping(self) -> &'static [&'static str] {
        match self {
            Self::Claude => claude::HOUSEKEEPING,
            Self::Codex => codex::HOUSEKEEPING,
            Self::Gemini => gemini::HOUSEKEEPING,
            Self::Opencode => opencode::HOUSEKEEPING,
        }
    }

    pub(crate) fn launch(self, setup: &Setup, user_args: &[OsString]) -> Result<Launch, String> {
        let Draft {
            args,
            env,
            warnings,
            files,
        } = self.draft(setup, Args(user_args))?;
        Ok(Launch {
            args,
            env,
            warnings,
            _scratch: files.create(setup.user)?,
        })
    }

    fn draft(self, setup: &Setup, user: Args) -> Result<Draft, String> {
        if user
            .0
            .first()
            .is_some_and(|first| self.housekeeping().iter().any(|word| first == word))
        {
            return Ok(Draft {
                args: user.0.to_vec(),
                ..Draft::default()
            });
        }
        let draft = match self {
            Self::Claude => claude::draft(setup, user),
            Self::Codex => codex::draft(setup, user),
            Self::Gemini => gemini::draft(setup, user),
            Self::Opencode => opencode::draft(setup, user),
        }?;
        let texts = draft
            .args
            .iter()
            .chain(draft.env.iter().map(|(_, value)| value));
        match texts.map(|text| text.len()).max() {
            Some(size) if size > LONGEST_ARGUMENT => Err(format!(
                "{} would need an argument of {size} bytes, and the system allows {LONGEST_ARGUMENT}. \
                 Shorten `context`, or grant fewer servers",
                self.name()
            )),
            _ => Ok(draft),
        }
    }
}

impl Offer {
    fn call_limit(&self) -> Duration {
        with_margin(self.call_timeout)
    }

    fn startup_limit(&self) -> Duration {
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
    fn var(&self, name: &str) -> Option<&OsStr> {
        let (_, value) = self.env.iter().rev().find(|(key, _)| key == name)?;
        (!value.is_empty()).then_some(value)
    }

    /// The path in a variable, resolved as the CLI will resolve it.
    fn path_var(&self, name: &str) -> Option<PathBuf> {
        self.var(name).map(|path| self.workspace.join(path))
    }

    fn home(&self) -> Option<PathBuf> {
        self.path_var("HOME").or_else(std::env::home_dir)
    }

    fn on_path(&self, program: &str) -> bool {
        let path = self.var("PATH").unwrap_or_default();
        std::env::split_paths(path).any(|folder| folder.join(program).is_file())
    }
}

impl Draft {
    fn push<T: Into<OsString>>(&mut self, args: impl IntoIterator<Item = T>) {
        self.args.extend(args.into_iter().map(Into::into));
    }

    fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.push((name.into(), value.into()));
    }

    /// The user's arguments stand even where they undo ours. Each of those earns a warning.
    fn warn_of(&mut self, user: Args, flags: &[(&str, &str)]) {
        for (flag, effect) in flags.iter().filter(|(flag, _)| user.has(flag)) {
            self.warnings.push(format!("with {flag}, {effect}"));
        }
    }

    fn to_json(&self) -> Value {
        let text = |text: &OsString| text.to_string_lossy().into_owned();
        let args: Vec<_> = self.args.iter().map(text).collect();
        let env: Map<_, _> = self
            .env
            .iter()
            .map(|(name, value)| (text(name), text(value).into()))
            .collect();
        json!({ "args": args, "env": env, "warnings": self.warnings })
    }
}

const ADDS_SERVERS: &str =
    "the agent may get servers that mcp-valet did not grant and does not check";
const RUNS_ELSEWHERE: &str = "the agent runs outside this attempt and does not get its servers";

/// The `clients` field of `ready`, and the folder that it points to, which must outlive the agent.
pub(crate) fn describe(setup: &Setup, bearer: &Secret) -> (Value, Option<Scratch>) {
    // `ready` has the prompt in a field of its own.
    let setup = &Setup {
        prompt: "",
        ..*setup
    };
    let json = |draft: Result<Draft, String>| draft.map(|draft| draft.to_json());
    let (gemini, scratch) = match gemini::describe(setup) {
        Ok((entry, scratch)) => (Ok(entry), scratch),
        Err(error) => (Err(error), None),
    };
    let entries = [
        (Client::Claude, json(claude::draft(setup, Args(&[])))),
        (Client::Codex, json(codex::describe(setup))),
        (Client::Gemini, gemini),
        (Client::Opencode, json(opencode::draft(setup, Args(&[])))),
    ];
    let mut all = Map::new();
    for (client, entry) in entries {
        all.insert(
            client.name().into(),
            entry.unwrap_or_else(|error| json!({ "error": error })),
        );
    }
    let servers: Vec<_> = setup
        .offers
        .iter()
        .map(|offer| acp_server(offer, bearer))
        .collect();
    all.insert("acp".into(), json!({ "mcpServers": servers }));
    (all.into(), scratch)
}

/// An entry of the Agent Client Protocol's `session/new`. It goes over a pipe, so it holds the bearer.
fn acp_server(offer: &Offer, bearer: &Secret) -> Value {
    let name = &offer.slug;
    match &offer.reach {
        Reach::Hosted { url } => {
            let header =
                json!({ "name": "Authorization", "value": format!("Bearer {}", bearer.expose()) });
            json!({ "type": "http", "name": name, "url": url, "headers": [header] })
        }
        Reach::Url { url } => json!({ "type": "http", "name": name, "url": url, "headers": [] }),
        Reach::Command { command, args } => {
            json!({ "name": name, "command": command, "args": args, "env": [] })
        }
    }
}

/// Keeps Claude Code and Gemini CLI from expanding `${NAME}` in text. Neither has an escape, but
/// both have `${UNSET:-default}` and expand only once.
fn unexpanded(text: &str) -> String {
    text.replace('$', "${MCP_VALET_UNSET:-$}")
}

/// The user's own instructions, then ours.
fn after(own: &str, prompt: &str) -> String {
    match own.trim_end() {
        "" => prompt.to_owned(),
        own => format!("{own}\n\n{prompt}"),
    }
}
