//! Keeps one server running: starts, restarts with back-off, replacement and the end.
//!
//! One task does all of it in turn, so two starts never race.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::caller::Latch;
use super::connection::{Connection, Status};
use super::failure::{Cause, Failure};
use super::handshake;
use super::inbox::Inbox;
use super::link::{Connector, Era};
use super::site::Site;
use crate::config::Protocol;

const FIRST_BACK_OFF: Duration = Duration::from_millis(50);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(5);
/// A process that lives this long was not in a crash loop, and a server that was given up is
/// tried again by a call that comes this much later.
const CALM: Duration = Duration::from_secs(60);
const ENDED: &str = "was stopped because the attempt has ended";
const REVOKED: &str = "was stopped because nothing of it is granted any more";

pub(super) struct Supervisor {
    shared: Arc<Shared>,
    commands: mpsc::UnboundedSender<Command>,
    task: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
struct Shared {
    current: Mutex<Option<Arc<Connection>>>,
    /// Fixed by the first start, since clients remember it.
    era: OnceLock<Era>,
    stop: Latch,
}

enum Command {
    Start(oneshot::Sender<Result<(), String>>),
    Ready(Instant, oneshot::Sender<Result<Arc<Connection>, String>>),
    Replace(Box<dyn Connector>, oneshot::Sender<Result<(), String>>),
    Wanted(bool),
}

impl Supervisor {
    pub(super) fn new(site: &Arc<Site>, connector: Box<dyn Connector>, protocol: Protocol) -> Self {
        let era = match protocol {
            Protocol::Auto => OnceLock::new(),
            Protocol::Legacy => Era::Legacy.into(),
            Protocol::Modern => Era::Modern.into(),
        };
        let shared = Arc::new(Shared {
            era,
            ..Shared::default()
        });
        let (commands, queue) = mpsc::unbounded_channel();
        let task = Task {
            site: site.clone(),
            shared: shared.clone(),
            connector,
            wanted: true,
            down: None,
            crashes: 0,
            up_since: Instant::now(),
            closing: JoinSet::new(),
        };
        Self {
            shared,
            commands,
            task: Mutex::new(Some(tokio::spawn(task.run(queue)))),
        }
    }

    pub(super) fn current(&self) -> Option<Arc<Connection>> {
        self.shared
            .current
            .lock()
            .clone()
            .filter(|current| current.status() == Status::Open)
    }

    pub(super) fn era(&self) -> Option<Era> {
        self.shared.era.get().copied()
    }

    /// The open connection, after a start or restart if one is due.
    pub(super) async fn ready(&self) -> Result<Arc<Connection>, Failure> {
        match self.current() {
            Some(current) => Ok(current),
            None => self
                .command(|reply| Command::Ready(Instant::now(), reply))
                .await
                .map_err(|what| Failure::before_running(Cause::Down, what)),
        }
    }

    pub(super) async fn start(&self) -> Result<(), String> {
        self.command(Command::Start).await
    }

    pub(super) async fn replace(&self, connector: Box<dyn Connector>) -> Result<(), String> {
        self.command(|reply| Command::Replace(connector, reply))
            .await
    }

    pub(super) fn set_wanted(&self, wanted: bool) {
        let _ = self.commands.send(Command::Wanted(wanted));
    }

    pub(super) async fn stop(&self) {
        self.shared.stop.set();
        let task = self.task.lock().take();
        if let Some(task) = task {
            let _ = task.await;
        }
    }

    async fn command<T>(
        &self,
        make: impl FnOnce(oneshot::Sender<Result<T, String>>) -> Command,
    ) -> Result<T, String> {
        let (reply, answer) = oneshot::channel();
        let _ = self.commands.send(make(reply));
        answer.await.unwrap_or_else(|_| Err(ENDED.into()))
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.shared.stop.set();
    }
}

struct Task {
    site: Arc<Site>,
    shared: Arc<Shared>,
    connector: Box<dyn Connector>,
    wanted: bool,
    /// Why the server is down, and until when that answers a call without a new start.
    down: Option<(String, Instant)>,
    crashes: u32,
    up_since: Instant,
    /// A task for each connection, which closes it once it has drained or the attempt ends.
    closing: JoinSet<()>,
}

/// A start that failed.
struct Failed {
    /// For the agent.
    what: String,
    /// For the operator: the same, with stderr and advice.
    report: String,
}

impl Task {
    async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        let shared = self.shared.clone();
        let work = async {
            loop {
                while self.closing.try_join_next().is_some() {}
                let current = shared.current.lock().clone();
                tokio::select! {
                    biased;
                    Some(ended) = async { let c = current?; c.ended().await; Some(c) } => self.recover(ended).await,
                    Some(command) = commands.recv() => self.obey(command).await,
                    else => break,
                }
            }
        };
        tokio::select! {
            biased;
            () = shared.stop.wait() => {}
            () = work => {}
        }
        drop(commands);
        shared.current.lock().take();
        while self.closing.join_next().await.is_some() {}
    }

    async fn obey(&mut self, command: Command) {
        let current = self.shared.current.lock().clone();
        match command {
            Command::Start(reply) => {
                let started = if current.is_some() {
                    Ok(())
                } else {
                    self.start().await.map(drop)
                };
                let _ = reply.send(started.map_err(|failed| failed.report));
            }
            Command::Ready(_, reply) if reply.is_closed() => {}
            Command::Ready(asked, reply) => {
                let _ = reply.send(match (current, &self.down) {
                    _ if !self.wanted => Err(REVOKED.into()),
                    (Some(current), _) => Ok(current),
                    (None, Some((what, until))) if asked < *until => Err(what.clone()),
                    (None, _) => self.start().await.map_err(|failed| {
                        self.site.notice(&failed.report);
                        failed.what
                    }),
                });
            }
            Command::Replace(connector, reply) => {
                let _ = reply.send(self.replace(connector, current).await);
            }
            Command::Wanted(wanted) => {
                self.wanted = wanted;
                if let Some(current) = current.filter(|_| !wanted) {
                    self.shared.current.lock().take();
                    self.site.notice(REVOKED);
                    current.close(REVOKED).await;
                }
            }
        }
    }

    async fn replace(
        &mut self,
        connector: Box<dyn Connector>,
        current: Option<Arc<Connection>>,
    ) -> Result<(), String> {
        let previous = std::mem::replace(&mut self.connector, connector);
        let Some(current) = current else {
            // The old secret may be why it is down, so the next call starts afresh.
            (self.down, self.crashes) = (None, 0);
            return Ok(());
        };
        match self.start().await {
            Ok(_) => {
                current.retire();
                Ok(())
            }
            Err(failed) => {
                self.connector = previous;
                self.site
                    .host
                    .owner
                    .started(&self.site.slug, current.status() == Status::Open);
                Err(failed.report)
            }
        }
    }

    async fn recover(&mut self, ended: Arc<Connection>) {
        self.shared.current.lock().take();
        self.down = None;
        let Status::Closed(mut what) = ended.status() else {
            // An expired session. Subscribers wait for updates, and would make no call to reopen it.
            if !self.site.clients.subscriptions().is_empty() {
                sleep_until(self.up_since + Duration::from_secs(1)).await;
                if let Err(failed) = self.start().await {
                    self.site.notice(&failed.report);
                }
            }
            return;
        };
        let stderr = ended.close(&what).await;
        if self.connector.remote().is_some() {
            self.site
                .notice(&format!("{what}; the next call reopens it"));
            return self.site.host.owner.started(&self.site.slug, false);
        }
        if ended.has_served() || self.up_since.elapsed() >= CALM {
            self.crashes = 0;
        }
        self.site.notice(&report(&what, &stderr, None));
        while self.crashes < self.site.host.limits.restarts {
            sleep((FIRST_BACK_OFF * (1 << self.crashes.min(10))).min(LONGEST_BACK_OFF)).await;
            self.crashes += 1;
            let Err(failed) = self.start().await else {
                return self.site.notice("was restarted");
            };
            self.site.notice(&failed.report);
            what = failed.what;
        }
        if self.down.is_none() {
            self.site.host.owner.started(&self.site.slug, false);
        }
        let what = format!(
            "keeps crashing, so mcp-valet gave up after {} restarts (limits.restarts) and will not \
             try again for {} s. Last time it {what}",
            self.crashes,
            CALM.as_secs()
        );
        self.site.notice(&what);
        self.down = Some((what, Instant::now() + CALM));
    }

    async fn start(&mut self) -> Result<Arc<Connection>, Failed> {
        let connection = Connection::new(&self.site);
        let limit = self.site.startup_timeout;
        let opened = timeout(limit, self.open(&connection))
            .await
            .unwrap_or_else(|_| {
                Err(format!(
                    "gave no answer within {} s of its start (startup_timeout_seconds)",
                    limit.as_secs_f64()
                ))
            });
        self.site
            .host
            .owner
            .started(&self.site.slug, opened.is_ok());
        if let Err(what) = opened {
            let what = self.site.scrub(&what);
            let stderr = connection.close(&what).await;
            self.down = Some((what.clone(), Instant::now()));
            let report = report(&what, &stderr, self.connector.hint(&stderr));
            return Err(Failed { what, report });
        }
        let _ = self.shared.era.set(connection.era());
        (self.down, self.up_since) = (None, Instant::now());
        *self.shared.current.lock() = Some(connection.clone());
        Ok(connection)
    }

    async fn open(&mut self, connection: &Arc<Connection>) -> Result<(), String> {
        let link = self
            .connector
            .connect(&self.site.host, Inbox::new(connection))
            .await?;
        let _ = connection.link.set(link);
        let (shared, watched) = (self.shared.clone(), connection.clone());
        self.closing.spawn(async move {
            let what = tokio::select! {
                () = watched.drained() => "was replaced",
                () = shared.stop.wait() => ENDED,
            };
            watched.close(what).await;
        });
        handshake::open(connection, self.shared.era.get().copied())
            .await
            .map_err(|failure| failure.what)
    }
}

fn report(what: &str, stderr: &str, hint: Option<&str>) -> String {
    let mut report = what.to_owned();
    if !stderr.trim().is_empty() {
        report.push_str("\nThe end of its stderr:");
        report.extend(stderr.trim().lines().flat_map(|line| ["\n  ", line]));
    }
    report.extend(hint.into_iter().flat_map(|hint| ["\nHint: ", hint]));
    report
}
