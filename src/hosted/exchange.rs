//! Turns a request's work into an HTTP response: plain JSON if it is quick and quiet, else SSE.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Frame, SizeHint};
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{HeaderMap, Response};
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::caller::{Caller, Outlet};
use super::dispatch::{Call, Service};
use super::link::BoxFuture;
use super::reply::Reply;
use super::session::Session;
use super::site::Site;

pub(super) const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
/// Clients wait far longer for a stream than for a response's first byte.
const STREAM_AFTER: Duration = Duration::from_secs(2);
const KEEP_ALIVE: Duration = Duration::from_secs(10);
const COMMENT: Bytes = Bytes::from_static(b": keep-alive\n\n");

/// Work that is driven by its HTTP response, and learns from being dropped that the client left.
pub(super) struct Exchange {
    site: Arc<Site>,
    outlet: Arc<Outlet>,
    caller: Option<Arc<Caller>>,
    work: Option<BoxFuture<'static, Reply>>,
    reply: Option<Reply>,
}

pub(super) enum Next {
    Message(Bytes),
    End(Reply),
}

impl Exchange {
    pub(super) fn call(service: &Arc<Service>, call: Call) -> Self {
        let (site, outlet, caller) = (
            service.site.clone(),
            call.caller.outlet.clone(),
            Some(call.caller.clone()),
        );
        Self {
            site,
            outlet,
            caller,
            work: Some(Box::pin(service.clone().answer(call))),
            reply: None,
        }
    }

    /// A session's GET stream.
    pub(super) fn standing(site: &Arc<Site>, session: Arc<Session>) -> Response<Body> {
        let outlet = session.open_stream();
        let work = Box::pin(async move {
            session.ended.wait().await;
            Reply {
                parts: Vec::new(),
                ..Reply::new(Bytes::new())
            }
        });
        Self {
            site: site.clone(),
            outlet,
            caller: None,
            work: Some(work),
            reply: None,
        }
        .stream(None)
    }

    pub(super) async fn respond(mut self, may_stream: bool, empty: HeaderMap) -> Response<Body> {
        let next = poll_fn(|cx| self.poll_next(cx, may_stream));
        let next = if may_stream {
            timeout(STREAM_AFTER, next).await.ok()
        } else {
            Some(next.await)
        };
        match next {
            Some(Next::End(reply)) => json(reply, empty),
            Some(Next::Message(first)) => self.stream(Some(first)),
            None => self.stream(None),
        }
    }

    pub(super) fn poll_next(&mut self, cx: &mut Context<'_>, messages: bool) -> Poll<Next> {
        if let Some(Poll::Ready(reply)) = self.work.as_mut().map(|work| work.as_mut().poll(cx)) {
            self.outlet.close();
            (self.work, self.reply) = (None, Some(reply));
        }
        if messages && let Poll::Ready(message) = self.outlet.poll_next(cx) {
            return Poll::Ready(Next::Message(message));
        }
        self.reply
            .take()
            .map_or(Poll::Pending, |reply| Poll::Ready(Next::End(reply)))
    }

    fn stream(self, first: Option<Bytes>) -> Response<Body> {
        let mut body = Body {
            parts: VecDeque::new(),
            live: Some(Box::new((self, Box::pin(sleep(KEEP_ALIVE))))),
        };
        match first {
            Some(first) => body.push_event(vec![first]),
            None => body.parts.push_back(COMMENT),
        }
        let mut response = Response::new(body);
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
        headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
        headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
        response
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let Some(work) = self.work.take() else { return };
        self.outlet.close();
        self.site.clients.abandon(&self.outlet);
        let Some(caller) = &self.caller else { return };
        caller.left.set();
        // In a 2025 session a disconnect is no cancellation: the call runs on, and can still be
        // cancelled. For any other caller, dropping the work cancels it.
        if let (Some(_), Ok(runtime)) = (&caller.session, tokio::runtime::Handle::try_current()) {
            runtime.spawn(async { drop(work.await) });
        }
    }
}

pub(super) fn json(reply: Reply, headers: HeaderMap) -> Response<Body> {
    let mut response = Response::new(Body {
        parts: reply.parts.into(),
        live: None,
    });
    *response.status_mut() = reply.status;
    *response.headers_mut() = headers;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if let Some(session) = reply.session.and_then(|id| id.parse().ok()) {
        response.headers_mut().insert(SESSION, session);
    }
    response
}

#[derive(Default)]
pub(super) struct Body {
    parts: VecDeque<Bytes>,
    /// The rest of a stream, and its keep-alive timer.
    live: Option<Box<(Exchange, Pin<Box<Sleep>>)>>,
}

impl Body {
    fn push_event(&mut self, message: Vec<Bytes>) {
        if !message.is_empty() {
            self.parts
                .push_back(Bytes::from_static(b"event: message\ndata: "));
            self.parts.extend(message);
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
            if let Some(part) = self.parts.pop_front() {
                return Poll::Ready(Some(Ok(Frame::data(part))));
            }
            let Some((exchange, keep_alive)) = self.live.as_deref_mut() else {
                return Poll::Ready(None);
            };
            match exchange.poll_next(cx, true) {
                Poll::Ready(Next::Message(message)) => self.push_event(vec![message]),
                Poll::Ready(Next::End(reply)) => {
                    self.live = None;
                    self.push_event(reply.parts);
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
