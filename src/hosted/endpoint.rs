//! The HTTP endpoint: who may speak, and what counts as one message.

use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::header::{ACCEPT, ALLOW, AUTHORIZATION, CONNECTION, HOST, HeaderValue, ORIGIN};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, Request, Response, StatusCode};

use super::caller::Caller;
use super::dispatch::{Call, Service};
use super::exchange::{self, Body, Exchange, SESSION};
use super::failure::code;
use super::link::Era;
use super::listener::Visitor;
use super::reply::{self, Reply};
use super::session::Session;
use super::site::Host;
use super::{mirror, modern};
use crate::config::Decision;
use crate::wire::{Invalid, Json, Kind, Message};

pub(super) const PATH: &str = "/mcp";

/// A request that is turned away before it means anything.
struct Refusal(StatusCode, i32, String);

fn refusal<T>(status: StatusCode, text: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal(status, code::INVALID_REQUEST, text.into()))
}

fn over_limit<T>(status: StatusCode, text: String) -> Result<T, Refusal> {
    Err(Refusal(
        status,
        code::LIMIT,
        format!("{text}. The call did not run."),
    ))
}

impl Refusal {
    fn response(self, visitor: &Visitor) -> Response<Body> {
        let Self(status, code, text) = self;
        let mut headers = HeaderMap::new();
        if status == StatusCode::METHOD_NOT_ALLOWED {
            headers.insert(ALLOW, HeaderValue::from_static("POST"));
        }
        if !visitor.is_known() {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        let reply = Reply::new(reply::error(Json::default(), code, &text));
        exchange::json(Reply { status, ..reply }, headers)
    }
}

impl From<Invalid> for Refusal {
    fn from(invalid: Invalid) -> Self {
        let code = match invalid {
            Invalid::Syntax(_) | Invalid::Unfinished => code::PARSE,
            _ => code::INVALID_REQUEST,
        };
        Self(
            StatusCode::BAD_REQUEST,
            code,
            format!("The request was refused: {invalid}."),
        )
    }
}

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
    visitor: &'a Visitor,
    request: Request<Incoming>,
) -> impl Future<Output = Response<Body>> + 'a {
    let opened = open(service, visitor, request);
    async move {
        let mut post = match opened {
            Ok(Opened::Post(post)) => post,
            Ok(Opened::Answered(response)) => return response,
            Err(refusal) => return refusal.response(visitor),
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
            Err(refusal) => refusal.response(visitor),
        }
    }
}

fn no_such_session<T>() -> Result<T, Refusal> {
    refusal(
        StatusCode::NOT_FOUND,
        "No such MCP session. Send `initialize` again.",
    )
}

fn open(
    service: &Service,
    visitor: &Visitor,
    request: Request<Incoming>,
) -> Result<Opened, Refusal> {
    let (site, host) = (&service.site, &*service.site.host);
    let (head, body) = request.into_parts();
    admit(host, visitor, &head)?;
    let session = match head.headers.get(SESSION) {
        // The 2026 transport has no sessions, and ignores the header.
        Some(_) if service.supervisor.era() == Some(Era::Modern) => None,
        named => named.map(|id| site.clients.session(id.as_bytes())),
    };
    if head.method != Method::POST
        && !(session.is_some() && [Method::GET, Method::DELETE].contains(&head.method))
    {
        return refusal(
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

/// Nothing is read from a caller who fails these.
fn admit(host: &Host, visitor: &Visitor, head: &Parts) -> Result<(), Refusal> {
    let headers = &head.headers;
    let local_host = headers.contains_key(HOST)
        && headers
            .get_all(HOST)
            .iter()
            .all(|value| value.to_str().is_ok_and(is_loopback))
        && head
            .uri
            .authority()
            .is_none_or(|authority| is_loopback(authority.as_str()));
    let local_origin = headers.get_all(ORIGIN).iter().all(|origin| {
        origin
            .to_str()
            .unwrap_or_default()
            .split_once("://")
            .is_some_and(|(scheme, rest)| matches!(scheme, "http" | "https") && is_loopback(rest))
    });
    if !local_host || !local_origin {
        return refusal(
            StatusCode::FORBIDDEN,
            "The Host and Origin must be loopback.",
        );
    }
    if head.uri.path() != PATH {
        return refusal(
            StatusCode::NOT_FOUND,
            format!("The only path here is {PATH}."),
        );
    }
    let credentials = headers
        .get(AUTHORIZATION)
        .and_then(|value| value.as_bytes().split_at_checked(7));
    if !credentials.is_some_and(|(scheme, token)| {
        scheme.eq_ignore_ascii_case(b"bearer ") && host.bearer.matches(token.trim_ascii())
    }) {
        return refusal(
            StatusCode::UNAUTHORIZED,
            "Send this attempt's bearer in the Authorization header.",
        );
    }
    if !visitor.recognise() {
        let text = format!(
            "There are already {} connections (limits.connections)",
            host.limits.connections
        );
        return over_limit(StatusCode::SERVICE_UNAVAILABLE, text);
    }
    Ok(())
}

fn is_loopback(authority: &str) -> bool {
    let name = match authority.rsplit_once(':') {
        Some((name, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => name,
        _ => authority,
    };
    let address = name
        .strip_prefix('[')
        .and_then(|name| name.strip_suffix(']'))
        .unwrap_or(name);
    name == "127.0.0.1"
        || name.eq_ignore_ascii_case("localhost")
        || address.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

fn too_large<T>(host: &Host) -> Result<T, Refusal> {
    let text = format!(
        "The request is over the limit of {} bytes (limits.request_bytes)",
        host.limits.request_bytes
    );
    over_limit(StatusCode::PAYLOAD_TOO_LARGE, text)
}

fn check_sizes(host: &Host, head: &Parts, body: &Incoming) -> Result<(), Refusal> {
    if body.size_hint().lower() > host.limits.request_bytes as u64 {
        return too_large(host);
    }
    let limit = host.limits.header_bytes;
    if head
        .headers
        .iter()
        .map(|(name, value)| name.as_str().len() + value.len() + 4)
        .sum::<usize>()
        > limit
    {
        let text = format!("The headers are over the limit of {limit} bytes (limits.header_bytes)");
        return over_limit(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, text);
    }
    Ok(())
}

async fn read(host: &Host, body: &mut Incoming) -> Result<Bytes, Refusal> {
    let reading = async {
        let mut lease = host.budget.lease();
        let mut whole = Vec::new();
        while let Some(frame) = body.frame().await {
            let Ok(frame) = frame else {
                return refusal(StatusCode::BAD_REQUEST, "The body was cut off.");
            };
            let Ok(data) = frame.into_data() else {
                continue;
            };
            let size = whole.len() + data.len();
            if size > host.limits.request_bytes {
                return too_large(host);
            }
            if !lease.grow_to(size) {
                return over_limit(
                    StatusCode::SERVICE_UNAVAILABLE,
                    format!("The request does not fit in {}", host.budget),
                );
            }
            if whole.is_empty() && body.is_end_stream() {
                return Ok(lease.attach(data));
            }
            whole.extend_from_slice(&data);
        }
        Ok(lease.attach(whole.into()))
    };
    tokio::time::timeout(host.slow_sender(), reading)
        .await
        .unwrap_or_else(|_| {
            let seconds = host.limits.slow_sender_seconds;
            over_limit(
                StatusCode::REQUEST_TIMEOUT,
                format!("The body did not arrive within {seconds} s (limits.slow_sender_seconds)"),
            )
        })
}

/// A request's exchange, and whether its response may be a stream. Any other message is done with.
fn begin(
    service: &Arc<Service>,
    post: &mut Post,
    body: Bytes,
) -> Result<Option<(Exchange, bool)>, Refusal> {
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
) -> Result<(), Refusal> {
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
            return refusal(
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
