//! Keeps one server running: starts, restarts with back-off, replacement and the end.
//!
//! A revocation does not wait for the task that does the starts: it closes every connection at
//! once, and no new one can be made.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::audience::{Audience, Extensions};
use super::connection::{Connection, Status};
use super::lazy_cache::LazyCache;
use super::link::{Connector, Transport};
use super::observer::Observer;
use super::refresh::refresh;
use super::server_error::ServerError;
use super::settings::{Settings, StartOptions};
use super::shared::{Asleep, Shared, State};
use super::starts::{Command, Task};
use crate::config::{Protocol, Server};
use crate::hosted::context::Context;
use crate::hosted::failure::{Cause, Failure, Fate};
use crate::vault::Identity;
use crate::wire::{Era, Message};

/// How soon clients hear that a `login` or a `logout` has changed their lists.
const LOGIN_PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct Supervisor {
    shared: Arc<Shared>,
    is_built_in: bool,
    /// Whether it is decided which extensions the server is told of.
    has_extensions: AtomicBool,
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
        let has_extensions = options.extensions.is_some().into();
        let oauth = connector.authorizer();
        let mut audience = Audience {
            identity: options.identity.clone(),
            extensions: options.extensions.clone().unwrap_or_default(),
        };
        audience
            .identity
            .set_login(oauth.as_ref().and_then(|oauth| oauth.login().ok()?));
        let settings = Arc::new(Settings::new(context, server, observer, options));
        let shared = Arc::new(Shared {
            state: Mutex::new(State {
                asleep: Asleep::load(&settings, &audience),
                audience,
                ..State::default()
            }),
            settings,
            oauth: oauth.map(Into::into),
            era: match server.protocol {
                Protocol::Auto => OnceLock::new(),
                Protocol::Legacy => Era::Legacy.into(),
                Protocol::Modern => Era::Modern.into(),
            },
        });
        let is_built_in = connector.transport() == Transport::BuiltIn;
        let (commands, queue) = mpsc::unbounded_channel();
        let task = Task::new(shared.clone(), connector);
        let logins = watch_login(shared.clone());
        Self {
            shared,
            is_built_in,
            has_extensions,
            commands,
            task: tokio::spawn(async move {
                tokio::join!(task.run(queue), logins);
            }),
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

    /// The connection that speaks for a lazy server that has not started, if its cache will do.
    fn asleep(&self, will_do: impl FnOnce(&LazyCache) -> bool) -> Option<Arc<Connection>> {
        let state = self.shared.state.lock();
        let Asleep { cache, replay } = state.asleep.as_ref().filter(|_| state.halted.is_none())?;
        will_do(cache).then(|| replay.clone())
    }

    /// The connection whose handshake clients know.
    pub(crate) fn known(&self) -> Option<Arc<Connection>> {
        self.current().or_else(|| self.asleep(|_| true))
    }

    /// Like [`Self::ready`], but a lazy server sleeps on if it need not see this request.
    pub(crate) async fn ready_for(&self, request: &Message) -> Result<Arc<Connection>, Failure> {
        self.shared.follow_login().await;
        if !self.has_extensions.load(Relaxed)
            && let Some(extensions) = Extensions::declared_in(request)
            && !self.has_extensions.swap(true, Relaxed)
        {
            self.shared
                .change_audience(|audience| audience.extensions = extensions);
            self.command(Command::Extend).await;
        }
        match self.asleep(|cache| cache.answers(request)) {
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
    pub(crate) fn rekey(&self, rotated: &Identity) {
        let change = |audience: &mut Audience| audience.identity.set_secrets(rotated);
        self.shared.change_audience(change);
        for connection in &self.shared.state.lock().alive {
            connection.change_audience(change);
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

    pub(crate) async fn replace(
        &self,
        connector: Arc<dyn Connector>,
        rotated: Identity,
    ) -> Result<(), ServerError> {
        let replaced = self.command(|reply| Command::Replace(connector, rotated, reply));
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

async fn watch_login(shared: Arc<Shared>) {
    while shared.oauth.is_some() {
        tokio::time::sleep(LOGIN_PERIOD).await;
        shared.follow_login().await;
    }
}
