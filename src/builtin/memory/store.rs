//! One file per memory, replaced whole under a lock.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::builtin::server::ToolError;
use crate::files::{self, LoadError};

const VERSION: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Contents {
    version: u32,
    pub page: String,
    pub cards: BTreeMap<String, String>,
}

pub(super) struct Stored {
    path: PathBuf,
}

impl Stored {
    pub(super) fn new(folder: &Path, name: &str) -> Self {
        // Capitals are escaped too, since some file systems ignore case.
        let escape = |byte: u8| match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        let file = name.bytes().map(escape).collect::<String>() + ".json";
        Self {
            path: folder.join(file),
        }
    }

    /// A file that cannot be understood is refused, and so never overwritten.
    pub(super) fn read(&self) -> Result<Contents, ToolError> {
        match files::load(&self.path, VERSION) {
            Ok(contents) => Ok(contents.unwrap_or_default()),
            Err(LoadError::Io(error)) => Err(self.failed(error)),
            Err(error) => {
                let why = format!("{} {error}; tell the owner", self.path.display());
                Err(ToolError::new("store_unreadable", why))
            }
        }
    }

    pub(super) fn change(
        &self,
        change: impl FnOnce(&mut Contents) -> Result<(), ToolError>,
    ) -> Result<(), ToolError> {
        let lock = || {
            self.path.parent().map(files::private_dir).transpose()?;
            files::lock(&self.path.with_extension("lock"))
        };
        let _lock = lock().map_err(|error| self.failed(error))?;
        let mut contents = self.read()?;
        change(&mut contents)?;
        contents.version = VERSION;
        let write = || files::replace_durably(&self.path, &serde_json::to_vec_pretty(&contents)?);
        write().map_err(|error| self.failed(error))
    }

    fn failed(&self, error: io::Error) -> ToolError {
        ToolError::new(
            "store_failed",
            format!("cannot use {}: {error}", self.path.display()),
        )
    }
}
