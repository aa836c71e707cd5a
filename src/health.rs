//! The health log: the latest start of each server on this host, shared by all attempts.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use chrono::{DateTime, SubsecRound, Utc};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::files::{self, LoadError};

const FILE: &str = "health.json";
const VERSION: u32 = 1;
const MOST_ENTRIES: usize = 64;

/// One element of a heartbeat's `tool_servers`. It will never have another field: a command, a
/// URL or an error's text could carry a secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HealthEntry {
    /// The server's name in the attempt file.
    pub slug: String,
    /// Whether the server answered after its latest start.
    pub started: bool,
    /// When that start was.
    pub last_started_at: DateTime<Utc>,
}

#[derive(Serialize, Deserialize)]
struct HealthFile {
    version: u32,
    tool_servers: Vec<HealthEntry>,
}

/// The log, oldest first, and what went wrong with it. No fault of the log stops an attempt.
#[derive(Default)]
pub(crate) struct HealthReport {
    pub entries: Vec<HealthEntry>,
    pub warning: Option<String>,
}

fn warning(error: &LoadError, state_dir: &Path) -> String {
    format!("the health log {} {error}", state_dir.join(FILE).display())
}

/// Changes nothing on disk.
pub(crate) fn read(state_dir: &Path) -> HealthReport {
    match load(&state_dir.join(FILE)) {
        Ok(entries) => HealthReport {
            entries,
            warning: None,
        },
        Err(fault) => HealthReport {
            entries: Vec::new(),
            warning: Some(warning(&fault, state_dir)),
        },
    }
}

/// One attempt's way to add to the log.
#[derive(Clone)]
pub(crate) struct HealthLog {
    state_dir: PathBuf,
    /// Starts that could not be stored. They are still reported, and tried again with the next.
    unstored: Arc<Mutex<Vec<HealthEntry>>>,
}

impl HealthLog {
    pub(crate) fn new(state_dir: &Path) -> Self {
        Self {
            state_dir: state_dir.to_owned(),
            unstored: Arc::default(),
        }
    }

    /// Blocks. A run of failures gets one warning.
    pub(crate) fn record(&self, slug: &str, started: bool, at: DateTime<Utc>) -> HealthReport {
        let entry = HealthEntry {
            slug: slug.to_owned(),
            started,
            // Python's times go no finer.
            last_started_at: at.trunc_subsecs(6),
        };
        let mut unstored = self.unstored.lock();
        let was_failing = !unstored.is_empty();
        merge(&mut unstored, &[entry]);
        match store(&self.state_dir, &unstored) {
            Ok(recorded) => {
                unstored.clear();
                recorded
            }
            Err(fault) => {
                let mut entries = read(&self.state_dir).entries;
                merge(&mut entries, &unstored);
                let warning = warning(&fault, &self.state_dir) + "; starts are not being stored";
                HealthReport {
                    entries,
                    warning: (!was_failing).then_some(warning),
                }
            }
        }
    }
}

/// Keeps the latest start per slug, oldest first, and only the newest entries.
fn merge(entries: &mut Vec<HealthEntry>, new: &[HealthEntry]) {
    // An entry from the future was made before the clock was set back, so it counts as old.
    let now = Utc::now();
    let age = |entry: &HealthEntry| (entry.last_started_at <= now, entry.last_started_at);
    for entry in new {
        if !entries
            .iter()
            .any(|old| old.slug == entry.slug && age(old) > age(entry))
        {
            entries.retain(|old| old.slug != entry.slug);
            entries.push(entry.clone());
        }
    }
    entries.sort_by_key(age);
    entries.drain(..entries.len().saturating_sub(MOST_ENTRIES));
}

fn store(state_dir: &Path, new: &[HealthEntry]) -> Result<HealthReport, LoadError> {
    files::private_dir(state_dir)?;
    let _lock = files::lock(&state_dir.join("health.lock"))?;
    let path = state_dir.join(FILE);
    let mut recorded = HealthReport::default();
    match load(&path) {
        Ok(entries) => recorded.entries = entries,
        Err(fault @ LoadError::Damaged) => {
            let aside = files::with_suffix(&path, ".damaged");
            fs::rename(&path, &aside)?;
            let fault = warning(&fault, state_dir);
            recorded.warning = Some(format!("{fault}; it was set aside as {}", aside.display()));
        }
        Err(fault) => return Err(fault),
    }
    merge(&mut recorded.entries, new);
    let stored = HealthFile {
        version: VERSION,
        tool_servers: recorded.entries.clone(),
    };
    files::replace(
        &path,
        &serde_json::to_vec(&stored).map_err(io::Error::from)?,
    )?;
    Ok(recorded)
}

fn load(path: &Path) -> Result<Vec<HealthEntry>, LoadError> {
    let Some(stored) = files::load::<HealthFile>(path, VERSION)? else {
        return Ok(Vec::new());
    };
    // A heartbeat with one bad entry could be refused whole.
    let fits = |entry: &HealthEntry| (1..=64).contains(&entry.slug.len());
    if stored.tool_servers.len() > MOST_ENTRIES || !stored.tool_servers.iter().all(fits) {
        return Err(LoadError::Damaged);
    }
    Ok(stored.tool_servers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> DateTime<Utc> {
        DateTime::from_timestamp(second, 0).unwrap()
    }

    #[test]
    fn it_keeps_the_latest_start_of_the_newest_servers_in_order() {
        let dir = tempfile::tempdir().unwrap();
        let log = HealthLog::new(dir.path());
        for n in 0..70 {
            log.record(&format!("s{n}"), true, at(n));
        }
        log.record("s10", false, at(100));
        log.record("s10", true, at(99));
        let entries = read(dir.path()).entries;
        assert_eq!(entries.len(), 64);
        assert_eq!(entries[0].slug, "s6");
        assert_eq!(
            serde_json::to_string(&entries[63]).unwrap(),
            r#"{"slug":"s10","started":false,"last_started_at":"1970-01-01T00:01:40Z"}"#
        );
    }

    #[test]
    fn a_clock_that_was_set_back_freezes_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let log = HealthLog::new(dir.path());
        log.record("s", true, Utc::now() + chrono::Days::new(9));
        let entries = log.record("s", false, Utc::now()).entries;
        assert!(matches!(entries[..], [HealthEntry { started: false, .. }]));
    }
}
