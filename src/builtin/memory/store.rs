//! One file per memory, replaced whole under a lock.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::builtin::server::ToolError;
use crate::files;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Contents {
    version: u32,
    pub page: String,
    pub cards: BTreeMap<String, String>,
}

pub(super) struct Stored {
    path: PathBuf,
}

impl Stored {
    pub(super) fn new(state_dir: &Path, name: &str) -> Self {
        // Capitals are escaped too, since some file systems ignore case.
        let escape = |byte: u8| match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        let file = name.bytes().map(escape).collect::<String>() + ".json";
        Self {
            path: state_dir.join("memory").join(file),
        }
    }

    /// A file that cannot be understood is refused, and so never overwritten.
    pub(super) fn read(&self) -> Result<Contents, ToolError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Some(bytes) = files::if_found(fs::read(&self.path)).map_err(|e| self.failed(e))? else {
            return Ok(Contents {
                version: VERSION,
                page: String::new(),
                cards: BTreeMap::new(),
            });
        };
        let unreadable = |why: &str| {
            let path = self.path.display();
            ToolError::new("store_unreadable", format!("{path} {why}; tell the owner"))
        };
        match serde_json::from_slice(&bytes) {
            Ok(Versioned { version }) if version > VERSION => {
                Err(unreadable("was written by a newer mcp-valet"))
            }
            _ => serde_json::from_slice(&bytes).map_err(|_| unreadable("is damaged")),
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
