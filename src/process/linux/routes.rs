//! Follows paths as the kernel does, and watches every folder on the way, so that a keeper hears
//! of a change to any part of one.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::libc;

/// The kernel follows no more in one path.
const MOST_LINKS: usize = 40;

/// One look at the file system. A folder is watched before it is looked into, so whatever the look
/// misses sends us SIGIO.
#[derive(Default)]
pub(super) struct Routes {
    watches: BTreeMap<PathBuf, io::Result<File>>,
    seen: BTreeMap<PathBuf, Result<Metadata, ErrorKind>>,
    /// The folders and links on the way to what exists, by their real paths.
    pub passed: BTreeMap<PathBuf, Metadata>,
}

impl Routes {
    /// False if nothing is there.
    pub(super) fn follow(&mut self, path: &Path) -> bool {
        let mut pending: Vec<OsString> = path.iter().rev().map(Into::into).collect();
        let (mut at, mut passed, mut links) = (PathBuf::from("/"), Vec::new(), 0);
        while let Some(name) = pending.pop() {
            if name == ".." {
                at.pop();
            } else if name == "/" {
                at = name.into();
            } else if name != "." {
                let next = at.join(name);
                let found = match self.look(&at, &next) {
                    Ok(found) => found,
                    Err(ErrorKind::PermissionDenied) => break,
                    Err(_) => return false,
                };
                if found.is_symlink() {
                    links += 1;
                    let Some(target) = fs::read_link(&next).ok().filter(|_| links <= MOST_LINKS)
                    else {
                        return false;
                    };
                    pending.extend(target.iter().rev().map(Into::into));
                } else if found.is_dir() {
                    at.clone_from(&next);
                } else {
                    break;
                }
                passed.push((next, found));
            }
        }
        self.passed.extend(passed);
        true
    }

    /// For a folder whose every name matters.
    pub(super) fn watch_inside(&mut self, folder: &Path) {
        if self.follow(folder) && folder.is_dir() {
            self.watch(folder);
        }
    }

    /// Some folder cannot be watched.
    pub(super) fn is_incomplete(&self) -> bool {
        self.watches.values().any(Result::is_err)
    }

    fn look(&mut self, folder: &Path, entry: &Path) -> Result<Metadata, ErrorKind> {
        self.watch(folder);
        let look = || entry.symlink_metadata().map_err(|error| error.kind());
        self.seen.entry(entry.into()).or_insert_with(look).clone()
    }

    fn watch(&mut self, folder: &Path) {
        (self.watches.entry(folder.into())).or_insert_with(|| notify_of_new_names(folder));
    }
}

/// Uses dnotify, since a user may have only 128 inotify instances and the agent needs its share.
fn notify_of_new_names(folder: &Path) -> io::Result<File> {
    const DN_CREATE: libc::c_int = 4;
    // With the dot, a named pipe that has just taken the folder's place is an error and no wait.
    let folder = File::open(folder.join("."))?;
    // SAFETY: this `fcntl` takes an integer, and the descriptor is open.
    Errno::result(unsafe { libc::fcntl(folder.as_raw_fd(), libc::F_NOTIFY, DN_CREATE) })?;
    Ok(folder)
}
