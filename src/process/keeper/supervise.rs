//! The keeper: the program's parent, and process 1 of its pid namespace if it has one.

use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigHandler, Signal, kill, killpg, signal};
use nix::unistd::{self, Pid};

use super::descriptors::release_stdio;
use super::signals::{self, Signals};
use super::{stand_in, tree};
use crate::process::error::{Context, SpawnError};
use crate::process::protocol::{self, Report, Setup};
use crate::process::spec::{Cwd, Io};
use crate::process::system::{self, Capture, Sandbox, View};

/// How long what a program leaves behind gets between SIGTERM and SIGKILL.
const ORPHAN_GRACE: Duration = Duration::from_millis(500);
/// A signal that mcp-valet passes on this soon after we had it too went to the whole group.
const SAME_SIGNAL: Duration = Duration::from_secs(1);

/// `lifeline` gives one byte when the guard has done its part, and ends when the guard does.
pub(super) fn run(
    socket: &UnixStream,
    mut lifeline: PipeReader,
    setup: &Setup,
    sandbox: &Sandbox,
    mut capture: Capture,
    in_private_folder: bool,
) -> Result<(), SpawnError> {
    if lifeline.read_exact(&mut [0]).is_err() {
        // The guard says why.
        return Ok(());
    }
    system::protect_self();
    system::become_keeper()?;
    if setup.io == Io::Piped {
        unistd::setsid().context("leave the terminal")?;
    }
    if let Some(terminal) = setup.own_terminal {
        terminal.lead().context("give the agent its own terminal")?;
    }
    // SAFETY: this installs no handler. If SIGCHLD were ignored, exit statuses would be lost.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }.context("reset SIGCHLD")?;
    let view = sandbox.enter(setup)?;
    let program = protocol::read_frame(socket).context("read the keeper's instructions")?;
    for opened in capture.open()? {
        protocol::send_descriptor(socket, opened.as_fd()).context("hand the network over")?;
    }
    let program = stand_in::start(program, setup, &capture)?;

    let ended = release_stdio().and_then(|()| {
        capture.serve()?;
        let mut keeper = Supervisor {
            socket,
            lifeline,
            signals: Signals::catch()?,
            view,
            program,
            own_group: setup.io == Io::Piped,
            received: Vec::new(),
            terminated: false,
            suspension: None,
        };
        Report::Started.send(socket);
        keeper.supervise()
    });
    // The kernel empties a pid namespace when its first process ends.
    if unistd::getpid().as_raw() != 1 {
        if setup.io == Io::Piped {
            let _ = killpg(program, Signal::SIGKILL);
        }
        if !matches!(ended, Ok(true)) {
            // The program is unreaped, so its pid is still its own. macOS lists no other child.
            let _ = kill(program, Signal::SIGKILL);
        }
        tree::kill_all();
    }
    if let (true, Cwd::At(folder)) = (in_private_folder, &setup.cwd) {
        let mut entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
        // A launcher's own dot files are no loss.
        if let Some(entry) = entries.find(|it| !it.file_name().as_encoded_bytes().starts_with(b"."))
        {
            Report::Left(entry.file_name()).send(socket);
        }
    }
    match ended.map_err(io::Error::downcast::<SpawnError>) {
        Ok(_) => Ok(()),
        Err(Ok(unprotected)) => Err(unprotected),
        Err(Err(error)) => Err(error).context("supervise the program"),
    }
}

struct Supervisor<'a> {
    socket: &'a UnixStream,
    lifeline: PipeReader,
    signals: Signals,
    view: View,
    program: Pid,
    /// The program leads a process group; otherwise it is in mcp-valet's, as we are.
    own_group: bool,
    /// The signals that the keeper itself got lately, as a member of the process group.
    received: Vec<(Signal, Instant)>,
    /// The program's group has been sent SIGTERM.
    terminated: bool,
    /// From our report of a stop until mcp-valet, running again, answers with SIGCONT.
    suspension: Option<SinceStop>,
}

/// What the program has done since we reported that it had stopped.
#[derive(Clone, Copy)]
enum SinceStop {
    Nothing,
    Continued,
    StoppedAgain,
}

impl Supervisor<'_> {
    /// Returns when it is time to kill whatever is left, and says whether the program had ended.
    fn supervise(&mut self) -> io::Result<bool> {
        let mut forwarded = Vec::new();
        let status = loop {
            if let Some(status) = self.reap() {
                break status;
            }
            forwarded
                .into_iter()
                .for_each(|signal| self.forward(signal));
            let Some(next) = self.wait(self.view.poll_interval())? else {
                return Ok(false);
            };
            forwarded = next;
        };
        Report::Ended(status).send(self.socket);

        // A wrapper such as `sh -c` dies at once, while the real server is still tidying up.
        if tree::any_left() {
            let spared = |pid| self.terminated && unistd::getpgid(Some(pid)) == Ok(self.program);
            tree::signal_children(Signal::SIGTERM, |pid| !spared(pid));
            let deadline = Instant::now() + ORPHAN_GRACE;
            while tree::any_left()
                && let Some(left) = deadline.checked_duration_since(Instant::now())
                && self.wait(Some(left))?.is_some()
            {}
        }
        Ok(true)
    }

    /// The program's status, if it has ended.
    fn reap(&mut self) -> Option<i32> {
        let program = self.program;
        for (_, status) in tree::reap(true).filter(|(pid, _)| *pid == program) {
            if libc::WIFCONTINUED(status) {
                self.suspension = self.suspension.and(Some(SinceStop::Continued));
            } else if !libc::WIFSTOPPED(status) {
                return Some(status);
            } else if !self.own_group
                // SIGTTIN and SIGTTOU go to the whole group, and so have stopped mcp-valet already.
                && matches!(libc::WSTOPSIG(status), libc::SIGTSTP | libc::SIGSTOP)
            {
                self.stopped();
            }
        }
        None
    }

    /// One report at a time, or a stale one would stop mcp-valet after the next `fg`.
    fn stopped(&mut self) {
        if self.suspension.is_some() {
            self.suspension = Some(SinceStop::StoppedAgain);
        } else {
            self.suspension = Some(SinceStop::Nothing);
            Report::Suspended.send(self.socket);
        }
    }

    /// Sleeps until something happens. Gives the signals to pass on, or `None` to end the tree.
    fn wait(&mut self, limit: Option<Duration>) -> io::Result<Option<Vec<Signal>>> {
        let watched = [
            self.socket.as_fd(),
            self.lifeline.as_fd(),
            self.signals.as_fd(),
        ];
        let mut ready = watched.map(|descriptor| PollFd::new(descriptor, PollFlags::POLLIN));
        let timeout = limit.and_then(|limit| PollTimeout::try_from(limit).ok());
        let _ = poll(&mut ready, timeout.unwrap_or(PollTimeout::NONE));
        let [readable, orphaned, _] = ready.map(|descriptor| descriptor.any() == Some(true));

        let mut bytes = [0; 16];
        let count = match readable {
            true => self.socket.read(&mut bytes).unwrap_or(0),
            false => 0,
        };
        // After the socket, so that a signal to the group is recorded before its forwarded copy.
        let signals = self.signals.take();
        let has_news = signals.contains(&Signal::SIGIO);
        self.view.keep_up(has_news).map_err(io::Error::other)?;
        self.received.retain(|(_, at)| at.elapsed() < SAME_SIGNAL);
        let passed = |signal: &Signal| !matches!(signal, Signal::SIGCHLD | Signal::SIGIO);
        let received = signals.into_iter().filter(passed);
        self.received
            .extend(received.map(|signal| (signal, Instant::now())));

        let forwarded = bytes.into_iter().take(count);
        let forwarded: Vec<_> = forwarded.filter_map(signals::from_byte).collect();
        let over = orphaned || (readable && count == 0) || forwarded.contains(&Signal::SIGKILL);
        Ok((!over).then_some(forwarded))
    }

    fn forward(&mut self, signal: Signal) {
        if self.own_group {
            self.terminated |= signal == Signal::SIGTERM;
            let _ = killpg(self.program, signal);
            return;
        }
        if signal == Signal::SIGCONT {
            match self.suspension.take() {
                Some(SinceStop::Continued) => return,
                Some(SinceStop::StoppedAgain) => return self.stopped(),
                // It has a group of its own, or no shell was there to stop for.
                Some(SinceStop::Nothing) | None => {}
            }
        }
        // One Ctrl-C must not arrive as two: most agents take the second to mean "quit".
        let before = self.received.len();
        self.received.retain(|(received, _)| *received != signal);
        let in_our_group = unistd::getpgid(Some(self.program)) == Ok(unistd::getpgrp());
        if signal == Signal::SIGCONT {
            // What the program has started is stopped too. 0 is our own group.
            let _ = killpg(
                if in_our_group {
                    Pid::from_raw(0)
                } else {
                    self.program
                },
                signal,
            );
        } else if self.received.len() == before || !in_our_group {
            let _ = kill(self.program, signal);
        }
    }
}
