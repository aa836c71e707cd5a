//! What to start, and how to confine it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::hidden_file::HiddenFile;
use super::network::Network;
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
    /// It needs a `level` that hides files.
    pub network: Option<Network>,
    /// Absolute paths that appear empty, if `level` hides files.
    #[serde(with = "raw_path::list")]
    pub hide: Vec<PathBuf>,
    /// What `hide` named at the start. The program does not start if one of them has moved.
    #[serde(skip)]
    pub held: Vec<HiddenFile>,
    /// Paths that stay visible although a folder above them is hidden.
    #[serde(with = "raw_path::list")]
    pub keep: Vec<PathBuf>,
    /// Whatever comes to match one of these is hidden too.
    #[serde(with = "raw_path::list")]
    pub patterns: Vec<PathBuf>,
    #[serde(with = "raw_path::list")]
    pub read_only: Vec<PathBuf>,
    /// Exceptions to `patterns`, and paths that stay writable inside one of `read_only`.
    #[serde(with = "raw_path::list")]
    pub spared: Vec<PathBuf>,
    /// Hidden files that show this text in place of nothing.
    pub copies: Vec<(OsString, Vec<u8>)>,
    /// Private folders that are made before each start, if they are missing.
    #[serde(with = "raw_path::list")]
    pub folders: Vec<PathBuf>,
    /// Abstract sockets made outside are out of reach, if [`Support::scopes`] says so.
    pub scope_sockets: bool,
}

/// The ways to confine, weakest first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum IsolationLevel {
    #[default]
    Nothing,
    /// Other processes cannot be read.
    Landlock,
    /// Files are hidden too. For containers that forbid a new `/proc`.
    Mounts,
    /// Other processes cannot even be seen.
    Namespaces,
}

impl IsolationLevel {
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
    /// It is AppArmor that refuses the namespaces, so a profile would allow them.
    pub apparmor: bool,
}
