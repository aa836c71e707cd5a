//! Turns an attempt file, in either form, into one validated model.
//!
//! Text becomes a `tree`, which `de` reads into the types of `file`, which `resolve` checks and
//! makes into the `model`.

#![forbid(unsafe_code)]

mod de;
mod error;
mod file;
mod first_party;
mod grants;
mod model;
mod resolve;
mod rules;
#[cfg(test)]
mod schema;
mod servers;
mod shapes;
mod template;
#[cfg(test)]
mod tests;
mod tree;
mod values;

use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub use error::ConfigError;
use error::{Key, Problem};
pub(crate) use first_party::ROLE_CHARS;
pub(crate) use grants::*;
pub use model::Config;
pub(crate) use model::*;
pub(crate) use template::{Part, Template};
use tree::Node;
pub(crate) use tree::{decode, syntax_hint};
pub(crate) use values::{is_loopback, is_own_header, is_slug};
use zeroize::Zeroizing;

use crate::text::{harmless, sha256};

/// The most that `limits.attempt_file_bytes` can be, and so the most that is ever read.
pub(crate) const MAX_ATTEMPT_FILE_BYTES: usize = 128 << 20;

impl Config {
    /// Reads an attempt file, TOML or JSON. No secret is read and nothing is started.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let name = path.display().to_string();
        let (bytes, is_file) = read(path).map_err(|error| {
            let fix = match error.kind() {
                io::ErrorKind::NotFound => "; name one with -c, or write one with `mcp-valet init`",
                _ => "",
            };
            ConfigError(format!(
                "{name}: cannot read the attempt file: {error}{fix}"
            ))
        })?;
        let is_descriptor = |path: &PathBuf| {
            ["/dev/fd", "/dev/stdin", "/proc"]
                .iter()
                .any(|root| path.starts_with(root))
        };
        let place = std::path::absolute(path)
            .ok()
            .filter(|path| is_file && !is_descriptor(path));
        Self::parse(&name, &bytes, place)
    }

    /// Reads an attempt from JSON text. Relative paths start from the current folder.
    pub fn from_json(text: &str) -> Result<Self, ConfigError> {
        Self::parse("attempt.json", text.as_bytes(), None)
    }

    /// Chooses one of the file's profiles, in place of the one that the file chooses.
    pub fn with_profile(mut self, name: &str) -> Result<Self, ConfigError> {
        resolve::known_profile(name, &self.profiles).map_err(ConfigError)?;
        self.profile = Some(name.to_owned());
        Ok(self)
    }

    /// `name` is what errors call it, and its extension, if any, gives the format.
    pub(crate) fn parse(
        name: &str,
        bytes: &[u8],
        path: Option<PathBuf>,
    ) -> Result<Self, ConfigError> {
        let too_big = |limit: usize| {
            ConfigError(format!(
                "{name}: the attempt file is over {limit} bytes; shorten it or raise limits.attempt_file_bytes (at most {MAX_ATTEMPT_FILE_BYTES})"
            ))
        };
        if bytes.len() > MAX_ATTEMPT_FILE_BYTES {
            return Err(too_big(MAX_ATTEMPT_FILE_BYTES));
        }
        let text = decode(bytes).map_err(|why| ConfigError(format!("{name}: {why}")))?;
        // The limit is in the file, but a big file that does not mention it need not be parsed.
        let usual = Limits::default().attempt_file_bytes;
        if bytes.len() > usual && !text.contains("attempt_file_bytes") {
            return Err(too_big(usual));
        }
        let looks_like_json = text.trim_start().starts_with(['{', '/']);
        let is_json = looks_like_json || name.to_ascii_lowercase().ends_with(".json");
        let document = Document::parse(name, &text, is_json)?;
        let resolved =
            de::read(&document.root).and_then(|file| resolve::resolve(file, path, sha256(bytes)));
        let (mut config, warnings) = resolved.map_err(|problem| document.error(&problem))?;
        if bytes.len() > config.limits.attempt_file_bytes {
            return Err(too_big(config.limits.attempt_file_bytes));
        }
        config.warnings = document.warnings(&warnings);
        // What a failed `<(command)` leaves.
        if text.trim().is_empty() {
            config.warnings.push(format!(
                "{} is empty, so the agent gets no servers",
                harmless(name)
            ));
        }
        Ok(config)
    }
}

impl GrantSnapshot {
    /// Reads a snapshot by itself, with the checks and errors of one in an attempt file.
    pub(crate) fn from_json(text: &str) -> Result<Self, ConfigError> {
        let document = Document::parse("grant_snapshot", text, true)?;
        let snapshot: Result<de::Open<Self>, _> = de::read(&document.root);
        snapshot
            .map(|open| open.0)
            .map_err(|problem| document.error(&problem))
    }
}

/// The bytes, up to one past the limit, and whether they came from a regular file.
fn read(path: &Path) -> io::Result<(Zeroizing<Vec<u8>>, bool)> {
    let file = std::fs::File::open(path)?;
    let metadata = file.metadata()?;
    let most = MAX_ATTEMPT_FILE_BYTES as u64 + 1;
    let mut bytes = Zeroizing::new(Vec::with_capacity(metadata.len().min(most) as usize));
    file.take(most).read_to_end(&mut bytes)?;
    Ok((bytes, metadata.is_file()))
}

/// Parsed text, which can say where a problem is.
struct Document<'a> {
    name: &'a str,
    text: &'a str,
    root: Node,
}

impl<'a> Document<'a> {
    fn parse(name: &'a str, text: &'a str, is_json: bool) -> Result<Self, ConfigError> {
        let root = if is_json {
            Node::from_json(text)
        } else {
            Node::from_toml(text)
        };
        match root {
            Ok(root) => Ok(Self { name, text, root }),
            Err(problem) => Err(ConfigError(describe(name, text, problem.offset, &problem))),
        }
    }

    fn error(&self, problem: &Problem) -> ConfigError {
        let offset = self.root.locate(&problem.key);
        ConfigError(describe(self.name, self.text, Some(offset), problem))
    }

    fn warnings(&self, problems: &[Problem]) -> Vec<String> {
        const SHOWN: usize = 20;
        let mut lines: Vec<String> = problems
            .iter()
            .take(SHOWN)
            .map(|p| self.error(p).to_string())
            .collect();
        lines.dedup();
        if problems.len() > SHOWN {
            lines.push(format!(
                "{}: {} more warnings",
                harmless(self.name),
                problems.len() - SHOWN
            ));
        }
        lines
    }
}

/// `file:line:column: key: message`, as compilers write it and editors read it.
fn describe(name: &str, text: &str, offset: Option<usize>, problem: &Problem) -> String {
    let position = offset.and_then(|offset| text.get(..offset)).map(|before| {
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        format!(":{}:{column}", before.matches('\n').count() + 1)
    });
    let position = position.unwrap_or_default();
    match &problem.key {
        Key(steps) if steps.is_empty() => format!("{name}{position}: {problem}"),
        key => format!("{name}{position}: {key}: {problem}"),
    }
}
