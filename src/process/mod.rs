//! Starts programs so that they cannot read what is not theirs, and do not outlive us.
//!
//! ```text
//! mcp-valet ── guard ── keeper ── program ── whatever it starts
//!     └──── socket ───────┘
//! ```
//!
//! The guard is our binary, executed again; the keeper is its fork. Whichever of the three above
//! the program dies, one of the others ends the tree.
#![allow(unsafe_code)]

mod child;
mod held;
mod job;
mod keeper;
mod orders;
mod user;

// The one seam between systems. Both modules offer the same names.
#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod system;

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use crate::secret::Secret;

pub(crate) use child::{Child, spawn};
pub(crate) use held::HiddenFile;
pub(crate) use keeper::keeper_main;
pub(crate) use nix::sys::signal::Signal;
pub(crate) use system::{TrustedPeer, limit_name_lookups, protect_self};
pub(crate) use user::User;

/// The `mcp-valet` binary that parents each child.
#[derive(Debug, Clone)]
pub(crate) struct Keeper {
    binary: PathBuf,
}

impl Keeper {
    /// The running binary, whose `main` must begin with [`keeper_main`].
    pub(crate) fn current() -> Self {
        Self::at(system::own_binary())
    }

    pub(crate) fn at(binary: PathBuf) -> Self {
        Self { binary }
    }
}

/// An argument, or the value of a variable. Only the frame for the keeper exposes a secret one.
#[derive(Clone)]
pub(crate) enum Value {
    Plain(OsString),
    Secret(Secret),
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
    pub cwd: Cwd,
    /// A name, a uid or `uid:gid`.
    pub user: Option<String>,
    pub confinement: Confinement,
    pub io: Io,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Cwd {
    Inherit,
    At(#[serde(with = "orders::path")] PathBuf),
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
    /// Absolute paths that appear empty, if `means` hides files.
    #[serde(with = "orders::paths")]
    pub hide: Vec<PathBuf>,
    /// What `hide` named at the start. The program does not start if one of them has moved.
    #[serde(skip)]
    pub held: Vec<HiddenFile>,
    /// Paths that stay visible although a folder above them is hidden.
    #[serde(with = "orders::paths")]
    pub keep: Vec<PathBuf>,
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
#[derive(Debug)]
pub(crate) struct Support {
    pub level: IsolationLevel,
    /// Why it is no better; empty when it is the best there is.
    pub lack: String,
}

/// Tries the host out, once.
pub(crate) fn support() -> &'static Support {
    static SUPPORT: OnceLock<Support> = OnceLock::new();
    SUPPORT.get_or_init(system::probe)
}

/// Whether this process ignores the signal, as it does under `nohup`.
pub(crate) fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeroes are a valid `sigaction`, and with a null action the call only fills it in.
    unsafe {
        let mut current: nix::libc::sigaction = std::mem::zeroed();
        nix::libc::sigaction(signal as i32, std::ptr::null(), &raw mut current) == 0
            && current.sa_sigaction == nix::libc::SIG_IGN
    }
}

/// How a program ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Exit(ExitStatus);

impl Exit {
    pub(crate) fn success(self) -> bool {
        self.0.success()
    }

    /// The status as a shell gives it: 128+N for a signal.
    pub(crate) fn shell_code(self) -> u8 {
        let code = self.0.code().or(self.0.signal().map(|signal| 128 + signal));
        code.and_then(|code| code.try_into().ok())
            .unwrap_or(u8::MAX)
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.signal().map(|n| Signal::try_from(n).map_err(|_| n)) {
            Some(Ok(name)) => write!(f, "signal {name}"),
            Some(Err(number)) => write!(f, "signal {number}"),
            None => write!(f, "exit status {}", self.shell_code()),
        }
    }
}

/// Why a program did not start. It names the program, but no argument or variable.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub(crate) enum SpawnError {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    NotExecutable(String),
    #[error("{0}")]
    Setup(String),
}

impl SpawnError {
    /// 127 and 126 as a shell gives them, and 125 for a failure of ours.
    pub(crate) fn shell_code(&self) -> u8 {
        match self {
            Self::NotFound(_) => 127,
            Self::NotExecutable(_) => 126,
            Self::Setup(_) => 125,
        }
    }
}

/// Words a failed step of the set-up as `cannot <step>: <cause>`.
trait Step<T> {
    fn step(self, step: impl fmt::Display) -> Result<T, SpawnError>;
}

impl<T, E: Into<std::io::Error>> Step<T> for Result<T, E> {
    fn step(self, step: impl fmt::Display) -> Result<T, SpawnError> {
        self.map_err(|error| SpawnError::Setup(format!("cannot {step}: {}", error.into())))
    }
}
