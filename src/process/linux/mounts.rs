//! The mount calls that a view is made of.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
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

pub(super) fn mount_new(kind: &str, at: &str, flags: MsFlags, options: &str) -> nix::Result<()> {
    mount(Some(kind), at, Some(kind), flags, Some(options))
}

/// Does nothing to a path that is read-only already. The mounts below it stay as they are.
pub(super) fn make_read_only(path: &Path) -> nix::Result<()> {
    if statvfs(path)?.flags().contains(FsFlags::ST_RDONLY) {
        return Ok(());
    }
    bind(path, path, MsFlags::MS_REC)?;
    remount_read_only(path)
}

/// For a path that is a mount already.
pub(super) fn remount_read_only(path: &Path) -> nix::Result<()> {
    let had = statvfs(path)?.flags();
    // In a user namespace a remount fails unless it repeats these.
    let locked = [
        (FsFlags::ST_NOSUID, MsFlags::MS_NOSUID),
        (FsFlags::ST_NODEV, MsFlags::MS_NODEV),
        (FsFlags::ST_NOEXEC, MsFlags::MS_NOEXEC),
    ];
    let locked = locked.into_iter().filter(|(flag, _)| had.contains(*flag));
    let locked: MsFlags = locked.map(|(_, flag)| flag).collect();
    bind(
        path,
        path,
        MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY | locked,
    )
}

/// An `O_PATH` descriptor: a file that can still be mounted from once its path is covered.
pub(super) struct Handle(File);

impl AsFd for Handle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Handle {
    pub(super) fn open(path: &Path, flags: OFlag) -> nix::Result<Self> {
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC | flags;
        open(path, flags, Mode::empty()).map(|opened| Self(opened.into()))
    }

    /// `None` if nothing is there, or if a link has come to be on the way.
    pub(super) fn exactly(path: &Path) -> Option<Self> {
        let handle = Self::open(path, OFlag::empty()).ok()?;
        (handle.path().read_link().ok()? == path).then_some(handle)
    }

    /// Of a link too, if it was opened with `O_NOFOLLOW`.
    pub(super) fn metadata(&self) -> io::Result<Metadata> {
        self.0.metadata()
    }

    pub(super) fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}
