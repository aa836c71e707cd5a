//! Reads an attempt file's bytes and takes them through each stage.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use zeroize::Zeroizing;

use super::syntax::{self, ConfigError, Document};
use super::{Config, Grant, GrantSnapshot, Limits, MAX_ATTEMPT_FILE_BYTES, resolve};
use crate::text::{decode, harmless, sha256};

/// The most malformed rows that get a warning.
const SHOWN_ROWS: usize = 20;

impl Config {
    /// It keeps malformed rows, since only `plan` can say whether one is granted.
    pub(crate) fn from_file(path: &Path) -> Result<Self, ConfigError> {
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

    /// Chooses one of the file's profiles, in place of the one that the file chooses.
    pub fn with_profile(mut self, name: &str) -> Result<Self, ConfigError> {
        resolve::known_profile(name, &self.profiles)
            .map_err(|problem| ConfigError(problem.message))?;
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
        let placed = |problem| document.error(&problem);
        let (file, mut warnings) = syntax::read_with_warnings(&document.root).map_err(placed)?;
        let (mut config, more) =
            resolve::resolve(file, &document, path, sha256(bytes)).map_err(placed)?;
        warnings.extend(more);
        if bytes.len() > config.limits.attempt_file_bytes {
            return Err(too_big(config.limits.attempt_file_bytes));
        }
        config.warnings = document.warnings(&warnings);
        let withheld = config.malformed.values().take(SHOWN_ROWS);
        config
            .warnings
            .extend(withheld.map(|why| format!("{why} (the row is withheld)")));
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
    /// Reads a snapshot by itself, with the checks, errors and warnings of one in an attempt file.
    pub(crate) fn from_json(text: &str) -> Result<(Self, Vec<String>), ConfigError> {
        let document = Document::parse("grant_snapshot", text, true)?;
        let read = syntax::read_with_warnings(&document.root);
        let (syntax::Open(snapshot), warnings) =
            read.map_err(|problem| document.error(&problem))?;
        Ok((snapshot, document.warnings(&warnings)))
    }
}

impl Grant {
    /// Reads a `runner_limit` by itself, with its warnings.
    pub(crate) fn runner_limit(text: &str) -> Result<(Self, Vec<String>), ConfigError> {
        let document = Document::parse("runner_limit", text, true)?;
        let limit = syntax::read(&document.root).map_err(|problem| document.error(&problem))?;
        let mut warnings = Vec::new();
        let limit = resolve::runner_limit(limit, &mut warnings);
        Ok((limit, document.warnings(&warnings)))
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
