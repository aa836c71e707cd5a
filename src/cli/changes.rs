//! What `run` and `check` say and do about files that changed while an agent ran.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::Failure;
use super::args::{config_flag, state_flag};
use super::output::{self, terminal::Terminal};
use super::runtime::block_on;
use crate::config::{Config, Isolation};
use crate::trust::accepted::{self, Doubt};
use crate::trust::{difference, tamper};

pub(super) fn find(config: &Config, state_dir: &Path) -> Result<Vec<PathBuf>, Failure> {
    tamper::ensure_readable(state_dir).map_err(Failure::failed)?;
    Ok(tamper::changed(config, state_dir))
}

/// Asks about a file that is new or weaker. One that an agent changed has a question of its own.
pub(super) fn ask_if_new(config: &Config, state_dir: &Path) -> Result<(), Failure> {
    match find(config, state_dir)?.is_empty() {
        true => ask(config, state_dir),
        false => Ok(()),
    }
}

/// Asks about a file that the owner has not accepted. Without a terminal, a new file is used and a
/// weaker one is refused.
pub(super) fn ask(config: &Config, state_dir: &Path) -> Result<(), Failure> {
    let (Some(path), Some(terminal)) = (&config.origin.path, Terminal::open()) else {
        return refuse_if_weaker(config, state_dir);
    };
    let question = match accepted::review(config, state_dir) {
        None => return Ok(()),
        Some(Doubt::New(what)) => format!("{what}\nDo you trust it?"),
        Some(Doubt::Weaker(what)) => format!("{what}\nDo you accept the change?"),
    };
    if !block_on(async { Ok(terminal.confirm(&question).await) })? {
        return Err(Failure::failed(format!(
            "{} was not accepted, and nothing was started. `mcp-valet plan{}` shows its grants",
            path.display(),
            config_flag(path)
        )));
    }
    remember(config, None, state_dir);
    Ok(())
}

/// For where nobody can be asked.
pub(super) fn refuse_if_weaker(config: &Config, state_dir: &Path) -> Result<(), Failure> {
    let Some(Doubt::Weaker(what)) = accepted::review(config, state_dir) else {
        return Ok(());
    };
    let how = how_to_accept(config, state_dir);
    Err(Failure::failed(format!("{what}\n{how}")))
}

/// A failure only means that the question comes again.
pub(super) fn remember(config: &Config, before: Option<&Config>, state_dir: &Path) {
    if let (Err(error), Some(path)) = (
        accepted::remember(config, before, state_dir),
        &config.origin.path,
    ) {
        let (dir, path) = (state_dir.display(), path.display());
        output::warn(&format!(
            "cannot note in {dir} that you trust {path}: {error}"
        ));
    }
}

/// For a command that reads secrets and has no question about a change.
pub(super) fn refuse_if_changed(config: &Config, state_dir: &Path) -> Result<(), Failure> {
    let changed = find(config, state_dir)?;
    if changed.is_empty() {
        return refuse_if_weaker(config, state_dir);
    }
    let (what, how) = (describe(&changed), how_to_accept(config, state_dir));
    Err(Failure::failed(format!("{what}.\n{how}")))
}

/// What has changed in each file, on lines of its own.
pub(super) fn show(config: &Config, state_dir: &Path, paths: &[PathBuf]) -> String {
    let shown = paths.iter().filter_map(|path| {
        let (then, now) = tamper::versions(config, state_dir, path)?;
        Some(format!(
            "\n--- {}\n{}",
            path.display(),
            difference::between(&then, &now)
        ))
    });
    shown.collect()
}

pub(super) fn accept(config: &Config, state_dir: &Path) -> Result<(), Failure> {
    remember(config, None, state_dir);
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
    // The search may find another file by now, and then that is the one to review.
    let named = config
        .origin
        .path
        .as_deref()
        .filter(|_| config.origin.passed_over.is_none());
    let file = named.map(config_flag);
    format!(
        "Review the change, then run `mcp-valet check --accept{}{}`.",
        file.unwrap_or_default(),
        state_flag(state_dir)
    )
}

/// The warning for a run that could leave no record. It must not start under `require`, nor if an
/// earlier agent could have caused this by filling the disk.
pub(super) fn unwatched(
    config: &Config,
    state_dir: &Path,
    error: &io::Error,
) -> Result<String, Failure> {
    let is_full = matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge
    );
    if is_full || config.agent.isolation == Isolation::Require {
        return Err(Failure::failed(format!(
            "the agent was not started, since its changes to the attempt file would go unnoticed: {error}; make room in {}, or pass another --state-dir",
            state_dir.display()
        )));
    }
    Ok(format!(
        "changes to the attempt file will go unnoticed: {error}"
    ))
}
