//! Keeps one server running: starts, restarts with back-off, replacement and the end.
//!
//! One task does the starts in turn, so two never race. A revocation does not wait for that task:
//! it closes every connection at once, and no new one can be made.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::connection::{Connection, Status};
use super::inbox::Deliveries;
use super::link::{Connector, Transport};
use super::observer::Observer;
use super::opening;
use super::settings::Settings;
use crate::config::{Protocol, Server};
use crate::hosted::context::Context;
use crate::hosted::failure::{Cause, Failure, Fate};
use crate::secret::Scrubbed;
use crate::wire::Era;

const FIRST_BACK_OFF: Duration = Duration::from_millis(50);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(5);
/// A process that lives this long was not in a crash loop, and a server that was given up is
/// tried again by a call that comes this much later.
const CALM: Duration = Duration::from_secs(60);

pub(crate) struct Supervisor {
    shared: Arc<Shared>,
    is_built_in: bool,
    commands: mpsc::UnboundedSender<Command>,
    task: JoinHandle<()>,
}

struct Shared {
    settings: Arc<Settings>,
    state: Mutex<State>,
    /// Fixed by the first start, since clients remember it.
    era: OnceLock<Era>,
}

#[derive(Default)]
struct State {
    /// Why nothing may be started.
    halted: Option<Cause>,
    current: Option<Arc<Connection>>,
    /// Every connection that may still have a process or a session.
    alive: Vec<Arc<Connection>>,
}

enum Command {
    Start(oneshot::Sender<Result<(), ServerError>>),
    Ready(Instant, oneshot::Sender<Result<Arc<Connection>, Cause>>),
    Replace(Arc<dyn Connector>, oneshot::Sender<Result<(), ServerError>>),
}

/// For the operator: a cause, with the end of the server's stderr and advice. Its words complete
/// the sentence "The server …".
#[derive(Debug)]
pub(crate) struct ServerError {
    cause: Cause,
    words: Scrubbed<String>,
}

impl ServerError {
    pub(crate) fn new(context: &Context, cause: Cause, stderr: &str, hint: Option<&str>) -> Self {
        let mut words = cause.to_string();
        if !stderr.trim().is_empty() {
            words.push_str("\nThe end of its stderr:");
            words.extend(stderr.trim().lines().flat_map(|line| ["\n  ", line]));
        }
        words.extend(hint.into_iter().flat_map(|hint| ["\nHint: ", hint]));
        Self {
            cause,
            words: context.scrubber.scrub(words),
        }
    }

    fn is_revocation(&self) -> bool {
        matches!(self.cause, Cause::Revoked)
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words)
    }
}

impl Supervisor {
    pub(crate) fn new(
        context: Arc<Context>,
        server: &Server,
        connector: Arc<dyn Connector>,
        observer: Arc<dyn Observer>,
    ) -> Self {
        let shared = Arc::new(Shared {
            settings: Arc::new(Settings::new(context.clone(), server, observer)),
            state: Mutex::default(),
            era: match server.protocol {
                Protocol::Auto => OnceLock::new(),
                Protocol::Legacy => Era::Legacy.into(),
                Protocol::Modern => Era::Modern.into(),
            },
        });
        let is_built_in = connector.transport() == Transport::BuiltIn;
        let (commands, queue) = mpsc::unbounded_channel();
        let task = Task {
            context,
            shared: shared.clone(),
            connector,
            down: None,
            crashes: 0,
            up_since: Instant::now(),
        };
        Self {
            shared,
            is_built_in,
            commands,
            task: tokio::spawn(task.run(queue)),
        }
    }

    pub(crate) fn current(&self) -> Option<Arc<Connection>> {
        let current = self.shared.state.lock().current.clone();
        current.filter(|current| current.is_open())
    }

    pub(crate) fn era(&self) -> Option<Era> {
        self.shared.era.get().copied()
    }

    pub(crate) fn is_built_in(&self) -> bool {
        self.is_built_in
    }

    /// The open connection, after a start or restart if one is due.
    pub(crate) async fn ready(&self) -> Result<Arc<Connection>, Failure> {
        if let Some(current) = self.current() {
            return Ok(current);
        }
        let halted = self.shared.state.lock().halted.clone();
        let ready = match halted {
            Some(cause) => Some(Err(cause)),
            None => {
                self.command(|reply| Command::Ready(Instant::now(), reply))
                    .await
            }
        };
        (ready.unwrap_or(Err(Cause::Ended))).map_err(|cause| cause.with(Fate::NotRun))
    }

    pub(crate) async fn start(&self) -> Result<(), ServerError> {
        self.command(Command::Start)
            .await
            .unwrap_or_else(|| self.ended())
    }

    pub(crate) async fn replace(&self, connector: Arc<dyn Connector>) -> Result<(), ServerError> {
        let replaced = self.command(|reply| Command::Replace(connector, reply));
        replaced.await.unwrap_or_else(|| self.ended())
    }

    /// After a new grant: takes back what is queued, and stops the server unless it is `wanted`.
    pub(crate) fn regrant(&self, wanted: bool) {
        let mut state = self.shared.state.lock();
        state
            .halted
            .take_if(|cause| matches!(cause, Cause::Revoked));
        let alive = state.alive.clone();
        if !wanted {
            state.halted.get_or_insert(Cause::Revoked);
        }
        drop(state);
        alive.iter().for_each(|connection| connection.recall());
        if !wanted {
            if alive.iter().any(|connection| connection.is_open()) {
                self.shared.settings.context.notice(Cause::Revoked);
            }
            alive
                .iter()
                .for_each(|connection| connection.close(&Cause::Revoked));
        }
    }

    /// Waits until nothing is left of the connections that have been closed.
    pub(crate) async fn settled(&self) {
        let alive = self.shared.state.lock().alive.clone();
        for connection in alive {
            if let Status::Closed(_) = connection.status() {
                connection.gone.wait().await;
            }
        }
    }

    /// Ends it for good. [`Self::settled`] waits for the processes.
    pub(crate) fn stop(&self) {
        self.task.abort();
        let mut state = self.shared.state.lock();
        state.halted = Some(Cause::Ended);
        let alive = state.alive.clone();
        drop(state);
        alive
            .iter()
            .for_each(|connection| connection.close(&Cause::Ended));
    }

    async fn command<T>(&self, make: impl FnOnce(oneshot::Sender<T>) -> Command) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        let _ = self.commands.send(make(reply));
        answer.await.ok()
    }

    fn ended(&self) -> Result<(), ServerError> {
        Err(ServerError::new(
            &self.shared.settings.context,
            Cause::Ended,
            "",
            None,
        ))
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.stop();
    }
}

struct Task {
    context: Arc<Context>,
    shared: Arc<Shared>,
    connector: Arc<dyn Connector>,
    /// Why the server is down, and until when that answers a call without a new start.
    down: Option<(Cause, Instant)>,
    crashes: u32,
    up_since: Instant,
}

impl Task {
    async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        loop {
            let current = self.shared.state.lock().current.clone();
            let ended = async {
                let current = current.clone()?;
                current.ended().await;
                Some(current)
            };
            tokio::select! {
                biased;
                Some(ended) = ended => self.recover(ended).await,
                Some(command) = commands.recv() => self.obey(command, current).await,
                else => break,
            }
        }
    }

    async fn obey(&mut self, command: Command, current: Option<Arc<Connection>>) {
        match command {
            Command::Start(reply) => {
                let _ = reply.send(match current {
                    Some(_) => Ok(()),
                    None => self.start().await.map(drop).or_else(unless_revoked),
                });
            }
            Command::Ready(_, reply) if reply.is_closed() => {}
            Command::Ready(asked, reply) => {
                let _ = reply.send(match (current, &self.down) {
                    (Some(current), _) => Ok(current),
                    (None, Some((cause, until))) if asked < *until => Err(cause.clone()),
                    (None, _) => self.start_aloud().await,
                });
            }
            Command::Replace(connector, reply) => {
                let _ = reply.send(self.replace(connector, current).await);
            }
        }
    }

    async fn replace(
        &mut self,
        connector: Arc<dyn Connector>,
        current: Option<Arc<Connection>>,
    ) -> Result<(), ServerError> {
        let previous = std::mem::replace(&mut self.connector, connector);
        let Some(current) = current else {
            // The old secret may be why it is down, so the next call starts afresh.
            (self.down, self.crashes) = (None, 0);
            return Ok(());
        };
        let started = self.start().await.map(|_| current.retire());
        started.or_else(unless_revoked).inspect_err(|_| {
            self.connector = previous;
            self.record_health(current.is_open());
        })
    }

    async fn recover(&mut self, ended: Arc<Connection>) {
        self.shared.state.lock().current = None;
        self.down = None;
        let mut last = match ended.status() {
            Status::Closed(Cause::Revoked | Cause::Ended) => return,
            Status::Closed(cause) => cause,
            // An expired session. Subscribers wait for updates, and would make no call to reopen it.
            _ => {
                let restored = self.shared.settings.observer.to_restore();
                if restored
                    .iter()
                    .any(|permit| permit.message().is("resources/subscribe"))
                {
                    sleep_until(self.up_since + Duration::from_secs(1)).await;
                    let _ = self.start_aloud().await;
                }
                return;
            }
        };
        let stderr = ended.gone.wait().await;
        if self.connector.transport() == Transport::Remote {
            self.context
                .notice(format!("{last}; the next call reopens it"));
            return self.record_health(false);
        }
        if ended.has_served() || self.up_since.elapsed() >= CALM {
            self.crashes = 0;
        }
        self.context
            .notice(ServerError::new(&self.context, last.clone(), stderr, None));
        while self.crashes < self.context.limits.restarts {
            sleep((FIRST_BACK_OFF * (1 << self.crashes.min(10))).min(LONGEST_BACK_OFF)).await;
            self.crashes += 1;
            last = match self.start_aloud().await {
                Ok(_) => return self.context.notice("was restarted"),
                Err(Cause::Revoked) => return,
                Err(cause) => cause,
            };
        }
        if self.down.is_none() {
            self.record_health(false);
        }
        let cause = Cause::CrashLoop {
            restarts: self.crashes,
            pause: CALM,
            last: last.into(),
        };
        self.context.notice(&cause);
        self.down = Some((cause, Instant::now() + CALM));
    }

    /// A start whose failure nobody else would tell the operator.
    async fn start_aloud(&mut self) -> Result<Arc<Connection>, Cause> {
        self.start().await.map_err(|error| {
            if !error.is_revocation() {
                self.context.notice(&error);
            }
            error.cause
        })
    }

    async fn start(&mut self) -> Result<Arc<Connection>, ServerError> {
        let halted = |cause| ServerError::new(&self.context, cause, "", None);
        let (connection, linked) = self.connect().map_err(halted)?;
        let opening = async {
            let _ = linked.await;
            opening::open(&connection, self.shared.era.get().copied()).await
        };
        let limit = self.shared.settings.startup_timeout;
        let cause = match timeout(limit, opening).await {
            Ok(opened) => opened.err().map(|failure| failure.cause),
            Err(_) => Some(Cause::SlowStart(limit)),
        };
        if let Status::Closed(cause @ (Cause::Revoked | Cause::Ended)) = connection.status() {
            return Err(halted(cause));
        }
        self.record_health(cause.is_none());
        if let Some(cause) = cause {
            connection.close(&cause);
            let stderr = connection.gone.wait().await;
            self.down = Some((cause.clone(), Instant::now()));
            return Err(ServerError::new(
                &self.context,
                cause,
                stderr,
                self.connector.hint(stderr),
            ));
        }
        let _ = self.shared.era.set(connection.era());
        (self.down, self.up_since) = (None, Instant::now());
        self.shared.state.lock().current = Some(connection.clone());
        Ok(connection)
    }

    /// A new connection, and word of when it has its link or has failed to get one.
    fn connect(&self) -> Result<(Arc<Connection>, oneshot::Receiver<()>), Cause> {
        let mut state = self.shared.state.lock();
        state.halted.clone().map_or(Ok(()), Err)?;
        let connection = Connection::new(&self.shared.settings);
        state.alive.retain(|other| !other.gone.initialized());
        state.alive.push(connection.clone());
        let (linked, word) = oneshot::channel();
        tokio::spawn(keep(connection.clone(), self.connector.clone(), linked));
        Ok((connection, word))
    }

    fn record_health(&self, answered: bool) {
        self.context.owner.started(&self.context.slug, answered);
    }
}

fn unless_revoked(error: ServerError) -> Result<(), ServerError> {
    if error.is_revocation() {
        Ok(())
    } else {
        Err(error)
    }
}

/// A link's whole life. This task is never aborted, so `gone` is true of the process.
async fn keep(
    connection: Arc<Connection>,
    connector: Arc<dyn Connector>,
    linked: oneshot::Sender<()>,
) {
    let (settings, inbox) = (
        &connection.settings,
        Deliveries(Arc::downgrade(&connection)),
    );
    if connection.is_open() {
        let limit = settings.startup_timeout;
        let link = timeout(limit, connector.connect(&settings.context, Arc::new(inbox))).await;
        match link.unwrap_or(Err(Cause::SlowStart(limit))) {
            Ok(link) => drop(connection.link.set(link)),
            Err(cause) => connection.close(&cause),
        }
    }
    drop(linked);
    connection.drained().await;
    let stderr = match connection.link.get() {
        Some(link) => link.close().await,
        None => String::new(),
    };
    settings.observer.closed(connection.itself.clone());
    let _ = connection.gone.set(stderr);
}
