//! How long the logs of a state folder are kept.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{folder, stderr};
use crate::files::{self, LoadError};

const VERSION: u32 = 1;
/// Without a retention of the folder's own. Many short attempts would take far more of the disk
/// than their bytes say.
const MOST_FILES: usize = 4096;

/// What is left out has no limit.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Retention {
    pub days: Option<u64>,
    pub bytes: Option<u64>,
    pub attempts: Option<u64>,
}

fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("retention.json")
}

impl Retention {
    pub(crate) fn load(state_dir: &Path) -> Result<Option<Self>, LoadError> {
        files::load(&path(state_dir), VERSION)
    }

    pub(crate) fn save(self, state_dir: &Path) -> io::Result<()> {
        let mut file = serde_json::json!(self);
        file["version"] = VERSION.into();
        files::private_dir(state_dir)?;
        files::replace_durably(&path(state_dir), format!("{file}\n").as_bytes())
    }

    pub(crate) fn clear(state_dir: &Path) -> io::Result<()> {
        files::if_found(fs::remove_file(path(state_dir))).map(drop)
    }

    /// Drops what it does not keep, leaving `spare` bytes free. Gives the attempt of each dropped file.
    pub(crate) fn apply(self, state_dir: &Path, spare: u64) -> Vec<String> {
        self.prune(state_dir, spare, usize::MAX)
    }

    /// The same for a folder that has no retention of its own.
    pub(super) fn fit(state_dir: &Path, bytes: u64, spare: u64) -> Vec<String> {
        Self {
            bytes: Some(bytes),
            ..Self::default()
        }
        .prune(state_dir, spare, MOST_FILES)
    }

    /// Oldest first, and never a file that is being written.
    fn prune(self, state_dir: &Path, spare: u64, most_files: usize) -> Vec<String> {
        let attempts = folder::attempts(state_dir).unwrap_or_default();
        let kept = self
            .attempts
            .map_or(usize::MAX, |count| count.try_into().unwrap_or(usize::MAX));
        let mut found = Vec::new();
        for (newer, attempt) in attempts.iter().rev().enumerate() {
            let is_surplus = newer >= kept && !attempt.is_live();
            for path in attempt
                .parts
                .iter()
                .map(|part| folder::part_path(&attempt.dir, &attempt.id, *part))
            {
                let Ok(file) = fs::metadata(&path) else {
                    continue;
                };
                found.extend(
                    file.modified()
                        .map(|at| (at, path, file.len(), &attempt.id, is_surplus)),
                );
            }
        }
        found.sort();
        let (mut bytes, mut count) = (found.iter().map(|file| file.2).sum::<u64>(), found.len());
        let room = self
            .bytes
            .map_or(u64::MAX, |bytes| bytes.saturating_sub(spare));
        let oldest = self.days.map_or(Duration::MAX, |days| {
            Duration::from_secs(days.saturating_mul(86_400))
        });
        let mut dropped = Vec::new();
        for (at, path, size, attempt, is_surplus) in found {
            let is_due = is_surplus
                || bytes > room
                || count > most_files
                || at.elapsed().is_ok_and(|age| age > oldest);
            let remove = |file: File| {
                file.try_lock_shared()?;
                fs::remove_file(&path)
            };
            if is_due && let Ok(removed) = files::if_found(File::open(&path).and_then(remove)) {
                (bytes, count) = (bytes - size, count - 1);
                dropped.extend(removed.map(|()| attempt.clone()));
            }
        }
        stderr::forget(state_dir, &dropped);
        dropped
    }
}
