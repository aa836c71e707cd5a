//! The disks, from which a hidden file could be read.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use glob::Pattern;
use nix::unistd::{AccessFlags, access};

use crate::process::protocol::Setup;

/// Those that the program could open: as root, or as a member of `disk`.
pub(super) fn readable(setup: &Setup) -> Vec<PathBuf> {
    if setup.user.as_ref().is_some_and(|user| user.is_other()) {
        return Vec::new();
    }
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
