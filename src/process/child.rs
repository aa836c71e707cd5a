//! Our end of a keeper.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::sys::socket::{MsgFlags, send};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::process::{ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;
use tokio_util::sync::DropGuard;
use zeroize::Zeroizing;

use super::error::{Context, SpawnError};
use super::exit::Exit;
use super::hidden_file::HiddenFile;
use super::job::Job;
use super::own_terminal::OwnTerminal;
use super::protocol::{self, Program, Report, Setup};
use super::spec::{Io, Spawn};
use super::user::User;
use super::{limits, system};

/// How long a program gets to end by itself once its stdin is closed.
const AFTER_STDIN: Duration = Duration::from_secs(1);
/// How long it then gets after SIGTERM.
const AFTER_TERM: Duration = Duration::from_secs(2);
/// How long an agent may take to end after SIGTERM or SIGHUP.
pub(crate) const AGENT_GRACE: Duration = Duration::from_secs(5);

/// The `mcp-valet` binary that parents each child.
#[derive(Debug, Clone)]
pub(crate) struct Keeper {
    pub(super) binary: PathBuf,
}

impl Keeper {
    /// The running binary, whose `main` must begin with `keeper_main`.
    pub(crate) fn current() -> Self {
        Self::at(system::own_binary())
    }

    pub(crate) fn at(binary: PathBuf) -> Self {
        Self { binary }
    }

    /// What names the binary to another process, in another folder.
    pub(crate) fn path(&self) -> PathBuf {
        match &self.binary {
            own if *own == system::own_binary() => std::env::current_exe().unwrap_or_default(),
            name if name.components().count() == 1 => name.clone(),
            path => std::path::absolute(path).unwrap_or_default(),
        }
    }
}

/// A running program and all that it starts. Dropping it kills them.
pub(crate) struct Child {
    pub stdin: Option<ChildStdin>,
    pub stdout: Option<ChildStdout>,
    pub stderr: Option<ChildStderr>,
    /// Its keeper has reported that it was executed.
    pub has_started: bool,
    /// Why its keeper ended it, once [`Child::wait`] has returned.
    pub failure: Option<SpawnError>,
    /// The name of a file that was lost with its private folder, likewise.
    pub left: Option<std::ffi::OsString>,
    /// `None` if another process started it.
    guard: Option<tokio::process::Child>,
    socket: BufReader<UnixStream>,
    /// The part of a report that a cancelled `wait` had read.
    line: Vec<u8>,
    exit: Exit,
    job: Option<Job>,
    /// Keeps the program's network served.
    relay: Option<DropGuard>,
}

/// Returns once the program has been executed, confined as asked.
pub(crate) async fn spawn(keeper: &Keeper, spawn: &Spawn) -> Result<Child, SpawnError> {
    spawn_on(keeper, spawn, None).await
}

/// Like [`spawn`]. A program with [`Io::Inherit`] gets `pty` in place of our terminal.
pub(crate) async fn spawn_on(
    keeper: &Keeper,
    spawn: &Spawn,
    pty: Option<BorrowedFd<'_>>,
) -> Result<Child, SpawnError> {
    let own_terminal = pty.map(|_| OwnTerminal::in_place_of_ours());
    let replaced = own_terminal.map_or([None; 3], |own| own.0.map(|is| pty.filter(|_| is)));
    let mut child = Child::start_guard(keeper, spawn.io, replaced)
        .context(format_args!("start the keeper {:?}", keeper.binary))?;
    if child.instruct(spawn, own_terminal).await? {
        return Ok(child);
    }
    Err(SpawnError::KeeperEnded {
        keeper: keeper.binary.clone().into(),
        program: spawn.program.clone(),
    })
}

fn frames(
    spawn: &Spawn,
    own_terminal: Option<OwnTerminal>,
) -> Result<Zeroizing<Vec<u8>>, SpawnError> {
    let hidden = spawn.confinement.held.iter();
    let setup = Setup {
        cwd: spawn.cwd.clone(),
        user: spawn.user.as_deref().map(User::find).transpose()?,
        confinement: spawn.confinement.clone(),
        anchors: hidden.filter_map(HiddenFile::anchor).collect(),
        io: spawn.io,
        own_terminal,
        descriptor_limit: limits::inherited(),
    };
    let mut program = Program::expose(spawn);
    if let Some(user) = &setup.user {
        user.adopt(&mut program.env);
    }
    let of_network = spawn
        .confinement
        .network
        .iter()
        .flat_map(|it| &it.variables);
    for (name, value) in spawn.confinement.variables.iter().chain(of_network) {
        program.env.retain(|(other, _)| other != name);
        program.env.push((name.clone(), value.into()));
    }
    let mut bytes = Zeroizing::new(Vec::new());
    protocol::frame(&setup, &mut bytes)
        .and_then(|()| protocol::frame(&program, &mut bytes))
        .context("instruct the keeper")?;
    Ok(bytes)
}

impl Child {
    /// The socket is the guard's stdin and the program's stdin goes over it. That needs no code
    /// between fork and exec, so a large runner's memory is never copied.
    fn start_guard(
        keeper: &Keeper,
        io: Io,
        replaced: [Option<BorrowedFd<'_>>; 3],
    ) -> io::Result<Self> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let mut command = Command::new(&keeper.binary);
        command.arg0("valet-keeper").arg(protocol::ARGUMENT);
        command.env_clear().stdin(OwnedFd::from(theirs));
        let stdin = if io == Io::Inherit {
            let [input, output, errors] = replaced;
            protocol::send_descriptor(&ours, input.unwrap_or(io::stdin().as_fd()))?;
            if let Some(pty) = output {
                command.stdout(pty.try_clone_to_owned()?);
            }
            if let Some(pty) = errors {
                command.stderr(pty.try_clone_to_owned()?);
            }
            None
        } else {
            let (reader, writer) = io::pipe()?;
            protocol::send_descriptor(&ours, reader.as_fd())?;
            command.stdout(Stdio::piped()).stderr(Stdio::piped());
            Some(ChildStdin::from_std(OwnedFd::from(writer).into())?)
        };
        if io == Io::Piped {
            command.process_group(0);
        }
        ours.set_nonblocking(true)?;
        let socket = UnixStream::from_std(ours)?;
        let mut guard = command.spawn()?;
        Ok(Self {
            stdin,
            stdout: guard.stdout.take(),
            stderr: guard.stderr.take(),
            guard: Some(guard),
            job: (io == Io::Inherit).then(Job::begin).flatten(),
            ..Self::behind(socket)
        })
    }

    /// The descriptors that come before the first report.
    async fn sockets(&mut self) -> io::Result<Vec<OwnedFd>> {
        let (socket, mut sockets) = (self.socket.get_ref(), Vec::new());
        loop {
            let received = socket.async_io(Interest::READABLE, || protocol::receive_byte(socket));
            match received.await? {
                (_, Some(descriptor)) => sockets.push(descriptor),
                (first, None) => {
                    self.line.push(first);
                    return Ok(sockets);
                }
            }
        }
    }

    /// The keeper at the other end of this socket.
    pub(super) fn behind(socket: UnixStream) -> Self {
        Self {
            stdin: None,
            stdout: None,
            stderr: None,
            has_started: false,
            failure: None,
            left: None,
            guard: None,
            socket: BufReader::new(socket),
            line: Vec::new(),
            // It stays so if the keeper is killed, which kills the program.
            exit: Exit(ExitStatus::from_raw(Signal::SIGKILL as i32)),
            job: None,
            relay: None,
        }
    }

    /// A keeper for an agent, which another process will instruct.
    pub(super) fn uninstructed(keeper: &Keeper) -> Result<Self, SpawnError> {
        Self::start_guard(keeper, Io::Inherit, [None; 3]).context("start the keeper")
    }

    pub(super) fn socket(&self) -> BorrowedFd<'_> {
        self.socket.get_ref().as_fd()
    }

    /// From now on reports come from `relay`, and signals go to it.
    pub(super) fn listen_to(&mut self, relay: UnixStream) {
        self.socket = BufReader::new(relay);
    }

    /// False if the keeper ended without a word.
    pub(super) async fn instruct(
        &mut self,
        spawn: &Spawn,
        own_terminal: Option<OwnTerminal>,
    ) -> Result<bool, SpawnError> {
        let frames = frames(spawn, own_terminal)?;
        if let Some(relay) = (spawn.confinement.network.as_ref()).and_then(|it| it.relay.as_ref()) {
            (relay.prepare()).context("write the certificates that the program is to trust")?;
        }
        // A keeper that fails early stops reading, and its report says more than our error would.
        let _ = self.socket.write_all(&frames).await;
        if let Some(network) = &spawn.confinement.network {
            let sockets = self
                .sockets()
                .await
                .context("take the program's network over")?;
            let relay = network.relay.clone().map(|relay| relay.serve(sockets));
            self.relay = relay.transpose().context("serve the program's network")?;
        }
        match self.report().await {
            Some(Report::Failed(error)) => {
                self.wait().await;
                Err(error)
            }
            _ => Ok(self.has_started),
        }
    }

    pub(super) async fn report(&mut self) -> Option<Report> {
        self.socket.read_until(b'\n', &mut self.line).await.ok()?;
        let report = serde_json::from_slice(&std::mem::take(&mut self.line)).ok()?;
        self.has_started |= matches!(report, Report::Started);
        Some(report)
    }

    /// Waits until the program and all its descendants are gone. Can be cancelled and repeated.
    pub(crate) async fn wait(&mut self) -> Exit {
        while self.exit_or_stop().await.is_none() {
            self.suspend(|| {});
        }
        if let Some(guard) = &mut self.guard {
            // A guard that looks after our terminal stays until this end is closed.
            let _ = self.socket.shutdown().await;
            let _ = guard.wait().await;
        }
        // Under `confine` the reports may end before the agent, which may still have the terminal.
        self.job = None;
        self.exit
    }

    /// `None` when the agent has stopped, and [`Self::suspend`] must follow. After an exit,
    /// [`Self::wait`] must, once our terminal has its settings back.
    pub(crate) async fn exit_or_stop(&mut self) -> Option<Exit> {
        while let Some(report) = self.report().await {
            match (report, &self.job) {
                (Report::Ended(status), _) => self.exit = Exit(ExitStatus::from_raw(status)),
                (Report::Suspended, Some(_)) => return None,
                (Report::Failed(error), _) => self.failure = Some(error),
                (Report::Left(name), _) => self.left = Some(name),
                _ => {}
            }
        }
        Some(self.exit)
    }

    /// Stops our job too. After `fg` or `bg`, `resumed` runs before the agent goes on.
    pub(crate) fn suspend(&self, resumed: impl FnOnce()) {
        self.job.iter().for_each(Job::suspend);
        resumed();
        self.signal(Signal::SIGCONT);
    }

    /// Passes a signal on, unless the program has just had it as a member of our process group.
    pub(crate) fn signal(&self, signal: Signal) {
        // This fails only when the keeper, and so the program, is gone.
        let socket = self.socket.get_ref().as_raw_fd();
        let _ = send(socket, &[signal as u8], MsgFlags::empty());
    }

    /// Kills the program and all its descendants.
    pub(crate) fn kill(&self) {
        self.signal(Signal::SIGKILL);
    }

    /// Closes stdin, then sends SIGTERM, then SIGKILL, each only if it is needed.
    pub(crate) async fn stop(&mut self) -> Exit {
        self.stdin = None;
        for (patience, next) in [
            (AFTER_STDIN, Signal::SIGTERM),
            (AFTER_TERM, Signal::SIGKILL),
        ] {
            match timeout(patience, self.wait()).await {
                Ok(exit) => return exit,
                Err(_) => self.signal(next),
            }
        }
        self.wait().await
    }
}
