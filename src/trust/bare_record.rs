//! The record of a watched file on a full disk, which still takes an empty file. The name says it
//! all: the digests of a path and of what it held, and a random part.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use uuid::Uuid;

use crate::files;
use crate::text::sha256;

/// A file's path as it was given, and with links resolved.
type Names<'a> = [&'a OsStr; 2];

fn start(name: &OsStr) -> String {
    format!("{}.", &sha256(name.as_encoded_bytes())[..32])
}

fn fresh(folder: &Path, start: &str, digest: &str) -> PathBuf {
    folder.join(format!(
        "{start}{}.{}",
        sha256(digest.as_bytes()),
        Uuid::new_v4().simple()
    ))
}

/// Returns the records, locked to show that their run is alive.
pub(super) fn create(folder: &Path, names: Names, digest: &str) -> io::Result<Vec<File>> {
    let create = |name: &&OsStr| files::lock(&fresh(folder, &start(name), digest));
    names.iter().map(create).collect()
}

/// The records of this file that hold another digest, each with the start of its name. Those that
/// agree go, once their run is over.
fn others(folder: &Path, names: Names, digest: &str) -> Vec<(PathBuf, String)> {
    let (starts, digest) = (names.map(start), sha256(digest.as_bytes()));
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let other = |entry: fs::DirEntry| {
        let (path, name) = (entry.path(), entry.file_name().into_string().ok()?);
        let start = starts.iter().find(|start| name.starts_with(*start))?;
        if !name[start.len()..].starts_with(&digest) {
            return Some((path, start.clone()));
        }
        remove_if_over(&path);
        None
    };
    entries.filter_map(other).collect()
}

pub(super) fn remove_if_over(record: &Path) {
    if File::open(record).is_ok_and(|file| file.try_lock().is_ok()) {
        let _ = fs::remove_file(record);
    }
}

pub(super) fn differs(folder: &Path, names: Names, digest: &str) -> bool {
    !others(folder, names, digest).is_empty()
}

/// Renames, so that a live run keeps its lock and its watch.
pub(super) fn accept(folder: &Path, names: Names, digest: &str) -> io::Result<()> {
    let rename = |(path, start): (PathBuf, String)| fs::rename(path, fresh(folder, &start, digest));
    others(folder, names, digest)
        .into_iter()
        .try_for_each(rename)
}
