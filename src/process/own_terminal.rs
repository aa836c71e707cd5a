//! A pty of the agent's own. The keeper leads its session, and the agent is the foreground job there.

use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

use nix::unistd::{self, Pid};
use rustix::termios::{self, OptionalActions, Termios};
use serde::{Deserialize, Serialize};

/// Which of stdin, stdout and stderr are the pty: those that are our terminal.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct OwnTerminal(pub [bool; 3]);

fn with_streams<T>(work: impl FnOnce([BorrowedFd<'_>; 3]) -> T) -> T {
    work([
        io::stdin().as_fd(),
        io::stdout().as_fd(),
        io::stderr().as_fd(),
    ])
}

impl OwnTerminal {
    pub(super) fn in_place_of_ours() -> Self {
        Self(with_streams(|streams| {
            streams.map(|stream| unistd::tcgetpgrp(stream).is_ok())
        }))
    }

    fn with(self, work: impl FnOnce(BorrowedFd<'_>) -> io::Result<()>) -> io::Result<()> {
        let place = self.0.iter().position(|is_pty| *is_pty);
        let place = place.ok_or(nix::Error::ENOTTY)?;
        with_streams(|streams| work(streams[place]))
    }

    /// In the keeper.
    pub(super) fn lead(self) -> io::Result<()> {
        unistd::setsid()?;
        self.with(|pty| Ok(rustix::process::ioctl_tiocsctty(pty)?))
    }

    /// In the program, while SIGTTOU is still blocked. In the keeper's group, which has no parent
    /// in its session, Ctrl-Z would stop nothing.
    pub(super) fn take_foreground(self) -> io::Result<()> {
        unistd::setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        self.with(|pty| Ok(unistd::tcsetpgrp(pty, unistd::getpgrp())?))
    }
}

/// The person's terminal as the guard found it, for when mcp-valet is killed while it is raw.
pub(super) struct Found(File, Termios);

impl Found {
    pub(super) fn now() -> Option<Self> {
        let terminal = File::open("/dev/tty").ok()?;
        let settings = termios::tcgetattr(&terminal).ok()?;
        Some(Self(terminal, settings))
    }

    /// Tells mcp-valet that the agent is gone, and waits until mcp-valet has closed its end of
    /// `socket` or died: it holds the terminal raw for longer than the agent lives. Settings that
    /// mcp-valet or a shell has made since then stay.
    pub(super) fn restore_after(self, mut socket: &UnixStream) {
        let _ = socket.shutdown(Shutdown::Write);
        let _ = io::copy(&mut socket, &mut io::sink());
        let Self(terminal, found) = self;
        let mut raw = found.clone();
        raw.make_raw();
        let modes = |of: &Termios| (of.input_modes, of.output_modes, of.local_modes);
        if termios::tcgetattr(&terminal).is_ok_and(|now| modes(&now) == modes(&raw)) {
            let _ = termios::tcsetattr(&terminal, OptionalActions::Now, &found);
        }
    }
}
