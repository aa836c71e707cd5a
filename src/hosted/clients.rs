//! A server's clients: their sessions, their open requests, and the server's open requests to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::caller::{Caller, Outlet};
use super::connection::Connection;
use super::failure::code;
use super::reply;
use super::session::{Level, Session};
use crate::wire::{Json, Message};

#[derive(Default)]
pub(super) struct Clients {
    /// Oldest first.
    sessions: Mutex<Vec<Arc<Session>>>,
    callers: Mutex<BTreeMap<u64, Arc<Caller>>>,
    no_callers: Notify,
    /// By the id that the client was given.
    asks: Mutex<BTreeMap<u64, Ask>>,
}

/// A server's request that a client has yet to answer.
pub(super) struct Ask {
    pub from: Weak<Connection>,
    pub server_id: Vec<u8>,
    pub session: Arc<Session>,
    pub outlet: Arc<Outlet>,
    pub during: Weak<Caller>,
}

impl Ask {
    /// Tells the client, who knows it as `id`, that no answer is needed.
    pub(super) fn withdraw(&self, id: u64) {
        let notice = reply::cancelled(id, br#""the server no longer waits for it""#);
        if !self.outlet.push(&notice) {
            self.session.deliver(&notice);
        }
    }

    /// Tells the server that no answer will come.
    pub(super) fn fail(self, why: &str) {
        if let Some(connection) = self.from.upgrade() {
            connection.tell(reply::error(
                Json::new(&self.server_id),
                code::INTERNAL,
                why,
            ));
        }
    }
}

/// Keeps a caller among the calls in flight.
pub(super) struct Admitted<'a> {
    clients: &'a Clients,
    key: u64,
}

impl Drop for Admitted<'_> {
    fn drop(&mut self) {
        let mut callers = self.clients.callers.lock();
        callers.remove(&self.key);
        if callers.is_empty() {
            self.clients.no_callers.notify_waiters();
        }
    }
}

impl Clients {
    pub(super) fn add_session(&self, session: &Arc<Session>, limit: usize) -> bool {
        let mut sessions = self.sessions.lock();
        let fits = sessions.len() < limit;
        if fits {
            sessions.push(session.clone());
        }
        fits
    }

    pub(super) fn session(&self, id: &[u8]) -> Option<Arc<Session>> {
        self.sessions
            .lock()
            .iter()
            .rev()
            .find(|session| session.id.as_bytes() == id)
            .cloned()
    }

    /// Newest first.
    pub(super) fn sessions(&self) -> Vec<Arc<Session>> {
        self.sessions.lock().iter().rev().cloned().collect()
    }

    pub(super) fn end_session(&self, session: &Arc<Session>) {
        self.sessions
            .lock()
            .retain(|other| !Arc::ptr_eq(other, session));
        session.ended.set();
        for caller in self.callers(|caller| caller.is_in(Some(session))) {
            caller.cancel(br#""the client ended its session""#);
        }
        self.fail_asks("the client ended its session", |ask| {
            Arc::ptr_eq(&ask.session, session)
        });
    }

    /// Returns once every call has been recorded, unless its client has stopped reading.
    pub(super) async fn end_all(&self) {
        // Calls that the server's end has just failed get to say so first.
        tokio::task::yield_now().await;
        let drained = self.no_callers.notified();
        let callers = self.callers(|_| true);
        for caller in &callers {
            caller.cancel(br#""the attempt has ended""#);
        }
        for session in self.sessions() {
            self.end_session(&session);
        }
        if !callers.is_empty() {
            let _ = tokio::time::timeout(std::time::Duration::from_millis(200), drained).await;
        }
    }

    /// The most verbose level that any session has asked for.
    pub(super) fn level(&self) -> Option<Level> {
        self.sessions
            .lock()
            .iter()
            .filter_map(|session| *session.level.lock())
            .min()
    }

    pub(super) fn subscriptions(&self) -> BTreeSet<String> {
        self.sessions
            .lock()
            .iter()
            .flat_map(|session| Vec::from_iter(session.subscriptions.lock().keys().cloned()))
            .collect()
    }

    /// `key` must be higher than any before it.
    pub(super) fn admit(
        &self,
        key: u64,
        caller: &Arc<Caller>,
        limit: usize,
    ) -> Option<Admitted<'_>> {
        let mut callers = self.callers.lock();
        (callers.len() < limit).then(|| {
            callers.insert(key, caller.clone());
            Admitted { clients: self, key }
        })
    }

    /// Newest first.
    pub(super) fn callers(&self, wanted: impl Fn(&Caller) -> bool) -> Vec<Arc<Caller>> {
        self.callers
            .lock()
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
        let named = self.callers(|caller| caller.is_in(session) && same(caller.request.id()));
        // Callers without a session are strangers to each other: an id that two use names neither.
        if session.is_some() || named.len() == 1 {
            let reason = Some(notification.params().get("reason")).filter(|r| r.string().is_some());
            for caller in named {
                caller.cancel(reason.map_or(br#""the client cancelled it""#, Json::raw));
            }
        }
    }

    pub(super) fn add_ask(&self, id: u64, ask: Ask, limit: usize) {
        let mut asks = self.asks.lock();
        asks.insert(id, ask);
        let oldest = if asks.len() > limit {
            asks.pop_first()
        } else {
            None
        };
        drop(asks);
        if let Some((_, oldest)) = oldest {
            oldest.fail("too many requests wait for the client (limits.calls_in_flight)");
        }
    }

    /// Passes a client's response to the server that asked, if this session was the one asked.
    pub(super) fn answer(&self, session: &Arc<Session>, response: &Message) {
        let id = response.id().integer();
        for (_, ask) in
            self.take_asks(|own, ask| Some(own) == id && Arc::ptr_eq(&ask.session, session))
        {
            if let Some(caller) = ask.during.upgrade() {
                caller.note_progress();
            }
            if let Some(connection) = ask.from.upgrade() {
                connection.tell(response.replacing([(response.id(), &ask.server_id)]));
            }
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
            ask.fail(why);
        }
    }
}
