//! The state folder's `moved/`: for each client's config, its old versions, and its entries as they
//! were before they came to start `mcp-valet stdio`.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::find::{ClientFile, Entry};
use crate::files::{self, LoadError};
use crate::text::sha256;

const FOLDER: &str = "moved";
const ENTRIES: &str = "entries.json";
const VERSION: u32 = 1;

/// One config's folder.
pub(super) struct Moved {
    pub folder: PathBuf,
    pub originals: Vec<Original>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Original {
    pub at: Vec<String>,
    /// The command that took its place, by which it is found after the user has renamed it.
    pub words: Vec<String>,
    /// With markers for its secrets.
    pub text: String,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    path: String,
    entries: Vec<Original>,
}

impl Moved {
    pub(super) fn of(file: &ClientFile, state_dir: &Path) -> Result<Self, String> {
        let real = fs::canonicalize(&file.path).unwrap_or_else(|_| file.path.clone());
        let name = &sha256(real.as_os_str().as_encoded_bytes())[..16];
        let mut folder = state_dir.join(FOLDER).join(name);
        if !folder.exists() {
            folder = before_renaming(file, state_dir).unwrap_or(folder);
        }
        let stored =
            load(&folder).map_err(|why| format!("{} {why}", folder.join(ENTRIES).display()))?;
        let originals = stored.map(|stored| stored.entries).unwrap_or_default();
        Ok(Self { folder, originals })
    }

    pub(super) fn original(&self, entry: &Entry<'_>) -> Option<&Original> {
        let mut all = entry.starts_valet().then(|| self.originals.iter())?;
        let in_place = all.clone().find(|original| original.at == entry.at);
        in_place.or_else(|| all.find(|original| original.words == entry.words()))
    }

    /// Returns once the file is on the disk.
    pub(super) fn keep(&self, name: &str, bytes: &[u8]) -> Result<(), String> {
        let path = self.folder.join(name);
        let write = || -> io::Result<()> {
            files::private_dir(&self.folder)?;
            files::replace_durably(&path, bytes)?;
            files::sync_folders(&path)
        };
        write().map_err(|error| format!("no copy can be kept in {:?}: {error}", self.folder))
    }

    pub(super) fn keep_copy(&self, file: &ClientFile) -> Result<(), String> {
        let name = file.path.file_name().unwrap_or_default().to_string_lossy();
        self.keep(
            &format!("{}-{name}", &sha256(&file.bytes)[..12]),
            &file.bytes,
        )
    }

    pub(super) fn keep_originals(&self, file: &ClientFile) -> Result<(), String> {
        let stored = Stored {
            version: VERSION,
            path: file.path.to_string_lossy().into(),
            entries: self.originals.clone(),
        };
        let json = serde_json::to_vec(&stored).map_err(|error| error.to_string())?;
        self.keep(ENTRIES, &json)
    }
}

/// The folder that this config had before it, or its project, was renamed.
fn before_renaming(file: &ClientFile, state_dir: &Path) -> Option<PathBuf> {
    let written = file.as_written().ok()?;
    let entries = written.entries();
    let has = |original: &Original| entries.iter().any(|entry| entry.words() == original.words);
    let mut all = all(state_dir).filter(|(_, stored)| stored.entries.iter().any(has));
    // While the old path exists, this is a copy or a stranger's file, and gets none of its secrets.
    let is_gone = |path: &Path| path == file.path || !path.exists();
    Some(all.find(|(_, stored)| is_gone(stored.path.as_ref()))?.0)
}

fn all(state_dir: &Path) -> impl Iterator<Item = (PathBuf, Stored)> {
    let folders = fs::read_dir(state_dir.join(FOLDER))
        .into_iter()
        .flatten()
        .flatten();
    folders.filter_map(|folder| Some((folder.path(), load(&folder.path()).ok()??)))
}

fn load(folder: &Path) -> Result<Option<Stored>, LoadError> {
    files::load(&folder.join(ENTRIES), VERSION)
}

/// Has the file read as it did before its entries were redirected, with markers for their secrets.
pub(crate) fn recall(file: &mut ClientFile, state_dir: &Path) -> Result<(), String> {
    let moved = Moved::of(file, state_dir)?;
    // While there is no such folder, the file's markers are a stranger's.
    file.trusts_markers = moved.folder.exists();
    let originals = file.entries().into_iter().filter_map(|entry| {
        let mut keys = file.format.parse_entry(&moved.original(&entry)?.text)?;
        let table = keys.as_object_mut()?;
        table.retain(|key, _| is_about_reach(key));
        let others = entry.keys.iter().filter(|(key, _)| !is_about_reach(key));
        table.extend(others.map(|(key, value)| (key.clone(), value.clone())));
        Some((entry.at, keys))
    });
    for (at, keys) in Vec::from_iter(originals) {
        if let Some(entry) = file.value_at(&at) {
            *entry = keys;
        }
    }
    Ok(())
}

/// Whether this key of an entry says how its server is reached. The others stay the client's.
pub(super) fn is_about_reach(key: &str) -> bool {
    const KEYS: &str = "type transport command args env environment env_vars envFile cwd url httpUrl \
        serverUrl headers http_headers env_http_headers bearer_token bearer_token_env_var oauth auth scopes";
    KEYS.split_whitespace().any(|known| known == key)
}

/// Every config that has had an entry redirected, and is still there.
pub(crate) fn configs(state_dir: &Path) -> Vec<PathBuf> {
    let paths = all(state_dir).map(|(_, stored)| PathBuf::from(stored.path));
    paths.filter(|path| path.is_file()).collect()
}
