//! Works out which real paths to cover, and which to hold in place, for a list of names.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use nix::unistd::{AccessFlags, Uid, access};

/// What has to be covered to hide `path`, if anything is there.
pub(super) fn target(path: &Path) -> Option<PathBuf> {
    match fs::canonicalize(path) {
        Ok(real) => Some(real),
        // The folder that is in the way may be opened later, by the agent if it is the owner.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => path
            .ancestors()
            .find_map(|folder| fs::canonicalize(folder).ok())
            .filter(|folder| access(folder, AccessFlags::X_OK).is_err()),
        Err(_) => None,
    }
}

/// The [`target`], open in a way that needs no permission and never waits.
pub(in crate::process) fn hold(path: &Path) -> io::Result<Option<(PathBuf, File)>> {
    let Some(target) = target(path) else {
        return Ok(None);
    };
    match open(&target, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()) {
        Err(Errno::ENOENT) => Ok(None),
        opened => Ok(Some((target, opened?.into()))),
    }
}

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
pub(super) fn ways<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> BTreeSet<PathBuf> {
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
    let is_disk = |entry: &fs::DirEntry| {
        // These character devices take a disk's own commands.
        let raw = || {
            let path = entry.path();
            let path = path.as_os_str().as_encoded_bytes();
            let numbered = |stem: &str| {
                let rest = path.strip_prefix(stem.as_bytes());
                rest.is_some_and(|rest| rest.first().is_some_and(u8::is_ascii_digit))
            };
            ["/dev/sg", "/dev/ng", "/dev/nvme", "/dev/bsg/"]
                .into_iter()
                .any(numbered)
        };
        let kind = entry.file_type();
        kind.is_ok_and(|kind| kind.is_block_device() || (kind.is_char_device() && raw()))
    };
    let disks = entries.filter(is_disk).map(|entry| entry.path());
    disks
        .filter(|disk| access(disk, AccessFlags::R_OK).is_ok())
        .collect()
}
