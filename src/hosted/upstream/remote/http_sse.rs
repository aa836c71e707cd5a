//! The HTTP+SSE transport of 2024-11-05. One GET stream is the session: it names the endpoint to
//! post to, and brings all that the server says.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::Method;
use hyper::header::{ACCEPT, HeaderValue};
use tokio::time::timeout;

use super::busy::Backoff;
use super::error::Error;
use super::server::{Draft, RemoteServer};
use super::status::Refusal;
use super::stream;
use crate::net::{Body, Recall};
use crate::wire::sse::{Event, Parser};

/// A Streamable HTTP server may open a stream too, and then say nothing.
const ENDPOINT_TIME: Duration = Duration::from_secs(10);

/// Turns the link to this transport. `false` if the server does not speak it.
pub(super) async fn open(server: &Arc<RemoteServer>) -> Result<bool, Error> {
    let get = Draft {
        method: Method::GET,
        headers: vec![(ACCEPT, HeaderValue::from_static("text/event-stream"))],
        body: Bytes::new(),
    };
    let mut backoff = Backoff::new(server.settings.startup_timeout);
    let (url, response) = loop {
        match server.send_via(&get, &Recall::default()).await {
            Ok((_, response)) if backoff.waits_after(&response).await => {}
            Ok(reached) => break reached,
            Err(_) => return Ok(false),
        }
    };
    if matches!(
        response.status().as_u16(),
        300..=399 | 401 | 403 | 429 | 503
    ) {
        return Err(Refusal::read(server, response).await.into_error(server));
    }
    if !response.status().is_success() || !stream::is_event_stream(&response) {
        return Ok(false);
    }
    let mut parser = Parser::new(server.context.limits.reply_bytes);
    let mut body = Body::new(response)?;
    let first = timeout(ENDPOINT_TIME, endpoint(&mut parser, &mut body)).await;
    let Ok(Some((endpoint, rest))) = first else {
        return Ok(false);
    };
    let endpoint = String::from_utf8_lossy(&endpoint);
    match server.settings.next_url(&url, &endpoint) {
        Some(endpoint) => server.post_to(endpoint),
        None => {
            return Err(Error::ForeignEndpoint(super::words::quote(
                endpoint.as_bytes(),
            )));
        }
    }
    let session = listen(server.clone(), parser, rest, body);
    tokio::spawn(server.closed.clone().run_until_cancelled_owned(session));
    Ok(true)
}

/// The `endpoint` event's data, and what came after it in the same chunk.
async fn endpoint(parser: &mut Parser, body: &mut Body) -> Option<(Vec<u8>, Bytes)> {
    loop {
        let chunk = body.chunk().await.ok()??;
        let mut input = &chunk[..];
        while let Some(event) = parser.next(&mut input) {
            if let Event::Endpoint(data) = event {
                return Some((data, chunk.slice(chunk.len() - input.len()..)));
            }
        }
    }
}

/// The stream cannot be resumed, so its end is the session's.
async fn listen(server: Arc<RemoteServer>, mut parser: Parser, rest: Bytes, body: Body) {
    let end = stream::read_on(&server, &mut parser, rest, body, None).await;
    server.expire(None);
    server.lose_stream(end.err().unwrap_or(Error::StreamClosed));
}
