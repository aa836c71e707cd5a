//! Starts each agent CLI with exactly the granted servers, and words the prompt.
//!
//! A CLI's module turns a [`Setup`] and the user's arguments into a [`Draft`]. It may read the
//! user's files but changes none: the files that a draft asks for go into a [`Scratch`] folder.

mod args;
mod carried;
mod claude;
mod codex;
mod configs;
mod draft;
mod error;
mod gemini;
mod home;
mod hosts;
mod names;
mod opencode;
mod prompt;
mod scratch;
mod sessions;
mod settings;
mod setup;

use std::ffi::OsString;

use serde_json::{Map, Value, json};

use self::args::Args;
pub(crate) use self::carried::Carrier;
pub(crate) use self::configs::usual_places;
use self::draft::Draft;
use self::error::{LONGEST_ARGUMENT, LaunchError};
pub(crate) use self::home::{Needs, Own, Start};
pub(crate) use self::names::{dropped_names, suits_every_client};
pub(crate) use self::prompt::{prompt, with_confinement};
pub(crate) use self::scratch::{Contents, Scratch};
pub(crate) use self::setup::{Client, Offer, Reach, Setup};
use crate::secret::Secret;

/// How to start a CLI. Keep it until the CLI has exited.
#[derive(Debug)]
pub(crate) struct Launch {
    /// Everything after the program's name, the user's arguments included.
    pub args: Vec<OsString>,
    /// To be set on top of the agent's environment.
    pub env: Vec<(OsString, OsString)>,
    pub warnings: Vec<String>,
    /// Where the temporary folder is. It exists only if the CLI needs one.
    pub folder: std::path::PathBuf,
    _scratch: Option<Scratch>,
}

impl Client {
    /// Commands that start no agent. They act on the user's real settings, so they run as typed.
    fn housekeeping(self) -> &'static [&'static str] {
        match self {
            Self::Claude => claude::HOUSEKEEPING,
            Self::Codex => codex::HOUSEKEEPING,
            Self::Gemini => gemini::HOUSEKEEPING,
            Self::Opencode => opencode::HOUSEKEEPING,
        }
    }

    pub(crate) fn launch(
        self,
        setup: &Setup,
        user_args: &[OsString],
    ) -> Result<Launch, LaunchError> {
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
            folder: files.root().to_owned(),
            _scratch: files.create(setup.user)?,
        })
    }

    fn draft(self, setup: &Setup, user: Args) -> Result<Draft, LaunchError> {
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
            Some(size) if size > LONGEST_ARGUMENT => Err(LaunchError::TooLong(self.name(), size)),
            _ => Ok(draft),
        }
    }
}

/// The `clients` field of `ready`, and the folder that it points to, which must outlive the agent.
pub(crate) fn describe(setup: &Setup, bearer: &Secret) -> (Value, Option<Scratch>) {
    // `ready` has the prompt in a field of its own.
    let setup = &Setup {
        prompt: "",
        ..*setup
    };
    let json = |draft: Result<Draft, LaunchError>| draft.map(|draft| draft.to_json());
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
            entry.unwrap_or_else(|error| json!({ "error": error.to_string() })),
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
