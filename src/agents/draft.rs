//! What a CLI's module asks for: arguments, variables, files and warnings.

use std::ffi::OsString;

use serde_json::{Map, Value, json};

use super::args::Args;
use super::scratch::Contents;

/// A launch whose files are not on disk yet.
#[derive(Default)]
pub(super) struct Draft {
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub warnings: Vec<String>,
    pub files: Contents,
}

impl Draft {
    pub(super) fn push<T: Into<OsString>>(&mut self, args: impl IntoIterator<Item = T>) {
        self.args.extend(args.into_iter().map(Into::into));
    }

    pub(super) fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.env.push((name.into(), value.into()));
    }

    /// The user's arguments stand even where they undo ours. Each of those earns a warning.
    pub(super) fn warn_of(&mut self, user: Args, flags: &[(&str, &str)]) {
        for (flag, effect) in flags.iter().filter(|(flag, _)| user.has(flag)) {
            self.warnings.push(format!("with {flag}, {effect}"));
        }
    }

    pub(super) fn to_json(&self) -> Value {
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

pub(super) const ADDS_SERVERS: &str =
    "the agent may get servers that mcp-valet did not grant and does not check";
pub(super) const RUNS_ELSEWHERE: &str =
    "the agent runs outside this attempt and does not get its servers";

/// Keeps Claude Code and Gemini CLI from expanding `${NAME}` in text. Neither has an escape, but
/// both have `${UNSET:-default}` and expand only once.
pub(super) fn unexpanded(text: &str) -> String {
    text.replace('$', "${MCP_VALET_UNSET:-$}")
}

/// The user's own instructions, then ours.
pub(super) fn after(own: &str, prompt: &str) -> String {
    match own.trim_end() {
        "" => prompt.to_owned(),
        own => format!("{own}\n\n{prompt}"),
    }
}
