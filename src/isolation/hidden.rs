//! The paths that are hidden whatever the attempt file says: secrets' files and the state folder.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::places::{links_in, real};
use crate::config::{Config, SecretSource};

/// A withheld server's secret is never read, but is hidden like the rest.
pub(super) fn own_paths(config: &Config, state_dir: &Path) -> Vec<PathBuf> {
    let files = config.secret_sources().filter_map(|source| match source {
        SecretSource::File(path) | SecretSource::Dotenv { path, .. } => Some(path.clone()),
        _ => None,
    });
    let attempt_file = config
        .origin
        .path
        .clone()
        .filter(|_| config.origin.holds_values);
    let paths = files
        .chain(config.credentials_dir.clone())
        .chain(
            config
                .credentials_dir
                .iter()
                .flat_map(|folder| linked_from(folder)),
        )
        .chain(attempt_file)
        .chain(std::path::absolute(state_dir));
    paths.collect()
}

/// What the links in a folder point to outside it.
fn linked_from(folder: &Path) -> Vec<PathBuf> {
    let inside = real(folder);
    let targets = links_in(folder).filter_map(|link| fs::canonicalize(link).ok());
    targets
        .filter(|target| !target.starts_with(&inside))
        .collect()
}

/// The path to cover so that `path` is hidden; `None` if it names nothing that could be.
pub(super) fn to_cover(path: PathBuf) -> Option<PathBuf> {
    // These mean something else in every process.
    if ["/dev/fd", "/dev/stdin", "/proc/self"]
        .iter()
        .any(|own| path.starts_with(own))
    {
        return fs::canonicalize(path).ok().filter(|path| path.is_file());
    }
    // Everybody needs `/dev/null` and the terminal, and neither keeps what was read from it.
    if fs::metadata(&path).is_ok_and(|found| found.file_type().is_char_device()) {
        return None;
    }
    // Kubernetes rotates a Secret by writing a new `..<time>` folder beside the old and pointing
    // `..data` at it, so only hiding the whole volume hides the next value too.
    let target = real(&path);
    let volume = target.ancestors().find_map(|folder| {
        let versioned = folder.file_name()?.as_encoded_bytes().starts_with(b"..");
        folder
            .parent()
            .filter(|volume| versioned && volume.join("..data").is_symlink())
    });
    Some(volume.map_or(path, Path::to_owned))
}
