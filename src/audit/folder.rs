//! The folder that all attempts' logs share: `<attempt>.<part>.jsonl`. An attempt holds a lock on
//! the file that it is writing, so a lock is the sign of life, and no kill can leave one behind.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use chrono::Utc;
use serde_json::Value;

use crate::files;

/// An attempt that has a log.
#[derive(Clone, PartialEq)]
pub(crate) struct AttemptLog {
    pub id: String,
    pub(super) dir: PathBuf,
    /// In order. The first ones may have been dropped.
    pub(super) parts: Vec<u32>,
}

pub(super) fn path(state_dir: &Path) -> PathBuf {
    state_dir.join("audit")
}

pub(super) fn part_path(dir: &Path, attempt: &str, part: u32) -> PathBuf {
    dir.join(format!("{attempt}.{part:04}.jsonl"))
}

/// Ids sort by the time at which the attempts began.
pub(crate) fn new_id() -> String {
    let time = Utc::now().format("%Y%m%dT%H%M%SZ-%6f");
    format!("{time}{:04x}", uuid::Uuid::new_v4().as_u128() as u16)
}

/// Oldest first.
pub(crate) fn attempts(state_dir: &Path) -> io::Result<Vec<AttemptLog>> {
    let dir = path(state_dir);
    let parts = parts(&dir)?;
    let attempts = parts.chunk_by(|a, b| a.0 == b.0).map(|parts| AttemptLog {
        id: parts[0].0.clone(),
        dir: dir.clone(),
        parts: parts.iter().map(|part| part.1).collect(),
    });
    Ok(attempts.collect())
}

fn parts(dir: &Path) -> io::Result<Vec<(String, u32)>> {
    let parse = |name: &str| {
        let (attempt, part) = name.strip_suffix(".jsonl")?.split_once('.')?;
        Some((attempt.to_owned(), part.parse().ok()?)).filter(|_| !attempt.is_empty())
    };
    let mut parts = Vec::new();
    for entry in files::if_found(fs::read_dir(dir))?.into_iter().flatten() {
        parts.extend(entry?.file_name().to_str().and_then(parse));
    }
    parts.sort();
    Ok(parts)
}

impl AttemptLog {
    /// Looks for files that were started or dropped since.
    pub(super) fn refresh(&mut self) -> io::Result<()> {
        let own = parts(&self.dir)?
            .into_iter()
            .filter(|part| part.0 == self.id);
        self.parts = own.map(|part| part.1).collect();
        Ok(())
    }

    /// Whether the attempt is still running.
    pub(crate) fn is_live(&self) -> bool {
        // The lock moves from file to file, so this follows it in the same direction.
        let last = self.parts.last().copied().unwrap_or(1);
        let open = |part| File::open(part_path(&self.dir, &self.id, part));
        let is_held = |file: File| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        let before = open(last.saturating_sub(1)).ok();
        let later = (last..=u32::MAX).map_while(|part| open(part).ok());
        before.into_iter().chain(later).any(is_held)
    }

    /// The first record of any file that is left.
    pub(crate) fn heading(&self) -> Value {
        let heading = |&part: &u32| {
            let file = File::open(part_path(&self.dir, &self.id, part)).ok()?;
            let line = BufReader::new(file).lines().next()?.ok()?;
            serde_json::from_str::<Value>(&line).ok()
        };
        self.parts.iter().find_map(heading).unwrap_or_default()
    }

    pub(crate) fn bytes(&self) -> u64 {
        let size = |&part| fs::metadata(part_path(&self.dir, &self.id, part));
        self.parts
            .iter()
            .flat_map(size)
            .map(|file| file.len())
            .sum()
    }
}
