//! The self-pipe trick: signals as bytes on a socket, so that one `poll` waits for everything.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, Ordering};

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

static WRITER: AtomicI32 = AtomicI32::new(-1);

/// What wakes a keeper, and what a terminal or a kill of the group would end or stop it with.
const CAUGHT: [Signal; 11] = [
    Signal::SIGCHLD,
    Signal::SIGIO,
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGTSTP,
    Signal::SIGTTIN,
    Signal::SIGTTOU,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
];

pub(super) struct Signals(UnixStream);

impl Signals {
    /// Call it after forking the program, so that a signal ignored by `nohup` stays ignored there.
    pub(super) fn catch() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        WRITER.store(writer.into_raw_fd(), Ordering::Relaxed);
        let handler = SigHandler::Handler(note);
        let action = SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty());
        for signal in CAUGHT {
            // SAFETY: `note` does only what a signal handler may.
            unsafe { sigaction(signal, &action) }?;
        }
        SigSet::from_iter(CAUGHT).thread_unblock()?;
        Ok(Self(reader))
    }

    /// The signals that have come since the last call.
    pub(super) fn take(&self) -> Vec<Signal> {
        let mut numbers = Vec::new();
        let _ = (&self.0).read_to_end(&mut numbers);
        numbers.into_iter().filter_map(from_byte).collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub(super) fn from_byte(number: u8) -> Option<Signal> {
    Signal::try_from(i32::from(number)).ok()
}

extern "C" fn note(signal: libc::c_int) {
    let errno = Errno::last_raw();
    let byte = [signal as u8];
    // SAFETY: `write` is async-signal-safe, and the buffer is one byte long.
    unsafe { libc::write(WRITER.load(Ordering::Relaxed), byte.as_ptr().cast(), 1) };
    Errno::set_raw(errno);
}
