//! A `.env` file or a config as programs see it: with its settings, and without its secrets.

use std::path::{Path, PathBuf};

use super::server_keys;
use crate::catalog::sensitive::{holds_secret, is_token, runs};
use crate::config::is_variable;
use crate::config::scalars::splice;
use crate::egress::DatabaseUrl;
use crate::isolation::{credentials, environment};
use crate::scrub::Scrubber;
use crate::vault::Values;
use crate::vault::dotenv::{self, Statement};

const HEADER: &str = "# mcp-valet shows this file without its secrets, and read-only. Set your own \
    values in the environment, or ask the owner to edit it.\n";
const HIDDEN: &str = "hidden-by-mcp-valet";
/// A longer word that stands alone on its line may be a key, or a part of one.
const LONGEST_WORD: usize = 12;

/// The secrets of an attempt.
#[derive(Clone, Copy)]
pub(super) struct Secrets<'a> {
    /// A withheld server's secret is not fetched, so it is known only by its file and key.
    pub keys: &'a [(PathBuf, String)],
    pub values: &'a Values,
    pub scrubber: &'a Scrubber,
    /// By name, the placeholders that this program has.
    pub placeholders: &'a Values,
    /// By variable, those of its logins, whose values are not known yet.
    pub lent: &'a Values,
}

pub(super) fn is_dotenv(name: &[u8]) -> bool {
    let suffix = name.strip_prefix(b".env");
    matches!(
        suffix,
        Some([] | b"rc" | [b'.' | b'-' | b'_', ..] | [b'r', b'c', b'.', ..])
    ) || name.ends_with(b".env")
        || name.starts_with(b".dev.vars")
}

impl Secrets<'_> {
    /// Whether the text holds one of them, or a token that a well-known service has issued.
    pub(super) fn are_plainly_in(&self, text: &str) -> bool {
        self.are_in(text) || runs(text).any(credentials::is_issued)
    }

    fn are_in(&self, text: &str) -> bool {
        let mut values = self.values.values();
        values.any(|value| environment::holds(text, value.expose().trim()))
            || self.scrubber.text(text.as_bytes()) != text
    }

    /// `None` if the file holds no secret.
    pub(super) fn mask(&self, path: &Path, text: &str) -> Option<String> {
        let keys = self.keys.iter().filter(|(file, _)| file == path);
        let keys: Vec<_> = keys.map(|(_, key)| key.as_str()).collect();
        let mut masked = String::new();
        dotenv::each_statement(text, |statement| {
            match self.replacement(&statement, &keys) {
                Some(line) => masked += &format!("{line}\n"),
                None => masked += statement.text,
            };
        });
        (masked != text).then(|| format!("{HEADER}{masked}"))
    }

    /// A CLI's or an editor's config, whose other settings must stay. `None` if it shows no secret.
    pub(super) fn mask_config(&self, path: &Path, text: &str) -> Option<String> {
        let keys = server_keys::find(path, text).into_iter();
        let keys = keys.map(|range| (range, format!("\"{HIDDEN}\"")));
        let scrubbed = self.scrubber.text(splice(text, keys.collect()).as_bytes());
        let issued = runs(&scrubbed).filter(|run| credentials::is_issued(run));
        let masked = issued.fold(scrubbed.clone(), |text, run| text.replace(run, HIDDEN));
        (masked != text).then_some(masked)
    }

    fn replacement(&self, statement: &Statement, keys: &[&str]) -> Option<String> {
        let is_key = |key: &str| is_variable(&key.replace(['.', '-'], "_")) && !is_token(key);
        let Some((key, value)) = statement.entry.filter(|(key, _)| is_key(key)) else {
            let is_secret = self.is_in_other_line(statement.text.trim());
            return is_secret.then(|| format!("# {HIDDEN}"));
        };
        let (start, written) = statement.text.split_once('=')?;
        let (written, comment) = written.split_once(" #").unwrap_or((written, ""));
        let written = written.trim().trim_matches(['"', '\'', '`']);
        // A reference shows nothing by itself, since the line that it names is masked too.
        let value = value.as_ref().ok().map(|value| value.expose());
        let value = value.filter(|_| !written.contains("${")).unwrap_or(written);
        let is_secret = keys.contains(&key)
            || self.are_in(value)
            || self.are_in(statement.text)
            || credentials::is_in_dotenv(key, value);
        match is_secret {
            true => Some(format!("{start}={}", self.stand_in(key, value))),
            false if holds_secret(comment) => Some(format!("{start}={}", quoted(value))),
            false => None,
        }
    }

    fn is_in_other_line(&self, line: &str) -> bool {
        let is_hidden = match line.trim_start_matches(['#', ' ']).split_once('=') {
            // An old value is often kept in a comment.
            Some((key, value)) if is_variable(key.trim_start_matches("export ").trim()) => {
                is_token(key) || credentials::is_in_dotenv(key, value.trim())
            }
            _ if line.starts_with('#') || line.contains(' ') => holds_secret(line),
            _ => line.len() > LONGEST_WORD,
        };
        is_hidden || self.are_in(line)
    }

    fn stand_in(&self, key: &str, value: &str) -> String {
        let bound = self.placeholders.iter().filter_map(|(name, placeholder)| {
            Some((self.values.get(name)?.expose(), placeholder.expose()))
        });
        let same = bound.clone().find(|(secret, _)| *secret == value);
        let found = same.map(|(_, placeholder)| placeholder.to_owned());
        let found = found.or_else(|| bound.clone().find_map(|it| of_same_login(value, it)));
        let found = found.or_else(|| Some(self.lent.get(key)?.expose().to_owned()));
        found.map_or(HIDDEN.into(), |placeholder| quoted(&placeholder))
    }
}

/// Beside a database's URL, a file often has its password alone, or the URL of a database for tests.
fn of_same_login(value: &str, (secret, placeholder): (&str, &str)) -> Option<String> {
    let url = |text| {
        DatabaseUrl::parse(text)
            .ok()
            .filter(|_| DatabaseUrl::is_one(text))
    };
    let bound = url(secret)?;
    let placeholder = url(placeholder)?.password;
    if value == bound.password.expose() {
        return Some(placeholder.expose().into());
    }
    let other = url(value)?;
    let is_same = other.host.is(&bound.host)
        && (other.port, &other.user) == (bound.port, &bound.user)
        && other.password.expose() == bound.password.expose();
    is_same.then(|| other.with_password(placeholder.expose()))
}

/// `docker run --env-file` takes quotes for part of the value, so they are added only where needed.
fn quoted(value: &str) -> String {
    match value.contains([' ', '#', '$', '&', '"', '\\', '\n']) {
        true => format!("'{}'", value.replace('\'', "")),
        false => value.to_owned(),
    }
}
