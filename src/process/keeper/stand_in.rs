//! A parent for a server whose keeper is process 1. Many servers take that for a sign that their
//! client has died, and exit.

use std::io;

use nix::libc;
use nix::unistd::{self, ForkResult, Pid};

use super::descriptors::release_stdio;
use super::exec;
use crate::process::error::{Context, SpawnError};
use crate::process::protocol::{Program, Setup};
use crate::process::spec::Io;
use crate::process::system::Capture;

/// Like [`exec::start`]. The stand-in ends without reaping the program, which thereby passes to the
/// keeper with its exit status.
pub(super) fn start(program: Program, setup: &Setup, capture: &Capture) -> Result<Pid, SpawnError> {
    if setup.io != Io::Piped || unistd::getpid().as_raw() != 1 {
        return exec::start(program, setup, capture);
    }
    let (reader, writer) = io::pipe().context("make a pipe")?;
    // SAFETY: this process has one thread.
    if let ForkResult::Child = unsafe { unistd::fork() }.context("fork")? {
        let started = exec::start(program, setup, capture).map(Pid::as_raw);
        let _ = release_stdio();
        let _ = serde_json::to_writer(writer, &started);
        // SAFETY: `siginfo_t` is plain data and outlives the call, which no signal interrupts since
        // all are blocked. `_exit` ends this fork without running the keeper's destructors.
        unsafe {
            let flags = libc::WEXITED | libc::WNOWAIT;
            libc::waitid(libc::P_ALL, 0, &mut std::mem::zeroed(), flags);
            libc::_exit(0)
        }
    }
    drop(writer);
    let started: Result<_, SpawnError> =
        serde_json::from_reader(io::BufReader::new(reader)).context("hear from a fork")?;
    started.map(Pid::from_raw)
}
