//! Finds the client for each request and notification that a server sends.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use bytes::Bytes;

use super::caller::Caller;
use super::clients::Ask;
use super::connection::Connection;
use super::failure::{Cause, Failure, code};
use super::link::Era;
use super::modern::{LOG_LEVEL_KEY, SUBSCRIPTION_KEY};
use super::reply;
use super::session::{Level, Session};
use super::site::Site;
use crate::config::Decision;
use crate::wire::{Field, Json, Kind, Message};

/// Each list: its capability, its notification, and its key in a 2026 subscription.
const LISTS: [(&str, &str, &str); 3] = [
    (
        "tools",
        "notifications/tools/list_changed",
        "toolsListChanged",
    ),
    (
        "prompts",
        "notifications/prompts/list_changed",
        "promptsListChanged",
    ),
    (
        "resources",
        "notifications/resources/list_changed",
        "resourcesListChanged",
    ),
];

/// `parent` is the request on whose stream the message came. On stdio there is none.
pub(super) fn from_server(connection: &Arc<Connection>, message: &Message, parent: Option<u64>) {
    let site = &connection.site;
    let method = message.method();
    if method == LISTS[0].1 {
        connection.catalog.invalidate();
    }
    let subscription = message.field(Field::Meta).get(SUBSCRIPTION_KEY);
    match (message.kind(), &*method) {
        (Kind::Response, _) => {}
        (Kind::Request, "ping") => connection.tell(reply::result(message.id(), b"{}")),
        (Kind::Request, _) => {
            if let Err(why) = ask(connection, message, parent) {
                connection.tell(reply::error(message.id(), code::NO_SUCH_METHOD, why));
            }
        }
        (_, "notifications/progress") => {
            let token = message.params().get("progressToken");
            let Some(caller) = token.integer().and_then(|id| connection.caller(id)) else {
                return;
            };
            caller.note_progress();
            if caller.progress_token().exists() {
                caller.deliver(&message.replacing([(token, caller.progress_token().raw())]));
            }
        }
        (_, "notifications/cancelled") => cancelled(connection, message.params().get("requestId")),
        (_, "notifications/resources/updated") if !may_follow(site, message) => {}
        _ if subscription.exists() => {
            let caller = subscription.integer().and_then(|id| connection.caller(id));
            let Some(caller) = caller.filter(|caller| caller.is_listening()) else {
                return;
            };
            // After a restart the new process acknowledges again, which the client must not see.
            if method != "notifications/subscriptions/acknowledged"
                || !caller.acknowledged.swap(true, Relaxed)
            {
                caller.deliver(&message.replacing([(subscription, caller.request.id().raw())]));
            }
        }
        (_, "notifications/resources/updated") => {
            let uri = message.params().get("uri").string().unwrap_or_default();
            // The first update can come right behind the response that confirms a subscription.
            let subscribing = site.clients.callers(|caller| {
                caller.request.is("resources/subscribe")
                    && caller.request.params().get("uri").string().as_ref() == Some(&uri)
            });
            let follows = |session: &&Arc<Session>| {
                session.follows(&uri)
                    || subscribing.iter().any(|caller| caller.is_in(Some(session)))
            };
            for session in site.clients.sessions().iter().filter(follows) {
                announce(site, session, message.bytes());
            }
        }
        _ if LISTS.iter().any(|(_, own, _)| *own == method) => {
            list_changed(site, &method, message.bytes())
        }
        _ => remark(connection, message, parent),
    }
}

fn may_follow(site: &Site, update: &Message) -> bool {
    let uri = update.params().get("uri").string();
    uri.is_some_and(|uri| site.policy.borrow().resource(&uri).decision != Decision::Deny)
}

/// The calls that a message may belong to, newest first.
fn candidates(connection: &Connection, parent: Option<u64>) -> Vec<Arc<Caller>> {
    let mut callers = parent.map_or_else(
        || connection.callers(),
        |id| Vec::from_iter(connection.caller(id)),
    );
    callers.retain(|caller| !caller.is_listening());
    callers
}

fn ask(
    connection: &Arc<Connection>,
    request: &Message,
    parent: Option<u64>,
) -> Result<(), &'static str> {
    let site = &connection.site;
    if !site.may_ask(&request.method()) {
        return Err("Method not found, or not among this server's client_features in mcp-valet");
    }
    let id = site.next_id();
    let message = request.replacing([(request.id(), id.to_string().as_bytes())]);
    let callers = candidates(connection, parent);
    let in_a_call = callers.iter().find_map(|caller| {
        let session = caller
            .session
            .as_ref()
            .filter(|session| session.can_answer(request))?;
        let outlet = caller.deliver(&message)?;
        caller.note_progress();
        Some((session.clone(), outlet, Arc::downgrade(caller)))
    });
    // A question that arose in one client's call is not put to a bystander.
    let anyone = callers.is_empty() || request.is("roots/list");
    let asked = in_a_call.or_else(|| {
        let mut sessions = site
            .clients
            .sessions()
            .into_iter()
            .filter(|session| anyone && session.can_answer(request));
        sessions
            .find_map(|session| Some((session.clone(), session.deliver(&message)?, Weak::new())))
    });
    let (session, outlet, during) = asked.ok_or("No connected client supports this request")?;
    let ask = Ask {
        from: Arc::downgrade(connection),
        server_id: request.id().raw().to_vec(),
        session,
        outlet,
        during,
    };
    site.clients
        .add_ask(id, ask, site.host.limits.calls_in_flight);
    Ok(())
}

fn cancelled(connection: &Connection, id: Json<'_>) {
    if connection.era() == Era::Legacy {
        withdraw_asks(connection, Some(id));
    } else if let Some(id) = id
        .integer()
        .filter(|id| connection.caller(*id).is_some_and(|c| c.is_listening()))
    {
        let result =
            format!(r#"{{"resultType":"complete","_meta":{{"{SUBSCRIPTION_KEY}":{id}}}}}"#);
        let end = reply::result(Json::new(id.to_string().as_bytes()), result.as_bytes());
        let ended = |_| Failure::after_sending(Cause::Down, "ended the subscription");
        connection.settle(id, Message::from_server(end, usize::MAX).map_err(ended));
    }
}

/// Tells clients that the server no longer waits for one request of its own, or for any.
pub(super) fn withdraw_asks(connection: &Connection, server_id: Option<Json<'_>>) {
    let named = |_, ask: &Ask| {
        std::ptr::eq(ask.from.as_ptr(), connection)
            && server_id.is_none_or(|id| id.raw() == ask.server_id)
    };
    for (id, ask) in connection.site.clients.take_asks(named) {
        ask.withdraw(id);
    }
}

/// The call in which a client was asked has been given up.
pub(super) fn withdraw_asks_during(site: &Site, caller: &Arc<Caller>) {
    for (id, ask) in site
        .clients
        .take_asks(|_, ask| ask.during.as_ptr() == Arc::as_ptr(caller))
    {
        ask.withdraw(id);
        ask.fail("the call that this request was part of has ended");
    }
}

/// A log line, or any other notification that names no call. It goes once to each session with a
/// call that it may belong to, and with no call in flight to every session.
fn remark(connection: &Connection, message: &Message, parent: Option<u64>) {
    let is_log = message.is("notifications/message");
    let level = Level::parse(message.params().get("level")).filter(|_| is_log);
    let passes =
        |least: Option<Level>| level.zip(least).is_none_or(|(level, least)| level >= least);
    let callers = candidates(connection, parent);
    let mut told: Vec<Option<&Arc<Session>>> = Vec::new();
    for caller in &callers {
        let wanted = match &caller.session {
            Some(session) => passes(*session.level.lock()),
            None if caller.era == Era::Legacy || !is_log => true,
            None => Level::parse(caller.request.field(Field::Meta).get(LOG_LEVEL_KEY))
                .is_some_and(|least| passes(Some(least))),
        };
        if wanted
            && !told.iter().any(|session| caller.is_in(*session))
            && caller.deliver(message.bytes()).is_some()
        {
            told.push(caller.session.as_ref());
        }
    }
    if callers.is_empty() {
        for session in connection
            .site
            .clients
            .sessions()
            .iter()
            .filter(|session| passes(*session.level.lock()))
        {
            session.deliver(message.bytes());
        }
    }
}

/// Sends on a session's GET stream, or else with one of its calls.
fn announce(site: &Site, session: &Arc<Session>, message: &Bytes) -> bool {
    session.deliver(message).is_some()
        || site
            .clients
            .callers(|caller| caller.is_in(Some(session)))
            .iter()
            .any(|caller| caller.outlet.push(message))
}

fn list_changed(site: &Site, method: &str, message: &Bytes) {
    for session in site.clients.sessions() {
        if !announce(site, &session, message) {
            session.keep_for_later(method, message);
        }
    }
}

/// Tells the clients of either era that a new grant may have changed the lists.
pub(super) fn lists_changed(site: &Site, connection: Option<&Connection>) {
    let handshake = connection.and_then(|connection| connection.handshake.get());
    let offered = |list: &str| {
        handshake.map_or(list == "tools", |handshake| {
            handshake.capabilities().get(list).exists()
        })
    };
    let listeners = site
        .clients
        .callers(|caller| caller.acknowledged.load(Relaxed));
    for (_, method, key) in LISTS.into_iter().filter(|(list, ..)| offered(list)) {
        list_changed(site, method, &reply::notification(method, b"{}"));
        for caller in listeners.iter().filter(|caller| {
            caller
                .request
                .params()
                .get("notifications")
                .get(key)
                .is_true()
        }) {
            let params =
                Json::default().with(&["_meta", SUBSCRIPTION_KEY], caller.request.id().raw());
            caller.deliver(&reply::notification(method, &params));
        }
    }
}
