//! A program's exit status.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::Signal;

/// How a program ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Exit(pub(super) ExitStatus);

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
