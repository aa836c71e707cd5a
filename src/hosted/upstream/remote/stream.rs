//! Event streams: a request's own, and the one for whatever else the server has to say.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::header::{HeaderName, HeaderValue};
use hyper::{Method, StatusCode};
use tokio::time::{Instant, sleep};

use super::error::Error;
use super::server::{Draft, RemoteServer};
use super::{receive, status};
use crate::net::{self, Body, Recall, Response};
use crate::wire::sse::{Event, Parser};

const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Connections in a row that may fail before a request's stream is given up.
const RESUMPTIONS: u32 = 6;

pub(super) fn is_event_stream(response: &Response) -> bool {
    net::media_type(response).is_some_and(|kind| kind.eq_ignore_ascii_case("text/event-stream"))
}

/// Reads the stream of request `id` up to its response, over as many connections as that takes.
pub(super) async fn follow(
    server: &Arc<RemoteServer>,
    id: u64,
    mut response: Response,
) -> Result<(), Error> {
    let mut parser = Parser::new(server.context.limits.reply_bytes);
    while !read(server, &mut parser, response, Some(id)).await? {
        match resume(server, &parser).await {
            Some(next) => response = next,
            None => return unfinished_event(server, parser, id).await,
        }
    }
    Ok(())
}

/// Some servers leave out the blank line after their last event.
async fn unfinished_event(
    server: &Arc<RemoteServer>,
    mut parser: Parser,
    id: u64,
) -> Result<(), Error> {
    if let Some(Event::Message(data)) = parser.next(&mut &b"\n\n\n"[..])
        && receive::deliver(server, data.into(), server.context.budget.lease(), Some(id)).await
    {
        return Ok(());
    }
    Err(Error::StreamClosed)
}

async fn resume(server: &RemoteServer, parser: &Parser) -> Option<Response> {
    if server.is_modern() || last_event_id(parser).is_none() {
        return None;
    }
    let mut asked = Duration::ZERO;
    for failures in 0..RESUMPTIONS {
        sleep(pause(parser, failures).max(asked)).await;
        match get(server, parser).await {
            Ok(response) => return Some(response),
            Err(NoStream::Never(_)) => return None,
            Err(NoStream::NotNow(pause)) => asked = pause,
        }
    }
    None
}

/// Keeps the GET stream open for as long as the server offers one.
pub(super) async fn listen(server: &Arc<RemoteServer>) {
    if server.is_http_sse() {
        return;
    }
    let mut parser = Parser::new(server.context.limits.reply_bytes);
    let (mut offered, mut failures) = (false, 0_u32);
    let last = loop {
        failures = failures.saturating_add(1);
        let mut asked = Duration::ZERO;
        match get(server, &parser).await {
            Ok(response) => {
                offered = true;
                let (began, last_id) = (Instant::now(), last_event_id(&parser));
                let _ = read(server, &mut parser, response, None).await;
                if began.elapsed() > LONGEST_PAUSE || last_id != last_event_id(&parser) {
                    failures = 0;
                }
            }
            Err(NoStream::NotNow(pause)) => asked = pause,
            // The server may only have forgotten the event.
            Err(_) if parser.last_id().is_some() => {
                parser = Parser::new(server.context.limits.reply_bytes)
            }
            Err(NoStream::Never(status)) => break status,
        }
        sleep(pause(&parser, failures).max(asked)).await;
    };
    // At first, 404 is just how some servers say that they have no route for GET.
    if offered
        && server.has_session()
        && (last == StatusCode::NOT_FOUND || status::refused_ping(server).await.is_some())
    {
        server.expire(None);
    }
    server.lose_stream(Error::OnlyAccepted);
}

enum NoStream {
    /// With the pause that the server asks for.
    NotNow(Duration),
    Never(StatusCode),
}

async fn get(server: &RemoteServer, parser: &Parser) -> Result<Response, NoStream> {
    let get = Draft {
        method: Method::GET,
        headers: Vec::from_iter(last_event_id(parser).map(|id| (LAST_EVENT_ID, id))),
        body: Bytes::new(),
    };
    let response = server.send(&get, &Recall::default()).await;
    let response = response.map_err(|_| NoStream::NotNow(Duration::ZERO))?;
    let status = response.status();
    let asked = net::retry_after(response.headers());
    if status.is_success() && is_event_stream(&response) {
        return Ok(response);
    }
    net::drain(response).await;
    Err(match may_pass(status) {
        true => NoStream::NotNow(asked.unwrap_or_default()),
        false => NoStream::Never(status),
    })
}

fn last_event_id(parser: &Parser) -> Option<HeaderValue> {
    HeaderValue::from_bytes(parser.last_id()?).ok()
}

/// Whether asking again later could help. A 401 passes when the secret is rotated, and a 409
/// when the server notices that our last connection is gone.
fn may_pass(status: StatusCode) -> bool {
    matches!(status.as_u16(), 401 | 408 | 409 | 429 | 500 | 502..=599)
}

/// Never less than the server asked for.
fn pause(parser: &Parser, failures: u32) -> Duration {
    let back_off = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(failures));
    let asked = Duration::from_millis(parser.retry_ms().unwrap_or(0));
    back_off.min(LONGEST_PAUSE).max(asked)
}

/// Reads one connection's share of a stream, and says whether that answered the request `parent`.
async fn read(
    server: &Arc<RemoteServer>,
    parser: &mut Parser,
    response: Response,
    parent: Option<u64>,
) -> Result<bool, Error> {
    parser.reconnect();
    read_on(server, parser, Bytes::new(), Body::new(response)?, parent).await
}

/// `chunk` has been taken from the body already.
pub(super) async fn read_on(
    server: &Arc<RemoteServer>,
    parser: &mut Parser,
    mut chunk: Bytes,
    mut body: Body,
    parent: Option<u64>,
) -> Result<bool, Error> {
    let mut lease = server.context.budget.lease();
    loop {
        let (mut input, mut answered) = (&chunk[..], false);
        while let Some(event) = parser.next(&mut input) {
            let held = std::mem::replace(&mut lease, server.context.budget.lease());
            match event {
                // An empty event only carries an id to resume from.
                Event::Message(data) if data.is_empty() => {}
                Event::Message(data) => {
                    answered |= receive::deliver(server, data.into(), held, parent).await;
                }
                // Under HTTP+SSE it may be any call's answer, and that call must not wait in vain.
                Event::TooLarge if parent.is_some() || server.is_http_sse() => {
                    return Err(Error::TooLong);
                }
                Event::TooLarge => server.context.notice(Error::Skipped),
                Event::Endpoint(_) if parent.is_some() && !server.is_opened() => {
                    return Err(Error::EndpointEvent);
                }
                Event::Endpoint(_) | Event::Other => {}
            }
        }
        if answered {
            body.drain().await;
            return Ok(true);
        }
        if !lease.grow_to(parser.buffered()) {
            parser.reconnect();
            return Err(Error::OverBudget(server.context.budget.clone()));
        }
        match body.chunk().await {
            Ok(Some(next)) => chunk = next,
            _ => return Ok(false),
        }
    }
}
