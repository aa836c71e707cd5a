//! Starts a runner's agent as an attempt says, but as the runner's own descendant.
//!
//! ```text
//! runner ── confine ── guard ── keeper ── agent
//!              └── attempt ───────┘
//! ```
//!
//! `confine` starts the guard, so the agent has the runner's pipes and folder, and never a right
//! that its caller lacks. It hands the keeper's socket to the attempt, which instructs the keeper as
//! it does any other and passes signals and reports between the two. If either ends, so does the tree.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::pin::pin;
use std::process::ExitStatus;

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, sleep_until};
use zeroize::Zeroizing;

use super::child::{AGENT_GRACE, Child, Keeper};
use super::error::{Context, PeerError, SpawnError};
use super::exit::Exit;
use super::protocol::{self, Report};
use super::spec::Spawn;
use super::system::TrustedPeer;

/// More than a system lets arguments and variables be, as JSON spells their bytes.
const MOST_BYTES: u32 = 64 << 20;

/// What the runner asks to have started.
#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub program: OsString,
    pub args: Vec<OsString>,
    /// The runner's choice of variables, which may still hold secrets.
    pub env: Vec<(OsString, OsString)>,
    /// The folder that the runner starts it in.
    pub workspace: OsString,
}

/// Has the attempt at the other end start the program. The program may run before the report of its
/// start arrives, so this does not wait for that: a failed start shows in [`Child::wait`].
pub(crate) async fn spawn_through(
    keeper: &Keeper,
    mut attempt: UnixStream,
    request: &Request,
) -> Result<Child, SpawnError> {
    // Whoever answers chooses what the guard runs, so it must be no agent either.
    let refused = |why: PeerError| SpawnError::Untrusted(why.to_string());
    let peer = TrustedPeer::behind(&attempt).map_err(refused)?;
    let greeting = async {
        attempt.write_all(protocol::ARGUMENT.as_bytes()).await?;
        peer.receive(&attempt).await
    };
    if greeting.await.ok().as_deref() != Some(protocol::ARGUMENT.as_bytes()) {
        return Err(SpawnError::Refused);
    }
    let mut child = Child::uninstructed(keeper)?;
    let sent = async {
        let send = || Ok(protocol::send_descriptor(&attempt, child.socket())?);
        attempt.async_io(Interest::WRITABLE, send).await?;
        let mut frame = Zeroizing::new(Vec::new());
        protocol::frame(request, &mut frame)?;
        attempt.write_all(&frame).await
    };
    sent.await.context("hand the agent to the attempt")?;
    child.listen_to(attempt);
    Ok(child)
}

/// The attempt's side: a keeper that waits for its instructions.
pub(crate) struct Handover {
    runner: UnixStream,
    child: Child,
}

impl Handover {
    /// Takes nothing from a process that is confined, or of another user or release.
    pub(crate) async fn accept(mut runner: UnixStream) -> Result<(Self, Request), PeerError> {
        let invalid = || io::Error::from(io::ErrorKind::InvalidData);
        let greeting = TrustedPeer::behind(&runner)?.receive(&runner).await?;
        if greeting != protocol::ARGUMENT.as_bytes() {
            return Err(invalid().into());
        }
        runner.write_all(&greeting).await?;
        let receive = || protocol::receive_descriptor(&runner);
        let socket = runner.async_io(Interest::READABLE, receive).await?;
        let child = Child::behind(UnixStream::from_std(socket.into())?);
        let mut length = [0; 4];
        runner.read_exact(&mut length).await?;
        let length = Some(u32::from_ne_bytes(length)).filter(|length| *length <= MOST_BYTES);
        let mut frame = Zeroizing::new(vec![0; length.ok_or_else(invalid)? as usize]);
        runner.read_exact(&mut frame).await?;
        let request = serde_json::from_slice(&frame).map_err(io::Error::from)?;
        Ok((Self { runner, child }, request))
    }

    /// Tells the runner why nothing is started, and returns the status for that.
    pub(crate) async fn refuse(mut self, why: String) -> u8 {
        let error = SpawnError::Unprotected(why);
        let status = error.shell_code();
        self.tell(&Report::Failed(error)).await;
        status
    }

    /// Returns the status as a shell gives it, once the agent and all that it started are gone.
    /// `end` acts as a SIGTERM from the runner does.
    pub(crate) async fn run<F: Future<Output = ()>>(
        mut self,
        spawn: &Spawn,
        end: impl Fn() -> F,
    ) -> u8 {
        let started = tokio::select! {
            started = self.child.instruct(spawn, None) => started,
            // The agent may be running already, so it gets its time.
            () = async { end().await; sleep(AGENT_GRACE).await } => Ok(false),
        };
        let mut end = pin!(end());
        let mut report = match started {
            Ok(started) => started.then_some(Report::Started),
            Err(error) => {
                let status = error.shell_code();
                self.tell(&Report::Failed(error)).await;
                return status;
            }
        };
        let mut status = 128 + Signal::SIGKILL as u8;
        let mut ending = Ending::NotYet;
        while let Some(latest) = report {
            match &latest {
                Report::Ended(raw) => status = Exit(ExitStatus::from_raw(*raw)).shell_code(),
                Report::Failed(error) => status = error.shell_code(),
                _ => {}
            }
            self.tell(&latest).await;
            report = self.next_report(&mut ending, &mut end).await;
        }
        status
    }

    async fn tell(&mut self, report: &Report) {
        let mut line = Vec::new();
        report.send(&mut line);
        let _ = self.runner.write_all(&line).await;
    }

    /// Meanwhile passes the runner's signals on.
    async fn next_report(
        &mut self,
        ending: &mut Ending,
        end: &mut (impl Future<Output = ()> + Unpin),
    ) -> Option<Report> {
        loop {
            let deadline = match *ending {
                Ending::By(deadline) => Some(deadline),
                Ending::NotYet | Ending::Killed => None,
            };
            let signal = tokio::select! {
                report = self.child.report() => return report,
                byte = self.runner.read_u8(), if *ending != Ending::Killed => {
                    let signal = byte.ok().and_then(|byte| Signal::try_from(i32::from(byte)).ok());
                    signal.unwrap_or(Signal::SIGKILL)
                }
                () = &mut *end, if *ending == Ending::NotYet => Signal::SIGTERM,
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => Signal::SIGKILL,
            };
            self.child.signal(signal);
            *ending = match (signal, *ending) {
                (Signal::SIGKILL, _) => Ending::Killed,
                (Signal::SIGTERM | Signal::SIGHUP, Ending::NotYet) => {
                    Ending::By(Instant::now() + AGENT_GRACE)
                }
                (_, same) => same,
            };
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Ending {
    NotYet,
    By(Instant),
    Killed,
}
