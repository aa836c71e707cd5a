//! The body of a reply on its way to a program.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use crate::scrub::Masker;

/// Trailers are left out, since they could hold an echo too.
pub(super) struct Masked {
    body: Incoming,
    /// `None` after the end.
    masker: Option<Masker>,
}

impl Masked {
    pub(super) fn new(body: Incoming, masker: Masker) -> Self {
        let masker = (!body.is_end_stream()).then_some(masker);
        Self { body, masker }
    }
}

impl Body for Masked {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let this = self.get_mut();
        while let Some(masker) = &mut this.masker {
            let frame = ready!(Pin::new(&mut this.body).poll_frame(context)).transpose()?;
            let last = frame.is_none() || this.body.is_end_stream();
            let piece = frame.and_then(|frame| frame.into_data().ok());
            let piece = masker.push(piece.unwrap_or_default(), last);
            if last {
                this.masker = None;
            }
            if !piece.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(piece))));
            }
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.masker.is_none()
    }

    /// Masking keeps the length, and this is asked before the first piece.
    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
