//! Event streams: a request's own, and the one for whatever else the server has to say.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::header::{HeaderName, HeaderValue};
use hyper::{Method, StatusCode};
use tokio::time::{Instant, sleep};

use super::error::Error;
use super::receive;
use super::server::RemoteServer;
use crate::net::{self, Response};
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
        response = resume(server, &parser).await.ok_or(Error::StreamClosed)?;
    }
    Ok(())
}

async fn resume(server: &RemoteServer, parser: &Parser) -> Option<Response> {
    if server.is_modern() || last_event_id(parser).is_none() {
        return None;
    }
    for failures in 0..RESUMPTIONS {
        sleep(pause(parser, failures)).await;
        match get(server, parser).await {
            Ok(response) => return Some(response),
            Err(Some(status)) if !may_pass(status) => return None,
            Err(_) => {}
        }
    }
    None
}

/// Keeps the GET stream open for as long as the server offers one.
pub(super) async fn listen(server: &Arc<RemoteServer>) {
    let mut parser = Parser::new(server.context.limits.reply_bytes);
    let (mut offered, mut failures) = (false, 0_u32);
    loop {
        failures = failures.saturating_add(1);
        match get(server, &parser).await {
            Ok(response) => {
                offered = true;
                let (began, last_id) = (Instant::now(), last_event_id(&parser));
                let _ = read(server, &mut parser, response, None).await;
                if began.elapsed() > LONGEST_PAUSE || last_id != last_event_id(&parser) {
                    failures = 0;
                }
            }
            Err(None) => {}
            Err(Some(status)) if may_pass(status) => {}
            // The server may only have forgotten the event.
            Err(_) if parser.last_id().is_some() => {
                parser = Parser::new(server.context.limits.reply_bytes)
            }
            // At first, 404 is just how some servers say that they have no route for GET.
            Err(Some(StatusCode::NOT_FOUND)) if offered && server.has_session() => {
                return server.expire(None);
            }
            Err(_) => return,
        }
        sleep(pause(&parser, failures)).await;
    }
}

/// An error holds the status, if the server answered.
async fn get(server: &RemoteServer, parser: &Parser) -> Result<Response, Option<StatusCode>> {
    let resume_from = Vec::from_iter(last_event_id(parser).map(|id| (LAST_EVENT_ID, id)));
    let request = server.request(Method::GET, resume_from, Bytes::new());
    let request = request.map_err(|_| None)?;
    let response = server.client.send(request).await.map_err(|_| None)?;
    let status = response.status();
    if status.is_success() && is_event_stream(&response) {
        return Ok(response);
    }
    net::drain(response).await;
    Err(Some(status))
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
    mut response: Response,
    parent: Option<u64>,
) -> Result<bool, Error> {
    parser.reconnect();
    let mut lease = server.context.budget.lease();
    while let Ok(Some(chunk)) = net::chunk(&mut response).await {
        let (mut input, mut answered) = (&chunk[..], false);
        while let Some(event) = parser.next(&mut input) {
            let held = std::mem::replace(&mut lease, server.context.budget.lease());
            match event {
                // An empty event only carries an id to resume from.
                Event::Message(data) if data.is_empty() => {}
                Event::Message(data) => {
                    answered |= receive::deliver(server, data.into(), held, parent).await;
                }
                Event::TooLarge if parent.is_some() => return Err(Error::TooLong),
                Event::TooLarge => server.notice(&Error::Skipped),
                Event::Other => {}
            }
        }
        if answered {
            net::drain(response).await;
            return Ok(true);
        }
        if !lease.grow_to(parser.buffered()) {
            parser.reconnect();
            return Err(Error::OverBudget(server.context.budget.clone()));
        }
    }
    Ok(false)
}
