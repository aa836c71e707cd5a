//! The mount calls that a view is made of.

use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, open};
use nix::mount::{MsFlags, mount};
use nix::sys::stat::Mode;
use nix::sys::statvfs::{FsFlags, statvfs};

pub(super) const NONE: Option<&str> = None;
pub(super) const NO_SUID_DEV_EXEC: MsFlags = MsFlags::MS_NOSUID
    .union(MsFlags::MS_NODEV)
    .union(MsFlags::MS_NOEXEC);

pub(super) fn bind(source: &Path, at: &Path, flags: MsFlags) -> nix::Result<()> {
    mount(Some(source), at, NONE, MsFlags::MS_BIND | flags, NONE)
}

/// Does nothing to a path that is read-only already. The mounts below it stay as they are.
pub(super) fn make_read_only(path: &Path) -> nix::Result<()> {
    let had = statvfs(path)?.flags();
    if had.contains(FsFlags::ST_RDONLY) {
        return Ok(());
    }
    // In a user namespace a remount fails unless it repeats these.
    let locked = [
        (FsFlags::ST_NOSUID, MsFlags::MS_NOSUID),
        (FsFlags::ST_NODEV, MsFlags::MS_NODEV),
        (FsFlags::ST_NOEXEC, MsFlags::MS_NOEXEC),
    ];
    let locked = locked.into_iter().filter(|(flag, _)| had.contains(*flag));
    let locked: MsFlags = locked.map(|(_, flag)| flag).collect();
    bind(path, path, MsFlags::MS_REC)?;
    bind(
        path,
        path,
        MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY | locked,
    )
}

/// An `O_PATH` descriptor: a file that can still be mounted from once its path is covered.
pub(super) struct Handle(OwnedFd);

impl Handle {
    pub(super) fn open(path: &Path, flags: OFlag) -> nix::Result<Self> {
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC | flags;
        open(path, flags, Mode::empty()).map(Self)
    }

    pub(super) fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}
