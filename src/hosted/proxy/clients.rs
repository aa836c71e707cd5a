//! A server's clients: their sessions, their open requests, and the server's open requests to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::caller::Caller;
use super::outlet::Outlet;
use super::session::{Level, Session};
use crate::config::Limits;
use crate::hosted::failure::Cause;
use crate::hosted::gate::ServerRequest;
use crate::hosted::origin::Origin;
use crate::hosted::reply;
use crate::wire::rpc::code;
use crate::wire::{Era, Json, Message};

pub(super) struct Clients {
    limits: Limits,
    last_key: AtomicU64,
    /// Oldest first.
    sessions: Mutex<Vec<Arc<Session>>>,
    callers: Mutex<BTreeMap<u64, Arc<Caller>>>,
    /// Callers that have had their reply, and whose task may still report progress.
    pub tasks: Mutex<BTreeMap<u64, Arc<Caller>>>,
    /// By the id that the client was given.
    asks: Mutex<BTreeMap<u64, Ask>>,
    /// Each call's task and each exchange holds a receiver, so that the end can wait for them.
    pub busy: watch::Sender<()>,
}

/// A server's request that a client has yet to answer.
pub(super) struct Ask {
    pub request: ServerRequest,
    pub session: Arc<Session>,
    pub outlet: Arc<Outlet>,
    pub during: Option<Arc<Origin>>,
}

impl Ask {
    /// Tells the client, who knows it as `id`, that no answer is needed.
    pub(super) fn withdraw(&self, id: u64) {
        let notice = reply::withdrawal(id);
        if !self.outlet.push(&notice) {
            self.session.deliver(&notice);
        }
    }
}

impl Clients {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            last_key: AtomicU64::new(0),
            sessions: Mutex::default(),
            callers: Mutex::default(),
            asks: Mutex::default(),
            tasks: Mutex::default(),
            busy: watch::Sender::new(()),
        }
    }

    /// Names a caller or an ask. It is higher than any before it.
    pub(super) fn next_key(&self) -> u64 {
        self.last_key.fetch_add(1, Relaxed) + 1
    }

    pub(super) fn add_session(&self, session: &Arc<Session>) -> Result<(), Cause> {
        let mut sessions = self.sessions.lock();
        if sessions.len() >= self.limits.sessions {
            return Err(Cause::TooManySessions(self.limits.sessions));
        }
        sessions.push(session.clone());
        Ok(())
    }

    pub(super) fn session(&self, id: &[u8]) -> Option<Arc<Session>> {
        let sessions = self.sessions.lock();
        sessions
            .iter()
            .rfind(|session| session.id.as_bytes() == id)
            .cloned()
    }

    /// Newest first.
    pub(super) fn sessions(&self) -> Vec<Arc<Session>> {
        self.sessions.lock().iter().rev().cloned().collect()
    }

    pub(super) fn end_session(&self, session: &Arc<Session>) {
        const WHY: &str = "the client ended its session";
        self.sessions
            .lock()
            .retain(|other| !Arc::ptr_eq(other, session));
        session.end();
        for caller in self.callers(|caller| caller.is_in(Some(session))) {
            caller.cancel(WHY);
        }
        self.fail_asks(WHY, |ask| Arc::ptr_eq(&ask.session, session));
    }

    /// The most verbose level that any session has asked for.
    pub(super) fn level(&self) -> Option<Level> {
        let sessions = self.sessions.lock();
        sessions
            .iter()
            .filter_map(|session| *session.level.lock())
            .min()
    }

    pub(super) fn subscribed(&self) -> BTreeSet<String> {
        let uris =
            |session: &Arc<Session>| Vec::from_iter(session.subscriptions.lock().keys().cloned());
        self.sessions.lock().iter().flat_map(uris).collect()
    }

    pub(super) fn admit(&self, caller: &Arc<Caller>) -> Result<(), Cause> {
        let mut callers = self.callers.lock();
        if callers.len() >= self.limits.calls_in_flight {
            return Err(Cause::TooManyCalls(self.limits.calls_in_flight));
        }
        callers.insert(caller.request.origin.key, caller.clone());
        Ok(())
    }

    pub(super) fn dismiss(&self, caller: &Arc<Caller>, is_task: bool) {
        if is_task && let Some(waiting) = caller.without_arguments() {
            let mut tasks = self.tasks.lock();
            tasks.insert(caller.request.origin.key, Arc::new(waiting));
            if tasks.len() > self.limits.calls_in_flight {
                tasks.pop_first();
            }
        }
        self.callers.lock().remove(&caller.request.origin.key);
    }

    pub(super) fn named(&self, keys: &[u64]) -> Vec<Arc<Caller>> {
        let callers = self.callers.lock();
        keys.iter()
            .filter_map(|key| {
                callers
                    .get(key)
                    .cloned()
                    .or_else(|| self.tasks.lock().get(key).cloned())
            })
            .collect()
    }

    /// Newest first.
    pub(super) fn callers(&self, wanted: impl Fn(&Caller) -> bool) -> Vec<Arc<Caller>> {
        let callers = self.callers.lock();
        callers
            .values()
            .rev()
            .filter(|caller| wanted(caller))
            .cloned()
            .collect()
    }

    /// Acts on a client's `notifications/cancelled`.
    pub(super) fn cancel(&self, session: Option<&Arc<Session>>, notification: &Message) {
        let id = notification.params().get("requestId");
        let same =
            |own: Json<'_>| own == id || own.string().is_some_and(|s| Some(s) == id.string());
        // Over HTTP a modern client cancels by leaving, and nothing shows whose a notification is.
        let leaves =
            |caller: &Caller| caller.request.era == Era::Modern && caller.request.headers.is_some();
        let named = self.callers(|caller| {
            caller.is_in(session) && !leaves(caller) && same(caller.message().id())
        });
        // Callers without a session do not know of each other: an id that two use names neither.
        if session.is_some() || named.len() == 1 {
            let reason = notification.params().get("reason").string();
            for caller in named {
                caller.cancel(reason.as_deref().unwrap_or("the client cancelled it"));
            }
        }
    }

    /// `put` delivers the request. It runs under the lock, so that the answer finds the ask.
    pub(super) fn add_ask(&self, id: u64, put: impl FnOnce() -> Result<Ask, ServerRequest>) {
        let mut asks = self.asks.lock();
        let put = put().map(|ask| asks.insert(id, ask));
        let oldest = (asks.len() > self.limits.calls_in_flight).then(|| asks.pop_first());
        drop(asks);
        if let Err(request) = put {
            request.fail(
                code::NO_SUCH_METHOD,
                "No connected client supports this request",
            );
        }
        if let Some((_, oldest)) = oldest.flatten() {
            let why = "too many requests wait for the client (limits.calls_in_flight)";
            oldest.request.fail(code::INTERNAL, why);
        }
    }

    /// Passes a client's response to the server that asked, if this session was the one asked.
    pub(super) fn answer(&self, session: &Arc<Session>, response: &Message) {
        let id = response.id().integer();
        for (_, ask) in
            self.take_asks(|own, ask| Some(own) == id && Arc::ptr_eq(&ask.session, session))
        {
            ask.during.inspect(|origin| origin.note_progress());
            ask.request.answer(response);
        }
    }

    pub(super) fn is_asked(&self, session: &Arc<Session>) -> bool {
        self.asks
            .lock()
            .values()
            .any(|ask| Arc::ptr_eq(&ask.session, session))
    }

    /// The client is gone from `outlet`, so what was asked on it will get no answer.
    pub(super) fn abandon(&self, outlet: &Arc<Outlet>) {
        self.fail_asks("the client left without an answer", |ask| {
            Arc::ptr_eq(&ask.outlet, outlet)
        });
    }

    pub(super) fn take_asks(&self, wanted: impl Fn(u64, &Ask) -> bool) -> Vec<(u64, Ask)> {
        self.asks
            .lock()
            .extract_if(.., |id, ask| wanted(*id, ask))
            .collect()
    }

    fn fail_asks(&self, why: &str, wanted: impl Fn(&Ask) -> bool) {
        for (_, ask) in self.take_asks(|_, ask| wanted(ask)) {
            ask.request.fail(code::INTERNAL, why);
        }
    }
}
