//! What a program may see and write. It is plain data: `isolation` decides it, and mounts or
//! Landlock enforce it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::raw_path;

/// What a program finds at a path, and below it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Access {
    /// What is there outside.
    Write,
    /// What is there outside, read-only.
    Read,
    /// An empty, read-only file or folder.
    Hidden,
    /// Sockets that cannot be connected to. Mounts hide the path, and Landlock leaves its files.
    Socket,
    /// A read-only file with this text.
    Text(Vec<u8>),
    /// This private folder, in place of the one outside.
    Own(#[serde(with = "raw_path::one")] PathBuf),
    /// A link that exists outside, which is made again where a folder above it is covered.
    Link(#[serde(with = "raw_path::one")] PathBuf),
    /// A link to this path in place of a file, which is read-only where no link can be mounted.
    Redirect(#[serde(with = "raw_path::one")] PathBuf),
}

impl Access {
    /// Whether the program sees what is there outside.
    pub(crate) fn shows(&self) -> bool {
        matches!(self, Self::Write | Self::Read | Self::Link(_))
    }
}

/// Rules by absolute path, with no link on the way. The deepest rule decides, and where there is
/// none, all is as outside.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(from = "Vec<(OsString, Access)>", into = "Vec<(OsString, Access)>")]
pub(crate) struct Policy(BTreeMap<PathBuf, Access>);

impl Policy {
    /// The rules for paths below this one stay.
    pub(crate) fn set(&mut self, path: impl Into<PathBuf>, access: Access) {
        self.0.insert(path.into(), access);
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&Path, &Access) -> bool) {
        self.0.retain(|path, access| keep(path, access));
    }

    /// A folder comes before all that is in it.
    pub(crate) fn rules(&self) -> impl DoubleEndedIterator<Item = (&Path, &Access)> {
        self.0.iter().map(|(path, access)| (&**path, access))
    }

    /// The rules for paths inside `folder`.
    pub(crate) fn below<'a>(
        &'a self,
        folder: &'a Path,
    ) -> impl Iterator<Item = (&'a Path, &'a Access)> {
        let after = self.0.range(folder.to_owned()..);
        let inside = after.take_while(move |(path, _)| path.starts_with(folder));
        let inside = inside.filter(move |(path, _)| *path != folder);
        inside.map(|(path, access)| (&**path, access))
    }

    /// The rule that decides about `path`.
    pub(crate) fn rule(&self, path: &Path) -> (&Path, &Access) {
        let found = path.ancestors().find_map(|it| self.0.get_key_value(it));
        found.map_or((Path::new("/"), &Access::Write), |(at, it)| (at, it))
    }

    /// The rule that decides about the folder that `path` is in.
    pub(crate) fn enclosing(&self, path: &Path) -> (&Path, &Access) {
        self.rule(path.parent().unwrap_or(Path::new("")))
    }

    pub(crate) fn access(&self, path: &Path) -> &Access {
        self.rule(path).1
    }

    pub(crate) fn shows(&self, path: &Path) -> bool {
        self.access(path).shows()
    }

    /// Whether a write to `path` changes what is there outside.
    pub(crate) fn lets_write(&self, path: &Path) -> bool {
        *self.access(path) == Access::Write
    }

    /// The private folder that `path` falls into, and its place in that folder.
    pub(crate) fn own<'a>(&'a self, path: &'a Path) -> Option<(&'a Path, &'a Path)> {
        match self.rule(path) {
            (at, Access::Own(folder)) => Some((folder, path.strip_prefix(at).ok()?)),
            _ => None,
        }
    }
}

impl From<Vec<(OsString, Access)>> for Policy {
    fn from(rules: Vec<(OsString, Access)>) -> Self {
        Self(rules.into_iter().map(|(at, it)| (at.into(), it)).collect())
    }
}

impl From<Policy> for Vec<(OsString, Access)> {
    fn from(policy: Policy) -> Self {
        let rules = policy.0.into_iter();
        rules.map(|(at, it)| (at.into(), it)).collect()
    }
}
