//! What `run` and `check` say and do about files that changed while an agent ran.

use std::path::{Path, PathBuf};

use super::Failure;
use super::args::{config_flag, state_flag};
use crate::attempt::tamper;
use crate::config::Config;

pub(super) fn find(config: &Config, state_dir: &Path) -> Result<Vec<PathBuf>, Failure> {
    tamper::ensure_readable(state_dir).map_err(Failure::failed)?;
    Ok(tamper::changed(config, state_dir))
}

pub(super) fn accept(config: &Config, state_dir: &Path) -> Result<(), Failure> {
    tamper::accept(config, state_dir).map_err(|error| {
        let dir = state_dir.display();
        Failure::failed(format!(
            "cannot record the acceptance in {dir}: {error}; make that folder writable"
        ))
    })
}

pub(super) fn describe(paths: &[PathBuf]) -> String {
    let names: Vec<_> = paths
        .iter()
        .map(|path| path.display().to_string())
        .collect();
    format!(
        "{} changed while an agent was running, so the agent may have changed it",
        names.join(" and ")
    )
}

/// Without its flags, the command would accept another file, which nobody has reviewed.
pub(super) fn how_to_accept(config: &Config, state_dir: &Path) -> String {
    let file = config.origin.path.as_deref().map(config_flag);
    format!(
        "Review the change, then run `mcp-valet check --accept{}{}`.",
        file.unwrap_or_default(),
        state_flag(state_dir)
    )
}
