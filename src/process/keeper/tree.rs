//! Our descendants. As a subreaper we adopt each orphan, however it has detached itself.

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::process::system;

/// `None` when no child has news. nix's `waitpid` would lose a death by a real-time signal.
fn wait(flags: i32) -> nix::Result<Option<(Pid, i32)>> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    let pid = Errno::result(unsafe { libc::waitpid(-1, &mut status, flags) })?;
    Ok((pid != 0).then_some((Pid::from_raw(pid), status)))
}

/// The children that have ended, with their raw statuses; with `stops`, also each stop and resumption.
pub(super) fn reap(stops: bool) -> impl Iterator<Item = (Pid, i32)> {
    let flags = libc::WNOHANG
        | if stops {
            libc::WUNTRACED | libc::WCONTINUED
        } else {
            0
        };
    std::iter::from_fn(move || wait(flags).ok().flatten())
}

/// Reaps the dead, and says whether any child lives.
pub(super) fn any_left() -> bool {
    loop {
        match wait(libc::WNOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

/// Says whether any child could be signalled.
pub(super) fn signal_children(signal: Signal, wanted: impl Fn(Pid) -> bool) -> bool {
    let children = system::children().into_iter().filter(|pid| wanted(*pid));
    children.filter(|pid| kill(*pid, signal).is_ok()).count() > 0
}

/// Kills generation after generation. It gives up only on what it has no right to kill.
pub(super) fn kill_all() {
    while any_left() && signal_children(Signal::SIGKILL, |_| true) {
        let _ = wait(0);
    }
}
