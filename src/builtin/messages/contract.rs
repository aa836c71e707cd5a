//! A contract's folder: a store per work record, and the seal. All use of it is under its lock.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use uuid::Uuid;

use crate::files;

const SEAL: &str = "SEALED";

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("the messages of contract {contract} are sealed ({state})")]
    Sealed { contract: Uuid, state: String },
    #[error("cannot use the messages in {}: {error}", dir.display())]
    Io { dir: PathBuf, error: io::Error },
}

/// Ids are parsed before they get here, so a path has only one spelling and cannot leave.
pub(crate) struct Contract {
    pub id: Uuid,
    dir: PathBuf,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    Read,
    Write,
    /// Like `Write`, and makes the folder.
    Create,
}

impl Contract {
    pub(crate) fn new(state_dir: &Path, id: Uuid) -> Self {
        Self {
            id,
            dir: state_dir.join("messages").join(id.to_string()),
        }
    }

    /// In order of id.
    pub(crate) fn all(state_dir: &Path) -> Result<Vec<Self>, StoreError> {
        let dir = state_dir.join("messages");
        let ids = ids_in(&dir, "").map_err(|error| StoreError::Io { dir, error })?;
        Ok(ids.into_iter().map(|id| Self::new(state_dir, id)).collect())
    }

    /// Those that have a store, in order of id.
    pub(crate) fn work_records(&self) -> Result<Vec<Uuid>, StoreError> {
        self.told(ids_in(&self.dir, ".jsonl"))
    }

    /// The contract's state, if it is sealed. A seal that cannot be understood still seals.
    pub(crate) fn sealed(&self) -> Result<Option<String>, StoreError> {
        let marker = self.told(files::if_found(fs::read(self.dir.join(SEAL))))?;
        Ok(marker.map(|marker| {
            let marker: Value = serde_json::from_slice(&marker).unwrap_or_default();
            marker["contract_state"]
                .as_str()
                .unwrap_or("unknown")
                .to_owned()
        }))
    }

    /// Returns how many stores it covers. With none, it leaves no marker.
    pub(crate) fn seal(&self, state: &str) -> Result<usize, StoreError> {
        let _lock = self.told(self.lock(Access::Write))?;
        let stores = self.work_records()?.len();
        if stores > 0 {
            let marker = json!({ "contract_state": state }).to_string();
            self.told(files::replace_durably(
                &self.dir.join(SEAL),
                marker.as_bytes(),
            ))?;
        }
        Ok(stores)
    }

    /// Returns whether there was such a store. The last one takes the seal and the folder along.
    pub(crate) fn remove(&self, work_record: Uuid) -> Result<bool, StoreError> {
        let Some(_lock) = self.told(self.lock(Access::Write))? else {
            return Ok(false);
        };
        let remove = |path| self.told(files::if_found(fs::remove_file(path)));
        let existed = remove(self.messages_path(work_record))?.is_some();
        remove(self.cursors_path(work_record))?;
        if self.work_records()?.is_empty() {
            self.told(fs::remove_dir_all(&self.dir))?;
        }
        Ok(existed)
    }

    /// The size of a store in bytes, sealed or not.
    pub(crate) fn bytes(&self, work_record: Uuid) -> u64 {
        fs::metadata(self.messages_path(work_record)).map_or(0, |file| file.len())
    }

    pub(super) fn messages_path(&self, work_record: Uuid) -> PathBuf {
        self.dir.join(format!("{work_record}.jsonl"))
    }

    pub(super) fn cursors_path(&self, work_record: Uuid) -> PathBuf {
        self.dir.join(format!("{work_record}.cursors.json"))
    }

    /// Takes the lock, unless there is no folder, and refuses if the contract is sealed.
    pub(super) fn enter(&self, access: Access) -> Result<Option<File>, StoreError> {
        let lock = self.told(self.lock(access))?;
        match self.sealed()? {
            Some(state) => Err(StoreError::Sealed {
                contract: self.id,
                state,
            }),
            None => Ok(lock),
        }
    }

    /// The lock is on the folder itself, which leaves no file that the layout does not have.
    fn lock(&self, access: Access) -> io::Result<Option<File>> {
        loop {
            if access == Access::Create {
                files::private_dir(&self.dir)?;
            }
            let dir = match files::if_found(File::open(&self.dir))? {
                Some(dir) => dir,
                None if access == Access::Create => continue,
                None => return Ok(None),
            };
            files::wait_for(|| match access {
                Access::Read => dir.try_lock_shared(),
                Access::Write | Access::Create => dir.try_lock(),
            })?;
            if files::is_at(&dir, &self.dir)? {
                return Ok(Some(dir));
            }
        }
    }

    /// Adds the place to an error.
    pub(super) fn told<T>(&self, result: io::Result<T>) -> Result<T, StoreError> {
        result.map_err(|error| StoreError::Io {
            dir: self.dir.clone(),
            error,
        })
    }
}

fn ids_in(dir: &Path, suffix: &str) -> io::Result<Vec<Uuid>> {
    let parse = |name: &str| {
        let name = name.strip_suffix(suffix)?;
        Uuid::parse_str(name)
            .ok()
            .filter(|id| id.to_string() == name)
    };
    let mut ids = Vec::new();
    for entry in files::if_found(fs::read_dir(dir))?.into_iter().flatten() {
        ids.extend(entry?.file_name().to_str().and_then(parse));
    }
    ids.sort();
    Ok(ids)
}
