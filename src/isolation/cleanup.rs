//! What is done when an agent has ended, so that none of its work goes missing unnoticed.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::git_config::GitConfig;
use super::places::{entries, is_dot_file};
use crate::process::Confinement;

/// Tools keep their caches in these, although they are no dot files.
const CACHES: [&str; 3] = ["go", "node_modules", "snap"];
/// No more entries of one folder's tree are looked at, so that a large one does not delay a start.
const MOST_ENTRIES: usize = 2000;

/// When a file last changed, in seconds and nanoseconds.
type Time = (i64, i64);

#[must_use]
pub(crate) struct Cleanup {
    git_config: Option<GitConfig>,
    confinement: Confinement,
    at_start: BTreeMap<PathBuf, Time>,
}

impl Cleanup {
    pub(super) fn begin(confinement: &Confinement, git_config: Option<GitConfig>) -> Self {
        Self {
            git_config,
            at_start: documents(confinement),
            confinement: confinement.clone(),
        }
    }

    /// Returns what the owner should be told.
    pub(crate) fn finish(self) -> Vec<String> {
        let mut notes = Vec::from_iter(self.git_config.and_then(GitConfig::finish));
        let mut written = documents(&self.confinement);
        written.retain(|path, time| self.at_start.get(path) != Some(time));
        if let Some(folder) = written.keys().next().and_then(|path| path.parent()) {
            let names = written.keys().filter_map(|path| path.file_name());
            let names: Vec<_> = names
                .map(|it| format!("{:?}", Path::new("~").join(it)))
                .collect();
            notes.push(format!(
                "the agent wrote {} in its own home, which is {folder:?}. To let it write a path \
                 in yours, add that to agent.reveal",
                names.join(", ")
            ));
        }
        notes
    }
}

/// The entries of the agent's own home that it may have meant for the owner, each with the time of
/// its latest file.
fn documents(confinement: &Confinement) -> BTreeMap<PathBuf, Time> {
    let Some(home) = confinement.homes.first() else {
        return BTreeMap::new();
    };
    let is_cache = |path: &Path| is_dot_file(path) || CACHES.iter().any(|it| path.ends_with(it));
    let plain = entries(&home.folder).filter(|path| !is_cache(path));
    let with_time = |path: PathBuf| latest_file(&path).map(|time| (path, time));
    plain.filter_map(with_time).collect()
}

/// An empty file does not count, since it may only be there to be mounted on.
fn latest_file(top: &Path) -> Option<Time> {
    let mut pending = vec![top.to_owned()];
    let mut latest = None;
    for _ in 0..MOST_ENTRIES {
        let Some(path) = pending.pop() else { break };
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => pending.extend(entries(&path).take(MOST_ENTRIES)),
            Ok(found) if found.is_file() && found.len() > 0 => {
                latest = latest.max(Some((found.ctime(), found.ctime_nsec())));
            }
            _ => {}
        }
    }
    latest
}
