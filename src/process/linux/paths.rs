//! The real paths to keep visible, to pin against renaming, and to cover as disks.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use glob::Pattern;
use nix::unistd::{AccessFlags, Uid, access};

/// The places where a kept path must appear: its real one, and that of its name if it is a link.
pub(super) fn places(path: &Path) -> BTreeSet<PathBuf> {
    let real = fs::canonicalize(path).ok();
    real.into_iter().chain(unfollowed(path)).collect()
}

/// The real path of the folder, with the last name as it is.
fn unfollowed(path: &Path) -> Option<PathBuf> {
    Some(
        fs::canonicalize(path.parent()?)
            .ok()?
            .join(path.file_name()?),
    )
}

/// The folders and links on the way to `paths`. If one were renamed, the next program that we
/// start would look for the hidden file in the wrong place.
pub(super) fn renamable_ancestors<'a>(
    paths: impl Iterator<Item = &'a PathBuf>,
) -> BTreeSet<PathBuf> {
    let named: BTreeSet<&Path> = paths.flat_map(|path| path.ancestors()).collect();
    let ours = |folder: &Path| {
        let owned = |found: fs::Metadata| found.uid() == Uid::effective().as_raw();
        access(folder, AccessFlags::W_OK).is_ok() || folder.metadata().is_ok_and(owned)
    };
    let movable = |path: &PathBuf| {
        let found = path.symlink_metadata();
        found.is_ok_and(|found| found.is_dir() || found.is_symlink())
            && path.parent().is_some_and(ours)
    };
    let real = named.into_iter().filter_map(unfollowed);
    real.filter(movable).collect()
}

/// The disks that we could read the hidden files from: as root, or as a member of `disk`.
pub(super) fn disks() -> Vec<PathBuf> {
    let entries = ["/dev", "/dev/mapper", "/dev/bsg"].map(fs::read_dir);
    let entries = entries.into_iter().flatten().flatten().flatten();
    // These character devices take a disk's own commands.
    let raw = ["sg", "ng", "nvme", "bsg/"].map(|stem| Pattern::new(&format!("/dev/{stem}[0-9]*")));
    let is_disk = |entry: &fs::DirEntry| {
        let raw = || {
            raw.iter()
                .flatten()
                .any(|name| name.matches_path(&entry.path()))
        };
        let kind = entry.file_type();
        kind.is_ok_and(|kind| kind.is_block_device() || (kind.is_char_device() && raw()))
    };
    let disks = entries.filter(is_disk).map(|entry| entry.path());
    disks
        .filter(|disk| access(disk, AccessFlags::R_OK).is_ok())
        .collect()
}
