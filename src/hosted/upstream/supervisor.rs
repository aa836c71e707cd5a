//! Keeps one server running: starts, restarts with back-off, replacement and the end.
//!
//! A revocation does not wait for the task that does the starts: it closes every connection at
//! once, and no new one can be made.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::connection::{Connection, Status};
use super::inbox::Deliveries;
use super::kept::{Kept, Replay};
use super::link::{Connector, Transport};
use super::observer::Observer;
use super::refresh::refresh;
use super::server_error::ServerError;
use super::settings::{Settings, StartOptions};
use super::starts::{Command, Shared, State, Task};
use crate::config::{Protocol, Server};
use crate::hosted::context::Context;
use crate::hosted::failure::{Cause, Failure, Fate};
use crate::wire::{Era, Message};

pub(crate) struct Supervisor {
    shared: Arc<Shared>,
    is_built_in: bool,
    commands: mpsc::UnboundedSender<Command>,
    task: JoinHandle<()>,
}

impl Supervisor {
    pub(crate) fn new(
        context: Arc<Context>,
        server: &Server,
        connector: Arc<dyn Connector>,
        observer: Arc<dyn Observer>,
        options: StartOptions,
    ) -> Self {
        let settings = Arc::new(Settings::new(context, server, observer, options));
        let shared = Arc::new(Shared {
            state: Mutex::new(State {
                asleep: replay(&settings),
                ..State::default()
            }),
            settings,
            era: match server.protocol {
                Protocol::Auto => OnceLock::new(),
                Protocol::Legacy => Era::Legacy.into(),
                Protocol::Modern => Era::Modern.into(),
            },
        });
        let is_built_in = connector.transport() == Transport::BuiltIn;
        let (commands, queue) = mpsc::unbounded_channel();
        let task = Task::new(shared.clone(), connector);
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
        self.shared
            .era
            .get()
            .copied()
            .or_else(|| Some(self.asleep(|_| true)?.era()))
    }

    /// The connection that speaks for a lazy server that has not started, if what is kept will do.
    fn asleep(&self, will_do: impl FnOnce(&Kept) -> bool) -> Option<Arc<Connection>> {
        let state = self.shared.state.lock();
        let (kept, replay) = state.asleep.as_ref().filter(|_| state.halted.is_none())?;
        will_do(kept).then(|| replay.clone())
    }

    /// The connection whose handshake clients know.
    pub(crate) fn known(&self) -> Option<Arc<Connection>> {
        self.current().or_else(|| self.asleep(|_| true))
    }

    /// Like [`Self::ready`], but a lazy server sleeps on if it need not see this request.
    pub(crate) async fn ready_for(&self, request: &Message) -> Result<Arc<Connection>, Failure> {
        match self.asleep(|kept| kept.answers(request)) {
            Some(replay) => Ok(replay),
            None => self.ready().await,
        }
    }

    /// Returns once what a lazy server says is kept for its next attempt.
    pub(crate) async fn keep(&self) {
        if let Some(current) = self.current() {
            refresh(current, None).await;
        }
    }

    /// With another key the server may offer other tools, or class them otherwise.
    pub(crate) fn list_again(&self) {
        self.shared.settings.keep_at.lock().take();
        for connection in &self.shared.state.lock().alive {
            connection.catalog.invalidate();
        }
        if let Some(current) = self.current() {
            tokio::spawn(refresh(current, None));
        }
    }

    pub(crate) fn call_timeout(&self) -> Duration {
        self.shared.settings.call_timeout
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
        self.shared.settings.keep_at.lock().take();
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

/// What a lazy server said last time, behind a connection of its own.
fn replay(settings: &Arc<Settings>) -> Option<(Arc<Kept>, Arc<Connection>)> {
    let kept = Arc::new(Kept::load(settings.keep_at.lock().as_ref()?)?);
    let connection = Connection::new(settings);
    let inbox = Arc::new(Deliveries(Arc::downgrade(&connection)));
    let _ = connection.link.set(Box::new(Replay(kept.clone(), inbox)));
    connection.opened(kept.handshake()?);
    Some((kept, connection))
}
