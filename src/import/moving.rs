//! `--move-secrets`: from a client's config into the store.
//!
//! The values and a copy of the file are on the disk before the file is replaced, in one step. The
//! marker that takes a value's place names it, so `init` can go on from wherever it was stopped.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::converter::Literal;
use super::draft::survey;
use super::find::ClientFile;
use super::reference::marker;
use super::secrets::{stored_name, unique};
use super::write::Replacement;
use crate::config::scalars::{scalars, splice};
use crate::files;
use crate::text::sha256;
use crate::vault::{Store, StoreError};

#[derive(Debug, thiserror::Error)]
pub(crate) enum MoveError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("no copy of it can be kept in {0:?}: {1}")]
    Copy(PathBuf, io::Error),
    #[error("{0}")]
    Rewrite(io::Error),
}

pub(crate) struct Moved {
    pub names: Vec<String>,
    /// The file as it was.
    pub copy: PathBuf,
}

/// The folder of a config's old versions. While there is none, its markers are a stranger's.
pub(crate) fn copies(file: &ClientFile, state_dir: &Path) -> PathBuf {
    let real = fs::canonicalize(&file.path).unwrap_or_else(|_| file.path.clone());
    state_dir
        .join("moved")
        .join(&sha256(real.as_os_str().as_encoded_bytes())[..16])
}

/// `None` if it has nothing to move. After an error the file is as it was, here and on the disk.
pub(crate) fn move_secrets(
    file: &mut ClientFile,
    state_dir: &Path,
) -> Result<Option<Moved>, MoveError> {
    let mut edited = file.clone();
    edited.trusts_markers = true;
    let literals = survey(&edited).literals;
    if literals.iter().all(|literal| literal.value.is_none()) {
        return Ok(None);
    }
    let store = Store::new(state_dir);
    let writer = store.writer()?;
    let places = scalars(&file.text);
    let (mut changed, mut names) = (BTreeMap::new(), Vec::new());
    for literal in &literals {
        let Some(value) = &literal.value else {
            continue;
        };
        // A name is shared by equal values, and never taken from another.
        let is_taken = |name: &str| match store.get(name) {
            Ok(known) => known.is_some_and(|known| !known.matches(value.expose().as_bytes())),
            Err(_) => store
                .names()
                .is_ok_and(|names| names.iter().any(|known| known == name)),
        };
        let mut name = stored_name(&literal.variable);
        if is_taken(&name) {
            name = unique(
                &stored_name(&format!("{}_{name}", literal.slug)),
                '_',
                is_taken,
            );
        }
        let mut candidates = places
            .iter()
            .filter(|(_, at)| at.value.contains(literal.text.expose()));
        let found = candidates.find_map(|(path, at)| {
            let now = changed.get(path).unwrap_or(&at.value);
            Some((path, mark(&mut edited, path, now, literal, &name)?))
        });
        if let Some((path, text)) = found {
            writer.set(&name, value)?;
            changed.insert(path, text);
            if !names.contains(&name) {
                names.push(name);
            }
        }
    }
    if names.is_empty() {
        return Ok(None);
    }
    // A JSON string is a TOML string too, but for this one character.
    let quoted = |text: String| Value::from(text).to_string().replace('\x7f', "\\u007f");
    let edits = changed
        .into_iter()
        .map(|(path, text)| (places[path].range.clone(), quoted(text)));
    *edited.text = splice(&file.text, edits.collect());
    *edited.bytes = encode_like(&file.bytes, &edited.text);

    let copy = keep_copy(file, state_dir)?;
    Replacement::of(&file.path, &file.bytes)
        .and_then(|replacement| replacement.finish(&edited.bytes))
        .map_err(MoveError::Rewrite)?;
    let values = literals.iter().map(|literal| literal.text.expose());
    let left = values
        .filter(|text| text.len() >= 12)
        .any(|text| edited.text.contains(text));
    edited.has_remains = left;
    *file = edited;
    Ok(Some(Moved { names, copy }))
}

/// Puts the marker into the value at `path`, if that is where the secret stands, and returns the
/// new value. The same text can also be a user's name or part of a command, so the test is that
/// the file then reads as having one more marker and one less secret.
fn mark(
    file: &mut ClientFile,
    path: &[String],
    now: &str,
    literal: &Literal,
    name: &str,
) -> Option<String> {
    let pointer: String = path
        .iter()
        .map(|step| format!("/{}", step.replace('~', "~0").replace('/', "~1")))
        .collect();
    let count = |file: &ClientFile| {
        let found = survey(file);
        let same = |other: &&Literal| {
            other.slug == literal.slug
                && other.label == literal.label
                && other.text.expose() == literal.text.expose()
        };
        (found.markers, found.literals.iter().filter(same).count())
    };
    let (markers, secrets) = count(file);
    for (at, text) in now.match_indices(literal.text.expose()) {
        let new = format!("{}{}{}", &now[..at], marker(name), &now[at + text.len()..]);
        let old = std::mem::replace(file.root.pointer_mut(&pointer)?, new.as_str().into());
        if matches!(count(file), (more, fewer) if more > markers && fewer < secrets) {
            return Some(new);
        }
        *file.root.pointer_mut(&pointer)? = old;
    }
    None
}

fn keep_copy(file: &ClientFile, state_dir: &Path) -> Result<PathBuf, MoveError> {
    let folder = copies(file, state_dir);
    let name = file.path.file_name().unwrap_or_default().to_string_lossy();
    let copy = folder.join(format!("{}-{name}", &sha256(&file.bytes)[..12]));
    files::private_dir(&folder)
        .and_then(|()| files::replace_durably(&copy, &file.bytes))
        .and_then(|()| files::sync_folders(&copy))
        .map_err(|error| MoveError::Copy(folder, error))?;
    Ok(copy)
}

/// `text` in the encoding of `old`, with its byte order mark.
pub(crate) fn encode_like(old: &[u8], text: &str) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    match old {
        [0xff, 0xfe, ..] => marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [0xfe, 0xff, ..] => marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        [0xef, 0xbb, 0xbf, ..] => marked.into_bytes(),
        _ => text.into(),
    }
}
