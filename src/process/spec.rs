//! What to start, and how to confine it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::hidden_file::HiddenFile;
use super::network::Network;
use super::policy::Policy;
use super::raw_path;
use crate::config::Unbound;

/// An argument, or the value of a variable. Only the frame for the keeper exposes a secret one.
#[derive(Clone)]
pub(crate) enum Value {
    Plain(OsString),
    Secret(Unbound),
}

impl Value {
    pub(crate) fn plain_args(args: &[impl AsRef<OsStr>]) -> Vec<Self> {
        args.iter().map(|arg| Self::Plain(arg.into())).collect()
    }

    pub(crate) fn plain_env(env: Vec<(OsString, OsString)>) -> Vec<(OsString, Self)> {
        let plain = |(name, value)| (name, Self::Plain(value));
        env.into_iter().map(plain).collect()
    }
}

/// What to start.
#[derive(Clone)]
pub(crate) struct Spawn {
    /// A path, or a name to find in the `PATH` of `env`.
    pub program: OsString,
    pub args: Vec<Value>,
    /// The whole environment.
    pub env: Vec<(OsString, Value)>,
    /// Files to make for it alone. A name between NULs in `args` or `env` becomes that file's path.
    pub files: BTreeMap<String, Unbound>,
    pub cwd: Cwd,
    /// A name, a uid or `uid:gid`.
    pub user: Option<String>,
    pub confinement: Confinement,
    pub io: Io,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Cwd {
    Inherit,
    At(#[serde(with = "raw_path::one")] PathBuf),
    /// A new empty folder that ends with the program.
    PrivateEmpty,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Io {
    /// Three pipes and no terminal: a server.
    Piped,
    /// Three pipes, and `/dev/tty` to ask a person on.
    Prompting,
    /// Our own descriptors and our place at the terminal: the agent.
    Inherit,
}

/// What a program is kept from. The default is nothing.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Confinement {
    /// The program does not start if this cannot be had.
    pub level: IsolationLevel,
    /// A namespace needs a `level` that hides files.
    pub network: Option<Network>,
    /// The Landlock to use, as [`Support::landlock_abi`] gives it. A keeper has no variables.
    pub landlock_abi: u8,
    pub policy: Policy,
    /// With mounts, whatever one of these paths comes to lead to is hidden too.
    #[serde(with = "raw_path::list")]
    pub hide: Vec<PathBuf>,
    /// What was hidden at the start. The program does not start if one of them has moved.
    #[serde(skip)]
    pub held: Vec<HiddenFile>,
    /// With mounts, whatever comes to match one of these is hidden too.
    #[serde(with = "raw_path::list")]
    pub patterns: Vec<PathBuf>,
    /// Exceptions to `patterns`.
    #[serde(with = "raw_path::list")]
    pub spared: Vec<PathBuf>,
    /// The program's own home comes first.
    pub homes: Vec<Home>,
    /// Variables that it gets in place of those of the [`Spawn`].
    pub variables: Vec<(OsString, OsString)>,
    /// Private folders that are made before each start, if they are missing.
    #[serde(with = "raw_path::list")]
    pub folders: Vec<PathBuf>,
    /// Abstract sockets made outside are out of reach, if [`Support::scopes`] says so.
    pub scope_sockets: bool,
}

impl Confinement {
    /// The private folder that stands in for `path`, and the place of `path` in that folder.
    pub(crate) fn own<'a>(&'a self, path: &'a Path) -> Option<(&'a Path, &'a Path)> {
        let home = self
            .homes
            .iter()
            .rfind(|it| path.starts_with(&it.outside))?;
        let (at, access) = self.policy.rule(path);
        let is_shown = access.shows() && at != home.outside && at.starts_with(&home.outside);
        let relative = path
            .strip_prefix(&home.outside)
            .ok()
            .filter(|_| !is_shown)?;
        Some((&home.folder, relative))
    }
}

/// A private folder that stands in for one of the owner's.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Home {
    #[serde(with = "raw_path::one")]
    pub outside: PathBuf,
    #[serde(with = "raw_path::one")]
    pub folder: PathBuf,
    /// If not, variables name the folder, and links in it lead to what is shown of the owner's.
    pub is_mounted: bool,
}

impl Home {
    /// For one that is not mounted: the read-only folder with the texts that its links lead to.
    pub(crate) fn texts(&self) -> PathBuf {
        self.folder.with_extension("texts")
    }

    /// Where the program finds it.
    pub(crate) fn path(&self) -> &Path {
        if self.is_mounted {
            &self.outside
        } else {
            &self.folder
        }
    }
}

/// The ways to confine, weakest first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum IsolationLevel {
    #[default]
    Nothing,
    /// Other processes cannot be read, nor can files outside the workspace that are to be hidden.
    Landlock,
    /// Any file can be hidden or replaced. For containers that forbid a new `/proc`.
    Mounts,
    /// Other processes cannot even be seen.
    Namespaces,
}

impl IsolationLevel {
    /// Whether a path can be made to look empty, which takes a mount.
    pub(crate) fn hides_files(self) -> bool {
        matches!(self, Self::Mounts | Self::Namespaces)
    }
}

/// The best confinement that this host gives.
#[derive(Debug, Default)]
pub(crate) struct Support {
    pub level: IsolationLevel,
    /// Why it is no better; empty when it is the best there is.
    pub lack: String,
    /// Landlock has scopes, as it does from Linux 6.12.
    pub scopes: bool,
    /// The version of Landlock that may be used; 0 without one.
    pub landlock_abi: u8,
    /// It is AppArmor that refuses the namespaces, so a profile would allow them.
    pub apparmor: bool,
}
