//! From an HTTP request to its session and its message.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::ACCEPT;
use hyper::{HeaderMap, Method, Request, Response, StatusCode};

use super::admission::{Admission, Rejection, reject};
use super::peer::Peer;
use super::response::{self, Body};
use crate::hosted::proxy::{Envelope, Proxy, Session};
use crate::wire::mcp_headers::{McpHeaders, SESSION, VERSION};
use crate::wire::{self, Era, Kind, Message, era};

pub(super) async fn handle(
    admission: &Admission,
    proxy: &Arc<Proxy>,
    peer: &Peer,
    request: Request<Incoming>,
) -> Result<Response<Body>, Rejection> {
    let (head, body) = request.into_parts();
    admission.admit(peer, &head)?;
    let session = (head.headers.get(SESSION)).map(|id| proxy.session(id.as_bytes()));
    // The modern transport has no sessions, and ignores the header.
    let is_modern = proxy.gate.era() == Some(Era::Modern);
    let named = session
        .as_ref()
        .filter(|session| session.is_some() || !is_modern);
    if head.method != Method::POST
        && !(named.is_some() && [Method::GET, Method::DELETE].contains(&head.method))
    {
        return reject(
            StatusCode::METHOD_NOT_ALLOWED,
            "Use POST. GET and DELETE need an MCP session.",
        );
    }
    admission.check_sizes(&head, &body)?;
    match (&head.method, session) {
        (&Method::POST, session) => match (admission.read(body).await?, session) {
            (message, _) if is_opening(&message) => post(proxy, &head.headers, message, None).await,
            (message, Some(None))
                if !is_modern || Era::of(&message, version(&head.headers)) == Era::Legacy =>
            {
                no_such_session()
            }
            (message, session) => post(proxy, &head.headers, message, session.flatten()).await,
        },
        (&Method::GET, Some(Some(session))) => Ok(response::stream(proxy.listen(&session), None)),
        (_, Some(Some(session))) => {
            proxy.end_session(&session);
            Ok(Response::default())
        }
        _ => no_such_session(),
    }
}

fn is_opening(message: &Message) -> bool {
    message.known() == wire::Method::Initialize
}

fn version(headers: &HeaderMap) -> Option<&[u8]> {
    headers.get(VERSION).map(|version| version.as_bytes())
}

fn no_such_session<T>() -> Result<T, Rejection> {
    reject(
        StatusCode::NOT_FOUND,
        "No such MCP session. Send `initialize` again.",
    )
}

async fn post(
    proxy: &Arc<Proxy>,
    headers: &HeaderMap,
    mut message: Message,
    session: Option<Arc<Session>>,
) -> Result<Response<Body>, Rejection> {
    if message.kind() == Kind::Notification && !message.method().starts_with("notifications/") {
        let text = "The request was refused: it needs an \"id\". The call did not run.";
        return reject(StatusCode::BAD_REQUEST, text);
    }
    if message.kind() != Kind::Request {
        proxy.accept(message, session.as_ref());
        let mut accepted = Response::default();
        *accepted.status_mut() = StatusCode::ACCEPTED;
        return Ok(accepted);
    }
    let version = version(headers);
    let (mut era, opening) = (Era::of(&message, version), is_opening(&message));
    // The session's id is a header, so the answer to `initialize` cannot be a stream.
    let may_stream = accepts_events(headers) && !opening;
    let bare = era == Era::Legacy && !may_stream && !opening && version.is_none();
    if bare && session.is_none() && proxy.gate.era() == Some(Era::Modern) {
        (message, era) = (era::complete(&message)?, Era::Modern);
    }
    let headers = (!bare).then(|| McpHeaders::of(headers));
    let exchange = proxy.request(
        message,
        Envelope {
            era,
            session,
            headers,
            may_stream,
        },
    );
    Ok(response::respond(exchange, may_stream).await)
}

fn accepts_events(headers: &HeaderMap) -> bool {
    let values = headers.get_all(ACCEPT).iter().map(|value| value.as_bytes());
    let mut kinds = values.flat_map(|value| value.split(|byte| matches!(byte, b',' | b';')));
    kinds.any(|kind| kind.trim_ascii().eq_ignore_ascii_case(b"text/event-stream"))
}
