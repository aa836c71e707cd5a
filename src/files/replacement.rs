//! Writes a person's file in one step, so that a failure or a kill leaves the old one or none.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::{Builder, NamedTempFile};

const DRAFT_PREFIX: &str = ".mcp-valet-";

/// Once it exists, the folder is known to be writable.
pub(crate) struct Replacement<'a> {
    draft: NamedTempFile,
    path: PathBuf,
    /// What the file must still hold; `None` if there must be no file.
    old: Option<&'a [u8]>,
}

impl<'a> Replacement<'a> {
    pub(crate) fn of_nothing(path: &Path) -> io::Result<Self> {
        Self::begin(std::path::absolute(path)?, None, 0o666)
    }

    /// A link stays a link, and the file keeps its owner and mode.
    pub(crate) fn of(path: &Path, old: &'a [u8]) -> io::Result<Self> {
        let path = fs::canonicalize(path)?;
        let before = path.metadata()?;
        if !before.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let new = Self::begin(path, Some(old), 0o600)?;
        let (uid, gid) = (before.uid(), before.gid());
        fchown(&new.draft, Some(uid), Some(gid)).map_err(|error| {
            io::Error::other(format!(
                "a new copy cannot keep its owner and group, {uid}:{gid}: {error}; \
                 `chown` it to your own user and group, and try again"
            ))
        })?;
        new.draft.as_file().set_permissions(before.permissions())?;
        Ok(new)
    }

    fn begin(path: PathBuf, old: Option<&'a [u8]>, mode: u32) -> io::Result<Self> {
        let folder = path.parent().unwrap_or(&path);
        remove_abandoned_drafts(folder);
        let draft = Builder::new()
            .prefix(DRAFT_PREFIX)
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder)?;
        // Without the lock, the worst case is that another writer removes the draft and we fail.
        let _ = draft.as_file().try_lock();
        Ok(Self { draft, path, old })
    }

    pub(crate) fn finish(self, new: &[u8]) -> io::Result<()> {
        self.draft.as_file().write_all(new)?;
        self.draft.as_file().sync_all()?;
        match self.old {
            None => self.draft.persist_noclobber(&self.path)?,
            Some(old) if fs::read(&self.path)? == old => self.draft.persist(&self.path)?,
            Some(_) => {
                return Err(io::Error::other(
                    "another program changed it meanwhile; close that and try again",
                ));
            }
        };
        Ok(())
    }
}

/// A writer that was killed leaves its draft, which may hold a secret. A live one keeps it locked.
fn remove_abandoned_drafts(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let random = name
            .to_str()
            .and_then(|name| name.strip_prefix(DRAFT_PREFIX));
        let is_draft = random
            .is_some_and(|it| it.len() == 6 && it.chars().all(|c| c.is_ascii_alphanumeric()))
            && entry.file_type().is_ok_and(|kind| kind.is_file());
        if is_draft && File::open(entry.path()).is_ok_and(|draft| draft.try_lock().is_ok()) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
