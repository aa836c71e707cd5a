//! The HTTP endpoint: from a request to its session, its message and its exchange.

use std::sync::Arc;

use bytes::Bytes;
use hyper::body::Incoming;
use hyper::header::ACCEPT;
use hyper::{HeaderMap, Method, Request, Response, StatusCode};

use super::admission::{Rejection, admit, check_sizes, read, reject};
use super::caller::Caller;
use super::dispatch::{Call, Service};
use super::exchange::{Body, Exchange, SESSION};
use super::link::Era;
use super::peer::Peer;
use super::session::Session;
use super::{mirror, modern, reply};
use crate::config::Decision;
use crate::wire::{Kind, Message};

/// What the head of a request leads to.
enum Opened {
    Answered(Response<Body>),
    Post(Post),
}

struct Post {
    headers: HeaderMap,
    /// `Some(None)` if it names one that does not exist.
    session: Option<Option<Arc<Session>>>,
    body: Incoming,
}

/// Only waiting is asynchronous, which keeps the future small: hyper moves it for each request.
pub(super) fn handle<'a>(
    service: &'a Arc<Service>,
    peer: &'a Peer,
    request: Request<Incoming>,
) -> impl Future<Output = Response<Body>> + 'a {
    let opened = open(service, peer, request);
    async move {
        let mut post = match opened {
            Ok(Opened::Post(post)) => post,
            Ok(Opened::Answered(response)) => return response,
            Err(rejection) => return rejection.response(peer),
        };
        let body = read(&service.site.host, &mut post.body).await;
        match body.and_then(|body| begin(service, &mut post, body)) {
            Ok(Some((exchange, may_stream))) => {
                // hyper reads the next request into the response's map, so its room is passed on.
                post.headers.clear();
                exchange.respond(may_stream, post.headers).await
            }
            Ok(None) => {
                let mut accepted = Response::default();
                *accepted.status_mut() = StatusCode::ACCEPTED;
                accepted
            }
            Err(rejection) => rejection.response(peer),
        }
    }
}

fn no_such_session<T>() -> Result<T, Rejection> {
    reject(
        StatusCode::NOT_FOUND,
        "No such MCP session. Send `initialize` again.",
    )
}

fn open(service: &Service, peer: &Peer, request: Request<Incoming>) -> Result<Opened, Rejection> {
    let (site, host) = (&service.site, &*service.site.host);
    let (head, body) = request.into_parts();
    admit(host, peer, &head)?;
    let session = match head.headers.get(SESSION) {
        // The 2026 transport has no sessions, and ignores the header.
        Some(_) if service.supervisor.era() == Some(Era::Modern) => None,
        named => named.map(|id| site.clients.session(id.as_bytes())),
    };
    if head.method != Method::POST
        && !(session.is_some() && [Method::GET, Method::DELETE].contains(&head.method))
    {
        return reject(
            StatusCode::METHOD_NOT_ALLOWED,
            "Use POST. GET and DELETE need an MCP session.",
        );
    }
    check_sizes(host, &head, &body)?;
    match (&head.method, session) {
        (&Method::POST, session) => Ok(Opened::Post(Post {
            headers: head.headers,
            session,
            body,
        })),
        (&Method::GET, Some(Some(session))) => {
            let has_roots = session.has_roots;
            let stream = Exchange::standing(site, session);
            // The server was opened before this client came, so it has not had its roots yet.
            if let Some(connection) = service
                .supervisor
                .current()
                .filter(|_| has_roots && site.features.roots)
            {
                connection.tell(reply::notification(
                    "notifications/roots/list_changed",
                    b"{}",
                ));
            }
            Ok(Opened::Answered(stream))
        }
        (_, Some(Some(session))) => {
            service.end_session(&session);
            Ok(Opened::Answered(Response::default()))
        }
        _ => no_such_session(),
    }
}

/// A request's exchange, and whether its response may be a stream. Any other message is done with.
fn begin(
    service: &Arc<Service>,
    post: &mut Post,
    body: Bytes,
) -> Result<Option<(Exchange, bool)>, Rejection> {
    let mut message = Message::from_client(body, service.site.host.limits.nesting)?;
    let (headers, opening) = (&post.headers, message.is("initialize"));
    let session = match post.session.take() {
        _ if opening => None,
        Some(None) => return no_such_session(),
        session => session.flatten(),
    };
    if message.kind() != Kind::Request {
        return accept(service, session.as_ref(), &message).map(|()| None);
    }
    let accepts_sse = headers.get_all(ACCEPT).iter().any(|value| {
        let mut kinds = value.as_bytes().split(|byte| *byte == b',');
        kinds.any(|kind| {
            let kind = kind.trim_ascii().first_chunk::<17>();
            kind.is_some_and(|kind| kind.eq_ignore_ascii_case(b"text/event-stream"))
        })
    });
    let mut era = modern::era_of(&message, headers);
    let bare =
        era == Era::Legacy && !accepts_sse && !opening && !headers.contains_key(mirror::VERSION);
    if bare && service.supervisor.era() == Some(Era::Modern) {
        (message, era) = (modern::complete(&message)?, Era::Modern);
    }
    // Also in a 2025 request, since a server of both eras might read them there.
    let message = modern::narrow(&service.site, message)?;
    // The session's id is a header, so the answer to `initialize` cannot be a stream.
    let may_stream = accepts_sse && !opening;
    let caller = Caller::new(
        message,
        era,
        session.filter(|_| era == Era::Legacy),
        may_stream,
    );
    // Only the 2026 era holds a request to its headers, or a client of the other era.
    let checked = !bare && (era == Era::Modern || service.supervisor.era() != Some(Era::Legacy));
    let call = Call {
        caller,
        headers: checked.then(|| Box::new(headers.clone())),
    };
    Ok(Some((Exchange::call(service, call), may_stream)))
}

/// A client's notification, or its response to a server's request.
fn accept(
    service: &Service,
    session: Option<&Arc<Session>>,
    message: &Message,
) -> Result<(), Rejection> {
    let site = &service.site;
    let forward = match (&*message.method(), session) {
        (_, Some(session)) if message.kind() == Kind::Response => {
            site.clients.answer(session, message);
            false
        }
        _ if message.kind() == Kind::Response => false,
        ("notifications/initialized", _) => false,
        ("notifications/cancelled", _) => {
            site.clients.cancel(session, message);
            false
        }
        ("notifications/roots/list_changed", _) => site.features.roots,
        ("notifications/progress", _) => {
            session.is_some_and(|session| site.clients.is_asked(session))
        }
        (method, _) if method.starts_with("notifications/") => {
            crate::wire::folded(method) != "notifications/cancelled"
                && site.policy.borrow().other_method().decision == Decision::Allow
        }
        _ => {
            return reject(
                StatusCode::BAD_REQUEST,
                "The request was refused: it needs an \"id\". The call did not run.",
            );
        }
    };
    if let Some(connection) = service.supervisor.current().filter(|_| forward) {
        connection.tell(message.bytes().clone());
    }
    Ok(())
}
