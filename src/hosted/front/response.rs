//! Turns an exchange into an HTTP response: plain JSON if it is quick and quiet, else SSE.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderValue};
use hyper::{Response, StatusCode};
use tokio::time::{Instant, Sleep, sleep, timeout};

use crate::hosted::proxy::{Exchange, Next};
use crate::hosted::reply::{Outbound, Reply, Status};
use crate::text::escape_line_ends;
use crate::wire::mcp_headers::SESSION;

/// Clients wait far longer for a stream than for a response's first byte.
const STREAM_AFTER: Duration = Duration::from_secs(2);
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// An event is escaped in pieces of this size, so that a large one is not copied whole.
const PIECE: usize = 256 << 10;
const COMMENT: Bytes = Bytes::from_static(b": keep-alive\n\n");

pub(super) async fn respond(mut exchange: Exchange, may_stream: bool) -> Response<Body> {
    let next = poll_fn(|cx| exchange.poll_next(cx));
    let next = match may_stream {
        true => timeout(STREAM_AFTER, next).await.ok(),
        false => Some(next.await),
    };
    match next {
        Some(Next::End(reply)) => json(reply),
        Some(Next::Message(first)) => stream(exchange, Some(first)),
        None => stream(exchange, None),
    }
}

pub(super) fn stream(exchange: Exchange, first: Option<Outbound>) -> Response<Body> {
    let mut body = Body {
        parts: VecDeque::new(),
        is_stream: true,
        live: Some((exchange, Box::pin(sleep(KEEP_ALIVE)))),
    };
    match first {
        Some(first) => body.push_event(first),
        None => body.parts.push_back(COMMENT),
    }
    let mut response = Response::new(body);
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

pub(super) fn json(reply: Reply) -> Response<Body> {
    let mut response = Response::new(Body {
        parts: reply.message.into_parts().into(),
        is_stream: false,
        live: None,
    });
    *response.status_mut() = match reply.status {
        Status::Ok => StatusCode::OK,
        Status::BadRequest => StatusCode::BAD_REQUEST,
        Status::NoSuchMethod => StatusCode::NOT_FOUND,
    };
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if let Some(session) = reply.session.and_then(|id| id.parse().ok()) {
        headers.insert(SESSION, session);
    }
    response
}

/// Its fields are private, so a body can be made only of what is `Outbound`.
#[derive(Default)]
pub(super) struct Body {
    parts: VecDeque<Bytes>,
    is_stream: bool,
    /// The rest of a stream, and its keep-alive timer.
    live: Option<(Exchange, Pin<Box<Sleep>>)>,
}

impl Body {
    fn push_event(&mut self, message: Outbound) {
        let parts = message.into_parts();
        if !parts.is_empty() {
            self.parts
                .push_back(Bytes::from_static(b"event: message\ndata: "));
            self.parts.extend(parts);
            self.parts.push_back(Bytes::from_static(b"\n\n"));
        }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        loop {
            if let Some(mut part) = self.parts.pop_front() {
                if self.is_stream {
                    let starts_char = |at: &usize| part[*at] & 0xc0 != 0x80;
                    if let Some(cut) = (PIECE..part.len()).find(starts_char) {
                        self.parts.push_front(part.split_off(cut));
                    }
                    part = escape_line_ends(part);
                }
                return Poll::Ready(Some(Ok(Frame::data(part))));
            }
            let Some((exchange, keep_alive)) = &mut self.live else {
                return Poll::Ready(None);
            };
            match exchange.poll_next(cx) {
                Poll::Ready(Next::Message(message)) => self.push_event(message),
                Poll::Ready(Next::End(reply)) => {
                    self.live = None;
                    self.push_event(reply.message);
                }
                Poll::Pending => {
                    std::task::ready!(keep_alive.as_mut().poll(cx));
                    keep_alive.as_mut().reset(Instant::now() + KEEP_ALIVE);
                    self.parts.push_back(COMMENT);
                }
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.parts.is_empty() && self.live.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        match self.live {
            Some(_) => SizeHint::default(),
            None => SizeHint::with_exact(self.parts.iter().map(|part| part.len() as u64).sum()),
        }
    }
}
