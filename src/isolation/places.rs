//! Paths that are written with `~` or a variable, as one program's environment spells them out.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use zeroize::Zeroizing;

use crate::process::{unfollowed, wildcard};

/// Each standard folder, and the variable that moves it.
const XDG: [(&str, &str); 4] = [
    ("~/.config/", "$XDG_CONFIG_HOME/"),
    ("~/.local/share/", "$XDG_DATA_HOME/"),
    ("~/.local/state/", "$XDG_STATE_HOME/"),
    ("~/.cache/", "$XDG_CACHE_HOME/"),
];

/// The variables that a program starts with.
#[derive(Clone, Copy)]
pub(super) struct Variables<'a>(pub &'a [(OsString, OsString)]);

impl<'a> Variables<'a> {
    pub(super) fn get(self, name: &str) -> Option<&'a OsStr> {
        let found = self.0.iter().rfind(|(own, _)| own == name);
        found.map(|(_, value)| value.as_os_str())
    }

    /// The absolute paths in a variable that lists them as `PATH` does.
    pub(super) fn folders(self, name: &str) -> Vec<PathBuf> {
        let folders = env::split_paths(self.get(name).unwrap_or_default());
        folders.filter(|folder| folder.is_absolute()).collect()
    }

    pub(super) fn home(self) -> Option<PathBuf> {
        let named = self.get("HOME").map(PathBuf::from);
        named.or_else(env::home_dir).filter(|it| it.is_absolute())
    }

    /// The paths of a list whose entries begin with `/`, `~` or `$VARIABLE`. `UID` stands for our
    /// user's number. An entry in a standard XDG folder also stands for the same path in the folder
    /// that the XDG variable names, and one with a `*` for all that matches.
    pub(super) fn paths(self, entries: &str) -> Vec<PathBuf> {
        let with_moved = |entry: &str| {
            let moved = XDG.iter().find_map(|(usual, variable)| {
                Some(format!("{variable}{}", entry.strip_prefix(usual)?))
            });
            [entry.to_owned()].into_iter().chain(moved)
        };
        let entries = entries.split_whitespace().flat_map(with_moved);
        entries.flat_map(|entry| self.expand(&entry)).collect()
    }

    fn expand(self, entry: &str) -> Vec<PathBuf> {
        let entry = entry.replace("UID", &nix::unistd::geteuid().to_string());
        let (first, rest) = entry.split_once('/').unwrap_or((&entry, ""));
        let starts = match first.strip_prefix('$') {
            Some(variable) => self.folders(variable),
            None if first == "~" => Vec::from_iter(self.home()),
            None => vec![PathBuf::from("/")],
        };
        let paths = starts.into_iter().map(|start| start.join(rest));
        let paths = paths.flat_map(|path| match rest.contains('*') {
            true => wildcard::matches(&path, |_| ()),
            false => vec![path.components().collect()],
        });
        paths.collect()
    }
}

/// The paths in a folder; none if it cannot be listed.
pub(super) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

pub(super) fn links_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    links.map(|entry| entry.path())
}

pub(super) fn is_dot_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b".")
}

/// Where the path leads, as far as that can be told. It need not exist.
pub(crate) fn real(path: &Path) -> PathBuf {
    let followed = fs::canonicalize(path).or_else(|_| crate::files::follow_links(path));
    followed.unwrap_or_else(|_| path.to_owned())
}

pub(super) fn holds_home(folder: &Path) -> bool {
    env::home_dir().is_some_and(|home| real(&home).starts_with(folder))
}

/// Whether the path is one of `folders` or inside one. A link as the last name is not followed.
pub(crate) fn is_within(path: &Path, folders: &[PathBuf]) -> bool {
    let holds = |folder: &PathBuf| {
        path.starts_with(folder) || unfollowed(path).starts_with(unfollowed(folder))
    };
    folders.iter().any(holds)
}

/// `None` for what is no plain file: opening a named pipe would wait.
pub(crate) fn start_of(path: &Path, most: u64) -> Option<Zeroizing<Vec<u8>>> {
    let file = path.is_file().then(|| File::open(path).ok())??;
    // A buffer that grows would leave copies behind that are not wiped.
    let length = file.metadata().ok()?.len().min(most);
    let mut bytes = Zeroizing::new(Vec::with_capacity(length.try_into().ok()?));
    file.take(most).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// The text of a file of settings; empty if there is none.
pub(super) fn text_of(path: &Path) -> String {
    let bytes = start_of(path, 1 << 20).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into()
}
