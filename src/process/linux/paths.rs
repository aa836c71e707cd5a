//! The real paths to keep visible and to cover as disks.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use glob::Pattern;
use nix::unistd::{AccessFlags, access};

/// The places where a kept path must appear: its real one, and that of its name if it is a link.
pub(super) fn places(path: &Path) -> BTreeSet<PathBuf> {
    let real = fs::canonicalize(path).ok();
    real.into_iter().chain(unfollowed(path)).collect()
}

/// The real path of the folder, with the last name as it is.
pub(super) fn unfollowed(path: &Path) -> Option<PathBuf> {
    Some(
        fs::canonicalize(path.parent()?)
            .ok()?
            .join(path.file_name()?),
    )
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
