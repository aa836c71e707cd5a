//! Why a program did not start, and why a socket's peer is not trusted.

use std::ffi::OsString;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// It may name the program, but no argument or variable. A keeper sends it to us as JSON.
#[derive(Debug, thiserror::Error, Serialize, Deserialize)]
pub(crate) enum SpawnError {
    #[error("cannot run {0:?}: file not found")]
    NotFound(OsString),
    #[error("cannot run {0:?}: not found in PATH; install it or give its path")]
    NotInPath(OsString),
    #[error("cannot run {0:?}: its interpreter was not found; check its #! line")]
    NoInterpreter(OsString),
    #[error("cannot run {program:?}: {cause}")]
    NotExecutable { program: OsString, cause: String },
    #[error("cannot run {0:?}: an argument or a variable holds a NUL byte")]
    NulByte(OsString),
    #[error(
        "cannot run {0:?}: an argument or a variable is too long for this system; give a long \
         secret as a file, with ${{secret_file:NAME}}"
    )]
    TooLong(OsString),
    #[error("there is no user {0:?} on this host; give a name, a uid or uid:gid")]
    NoSuchUser(String),
    #[error(
        "the keeper {keeper:?} ended before it started {program:?}; it must be mcp-valet {}",
        env!("CARGO_PKG_VERSION")
    )]
    KeeperEnded { keeper: OsString, program: OsString },
    #[error(
        "cannot hide {0:?}: it was moved during this attempt, perhaps by the agent; move it back, \
         or end the attempt and see what became of it"
    )]
    HiddenPathMoved(OsString),
    #[error(
        "cannot keep {path:?} hidden: it now leads to {target:?}, which cannot be covered; see \
         what became of it"
    )]
    CannotHideAgain { path: OsString, target: OsString },
    #[error(
        "the workspace {0:?} is itself hidden from the agent; start in another folder, or move \
         the state folder, `credentials_dir` or the entry of `agent.hide`"
    )]
    WorkspaceHidden(OsString),
    #[error("{0}")]
    Unprotected(String),
    #[error("will not take instructions from this attempt: {0}")]
    Untrusted(String),
    #[error(
        "the attempt did not start the agent. It has ended, or this is not its runner: an \
         unconfined process of the same user, with mcp-valet {}",
        env!("CARGO_PKG_VERSION")
    )]
    Refused,
    #[error("cannot {action}: too many open files; raise `ulimit -n`, or use fewer servers")]
    OutOfDescriptors { action: String },
    #[error("cannot {action}: {cause}")]
    System { action: String, cause: String },
}

impl SpawnError {
    /// 127 and 126 as a shell gives them, and 125 for a failure of ours.
    pub(crate) fn shell_code(&self) -> u8 {
        match self {
            Self::NotFound(_) | Self::NotInPath(_) | Self::NoInterpreter(_) => 127,
            Self::NotExecutable { .. } | Self::TooLong(_) => 126,
            _ => 125,
        }
    }
}

/// Adds to a system call's error what we were trying to do.
pub(super) trait Context<T> {
    fn context(self, action: impl fmt::Display) -> Result<T, SpawnError>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: impl fmt::Display) -> Result<T, SpawnError> {
        self.map_err(|error| {
            let (action, error) = (action.to_string(), error.into());
            let cause = error.to_string();
            match error.raw_os_error() {
                Some(nix::libc::EMFILE) => SpawnError::OutOfDescriptors { action },
                _ => SpawnError::System { action, cause },
            }
        })
    }
}

/// Why the other end of a Unix socket may be an agent.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PeerError {
    #[error("it belongs to another user")]
    OtherUser,
    #[cfg(target_os = "linux")]
    #[error("/proc does not show who started it")]
    UnknownAncestry,
    #[cfg(target_os = "linux")]
    #[error("it was started by an agent or a server, or in a sandbox")]
    Confined,
    #[error(transparent)]
    Io(#[from] io::Error),
}
