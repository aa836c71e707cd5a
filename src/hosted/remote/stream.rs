//! Event streams: a request's own, and the one for whatever else the server has to say.

use std::time::Duration;

use bytes::Bytes;
use hyper::header::{HeaderName, HeaderValue};
use hyper::{Method, StatusCode};
use tokio::time::{Instant, sleep};

use super::exchange::{Unanswered, deliver};
use super::pool::Reply;
use super::session::Session;
use crate::hosted::failure::{Cause, Failure};
use crate::wire::sse::{Event, Parser};

const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Connections in a row that may fail before a request's stream is given up.
const RESUMPTIONS: u32 = 6;

/// How one connection's share of a stream ended.
enum End {
    Answered,
    Failed(Unanswered),
    Closed,
}

/// Reads the stream of request `id` up to its response, over as many connections as that takes.
pub(super) async fn follow(
    session: &Session,
    id: u64,
    mut reply: Reply<'_>,
) -> Result<(), Unanswered> {
    let mut parser = Parser::new(session.limits.reply_bytes);
    loop {
        match read(session, &mut parser, reply, Some(id)).await {
            End::Answered => return Ok(()),
            End::Failed(why) => return Err(why),
            End::Closed => {}
        }
        reply = resume(session, &parser).await.ok_or_else(|| {
            Failure::after_sending(Cause::Down, "closed its stream before it answered")
        })?;
    }
}

async fn resume<'a>(session: &'a Session, parser: &Parser) -> Option<Reply<'a>> {
    if session.is_modern() || last_event_id(parser).is_none() {
        return None;
    }
    for failures in 0..RESUMPTIONS {
        sleep(pause(parser, failures)).await;
        match get(session, parser).await {
            Ok(reply) => return Some(reply),
            Err(Some(status)) if !may_pass(status) => return None,
            Err(_) => {}
        }
    }
    None
}

/// Keeps the GET stream open for as long as the server offers one.
pub(super) async fn listen(session: &Session) {
    let mut parser = Parser::new(session.limits.reply_bytes);
    let (mut offered, mut failures) = (false, 0_u32);
    loop {
        failures = failures.saturating_add(1);
        match get(session, &parser).await {
            Ok(reply) => {
                offered = true;
                let (began, last_id) = (Instant::now(), last_event_id(&parser));
                read(session, &mut parser, reply, None).await;
                if began.elapsed() > LONGEST_PAUSE || last_id != last_event_id(&parser) {
                    failures = 0;
                }
            }
            Err(None) => {}
            Err(Some(status)) if may_pass(status) => {}
            // The server may only have forgotten the event.
            Err(_) if parser.last_id().is_some() => {
                parser = Parser::new(session.limits.reply_bytes)
            }
            // At first, 404 is just how some servers say that they have no route for GET.
            Err(Some(StatusCode::NOT_FOUND)) if offered && session.has_id() => {
                return session.expire(None);
            }
            Err(_) => return,
        }
        sleep(pause(&parser, failures)).await;
    }
}

/// An error holds the status, if the server answered.
async fn get<'a>(session: &'a Session, parser: &Parser) -> Result<Reply<'a>, Option<StatusCode>> {
    let resume_from = Vec::from_iter(last_event_id(parser).map(|id| (LAST_EVENT_ID, id)));
    let request = session.http(Method::GET, resume_from, Bytes::new());
    let reply = session
        .pool
        .send(request, || true)
        .await
        .map_err(|_| None)?;
    let status = reply.status();
    if status.is_success() && reply.is_event_stream() {
        return Ok(reply);
    }
    reply.drain().await;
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

async fn read(
    session: &Session,
    parser: &mut Parser,
    mut reply: Reply<'_>,
    parent: Option<u64>,
) -> End {
    parser.reconnect();
    let mut lease = session.lease();
    while let Ok(Some(chunk)) = reply.chunk().await {
        let (mut input, mut answered) = (&chunk[..], false);
        while let Some(event) = parser.next(&mut input) {
            lease = session.lease();
            match event {
                // An empty event only carries an id to resume from.
                Event::Message(data) if data.is_empty() => {}
                Event::Message(data) => answered |= deliver(session, data.into(), parent),
                Event::TooLarge if parent.is_some() => return End::Failed(Unanswered::TooLong),
                Event::TooLarge => {
                    (session.inbox)
                        .notice("sent a message over limits.reply_bytes; it was skipped");
                }
                Event::Other => {}
            }
        }
        if answered {
            reply.drain().await;
            return End::Answered;
        }
        if let Err(failure) = session.grow(&mut lease, parser.buffered()) {
            parser.reconnect();
            return End::Failed(failure.into());
        }
    }
    End::Closed
}
