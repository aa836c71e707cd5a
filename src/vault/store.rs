//! The values of `{ stored = "NAME" }`: a private file for each, so that using one reads no other.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use crate::config::is_slug;
use crate::files::{self, LoadError};
use crate::secret::Secret;

const VERSION: u32 = 1;
const SUFFIX: &str = ".json";

/// Every name given to it must be a slug.
pub(crate) struct Store(PathBuf);

/// The right to change the store. A name that is free stays so while this lasts.
pub(crate) struct Writer<'a> {
    store: &'a Store,
    _lock: File,
}

#[derive(Debug, thiserror::Error)]
#[error("{} {cause}", path.display())]
pub(crate) struct StoreError {
    path: PathBuf,
    cause: LoadError,
}

#[derive(Serialize, Deserialize)]
struct Entry<T> {
    version: u32,
    value: T,
}

fn at<E: Into<LoadError>>(path: &Path) -> impl FnOnce(E) -> StoreError {
    move |cause| StoreError {
        path: path.to_owned(),
        cause: cause.into(),
    }
}

impl Store {
    pub(crate) fn new(state_dir: &Path) -> Self {
        Self(state_dir.join("secrets"))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}{SUFFIX}"))
    }

    pub(crate) fn get(&self, name: &str) -> Result<Option<Secret>, StoreError> {
        let path = self.path(name);
        let entry = files::load::<Entry<Secret>>(&path, VERSION).map_err(at(&path))?;
        Ok(entry.map(|entry| entry.value))
    }

    /// In order.
    pub(crate) fn names(&self) -> Result<Vec<String>, StoreError> {
        let entries = files::if_found(fs::read_dir(&self.0)).map_err(at(&self.0))?;
        let mut names = Vec::new();
        for entry in entries.into_iter().flatten() {
            let file = entry.map_err(at(&self.0))?.file_name();
            let name = file.to_str().and_then(|file| file.strip_suffix(SUFFIX));
            names.extend(name.filter(|name| is_slug(name)).map(str::to_owned));
        }
        names.sort();
        Ok(names)
    }

    pub(crate) fn writer(&self) -> Result<Writer<'_>, StoreError> {
        let lock = files::private_dir(&self.0).and_then(|()| files::lock(&self.0.join(".lock")));
        Ok(Writer {
            store: self,
            _lock: lock.map_err(at(&self.0))?,
        })
    }
}

impl Writer<'_> {
    /// Returns once the value is on the disk, since the caller may then destroy the only other copy.
    pub(crate) fn set(&self, name: &str, value: &Secret) -> Result<(), StoreError> {
        let path = self.store.path(name);
        let entry = Entry {
            version: VERSION,
            value: value.expose(),
        };
        let write = || -> io::Result<()> {
            files::replace_durably(&path, &Zeroizing::new(serde_json::to_vec(&entry)?))?;
            files::sync_folders(&path)
        };
        write().map_err(at(&path))
    }

    /// False if there was none.
    pub(crate) fn remove(&self, name: &str) -> Result<bool, StoreError> {
        let path = self.store.path(name);
        let remove = |path: &Path| files::if_found(fs::remove_file(path)).map_err(at(path));
        // What a killed writer left holds a value too.
        remove(&files::with_suffix(&path, ".tmp"))?;
        Ok(remove(&path)?.is_some())
    }
}
