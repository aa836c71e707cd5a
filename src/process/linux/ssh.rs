//! In a user namespace root's files belong to nobody, and ssh refuses to `Include` such a file.
//! This finds those files, so that the program can be shown copies that it owns.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::process::ssh_config;

/// Each file of root's that the system's config includes, with its text.
pub(super) fn included() -> Vec<(PathBuf, Vec<u8>)> {
    // A file that ssh would refuse outside must not become acceptable inside.
    let is_roots = |path: &Path| {
        fs::metadata(path).is_ok_and(|file| file.uid() == 0 && file.mode() & 0o22 == 0)
    };
    let paths = ssh_config::included("/etc/ssh/ssh_config".as_ref(), "/".as_ref(), is_roots);
    let with_text = |path: PathBuf| fs::read(&path).ok().map(|text| (path, text));
    paths.into_iter().filter_map(with_text).collect()
}
