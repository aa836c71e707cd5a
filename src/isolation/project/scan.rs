//! Finds the few names that matter in a tree of any size.
//!
//! Listing 100,000 files takes longer than a start may. So each folder's listing is kept, and is
//! read again only if the folder's change time has moved, which no program can set back.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

/// Raise it when `is_notable` accepts more names, so that older listings are not used.
pub(super) const VERSION: u32 = 1;
/// Packages bring `.env` files that are nobody's secrets, and a git folder is looked at apart.
const SKIPPED: [&str; 2] = [".git", "node_modules"];
/// A change this soon after another may leave the same time, on a file system with a coarse clock.
const SETTLED_SECONDS: i64 = 3;
const FOLDERS_PER_THREAD: usize = 64;
/// Names are kept as text, whatever their bytes.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// A folder's inode and change time, then the names of its folders and of its notable entries.
#[derive(Serialize, Deserialize)]
struct Listing(Option<(u64, i64, i64)>, Vec<String>, Vec<String>);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Scan {
    version: u32,
    /// By each folder's path below the root.
    folders: HashMap<String, Listing>,
}

#[derive(Default)]
pub(super) struct Found {
    pub notable: Vec<PathBuf>,
    /// Folders of ours that cannot be listed. An agent can unlock them again.
    pub locked: Vec<PathBuf>,
    /// Some folder had to be read.
    pub is_new: bool,
}

enum Looked {
    Unchanged,
    Read(Listing),
}

impl Scan {
    /// Looks at `root` and `depth` levels of folders below it.
    pub(super) fn refresh(
        &mut self,
        root: &Path,
        depth: usize,
        is_notable: fn(&[u8]) -> bool,
    ) -> Found {
        let mut known = std::mem::take(&mut self.folders);
        known.retain(|_, _| self.version == VERSION);
        self.version = VERSION;
        let mut found = Found::default();
        let mut level = vec![String::new()];
        for _ in 0..=depth {
            let look = |name: &String| look(&path_of(root, name), known.get(name), is_notable);
            let looked = side_by_side(&level, look);
            for (name, looked) in std::mem::take(&mut level).into_iter().zip(looked) {
                let listing = match looked {
                    Ok(Looked::Unchanged) => known.remove(&name),
                    Ok(Looked::Read(listing)) => {
                        found.is_new = true;
                        Some(listing)
                    }
                    Err(error) => {
                        found.locked.extend(locked(path_of(root, &name), &error));
                        None
                    }
                };
                let Some(listing) = listing else { continue };
                let Listing(_, folders, notable) = &listing;
                level.extend(folders.iter().map(|it| format!("{name}{it}/")));
                let notable = notable.iter().map(|it| format!("{name}{it}"));
                found.notable.extend(notable.map(|it| path_of(root, &it)));
                self.folders.insert(name, listing);
            }
            if level.is_empty() {
                break;
            }
        }
        found.notable.sort();
        found
    }
}

fn path_of(root: &Path, name: &str) -> PathBuf {
    let bytes: Vec<u8> = percent_decode_str(name.trim_end_matches('/')).collect();
    root.join(OsStr::from_bytes(&bytes))
}

fn look(
    folder: &Path,
    known: Option<&Listing>,
    is_notable: fn(&[u8]) -> bool,
) -> io::Result<Looked> {
    // The dot fails unless the folder can be entered.
    let found = fs::metadata(folder.join("."))?;
    let stamp = (found.ino(), found.ctime(), found.ctime_nsec());
    if known.is_some_and(|known| known.0 == Some(stamp)) {
        return Ok(Looked::Unchanged);
    }
    let is_settled = found.ctime() + SETTLED_SECONDS < chrono::Utc::now().timestamp();
    let mut listing = Listing(is_settled.then_some(stamp), Vec::new(), Vec::new());
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        let text = || percent_encode(name.as_bytes(), ESCAPED).to_string();
        if entry.file_type().is_ok_and(|it| it.is_dir()) && !SKIPPED.iter().any(|it| name == *it) {
            listing.1.push(text());
        }
        if is_notable(name.as_bytes()) {
            listing.2.push(text());
        }
    }
    Ok(Looked::Read(listing))
}

fn locked(folder: PathBuf, error: &io::Error) -> Option<PathBuf> {
    let is_ours = folder.symlink_metadata().ok()?.uid() == nix::unistd::geteuid().as_raw();
    (error.kind() == ErrorKind::PermissionDenied && is_ours).then_some(folder)
}

fn side_by_side<T: Send>(names: &[String], work: impl Fn(&String) -> T + Sync) -> Vec<T> {
    if names.len() <= FOLDERS_PER_THREAD {
        return names.iter().map(work).collect();
    }
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let size = names.len().div_ceil(threads).max(FOLDERS_PER_THREAD);
    thread::scope(|scope| {
        let work = &work;
        let started = names
            .chunks(size)
            .map(|names| scope.spawn(move || Vec::from_iter(names.iter().map(work))));
        let started: Vec<_> = started.collect();
        let joined = started.into_iter().map(|thread| thread.join());
        joined
            .flat_map(|done| done.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
