//! Which files git tracks, read from its index. git itself is not run, since the repository's
//! config can name programs for it to start.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};

use crate::isolation::git_config;
use crate::isolation::places::{entries, text_of};
use crate::isolation::repository::Repository;

const MOST_BYTES: u64 = 1 << 30;
/// An entry's times, inode, mode, owner and size, which come before its blob's id.
const STAT_BYTES: usize = 40;
const HAS_MORE_FLAGS: u8 = 0x40;

/// The ids that a tracked file's contents may have. Only a split index leaves more than one.
#[derive(Default)]
pub(super) struct Blob(Vec<Vec<u8>>);

impl Blob {
    pub(super) fn holds(&self, contents: &[u8]) -> bool {
        let algorithm = match self.0.first().map(Vec::len) {
            Some(20) => &SHA1_FOR_LEGACY_USE_ONLY,
            _ => &SHA256,
        };
        let object = [format!("blob {}\0", contents.len()).as_bytes(), contents].concat();
        self.0
            .contains(&digest(algorithm, &object).as_ref().to_vec())
    }
}

/// Those of the paths that their nearest repository tracks.
pub(super) fn tracked<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> BTreeMap<PathBuf, Blob> {
    let mut by_root = BTreeMap::<PathBuf, (Repository, Vec<&Path>)>::new();
    for path in paths {
        let repository = Repository::around(path.parent().unwrap_or(path));
        let entry = by_root.entry(repository.root.clone());
        entry.or_insert((repository, Vec::new())).1.push(path);
    }
    let mut found = BTreeMap::<PathBuf, Blob>::new();
    for (root, (repository, paths)) in by_root {
        let Some((git_dir, common_dir)) = repository.git_dir.zip(repository.common_dir) else {
            continue;
        };
        let config = git_config::parse(&text_of(&common_dir.join("config")));
        let format = config
            .iter()
            .rfind(|it| it.is("extensions", "objectformat"));
        let id_bytes = format.filter(|it| it.value == "sha256").map_or(20, |_| 32);
        let by_name = paths
            .into_iter()
            .filter_map(|path| Some((path.strip_prefix(&root).ok()?.as_os_str().as_bytes(), path)));
        let by_name: BTreeMap<_, _> = by_name.collect();
        let last = by_name.keys().next_back().copied().unwrap_or_default();
        // A split index keeps most of its entries in a second file.
        let is_shared = |path: &PathBuf| path.file_stem().is_some_and(|it| it == "sharedindex");
        let shared = entries(&git_dir).filter(is_shared);
        for index in shared.chain([git_dir.join("index")]) {
            each_entry(
                &read(&index).unwrap_or_default(),
                id_bytes,
                last,
                |name, id| {
                    if let Some(path) = by_name.get(name) {
                        found
                            .entry(path.to_path_buf())
                            .or_default()
                            .0
                            .push(id.to_vec());
                    } else if name.is_empty() {
                        // It replaces an entry of the second file.
                        found.values_mut().for_each(|blob| blob.0.push(id.to_vec()));
                    }
                },
            );
        }
    }
    found
}

/// An index holds no secret, so its megabytes are not wiped afterwards.
fn read(index: &Path) -> Option<Vec<u8>> {
    let found = index.metadata().ok()?;
    (found.is_file() && found.len() <= MOST_BYTES).then(|| fs::read(index).ok())?
}

/// The entries are sorted by name, so it stops after `last`, or where the index is malformed. The
/// format is in `gitformat-index(5)`.
fn each_entry(
    index: &[u8],
    id_bytes: usize,
    last: &[u8],
    mut visit: impl FnMut(&[u8], &[u8]),
) -> Option<()> {
    let (&[0, 0, 0, version @ 2..=4], rest) = index.strip_prefix(b"DIRC")?.split_first_chunk()?
    else {
        return None;
    };
    let (count, mut rest) = rest.split_first_chunk()?;
    let mut name = Vec::new();
    for _ in 0..u32::from_be_bytes(*count) {
        let flags_at = STAT_BYTES + id_bytes;
        let has_more = rest.get(flags_at)? & HAS_MORE_FLAGS != 0;
        let mut at = flags_at + if has_more { 4 } else { 2 };
        // Version 4 says how much of the name before to drop, and then gives only the new end.
        let mut dropped = name.len();
        if version == 4 {
            dropped = usize::from(rest.get(at)? & 0x7f);
            while rest.get(at)? & 0x80 != 0 {
                at += 1;
                dropped = dropped.checked_add(1)?.checked_mul(128)?;
                dropped |= usize::from(rest.get(at)? & 0x7f);
            }
            at += 1;
        }
        let end = at + memchr::memchr(0, rest.get(at..)?)?;
        name.truncate(name.len().checked_sub(dropped)?);
        name.extend(&rest[at..end]);
        if *name > *last {
            break;
        }
        visit(&name, &rest[STAT_BYTES..flags_at]);
        let padding = if version == 4 { 1 } else { 8 };
        rest = rest.get((end + 1).next_multiple_of(padding)..)?;
    }
    Some(())
}
