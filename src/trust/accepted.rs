//! The attempt files that the owner has accepted.
//!
//! A cloned repository can bring a file, and its secrets' commands run unconfined, so a file that
//! was found and not named is asked about once. A pull can then weaken it, so the record keeps its
//! text, and each later version is compared with that.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::actions::{self, Action};
use super::{difference, tamper, weakening};
use crate::config::{Config, MAX_ATTEMPT_FILE_BYTES};
use crate::files::{self, LoadError};
use crate::text::{harmless, sha256};

const VERSION: u32 = 2;

#[derive(Deserialize)]
#[serde(untagged)]
enum Record {
    Version2(Version),
    /// It has only an [`Action::digest`] for each thing that the file would run or read.
    Version1 {
        deeds: BTreeSet<String>,
    },
}

#[derive(Serialize, Deserialize)]
struct Version {
    version: u32,
    digest: String,
    text: String,
}

/// What to tell the owner about a file that is not accepted as it is.
pub(crate) enum Doubt {
    New(String),
    Weaker(String),
}

/// A version that is no weaker takes the accepted one's place, so that its new limits count too.
pub(crate) fn review(config: &Config, state_dir: &Path) -> Option<Doubt> {
    let path = config.origin.path.as_ref()?;
    let name = harmless(&path.to_string_lossy()).into_owned();
    let record_path = record_path(path, state_dir);
    let record = match files::load(&record_path, VERSION) {
        Ok(Some(record)) => record,
        Err(error) if record_path.symlink_metadata().is_ok() => {
            let mut what = format!(
                "{name} cannot be compared with the version that you accepted, since \
                 {record_path:?} {error}."
            );
            if !matches!(error, LoadError::Damaged) {
                what += " Delete that record before you accept the file again.";
            }
            let lines = first_question(config);
            if !lines.is_empty() {
                what += &format!(" The file would:\n{lines}");
            }
            return Some(Doubt::Weaker(what));
        }
        _ => {
            config.origin.passed_over.as_ref()?;
            let lines = first_question(config);
            let what = format!("{name} is new to mcp-valet. It would:\n{lines}");
            return (!lines.is_empty()).then_some(Doubt::New(what));
        }
    };
    let how = match record {
        Record::Version2(then) if then.digest == config.origin.digest => return None,
        Record::Version2(then) => weaker(&then.text, config),
        Record::Version1 { deeds } => {
            let lines = lines_of_new(config, &deeds).join("\n");
            (!lines.is_empty()).then(|| format!("It would now also:\n{lines}"))
        }
    };
    if how.is_none() {
        // After a failure the next version is compared with the older text.
        let _ = remember(config, None, state_dir);
    }
    let what = format!("{name} has changed since you accepted it. {}", how?);
    Some(Doubt::Weaker(what))
}

fn weaker(then: &str, config: &Config) -> Option<String> {
    let Some(now) = text(config) else {
        return Some("It changed again while it was being read.".into());
    };
    let keys = weakening::keys(then, &now).join(", ");
    (!keys.is_empty()).then(|| {
        let difference = difference::between(then, &now);
        let keys = harmless(&keys);
        format!("It may now allow more or run something else, through {keys}:\n{difference}")
    })
}

fn first_question(config: &Config) -> String {
    let opened = weakening::opened(&text(config).unwrap_or_default());
    let opened = opened
        .iter()
        .map(|line| format!("- set {}", harmless(line)));
    let mut lines = lines_of_new(config, &BTreeSet::new());
    lines.extend(opened);
    lines.join("\n")
}

fn lines_of_new(config: &Config, known: &BTreeSet<String>) -> Vec<String> {
    let mut new = actions::of(config);
    new.retain(|action| !known.contains(&action.digest()));
    new.iter().map(Action::line).collect()
}

fn text(config: &Config) -> Option<String> {
    let path = config.origin.path.as_ref()?;
    tamper::text_with(path, &config.origin.digest, MAX_ATTEMPT_FILE_BYTES as u64)
}

/// Accepts the file. If it is an edit of `before`, that must have been accepted.
pub(crate) fn remember(
    config: &Config,
    before: Option<&Config>,
    state_dir: &Path,
) -> io::Result<()> {
    let Some(path) = &config.origin.path else {
        return Ok(());
    };
    let path = record_path(path, state_dir);
    let was_accepted = match (files::load(&path, VERSION), before) {
        (Err(LoadError::Newer(_)), _) => false,
        (_, None) => true,
        (Ok(Some(Record::Version2(then))), Some(before)) => then.digest == before.origin.digest,
        (Ok(Some(Record::Version1 { deeds })), Some(before)) => {
            lines_of_new(before, &deeds).is_empty()
        }
        (_, Some(_)) => false,
    };
    if !was_accepted {
        return Ok(());
    }
    let changed = || io::Error::other("it changed while it was being read");
    let version = Version {
        version: VERSION,
        digest: config.origin.digest.clone(),
        text: text(config).ok_or_else(changed)?,
    };
    path.parent().map_or(Ok(()), files::private_dir)?;
    files::replace_durably(&path, &serde_json::to_vec(&version)?)
}

/// By the file's own folder and not where a link leads, since its relative paths start there.
fn record_path(path: &Path, state_dir: &Path) -> PathBuf {
    let folder = path.parent().and_then(|it| fs::canonicalize(it).ok());
    let real = folder.zip(path.file_name());
    let real = real.map_or(path.to_owned(), |(folder, name)| folder.join(name));
    let name = sha256(real.as_os_str().as_encoded_bytes());
    state_dir.join(format!("accepted/{name}.json"))
}
