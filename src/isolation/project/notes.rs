//! What is kept about a repository between runs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::scan::Scan;
use crate::files::{self, LoadError};
use crate::isolation::homes::Homes;

const VERSION: u32 = 1;
const NOTES: &str = "notes.json";
const SCAN: &str = "folders.json";

/// Files are named by their [`key`], and their contents by a digest.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Notes {
    version: u32,
    /// The files that programs have been kept from.
    pub covered: BTreeSet<String>,
    /// The `.env` files and the patterns' matches that an agent wrote, as it left them.
    pub written: BTreeMap<String, String>,
    /// The files that run by themselves, as they were when a run began that has not ended.
    pub at_start: Option<BTreeMap<String, String>>,
    /// Those that changed during a run, each as it was before, if it existed.
    pub changed: BTreeMap<String, Option<String>>,
}

impl Notes {
    /// A file that is gone, or is as it was before, needs no review.
    pub(super) fn note_changes(&mut self, now: &BTreeMap<String, String>) {
        if let Some(at_start) = &self.at_start {
            for path in now.keys() {
                let before = at_start.get(path).cloned();
                self.changed.entry(path.clone()).or_insert(before);
            }
        }
        let differs = |path: &String, before: &mut Option<String>| {
            now.get(path).is_some_and(|it| Some(it) != before.as_ref())
        };
        self.changed.retain(differs);
    }
}

pub(super) fn key(path: &Path) -> String {
    path.to_string_lossy().into()
}

/// Without a folder nothing is kept. `run` starts no agent on a full disk.
pub(super) struct Store(Option<PathBuf>);

impl Store {
    pub(super) fn of(root: &Path, homes: &Homes) -> Self {
        Self(homes.of_program(root, "notes", "").ok())
    }

    /// Not through `files::load`, which parses twice. A scan checks its own version.
    pub(super) fn scan(&self) -> Scan {
        let load =
            |folder: &PathBuf| serde_json::from_slice(&fs::read(folder.join(SCAN)).ok()?).ok();
        self.0.as_ref().and_then(load).unwrap_or_default()
    }

    pub(super) fn save_scan(&self, scan: &Scan) {
        if let (Some(folder), Ok(bytes)) = (&self.0, serde_json::to_vec(scan)) {
            let _ = files::replace(&folder.join(SCAN), &bytes);
        }
    }

    pub(super) fn notes(&self) -> Notes {
        let load = |folder: &PathBuf| files::load(&folder.join(NOTES), VERSION).ok()?;
        self.0.as_ref().and_then(load).unwrap_or_default()
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Notes)) {
        let Some(folder) = &self.0 else { return };
        let _turn = files::lock(&folder.join("lock"));
        let before: Notes = match files::load(&folder.join(NOTES), VERSION) {
            Err(LoadError::Newer(_)) => return,
            loaded => loaded.ok().flatten().unwrap_or_default(),
        };
        let mut notes = before.clone();
        change(&mut notes);
        if notes != before {
            notes.version = VERSION;
            let bytes = serde_json::to_vec(&notes).unwrap_or_default();
            let _ = files::replace(&folder.join(NOTES), &bytes);
        }
    }
}
