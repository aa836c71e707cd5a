//! Holds the folders and links on the way to a protected path in place. If one were renamed, the
//! next program that we start would look for that path in the wrong place.
//!
//! A mount point cannot be renamed, by whichever path it is reached. So each folder becomes one,
//! on a shelf out of sight and not in place, where it would break `rename` (EXDEV). Each has a slot
//! of its own, since deleting a folder from outside unmounts all that is stacked on it.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nix::mount::{MntFlags, MsFlags, umount2};
use nix::unistd::{AccessFlags, Uid, access};

use super::mounts::{Handle, bind};
use crate::process::error::{Context, SpawnError};

pub(super) struct Pins {
    /// An empty file system that no path leads to.
    shelf: Handle,
    /// Each one's slot, by device and inode. A link has none.
    held: BTreeMap<(u64, u64), Option<PathBuf>>,
}

impl Pins {
    pub(super) fn on(shelf: Handle) -> Self {
        let held = BTreeMap::new();
        Self { shelf, held }
    }

    /// Holds those of `paths` that our user could rename, and lets go of all else. `lid` is any folder.
    pub(super) fn hold(
        &mut self,
        paths: &BTreeMap<PathBuf, Metadata>,
        lid: &Path,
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
                None if found.is_symlink() => {
                    // Not every kernel can mount on a link.
                    if let Ok(link) = Handle::open(path, OFlag::O_NOFOLLOW) {
                        let _ = bind(&link.path(), &link.path(), MsFlags::empty());
                    }
                    None
                }
                None => match self.shelve(path, identity, lid) {
                    // It has just gone, and what takes its place will be seen.
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    slot => Some(slot.context(format_args!("hold {path:?} in place"))?),
                },
            };
            self.held.insert(identity, slot);
        }
        for slot in before.into_values().flatten() {
            while umount2(&slot, MntFlags::MNT_DETACH).is_ok() {}
            let _ = fs::remove_dir(slot);
        }
        Ok(())
    }

    fn shelve(&self, folder: &Path, identity: (u64, u64), lid: &Path) -> io::Result<PathBuf> {
        let name = format!("{}-{}", identity.0, identity.1);
        let slot = self.shelf.path().join(name);
        fs::create_dir_all(&slot)?;
        bind(folder, &slot, MsFlags::empty()).or_else(|_| bind(folder, &slot, MsFlags::MS_REC))?;
        bind(lid, &slot, MsFlags::empty())?;
        Ok(slot)
    }
}

fn is_ours(folder: &Path) -> bool {
    let owned = |found: Metadata| found.uid() == Uid::effective().as_raw();
    access(folder, AccessFlags::W_OK).is_ok() || folder.metadata().is_ok_and(owned)
}
