//! Hidden files, held open from the start. From a mount namespace of its own an agent can rename
//! what it cannot read, so by the time that a server restarts, a name no longer proves anything.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;
use nix::unistd::{AccessFlags, access};
use serde::{Deserialize, Serialize};

use super::raw_path;

/// Opens without any permission, and never waits for a FIFO.
#[cfg(target_os = "linux")]
const PATH_ONLY: OFlag = OFlag::O_PATH;
#[cfg(not(target_os = "linux"))]
const PATH_ONLY: OFlag = OFlag::O_NONBLOCK;

#[derive(Debug, Clone)]
pub(crate) struct HiddenFile {
    /// Where it was, with no link on the way.
    path: PathBuf,
    file: Arc<File>,
}

/// The device and inode that a keeper must find at a path, or else start nothing.
#[derive(Serialize, Deserialize)]
pub(super) struct Anchor {
    #[serde(with = "raw_path::one")]
    pub path: PathBuf,
    pub identity: (u64, u64),
}

impl HiddenFile {
    /// Opens the [`cover_target`] of `path`.
    pub(crate) fn open(path: &Path) -> io::Result<Option<Self>> {
        let Some(path) = cover_target(path) else {
            return Ok(None);
        };
        let file = match open(&path, PATH_ONLY | OFlag::O_CLOEXEC, Mode::empty()) {
            Err(Errno::ENOENT) => return Ok(None),
            opened => Arc::new(opened?.into()),
        };
        Ok(Some(Self { path, file }))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// It still exists, under another name.
    pub(crate) fn has_moved(&self) -> bool {
        self.anchor().is_some_and(|anchor| {
            let found = self.path.metadata();
            !found.is_ok_and(|found| (found.dev(), found.ino()) == anchor.identity)
        })
    }

    /// `None` once it is deleted, as by a rotation.
    pub(super) fn anchor(&self) -> Option<Anchor> {
        let file = self.file.metadata().ok().filter(|file| file.nlink() > 0)?;
        Some(Anchor {
            path: self.path.clone(),
            identity: (file.dev(), file.ino()),
        })
    }
}

/// What has to be covered to hide `path`, if anything is there.
pub(super) fn cover_target(path: &Path) -> Option<PathBuf> {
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

/// The real path of the folder, with the last name as it is.
pub(crate) fn unfollowed(path: &Path) -> PathBuf {
    let real = || {
        Some(
            fs::canonicalize(path.parent()?)
                .ok()?
                .join(path.file_name()?),
        )
    };
    real().unwrap_or_else(|| path.to_owned())
}
