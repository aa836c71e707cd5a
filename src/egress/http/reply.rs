//! A reply on its way to a program.

use std::io;
use std::ops::Range;
use std::pin::pin;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::{Body, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, CONTENT_LENGTH, HeaderMap, HeaderValue, TRANSFER_ENCODING};
use hyper::http::response::Parts;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::scrub::{Echo, Masker};

pub(super) struct Reply {
    pub head: Parts,
    /// What comes before the rest of the body, as it is.
    pub front: Bytes,
    /// `None` after the end. Its trailers are left out, since they could hold an echo too.
    pub rest: Option<Incoming>,
    pub echoes: Vec<Echo>,
    pub masker: Option<Masker>,
    /// Which of the bytes still to come the program gets.
    pub kept: Range<u64>,
}

/// What of a request decides how its reply is written.
#[derive(Clone, Copy, Default)]
pub(super) struct Asked {
    pub only_head: bool,
    pub knows_chunks: bool,
    pub keep_alive: bool,
}

impl Reply {
    pub(super) fn of_host(response: hyper::Response<Incoming>) -> Self {
        let (mut head, body) = response.into_parts();
        if head.headers.contains_key(TRANSFER_ENCODING) {
            head.headers.remove(CONTENT_LENGTH);
        }
        Self {
            rest: (!body.is_end_stream()).then_some(body),
            ..Self::empty(head)
        }
    }

    pub(super) fn own(response: hyper::Response<Bytes>) -> Self {
        let (mut head, front) = response.into_parts();
        head.headers.insert(CONTENT_LENGTH, front.len().into());
        Self {
            front,
            ..Self::empty(head)
        }
    }

    fn empty(head: Parts) -> Self {
        Self {
            head,
            front: Bytes::new(),
            rest: None,
            echoes: Vec::new(),
            masker: None,
            kept: 0..u64::MAX,
        }
    }

    /// The next piece of the body, which is not empty.
    pub(super) async fn next(&mut self) -> io::Result<Option<Bytes>> {
        while let Some(rest) = self.rest.as_mut().filter(|_| self.front.is_empty()) {
            let frame = rest.frame().await.transpose().map_err(io::Error::other)?;
            let last = frame.is_none() || rest.is_end_stream();
            let piece = frame.and_then(|frame| frame.into_data().ok());
            let mut piece = piece.unwrap_or_default();
            for echo in &mut self.echoes {
                piece = echo.push(piece, last);
            }
            if let Some(masker) = &mut self.masker {
                piece = masker.push(piece, last);
            }
            let length = piece.len() as u64;
            let Range { start, end } = self.kept;
            self.front = piece.slice(start.min(length) as usize..end.min(length) as usize);
            self.kept = start.saturating_sub(length)..end.saturating_sub(length);
            self.rest.take_if(|_| last);
        }
        Ok(Some(std::mem::take(&mut self.front)).filter(|piece| !piece.is_empty()))
    }

    /// Returns whether the connection can take another request. `to` should have a buffer.
    pub(super) async fn write(
        mut self,
        to: &mut (impl AsyncWrite + Unpin),
        asked: Asked,
    ) -> io::Result<bool> {
        let status = self.head.status;
        let headers = &mut self.head.headers;
        let has_body = !asked.only_head
            && !status.is_informational()
            && !matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        // In chunks, a reply that breaks off cannot be taken for a whole one.
        let in_chunks = has_body && asked.knows_chunks && !headers.contains_key(CONTENT_LENGTH);
        if in_chunks && !lists(headers, TRANSFER_ENCODING.as_str(), "chunked") {
            headers.append(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        } else if has_body && !in_chunks {
            headers.remove(TRANSFER_ENCODING);
        }
        let keep_alive = asked.keep_alive && !lists(headers, CONNECTION.as_str(), "close");
        if !keep_alive && !status.is_informational() {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        to.write_all(&head_bytes(&self.head)).await?;
        while let Some(piece) = flushing_meanwhile(self.next(), to).await? {
            if in_chunks {
                let size = format!("{:x}\r\n", piece.len());
                let chunk = [size.as_bytes(), &piece, b"\r\n"].concat();
                to.write_all(&chunk).await?;
            } else if has_body {
                to.write_all(&piece).await?;
            }
        }
        if in_chunks {
            to.write_all(b"0\r\n\r\n").await?;
        }
        to.flush().await?;
        Ok(keep_alive)
    }
}

/// What has been written goes out whenever the host keeps us waiting, or fails.
async fn flushing_meanwhile<T>(
    next: impl Future<Output = io::Result<T>>,
    to: &mut (impl AsyncWrite + Unpin),
) -> io::Result<T> {
    let mut next = pin!(next);
    let next = tokio::select! {
        biased;
        next = &mut next => next,
        flushed = to.flush() => flushed.map(|()| next)?.await,
    };
    if next.is_err() {
        to.flush().await?;
    }
    next
}

fn head_bytes(head: &Parts) -> Vec<u8> {
    let usual = head.status.canonical_reason().unwrap_or_default();
    let reason = head.extensions.get::<ReasonPhrase>();
    let reason = reason.map_or(usual.as_bytes(), ReasonPhrase::as_bytes);
    let mut pieces = vec![b"HTTP/1.1 ", head.status.as_str().as_bytes(), b" ", reason];
    for (name, value) in &head.headers {
        pieces.extend([b"\r\n", name.as_str().as_bytes(), b": ", value.as_bytes()]);
    }
    pieces.push(b"\r\n\r\n");
    pieces.concat()
}

/// Whether a header that is a list has this word.
pub(super) fn lists(headers: &HeaderMap, name: &str, word: &str) -> bool {
    let values = headers.get_all(name).iter();
    let mut words = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    words.any(|it| it.trim_ascii().eq_ignore_ascii_case(word.as_bytes()))
}
