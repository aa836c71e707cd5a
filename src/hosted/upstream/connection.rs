//! One open link to a server, and the requests that wait on it under ids of our own.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{Notify, SetOnce, oneshot};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::audience::Audience;
use super::catalog::Cache;
use super::handshake::Handshake;
use super::link::{Link, Outgoing, Withdrawn};
use super::observer::Sender;
use super::settings::Settings;
use crate::hosted::failure::{Cause, Failure, Fate};
use crate::hosted::gate::{Own, Permit};
use crate::hosted::origin::Origin;
use crate::wire::mcp_headers::{self, Mirrored};
use crate::wire::{Era, Field, Message, Method, era, rpc};

pub(crate) struct Connection {
    pub(super) settings: Arc<Settings>,
    pub(super) link: OnceLock<Box<dyn Link>>,
    pub(super) catalog: Cache,
    /// How many responses have named no request that waits.
    pub(super) strays: AtomicU64,
    /// The end of the server's stderr, once nothing of the link is left.
    pub(super) gone: SetOnce<String>,
    pub(super) itself: Weak<Self>,
    audience: Mutex<Audience>,
    handshake: OnceLock<Handshake>,
    table: Mutex<Table>,
    changed: Notify,
}

#[derive(Default)]
struct Table {
    status: Status,
    waiting: HashMap<u64, Waiter>,
    /// The calls that go on as tasks, by their id, which is still their progress token.
    tasks: HashMap<u64, Arc<Origin>>,
    /// A client's request has had its result, so this was no start in a crash loop.
    has_served: bool,
}

#[derive(Debug, Clone, Default)]
pub(super) enum Status {
    #[default]
    Open,
    /// Takes no new requests, and lets those in flight finish.
    Retired,
    Closed(Cause),
}

struct Waiter {
    origin: Option<Arc<Origin>>,
    reply: oneshot::Sender<Result<Message, Failure>>,
    void: Option<CancellationToken>,
    is_subscription: bool,
    may_start_task: bool,
    /// A replaced server still takes requests about the tasks that it has.
    is_about_task: bool,
}

impl Connection {
    pub(super) fn new(settings: &Arc<Settings>, audience: &Audience) -> Arc<Self> {
        Arc::new_cyclic(|itself| Self {
            settings: settings.clone(),
            link: OnceLock::new(),
            catalog: Cache::default(),
            strays: AtomicU64::new(0),
            gone: SetOnce::new(),
            itself: itself.clone(),
            audience: Mutex::new(audience.clone()),
            handshake: OnceLock::new(),
            table: Mutex::default(),
            changed: Notify::new(),
        })
    }

    pub(super) fn attach(&self, link: Box<dyn Link>) {
        let audience = self.audience.lock();
        link.set_identity(&audience.identity);
        let _ = self.link.set(link);
    }

    pub(super) fn audience(&self) -> Audience {
        self.audience.lock().clone()
    }

    /// The catalog was the old audience's, so it is dropped.
    pub(super) fn change_audience(&self, change: impl FnOnce(&mut Audience)) {
        let mut audience = self.audience.lock();
        change(&mut audience);
        self.catalog.invalidate();
        if let Some(link) = self.link.get() {
            link.set_identity(&audience.identity);
        }
    }

    /// What we tell the server that its client can do.
    pub(super) fn capabilities(&self) -> Value {
        (self.audience.lock().extensions).added_to(self.settings.features.clone())
    }

    pub(super) fn opened(&self, handshake: Handshake) {
        if let Some(link) = self.link.get() {
            link.opened(handshake.era, &handshake.version);
        }
        let _ = self.handshake.set(handshake);
    }

    pub(crate) fn handshake(&self) -> Option<&Handshake> {
        self.handshake.get()
    }

    pub(crate) fn era(&self) -> Era {
        self.handshake()
            .map_or(Era::Legacy, |handshake| handshake.era)
    }

    /// Sends a request under a new id, which is also its progress token. Dropping the future
    /// cancels it.
    pub(crate) async fn request(
        &self,
        permit: Permit,
        mirrored: &[Mirrored],
        origin: Option<&Arc<Origin>>,
    ) -> Result<Message, Failure> {
        let (id, request) = (self.settings.ids.next(), permit.message());
        let own = id.to_string();
        let token = Some(request.field(Field::Meta).get("progressToken")).filter(|t| t.exists());
        let ids = [request.id(), token.unwrap_or_default()].map(|part| (part, own.as_bytes()));
        let outgoing = Outgoing {
            id: Some(id),
            bytes: request.replacing(ids),
            headers: mcp_headers::outgoing(request, mirrored),
            void: None,
        };
        let (reply, mut answer) = oneshot::channel();
        let is_subscription = request.known() == Method::Listen;
        let (origin, void) = (origin.cloned(), permit.void().cloned());
        self.enter(
            id,
            Waiter {
                origin: origin.clone(),
                reply,
                void,
                is_subscription,
                may_start_task: request.known() == Method::CallTool
                    && (self.era() == Era::Modern || request.field(Field::Task).exists()),
                is_about_task: request.known().is_about_tasks(),
            },
            outgoing,
        )?;
        // The specification forbids cancelling the handshake.
        let in_flight = InFlight {
            connection: self,
            id,
            may_cancel: request.known() != Method::Initialize,
        };
        let timed = !is_subscription && self.handshake().is_some();
        let answer = tokio::select! {
            biased;
            answer = &mut answer => answer,
            cause = self.overdue(origin.as_deref(), request.known() == Method::TaskResult), if timed => match in_flight.give_up("it timed out") {
                Some(Withdrawn::Unsent) => return Err(Cause::NotReading(cause.into()).with(Fate::NotRun)),
                Some(_) => return Err(cause.with(Fate::MayHaveRun)),
                None => answer.await,
            },
        };
        answer.unwrap_or(Err(Cause::Moved.with(Fate::Retry)))
    }

    /// Sends a request of our own, with what the server's era asks of one.
    pub(super) async fn ask(
        &self,
        era: Era,
        own: Own,
        mut params: Value,
    ) -> Result<Message, Failure> {
        if era == Era::Modern {
            params["_meta"] = era::meta(self.capabilities());
        }
        self.request(Permit::own(own, &params)?, &[], None).await
    }

    /// The permit is checked under the lock that `recall` takes after a new grant has voided it.
    /// So a request is either turned away here or found there.
    fn enter(&self, id: u64, waiter: Waiter, outgoing: Outgoing) -> Result<(), Failure> {
        let mut table = self.table.lock();
        let link = match (&table.status, self.link.get()) {
            _ if is_void(waiter.void.as_ref()) => Err(Cause::Outdated),
            (Status::Open, Some(link)) => Ok(link),
            (Status::Retired, Some(link)) if waiter.is_about_task && !table.tasks.is_empty() => {
                Ok(link)
            }
            (Status::Closed(cause), _) => Err(cause.clone()),
            _ => Err(Cause::Moved),
        };
        let link = link.map_err(|cause| cause.with(Fate::Retry))?;
        link.send(outgoing)
            .map_err(|cause| cause.with(Fate::NotRun))?;
        table.waiting.insert(id, waiter);
        Ok(())
    }

    /// Takes back all that is still queued under a void permit, so that it is decided again.
    pub(super) fn recall(&self) {
        let Some(link) = self.link.get() else { return };
        let mut table = self.table.lock();
        link.purge();
        let unsent =
            |id: &u64, waiter: &mut Waiter| is_void(waiter.void.as_ref()) && link.recall(*id);
        for (_, waiter) in table.waiting.extract_if(unsent) {
            let _ = waiter.reply.send(Err(Cause::Outdated.with(Fate::Retry)));
        }
        self.changed.notify_waiters();
    }

    /// Ends `call_timeout_seconds` after the last progress, or at `limits.call_max_seconds`.
    async fn overdue(&self, origin: Option<&Origin>, may_be_quiet: bool) -> Cause {
        let (sent, quiet) = (Instant::now(), self.settings.call_timeout);
        let most = Duration::from_secs(self.settings.context.limits.call_max_seconds).max(quiet);
        let quiet = if may_be_quiet { Duration::MAX } else { quiet };
        loop {
            let heard = origin
                .and_then(Origin::progressed)
                .map_or(sent, |at| at.max(sent));
            match (
                quiet.saturating_sub(heard.elapsed()),
                most.saturating_sub(sent.elapsed()),
            ) {
                (Duration::ZERO, _) => return Cause::Quiet(quiet),
                (_, Duration::ZERO) => return Cause::Overdue(most),
                (quiet, most) => sleep(quiet.min(most)).await,
            }
        }
    }

    /// `false` if no such request waits.
    pub(super) fn settle(&self, id: u64, outcome: Result<Message, Failure>) -> bool {
        let mut table = self.table.lock();
        let Some(waiter) = table.waiting.remove(&id) else {
            return false;
        };
        if let (Some(origin), Ok(response)) = (waiter.origin, &outcome) {
            table.has_served |= response.result().exists();
            if waiter.may_start_task && rpc::task_id(response).is_some() {
                table.tasks.insert(id, origin);
            }
        }
        self.wake_if_ending(&table);
        drop(table);
        let _ = waiter.reply.send(outcome);
        true
    }

    pub(crate) fn has_task(&self, call: u64) -> bool {
        self.table
            .lock()
            .tasks
            .values()
            .any(|origin| origin.key == call)
    }

    /// The task that this call started has ended.
    pub(crate) fn forget_task(&self, call: u64) {
        self.table
            .lock()
            .tasks
            .retain(|_, origin| origin.key != call);
        self.changed.notify_waiters();
        self.settings.observer.abandoned(call);
    }

    fn take(&self, id: u64) -> Option<Waiter> {
        let mut table = self.table.lock();
        self.wake_if_ending(&table);
        table.waiting.remove(&id)
    }

    /// Only the end of a connection waits for its requests to finish.
    fn wake_if_ending(&self, table: &Table) {
        if !matches!(table.status, Status::Open) {
            self.changed.notify_waiters();
        }
    }

    /// For whom the open subscriptions, or else the other open requests, were sent: all of them,
    /// or the one with this id. Newest first.
    pub(super) fn origins(&self, id: Option<u64>, subscriptions: bool) -> Vec<Arc<Origin>> {
        let table = self.table.lock();
        let waiters = match id {
            Some(id) => Vec::from_iter(table.waiting.get(&id)),
            None => table.waiting.values().collect(),
        };
        let waiters = waiters
            .iter()
            .filter(|waiter| waiter.is_subscription == subscriptions);
        let mut origins = Vec::from_iter(waiters.filter_map(|waiter| waiter.origin.clone()));
        origins.extend(
            id.filter(|_| !subscriptions)
                .and_then(|id| table.tasks.get(&id).cloned()),
        );
        origins.sort_by_key(|origin| std::cmp::Reverse(origin.key));
        origins
    }

    pub(super) fn status(&self) -> Status {
        self.table.lock().status.clone()
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.table.lock().status, Status::Open)
    }

    pub(super) fn has_served(&self) -> bool {
        self.table.lock().has_served
    }

    pub(super) fn retire(&self) {
        let mut table = self.table.lock();
        if let Status::Open = table.status {
            table.status = Status::Retired;
        }
        // A subscription never finishes. Without its sender it moves to the next connection.
        table.waiting.retain(|_, waiter| !waiter.is_subscription);
        self.changed.notify_waiters();
    }

    /// Fails all that waits, and takes no more. The supervisor then ends the link.
    pub(super) fn close(&self, cause: &Cause) {
        let mut table = self.table.lock();
        match (&table.status, cause) {
            // The orderly end of a retired link must not look like a crash.
            (Status::Closed(_), _) | (Status::Retired, Cause::Transport(..)) => {}
            _ => table.status = Status::Closed(cause.clone()),
        }
        table.tasks.clear();
        let waiting = std::mem::take(&mut table.waiting);
        drop(table);
        self.settings.observer.closed(self.itself.clone());
        for (id, waiter) in waiting {
            let fate = match self.link.get().map(|link| link.withdraw(id)) {
                Some(Withdrawn::Unsent) => Fate::NotRun,
                _ => Fate::MayHaveRun,
            };
            let _ = waiter.reply.send(Err(cause.clone().with(fate)));
        }
        self.changed.notify_waiters();
    }

    /// Waits until it takes no more requests.
    pub(super) async fn ended(&self) {
        self.until(|_| true).await;
    }

    /// Waits until it has ended and nothing is in flight.
    pub(super) async fn drained(&self) {
        self.until(|table| table.waiting.is_empty() && table.tasks.is_empty())
            .await;
    }

    async fn until(&self, done: impl Fn(&Table) -> bool) {
        loop {
            let changed = self.changed.notified();
            if !self.is_open() && done(&self.table.lock()) {
                return;
            }
            changed.await;
        }
    }
}

impl Sender for Connection {
    fn tell(&self, permit: Permit) {
        let (bytes, void) = (permit.message().bytes().clone(), permit.void().cloned());
        let table = self.table.lock();
        let wanted = !matches!(table.status, Status::Closed(_)) && !is_void(void.as_ref());
        if let Some(link) = self.link.get().filter(|_| wanted) {
            let _ = link.send(Outgoing {
                id: None,
                bytes,
                headers: Vec::new(),
                void,
            });
        }
    }
}

fn is_void(void: Option<&CancellationToken>) -> bool {
    void.is_some_and(CancellationToken::is_cancelled)
}

/// Cancels a request that is given up while it still waits.
struct InFlight<'a> {
    connection: &'a Connection,
    id: u64,
    may_cancel: bool,
}

impl InFlight<'_> {
    /// `None` if it has had its answer. The server is told `reason`, unless the client gave one.
    fn give_up(&self, reason: &str) -> Option<Withdrawn> {
        let Self { connection, id, .. } = *self;
        let origin = connection.take(id)?.origin;
        let withdrawn = connection.link.get()?.withdraw(id);
        let given = origin
            .as_ref()
            .and_then(|origin| origin.cancel_reason.get());
        if withdrawn == Withdrawn::Sent
            && self.may_cancel
            && let Ok(permit) = Permit::cancellation(id, given.map_or(reason, String::as_str))
        {
            connection.tell(permit);
        }
        if let Some(origin) = origin {
            if withdrawn == Withdrawn::Unsent {
                origin.note_withdrawn_unsent();
            }
            connection.settings.observer.abandoned(origin.key);
        }
        Some(withdrawn)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.give_up("nobody waits for it any more");
    }
}
