//! One request of a program, between its reading and its sending.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::BodyExt;
use http_body_util::combinators::BoxBody;
use hyper::StatusCode;
use hyper::body::Frame;
use hyper::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use hyper::http::request::Parts;

use super::refusal::{Destination, Refusal};
use crate::wire::budget::{Budget, Lease};

pub(crate) struct Request {
    /// Its `Host` is `to`, its URI has only a path and a query, and it has either one
    /// `Content-Length` or `Transfer-Encoding: chunked`, or no body.
    pub head: Parts,
    pub body: Body,
    pub to: Destination,
    /// It came in TLS that we have opened, and goes on in TLS.
    pub tls: bool,
    /// One for each lender that has let it pass.
    pub loans: Vec<Box<dyn Loan>>,
}

/// A lender's leave for one request, or for one session with a database.
pub(crate) trait Loan: Send + Sync {
    /// Ready once the leave no longer holds.
    fn revoked(&self) -> Pin<Box<dyn Future<Output = ()> + Send + '_>>;
    /// `None` if the host gave no reply.
    fn close_request(self: Box<Self>, status: Option<StatusCode>, reply_bytes: usize);
    fn close_session(self: Box<Self>, was_accepted: bool);
}

/// Why the program does not get the host's reply.
pub(crate) enum Stop {
    Refused(Refusal),
    /// The program gets this in its place. Whoever made it has told the owner.
    Answered(hyper::Response<Bytes>),
    /// The program's connection is closed as the host's was, so that its own rules on retries apply.
    Broken,
}

/// A body that streams, and of which the start can be read before any of it is sent.
#[derive(Default)]
pub(crate) struct Body {
    ahead: Vec<u8>,
    /// Counts `ahead`.
    lease: Option<Lease>,
    /// `None` after the end.
    rest: Option<BoxBody<Bytes, io::Error>>,
}

impl Request {
    pub(crate) fn replace_body(&mut self, whole: Bytes) {
        self.head.headers.remove(TRANSFER_ENCODING);
        self.head.headers.insert(CONTENT_LENGTH, whole.len().into());
        self.body.ahead = whole.into();
        self.body.rest = None;
    }
}

impl Body {
    pub(crate) fn stream(
        body: impl hyper::body::Body<Data = Bytes, Error = io::Error> + Send + Sync + 'static,
    ) -> Self {
        Self {
            rest: Some(body.boxed()),
            ..Self::default()
        }
    }

    pub(super) fn counted_by(mut self, budget: &Budget) -> Self {
        self.lease = Some(budget.lease());
        self
    }

    /// The start of the body: all of it, or else more than `bytes`. It is still sent later.
    pub(crate) async fn read_ahead(&mut self, bytes: usize) -> Result<&[u8], Stop> {
        while let Some(rest) = self.rest.as_mut().filter(|_| self.ahead.len() <= bytes) {
            let Some(frame) = rest.frame().await else {
                self.rest = None;
                break;
            };
            let frame = frame.map_err(|error| Stop::caused_by(&error))?;
            self.ahead.extend(frame.data_ref().into_iter().flatten());
            if (self.lease.as_mut()).is_some_and(|lease| !lease.grow_to(self.ahead.len())) {
                return Err(Refusal::OverBudget.into());
            }
        }
        Ok(&self.ahead)
    }

    /// Whether [`Self::read_ahead`] has come to the end.
    pub(crate) fn is_whole(&self) -> bool {
        self.rest.is_none()
    }
}

impl From<Bytes> for Body {
    fn from(whole: Bytes) -> Self {
        Self {
            ahead: whole.into(),
            ..Self::default()
        }
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if !self.ahead.is_empty() {
            let ahead = Bytes::from(std::mem::take(&mut self.ahead));
            let ahead = match self.lease.take() {
                Some(lease) => lease.attach(ahead),
                None => ahead,
            };
            return Poll::Ready(Some(Ok(Frame::data(ahead))));
        }
        match &mut self.rest {
            Some(rest) => Pin::new(rest).poll_frame(context),
            None => Poll::Ready(None),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.ahead.is_empty() && self.rest.is_none()
    }
}

impl Stop {
    /// A body that fails with `io::Error::other(refusal)` has its request refused so.
    pub(super) fn caused_by(error: &(dyn Error + 'static)) -> Self {
        let mut causes = std::iter::successors(Some(error), |&error| error.source());
        let refusal =
            causes.find_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref());
        refusal.cloned().map_or(Self::Broken, Self::Refused)
    }
}

impl From<Refusal> for Stop {
    fn from(why: Refusal) -> Self {
        Self::Refused(why)
    }
}
