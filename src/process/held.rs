//! Hidden files, held open from the start. From a mount namespace of its own an agent can rename
//! what it cannot read, so by the time that a server restarts, a name no longer proves anything.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{orders, system};

#[derive(Debug, Clone)]
pub(crate) struct HiddenFile {
    /// Where it was, with no link on the way.
    path: PathBuf,
    file: Arc<File>,
}

/// What a keeper must find at a path, or start nothing.
#[derive(Serialize, Deserialize)]
pub(super) struct Anchor {
    #[serde(with = "orders::path")]
    pub path: PathBuf,
    pub identity: (u64, u64),
}

impl HiddenFile {
    /// What has to be covered to hide `path`, if anything is there.
    pub(crate) fn open(path: &Path) -> io::Result<Option<Self>> {
        Ok(system::hold(path)?.map(|(path, file)| Self {
            path,
            file: Arc::new(file),
        }))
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
