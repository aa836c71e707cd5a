//! Reads a CLI's own settings files. The agent may have written them, and we are not confined.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use serde_json::{Map, Value};

use super::error::LaunchError;
use super::setup::Setup;
use crate::process::{Confinement, User, unfollowed};
use crate::text::decode_lossy;

const LARGEST_FILE: u64 = 16 << 20;

pub(super) type Object = Map<String, Value>;

/// A file's text, for looking at. Empty if there is no file that the CLI could read either.
pub(super) fn read(path: &Path) -> Result<String, LaunchError> {
    read_if(path, |_| Ok(()))
}

/// A file's text, for handing to the agent. A link must not make us fetch what it cannot read.
pub(super) fn read_for_agent(setup: &Setup, path: &Path) -> Result<String, LaunchError> {
    read_if(path, |opened| {
        let real = path.canonicalize()?;
        let named = fs::symlink_metadata(&real)?;
        if (named.dev(), named.ino()) == (opened.dev(), opened.ino())
            && agent_can_read(setup, &real)
            && !is_led_out_of_sight(setup, path, &real)
        {
            Ok(())
        } else {
            Err(io::Error::other(
                "it is out of the agent's reach, so mcp-valet does not pass it on",
            ))
        }
    })
}

/// Whether a link that the agent could have made leads to what its policy does not show.
fn is_led_out_of_sight(setup: &Setup, path: &Path, real: &Path) -> bool {
    setup.confinement.is_some_and(|Confinement { policy, .. }| {
        let is_agents = |it: &Path| it.is_symlink() && policy.lets_write(&unfollowed(it));
        !policy.shows(real) && path.ancestors().any(is_agents)
    })
}

fn read_if(
    path: &Path,
    allowed: impl FnOnce(&Metadata) -> io::Result<()>,
) -> Result<String, LaunchError> {
    let attempt = || {
        // A FIFO would block in `open`.
        let file = File::options()
            .read(true)
            .custom_flags(nix::libc::O_NONBLOCK)
            .open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.len() > LARGEST_FILE {
            return Err(io::Error::other("it is not a plain file of at most 16 MiB"));
        }
        allowed(&metadata)?;
        // The files of /proc have the length 0, so this reads nothing of our own process.
        let mut bytes = Vec::new();
        file.take(metadata.len()).read_to_end(&mut bytes)?;
        Ok(decode_lossy(&bytes).map_err(io::Error::other)?.to_string())
    };
    attempt().or_else(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied => {
            Ok(String::new())
        }
        _ => Err(LaunchError::Unreadable(path.into(), error)),
    })
}

/// `real` has no links in it. Of another user's groups, only the primary one counts, as for the agent.
pub(super) fn agent_can_read(setup: &Setup, real: &Path) -> bool {
    let mut hidden = setup
        .hidden
        .iter()
        .filter_map(|path| path.canonicalize().ok());
    if hidden.any(|hidden| real.starts_with(hidden)) {
        return false;
    }
    let Some(user) = setup.user else { return true };
    let Ok(user) = User::find(user) else {
        return false;
    };
    let permits = |path: &Path, bit: u32| {
        fs::metadata(path).is_ok_and(|file| {
            let class = match (file.uid() == user.uid, file.gid() == user.gid) {
                (true, _) => 6,
                (_, true) => 3,
                _ => 0,
            };
            file.mode() >> class & bit != 0
        })
    };
    permits(real, 0o4) && real.ancestors().skip(1).all(|folder| permits(folder, 0o1))
}

/// JSON as people save it, with comments and trailing commas. `source` names it in an error.
pub(super) fn parse_json(text: &str, source: &Path) -> Result<Object, LaunchError> {
    let parsed: Result<Option<Object>, _> =
        jsonc_parser::parse_to_serde_value(text, &Default::default());
    parsed
        .map(Option::unwrap_or_default)
        .map_err(|error| LaunchError::NotJson(source.into(), error.line_display()))
}

/// The keys of the object at `key`.
pub(super) fn keys<'a>(object: &'a Object, key: &str) -> impl Iterator<Item = String> + use<'a> {
    object
        .get(key)
        .and_then(Value::as_object)
        .into_iter()
        .flat_map(|inner| inner.keys().cloned())
}

/// The folders from `start` up to the root of its git repository, or all if it is in none.
pub(super) fn up_to_repository(start: &Path) -> Vec<&Path> {
    let mut folders: Vec<_> = start.ancestors().collect();
    if let Some(root) = folders
        .iter()
        .position(|folder| folder.join(".git").exists())
    {
        folders.truncate(root + 1);
    }
    folders
}
