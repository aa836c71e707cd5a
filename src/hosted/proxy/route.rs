//! Finds the client for each request and notification that a server sends.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::caller::Caller;
use super::clients::{Ask, Clients};
use super::session::{Level, Session};
use crate::hosted::gate::{Downstream, ServerRequest};
use crate::hosted::relayed::Relayed;
use crate::hosted::reply::{self, Outbound};
use crate::wire::era::{LOG_LEVEL_KEY, SUBSCRIPTION_KEY};
use crate::wire::rpc::code;
use crate::wire::{Era, Field, Json, Message, Method};

/// Each list: its capability, its notification, and its key in a modern subscription.
#[rustfmt::skip]
const LISTS: [(&str, Method, &str); 3] = [
    ("tools", Method::ToolsChanged, "toolsListChanged"),
    ("prompts", Method::PromptsChanged, "promptsListChanged"),
    ("resources", Method::ResourcesChanged, "resourcesListChanged"),
];

impl Downstream for Clients {
    fn notification(&self, message: &Relayed, calls: &[u64]) {
        let (method, callers) = (message.known(), self.named(calls));
        let bytes = Outbound::of(message);
        if method == Method::Progress {
            for caller in callers {
                let own = caller.message().field(Field::Meta).get("progressToken");
                let ours = message.params().get("progressToken");
                let progress = Outbound::relabelled(message, ours, own);
                // A task's own stream has ended, so its progress goes with a poll.
                if own.exists()
                    && caller.deliver(&progress).is_none()
                    && let Some(session) = &caller.session
                {
                    self.announce(session, &progress);
                }
            }
        } else if subscription(message).exists() && !callers.is_empty() {
            // After a restart the new process acknowledges again, which the client must not see.
            let acknowledges = method == Method::Acknowledged;
            for caller in callers {
                if !acknowledges || !caller.acknowledged.swap(true, Relaxed) {
                    let own = caller.message().id();
                    caller.deliver(&Outbound::relabelled(message, subscription(message), own));
                }
            }
        } else if method == Method::ResourceUpdated {
            self.update(
                &message.params().get("uri").string().unwrap_or_default(),
                &bytes,
            );
        } else if LISTS.iter().any(|(_, own, _)| *own == method) {
            self.tell_sessions(method, &bytes);
        } else if !subscription(message).exists() {
            self.remark(message, &bytes, &callers);
        }
    }

    fn request(&self, message: &Relayed, request: ServerRequest, calls: &[u64]) {
        let (id, callers) = (self.next_key(), self.named(calls));
        let bytes =
            Outbound::relabelled(message, message.id(), Json::new(id.to_string().as_bytes()));
        // A question that arose in one client's call is not put to a bystander.
        let anyone = callers.is_empty() || message.known() == Method::ListRoots;
        let bystanders = if anyone { self.sessions() } else { Vec::new() };
        let in_a_call = |caller: &Arc<Caller>| {
            let session = caller
                .session
                .clone()
                .filter(|session| session.can_answer(message))?;
            let outlet = caller.deliver(&bytes)?;
            caller.request.origin.note_progress();
            Some((outlet, session, Some(caller.request.origin.clone())))
        };
        self.add_ask(id, || {
            let mut able = bystanders
                .into_iter()
                .filter(|session| session.can_answer(message));
            let standing =
                || able.find_map(|session| Some((session.deliver(&bytes)?, session, None)));
            match callers.iter().find_map(in_a_call).or_else(standing) {
                Some((outlet, session, during)) => Ok(Ask {
                    request,
                    session,
                    outlet,
                    during,
                }),
                None => Err(request),
            }
        });
    }

    fn withdraw(&self, which: &dyn Fn(&ServerRequest) -> bool) {
        for (id, ask) in self.take_asks(|_, ask| which(&ask.request)) {
            ask.withdraw(id);
        }
    }

    fn list_changed(&self, list: &str) {
        self.lists_changed(|other| other == list);
    }

    fn abandoned(&self, call: u64) {
        self.tasks.lock().remove(&call);
        let during = |_, ask: &Ask| ask.during.as_ref().is_some_and(|origin| origin.key == call);
        for (id, ask) in self.take_asks(during) {
            ask.withdraw(id);
            (ask.request).fail(
                code::INTERNAL,
                "the call that this request was part of has ended",
            );
        }
    }

    fn log_level(&self) -> Option<&'static str> {
        self.level().map(Level::name)
    }

    fn subscriptions(&self) -> BTreeSet<String> {
        self.subscribed()
    }
}

fn subscription(message: &Message) -> Json<'_> {
    message.field(Field::Meta).get(SUBSCRIPTION_KEY)
}

impl Clients {
    fn update(&self, uri: &str, message: &Outbound) {
        // The first update can come right behind the response that confirms a subscription.
        let subscribing = self.callers(|caller| {
            let request = caller.message();
            request.known() == Method::Subscribe
                && request.params().get("uri").string().as_deref() == Some(uri)
        });
        for session in self.sessions() {
            if subscribing
                .iter()
                .any(|caller| caller.is_in(Some(&session)))
                || session.follows(uri)
            {
                self.announce(&session, message);
            }
        }
    }

    /// A log line, or any other notification that names no call. It goes once to each session with
    /// a call that it may belong to, and with no call in flight to every session.
    fn remark(&self, message: &Message, bytes: &Outbound, callers: &[Arc<Caller>]) {
        let is_log = message.known() == Method::Log;
        let level = Level::parse(message.params().get("level")).filter(|_| is_log);
        let passes =
            |least: Option<Level>| level.zip(least).is_none_or(|(level, least)| level >= least);
        let mut told: Vec<Option<&Arc<Session>>> = Vec::new();
        for caller in callers {
            let wanted = match &caller.session {
                Some(session) => passes(*session.level.lock()),
                None if caller.request.era == Era::Legacy || !is_log => true,
                None => Level::parse(caller.message().field(Field::Meta).get(LOG_LEVEL_KEY))
                    .is_some_and(|least| passes(Some(least))),
            };
            if wanted
                && !told.iter().any(|session| caller.is_in(*session))
                && caller.deliver(bytes).is_some()
            {
                told.push(caller.session.as_ref());
            }
        }
        if callers.is_empty() {
            for session in self
                .sessions()
                .iter()
                .filter(|session| passes(*session.level.lock()))
            {
                session.deliver(bytes);
            }
        }
    }

    /// Sends on a session's standing stream, or else with one of its calls.
    fn announce(&self, session: &Arc<Session>, message: &Outbound) -> bool {
        let callers = || self.callers(|caller| caller.is_in(Some(session)));
        session.deliver(message).is_some()
            || callers().iter().any(|caller| caller.outlet.push(message))
    }

    fn tell_sessions(&self, method: Method, message: &Outbound) {
        for session in self.sessions() {
            if !self.announce(&session, message) {
                session.keep_for_later(method, message);
            }
        }
    }

    /// Tells the clients of either era that the lists which are `offered` may have changed.
    pub(super) fn lists_changed(&self, offered: impl Fn(&str) -> bool) {
        let listeners = self.callers(|caller| caller.acknowledged.load(Relaxed));
        for (_, method, key) in LISTS.into_iter().filter(|(list, ..)| offered(list)) {
            self.tell_sessions(method, &reply::notification(method, b"{}"));
            for (caller, request) in listeners.iter().map(|caller| (caller, caller.message())) {
                if request.params().get("notifications").get(key).is_true() {
                    let params =
                        Json::default().with(&["_meta", SUBSCRIPTION_KEY], request.id().raw());
                    caller.deliver(&reply::notification(method, &params));
                }
            }
        }
    }
}
