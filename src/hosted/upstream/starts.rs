//! The supervisor's task, which does one server's starts in turn, so that two never race.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::connection::{Connection, Status};
use super::inbox::Deliveries;
use super::link::{Connector, Transport};
use super::opening;
use super::refresh::refresh;
use super::server_error::ServerError;
use super::shared::Shared;
use crate::hosted::context::Context;
use crate::hosted::failure::Cause;
use crate::vault::Identity;
use crate::wire::{Era, Method};

const FIRST_BACK_OFF: Duration = Duration::from_millis(50);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(5);
/// A process that lives this long was not in a crash loop, and a server that was given up is
/// tried again by a call that comes this much later.
const CALM: Duration = Duration::from_secs(60);

pub(super) enum Command {
    Start(oneshot::Sender<Result<(), ServerError>>),
    Ready(Instant, oneshot::Sender<Result<Arc<Connection>, Cause>>),
    Replace(
        Arc<dyn Connector>,
        Identity,
        oneshot::Sender<Result<(), ServerError>>,
    ),
    /// A client has declared extensions that the server may not know of yet.
    Extend(oneshot::Sender<()>),
}

pub(super) struct Task {
    context: Arc<Context>,
    shared: Arc<Shared>,
    connector: Arc<dyn Connector>,
    /// Why the server is down, and until when that answers a call without a new start.
    down: Option<(Cause, Instant)>,
    crashes: u32,
    up_since: Instant,
}

impl Task {
    pub(super) fn new(shared: Arc<Shared>, connector: Arc<dyn Connector>) -> Self {
        Self {
            context: shared.settings.context.clone(),
            shared,
            connector,
            down: None,
            crashes: 0,
            up_since: Instant::now(),
        }
    }

    pub(super) async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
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
                    (None, _) => self.start_and_report().await,
                });
            }
            Command::Replace(connector, identity, reply) => {
                let _ = reply.send(self.replace(connector, &identity, current).await);
            }
            Command::Extend(reply) => {
                if let Some(current) = current {
                    self.extend(&current).await;
                }
                let _ = reply.send(());
            }
        }
    }

    /// Only a start shows whether the new secrets work, so a server that sleeps is woken for it.
    async fn replace(
        &mut self,
        connector: Arc<dyn Connector>,
        identity: &Identity,
        current: Option<Arc<Connection>>,
    ) -> Result<(), ServerError> {
        let shared = self.shared.clone();
        let old_connector = std::mem::replace(&mut self.connector, connector);
        let old_identity = shared.state.lock().audience.identity.clone();
        shared.state.lock().audience.identity.set_secrets(identity);
        let is_asleep = shared.state.lock().asleep.is_some();
        let started = match &current {
            Some(current) => self.start().await.map(|_| current.retire()),
            // A failure is the new value's, and says nothing of the server's health.
            None if is_asleep => self.open().await.map(|_| self.record_health(true)),
            None => {
                // The old secret may be why it is down, so the next call starts afresh.
                self.down = None;
                self.crashes = 0;
                Ok(())
            }
        };
        if let Err(error) = started.or_else(unless_revoked) {
            self.connector = old_connector;
            self.down = None;
            shared
                .state
                .lock()
                .audience
                .identity
                .set_secrets(&old_identity);
            current.inspect(|current| self.record_health(current.is_open()));
            return Err(error);
        }
        // A revoked server was not started, and must not sleep on with the old lists.
        shared.change_audience(|_| {});
        Ok(())
    }

    /// A modern server hears of extensions in each request, and a legacy one only when it is opened.
    async fn extend(&mut self, current: &Connection) {
        let extensions = self.shared.state.lock().audience.extensions.clone();
        if current.audience().extensions == extensions {
            return;
        }
        if current.era() == Era::Modern {
            return current.change_audience(|audience| audience.extensions = extensions);
        }
        // A server that has served another client may hold that client's work.
        if !current.has_served() && self.open().await.is_ok() {
            current.retire();
        }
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
                    .any(|permit| permit.message().known() == Method::Subscribe)
                {
                    sleep_until(self.up_since + Duration::from_secs(1)).await;
                    let _ = self.start_and_report().await;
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
            last = match self.start_and_report().await {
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
    async fn start_and_report(&mut self) -> Result<Arc<Connection>, Cause> {
        self.start().await.map_err(|error| {
            if !error.is_revocation() {
                self.context.notice(&error);
            }
            error.cause
        })
    }

    async fn start(&mut self) -> Result<Arc<Connection>, ServerError> {
        let opened = self.open().await;
        let is_halted = |error: &ServerError| matches!(error.cause, Cause::Revoked | Cause::Ended);
        if !opened.as_ref().is_err_and(is_halted) {
            self.record_health(opened.is_ok());
        }
        opened
    }

    /// Makes a new connection the current one.
    async fn open(&mut self) -> Result<Arc<Connection>, ServerError> {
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
        if let Some(cause) = cause {
            connection.close(&cause);
            let stderr = connection.gone.wait().await;
            self.down = Some((cause.clone(), Instant::now()));
            return Err(ServerError::new(
                &self.context,
                cause,
                stderr,
                self.connector.hint(stderr).as_deref(),
            ));
        }
        let _ = self.shared.era.set(connection.era());
        (self.down, self.up_since) = (None, Instant::now());
        let mut state = self.shared.state.lock();
        state.current = Some(connection.clone());
        let asleep = state.asleep.take().inspect(|asleep| asleep.replay.retire());
        tokio::spawn(refresh(
            connection.clone(),
            asleep.map(|asleep| asleep.cache),
        ));
        Ok(connection)
    }

    /// A new connection, and word of when it has its link or has failed to get one.
    fn connect(&self) -> Result<(Arc<Connection>, oneshot::Receiver<()>), Cause> {
        let mut state = self.shared.state.lock();
        state.halted.clone().map_or(Ok(()), Err)?;
        let connection = Connection::new(&self.shared.settings, &state.audience);
        state.alive.retain(|other| !other.gone.initialized());
        state.alive.push(connection.clone());
        let (linked, word) = oneshot::channel();
        tokio::spawn(run_link(connection.clone(), self.connector.clone(), linked));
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
async fn run_link(
    connection: Arc<Connection>,
    connector: Arc<dyn Connector>,
    linked: oneshot::Sender<()>,
) {
    let settings = &connection.settings;
    let inbox = Deliveries(Arc::downgrade(&connection));
    if connection.is_open() {
        let limit = settings.startup_timeout;
        let link = timeout(limit, connector.connect(&settings.context, Arc::new(inbox))).await;
        match link.unwrap_or(Err(Cause::SlowStart(limit))) {
            Ok(link) => connection.attach(link),
            Err(cause) => connection.close(&cause),
        }
    }
    drop(linked);
    connection.ended().await;
    // Only a task that nobody asks about can keep a replaced server for this long.
    let longest =
        Duration::from_secs(settings.context.limits.call_max_seconds).max(settings.call_timeout);
    if timeout(
        longest.saturating_add(LONGEST_BACK_OFF),
        connection.drained(),
    )
    .await
    .is_err()
    {
        connection.close(&Cause::Moved);
    }
    let stderr = match connection.link.get() {
        Some(link) => link.close().await,
        None => String::new(),
    };
    settings.observer.closed(connection.itself.clone());
    let _ = connection.gone.set(stderr);
}
