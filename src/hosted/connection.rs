//! One open link to a server, and the requests that wait on it under ids of our own.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bytes::Bytes;
use hyper::header::{HeaderName, HeaderValue};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::caller::Caller;
use super::catalog::Cache;
use super::failure::{Cause, Failure};
use super::handshake::Handshake;
use super::link::{Link, Outgoing, Withdrawn};
use super::site::Site;
use super::{reply, route};
use crate::wire::{Field, Message};

pub(super) struct Connection {
    pub site: Arc<Site>,
    pub link: OnceLock<Box<dyn Link>>,
    pub handshake: OnceLock<Handshake>,
    pub catalog: Cache,
    table: Mutex<Table>,
    changed: Notify,
    itself: Weak<Self>,
}

#[derive(Default)]
struct Table {
    status: Status,
    waiting: BTreeMap<u64, Waiter>,
    /// A client's request has had its result, so this was no start in a crash loop.
    has_served: bool,
    /// The task that times requests out, while any may need it. One timer for all is cheaper.
    watchdog: Option<JoinSet<()>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) enum Status {
    #[default]
    Open,
    /// Takes no new requests, and lets those in flight finish.
    Retired,
    /// With words that complete "The server …".
    Closed(String),
}

struct Waiter {
    caller: Option<Arc<Caller>>,
    reply: oneshot::Sender<Result<Message, Failure>>,
    /// `None` if it may take any time.
    sent: Option<Instant>,
    /// The specification forbids cancelling the handshake.
    may_cancel: bool,
}

impl Waiter {
    /// How much longer it is waited for, or words for why it is not.
    fn time_left(&self, site: &Site) -> Option<Result<Duration, String>> {
        let (sent, quiet) = (self.sent?, site.call_timeout);
        let most = Duration::from_secs(site.host.limits.call_max_seconds).max(quiet);
        let progressed = self.caller.as_ref().and_then(|c| *c.progressed.lock());
        let heard = progressed.map_or(sent, |at| at.max(sent));
        let left = |limit: Duration, since: Instant| limit.saturating_sub(since.elapsed());
        Some(match (left(quiet, heard), left(most, sent)) {
            (Duration::ZERO, _) => Err(format!(
                "gave no answer within {} s (call_timeout_seconds)",
                quiet.as_secs_f64()
            )),
            (_, Duration::ZERO) => Err(format!(
                "did not finish within {} s (limits.call_max_seconds)",
                most.as_secs()
            )),
            (quiet, most) => Ok(quiet.min(most)),
        })
    }
}

/// How long a request is waited for.
#[derive(Clone, Copy)]
pub(super) enum Patience {
    /// `call_timeout_seconds` since the last progress, up to `limits.call_max_seconds`.
    Call,
    Unlimited,
}

impl Connection {
    pub(super) fn new(site: &Arc<Site>) -> Arc<Self> {
        Arc::new_cyclic(|itself| Self {
            site: site.clone(),
            link: OnceLock::new(),
            handshake: OnceLock::new(),
            catalog: Cache::default(),
            table: Mutex::default(),
            changed: Notify::new(),
            itself: itself.clone(),
        })
    }

    /// Sends `request` under a new id, which is also its progress token. Dropping the future
    /// cancels it.
    pub(super) async fn request(
        &self,
        request: &Message,
        headers: Vec<(HeaderName, HeaderValue)>,
        caller: Option<&Arc<Caller>>,
        patience: Patience,
    ) -> Result<Message, Failure> {
        let id = self.site.next_id();
        let (reply, answer) = oneshot::channel();
        let waiter = Waiter {
            caller: caller.cloned(),
            reply,
            sent: matches!(patience, Patience::Call).then(Instant::now),
            may_cancel: !request.is("initialize"),
        };
        self.enter(id, waiter)?;
        let in_flight = InFlight(self, id);
        let mut digits = itoa::Buffer::new();
        let own = digits.format(id).as_bytes();
        let token = Some(request.field(Field::Meta).get("progressToken")).filter(|t| t.exists());
        let ids = [request.id(), token.unwrap_or_default()].map(|part| (part, own));
        self.send(Outgoing {
            id: Some(id),
            bytes: request.replacing(ids),
            headers,
        });
        let answer = answer.await;
        // Whoever answered has taken it out of the table.
        std::mem::forget(in_flight);
        answer.unwrap_or_else(|_| Err(Failure::moved()))
    }

    fn enter(&self, id: u64, waiter: Waiter) -> Result<(), Failure> {
        let mut table = self.table.lock();
        match &table.status {
            Status::Open => {}
            Status::Retired => return Err(Failure::moved()),
            Status::Closed(what) => return Err(Failure::before_running(Cause::Down, what)),
        }
        if waiter.sent.is_some() && table.watchdog.is_none() {
            let (itself, mut wait) = (self.itself.clone(), Some(self.site.call_timeout));
            // No wait is longer than `call_timeout`, so no later request falls due during one.
            table.watchdog.insert(JoinSet::new()).spawn(async move {
                while let Some(left) = wait {
                    sleep(left).await;
                    wait = itself.upgrade().and_then(|itself| itself.time_out());
                }
            });
        }
        table.waiting.insert(id, waiter);
        Ok(())
    }

    /// Fails the requests that are overdue. Says how soon the next may be.
    fn time_out(&self) -> Option<Duration> {
        let (mut overdue, mut soonest) = (Vec::new(), None);
        let mut table = self.table.lock();
        for (id, waiter) in &table.waiting {
            match waiter.time_left(&self.site) {
                Some(Ok(left)) => soonest = Some(left.min(soonest.unwrap_or(left))),
                Some(Err(what)) => overdue.push((*id, what)),
                None => {}
            }
        }
        table.watchdog.take_if(|_| soonest.is_none());
        drop(table);
        for (id, what) in overdue {
            let Some(waiter) = self.take(id) else {
                continue;
            };
            let failure = match self.withdraw(id, &waiter, br#""it timed out""#) {
                Withdrawn::Unsent => Failure::before_running(
                    Cause::Timeout,
                    format!("does not read its input, and {what}"),
                ),
                _ => Failure::after_sending(Cause::Timeout, what),
            };
            let _ = waiter.reply.send(Err(failure));
        }
        soonest
    }

    /// Gives up a request. `reason` is a JSON string, used unless the client gave one.
    fn withdraw(&self, id: u64, waiter: &Waiter, reason: &[u8]) -> Withdrawn {
        let withdrawn = self
            .link
            .get()
            .map_or(Withdrawn::Unsent, |link| link.withdraw(id));
        if withdrawn == Withdrawn::Sent && waiter.may_cancel {
            let given = waiter.caller.as_ref().and_then(|c| c.cancel_reason());
            self.tell(reply::cancelled(id, given.as_deref().unwrap_or(reason)));
        }
        if let Some(caller) = &waiter.caller {
            route::withdraw_asks_during(&self.site, caller);
        }
        withdrawn
    }

    /// Sends a notification or a response.
    pub(super) fn tell(&self, bytes: Bytes) {
        self.send(Outgoing {
            id: None,
            bytes,
            headers: Vec::new(),
        });
    }

    fn send(&self, message: Outgoing) {
        if let Some(link) = self.link.get() {
            link.send(message);
        }
    }

    pub(super) fn settle(&self, id: u64, outcome: Result<Message, Failure>) {
        if let Some(waiter) = self.take(id) {
            if waiter.caller.is_some()
                && outcome.as_ref().is_ok_and(|reply| reply.result().exists())
            {
                self.table.lock().has_served = true;
            }
            let _ = waiter.reply.send(outcome);
        }
    }

    fn take(&self, id: u64) -> Option<Waiter> {
        let mut table = self.table.lock();
        let waiter = table.waiting.remove(&id);
        if table.status != Status::Open {
            self.changed.notify_waiters();
        }
        waiter
    }

    /// The client for whom request `id` was sent.
    pub(super) fn caller(&self, id: u64) -> Option<Arc<Caller>> {
        self.table.lock().waiting.get(&id)?.caller.clone()
    }

    /// The clients whose calls the server is working on, newest first.
    pub(super) fn callers(&self) -> Vec<Arc<Caller>> {
        self.table
            .lock()
            .waiting
            .values()
            .rev()
            .filter_map(|waiter| waiter.caller.clone())
            .collect()
    }

    pub(super) fn status(&self) -> Status {
        self.table.lock().status.clone()
    }

    pub(super) fn has_served(&self) -> bool {
        self.table.lock().has_served
    }

    pub(super) fn retire(&self) {
        let mut table = self.table.lock();
        if table.status == Status::Open {
            table.status = Status::Retired;
        }
        // A subscription never finishes. Without its sender it moves to the next link.
        table
            .waiting
            .retain(|_, waiter| !waiter.caller.as_ref().is_some_and(|c| c.is_listening()));
        self.changed.notify_waiters();
    }

    pub(super) fn fail_all(&self, what: &str) {
        let mut table = self.table.lock();
        // A retired link stays so, or the supervisor would take its orderly end for a crash.
        if table.status == Status::Open {
            table.status = Status::Closed(what.into());
        }
        let waiting = std::mem::take(&mut table.waiting);
        drop(table);
        route::withdraw_asks(self, None);
        for waiter in waiting.into_values() {
            let _ = waiter
                .reply
                .send(Err(Failure::after_sending(Cause::Down, what)));
        }
        self.changed.notify_waiters();
    }

    /// Waits until it takes no more requests.
    pub(super) async fn ended(&self) {
        self.until(|table| table.status != Status::Open).await;
    }

    /// Waits until it has ended and nothing is in flight.
    pub(super) async fn drained(&self) {
        self.until(|table| table.status != Status::Open && table.waiting.is_empty())
            .await;
    }

    async fn until(&self, done: impl Fn(&Table) -> bool) {
        loop {
            let changed = self.changed.notified();
            if done(&self.table.lock()) {
                return;
            }
            changed.await;
        }
    }

    /// Fails what is in flight with `what`, and ends the link. Gives the end of its stderr.
    pub(super) async fn close(&self, what: &str) -> String {
        let waiting: Vec<u64> = self.table.lock().waiting.keys().copied().collect();
        let Some(link) = self.link.get() else {
            return String::new();
        };
        for id in waiting {
            if link.withdraw(id) == Withdrawn::Unsent {
                self.settle(id, Err(Failure::before_running(Cause::Down, what)));
            }
        }
        self.fail_all(what);
        link.close().await
    }
}

/// Cancels a request that is given up while it is still in the table.
struct InFlight<'a>(&'a Connection, u64);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let Self(connection, id) = *self;
        if let Some(waiter) = connection.take(id) {
            connection.withdraw(id, &waiter, br#""nobody waits for it any more""#);
        }
    }
}
