//! The environment that mcp-valet was started in. An attempt reads it once, and passes it down.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

pub(crate) struct HostEnv {
    pub vars: Vec<(OsString, OsString)>,
    /// The current folder. It is empty if that has been deleted.
    pub workspace: PathBuf,
}

impl HostEnv {
    pub(crate) fn read() -> Self {
        Self {
            vars: std::env::vars_os().collect(),
            workspace: std::env::current_dir().unwrap_or_default(),
        }
    }

    pub(crate) fn var(&self, name: &str) -> Option<&OsStr> {
        let (_, value) = self.vars.iter().find(|(own, _)| own == name)?;
        Some(value)
    }
}
