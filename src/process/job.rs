//! Job control: to the shell, we and the agent are one job, which stops when the agent does.

use std::fs::File;

use nix::sys::signal::{SigHandler, Signal, kill, killpg, raise, signal};
use nix::unistd::{Pid, getpgrp, tcgetpgrp, tcsetpgrp};

/// While this lives Ctrl-Z is the agent's to handle, ignore or obey.
pub(super) struct Job {
    terminal: File,
    /// What SIGTSTP did before.
    suspend: SigHandler,
}

impl Job {
    /// `None` without a terminal.
    pub(super) fn begin() -> Option<Self> {
        let terminal = File::open("/dev/tty").ok()?;
        let suspend = set(Signal::SIGTSTP, SigHandler::SigIgn);
        Some(Self { terminal, suspend })
    }

    /// Stops the whole job, and returns after `fg` or `bg`.
    pub(super) fn suspend(&self) {
        // An agent in raw mode stops only itself, and the shell waits for a script around us too.
        let _ = killpg(getpgrp(), Signal::SIGTSTP);
        set(Signal::SIGTSTP, SigHandler::SigDfl);
        let _ = raise(Signal::SIGTSTP);
        set(Signal::SIGTSTP, SigHandler::SigIgn);
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        // An agent with job control of its own, such as a shell, may have died with the terminal.
        if let Ok(group) = tcgetpgrp(&self.terminal)
            && kill(Pid::from_raw(-group.as_raw()), None) == Err(nix::Error::ESRCH)
        {
            let before = set(Signal::SIGTTOU, SigHandler::SigIgn);
            let _ = tcsetpgrp(&self.terminal, getpgrp());
            set(Signal::SIGTTOU, before);
        }
        set(Signal::SIGTSTP, self.suspend);
    }
}

fn set(which: Signal, handler: SigHandler) -> SigHandler {
    // SAFETY: the handler is the default, "ignore", or the one that was installed before.
    unsafe { signal(which, handler) }.unwrap_or(SigHandler::SigDfl)
}
