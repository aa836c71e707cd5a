//! The connection to a host on which one connection's requests are sent.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, ReadBuf, join, split};
use tokio::task::JoinSet;

use super::message::MOST_HEADERS;
use crate::egress::request::Body;
use crate::net::Stream;

/// The most that is read from a host at once, and the longest head of a reply.
pub(super) const REPLY_BUFFER: usize = 256 << 10;

pub(super) struct HostLink {
    pub sender: SendRequest<Body>,
    /// Dropping it closes the connection.
    _driver: JoinSet<()>,
}

impl HostLink {
    /// It takes the old spellings of a header that curl and browsers take.
    pub(super) async fn new(stream: Stream) -> hyper::Result<Self> {
        let (reader, writer) = split(stream);
        let (sender, driver) = Builder::new()
            .title_case_headers(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .max_headers(MOST_HEADERS)
            .max_header_size(REPLY_BUFFER)
            .max_buf_size(REPLY_BUFFER)
            .handshake(TokioIo::new(join(CloseIsEnd(reader), writer)))
            .await?;
        let mut _driver = JoinSet::new();
        _driver.spawn(async { drop(driver.with_upgrades().await) });
        Ok(Self { sender, _driver })
    }
}

/// Many hosts close without TLS's close_notify, and clients take that for the end. hyper still
/// notices if a reply is shorter than its length or its chunks say.
struct CloseIsEnd<R>(R);

impl<R: AsyncRead + Unpin> AsyncRead for CloseIsEnd<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Poll::Ready(
            match ready!(Pin::new(&mut self.0).poll_read(context, buffer)) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
                read => read,
            },
        )
    }
}
