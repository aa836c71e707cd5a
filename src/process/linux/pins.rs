//! Holds the folders and links on the way to a protected path in place. If one were renamed, the
//! next program that we start would look for that path in the wrong place.
//!
//! A mount point cannot be renamed, by whichever path it is reached. So each becomes one, on a
//! shelf out of sight. In place, a folder would break `rename` (EXDEV) and a link would break
//! bubblewrap. Each has a slot of its own, since deleting one from outside unmounts all that is
//! stacked on it.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::mount::{MntFlags, MsFlags, umount2};
use nix::unistd::{AccessFlags, Uid, access};

use super::mounts::{Handle, bind};
use crate::process::error::{Context, SpawnError};

pub(super) struct Pins {
    /// An empty file system that no path leads to.
    shelf: Handle,
    /// Each one's slot, by device and inode.
    held: BTreeMap<(u64, u64), PathBuf>,
}

impl Pins {
    pub(super) fn on(shelf: Handle) -> Self {
        let held = BTreeMap::new();
        Self { shelf, held }
    }

    /// Holds those of `paths` that our user could rename, and lets go of all else. `lids` has an empty
    /// `file` and `folder`.
    pub(super) fn hold(
        &mut self,
        paths: &BTreeMap<PathBuf, Metadata>,
        lids: &Path,
    ) -> Result<(), SpawnError> {
        let mut before = std::mem::take(&mut self.held);
        for (path, found) in paths {
            let identity = (found.dev(), found.ino());
            if self.held.contains_key(&identity) {
                continue;
            }
            let slot = match before.remove(&identity) {
                Some(slot) => slot,
                None if !path.parent().is_some_and(is_ours) => continue,
                None => match self.shelve(path, found, lids) {
                    // Not every kernel can mount a link. What has just gone will be seen again.
                    Err(error) if found.is_symlink() || error.kind() == ErrorKind::NotFound => {
                        continue;
                    }
                    slot => slot.context(format_args!("hold {path:?} in place"))?,
                },
            };
            self.held.insert(identity, slot);
        }
        for slot in before.into_values() {
            while umount2(&slot, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW).is_ok() {}
            let _ = fs::remove_dir(&slot).or_else(|_| fs::remove_file(&slot));
        }
        Ok(())
    }

    fn shelve(&self, path: &Path, found: &Metadata, lids: &Path) -> io::Result<PathBuf> {
        let slot = (self.shelf.path()).join(format!("{}-{}", found.dev(), found.ino()));
        let lid = match found.is_dir() {
            true => fs::create_dir_all(&slot).map(|()| "folder"),
            false => File::create_new(&slot).map(|_| "file"),
        }?;
        let source = Handle::open(path, OFlag::O_NOFOLLOW)?;
        let shelve = |flags| bind(&source.path(), &slot, flags);
        shelve(MsFlags::empty()).or_else(|_| shelve(MsFlags::MS_REC))?;
        let shelved = Handle::open(&slot, OFlag::O_NOFOLLOW)?;
        bind(&lids.join(lid), &shelved.path(), MsFlags::empty())?;
        Ok(slot)
    }
}

fn is_ours(folder: &Path) -> bool {
    let owned = |found: Metadata| found.uid() == Uid::effective().as_raw();
    match access(folder, AccessFlags::W_OK) {
        Ok(()) => true,
        // Nothing is renamed on a read-only mount, and a slot for `/tmp` would stop Codex's sandbox.
        Err(Errno::EROFS) => false,
        Err(_) => folder.metadata().is_ok_and(owned),
    }
}
