//! Reads a response's body, which some servers compress although nobody asked them to.

use std::io::Write;

use bytes::{Buf, Bytes};
use flate2::write::MultiGzDecoder;
use hyper::header::CONTENT_ENCODING;

use super::client::{Response, chunk};
use super::error::Error;

/// Deflate expands about a thousandfold at most. Taking this much at a time lets the reader apply
/// its size limit before a small body has filled the memory.
const COMPRESSED_PIECE: usize = 256;
const UNSUPPORTED: [&str; 4] = ["br", "compress", "deflate", "zstd"];

/// The decoded body of one response.
pub(crate) struct Body {
    response: Response,
    gzip: Option<Box<MultiGzDecoder<Vec<u8>>>>,
    compressed: Bytes,
}

impl Body {
    /// An encoding that does not exist, such as `UTF-8`, is ignored, as `fetch` ignores it.
    pub(crate) fn new(response: Response) -> Result<Self, Error> {
        let encoding = response.headers().get(CONTENT_ENCODING);
        let is = |name: &str| {
            encoding.is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(name.as_bytes()))
        };
        if let Some(name) = UNSUPPORTED.into_iter().find(|name| is(name)) {
            return Err(Error::Encoding(name));
        }
        Ok(Self {
            gzip: (is("gzip") || is("x-gzip")).then(|| Box::new(MultiGzDecoder::new(Vec::new()))),
            compressed: Bytes::new(),
            response,
        })
    }

    /// The next piece, which may be empty.
    pub(crate) async fn chunk(&mut self) -> Result<Option<Bytes>, Error> {
        let Some(gzip) = &mut self.gzip else {
            return chunk(&mut self.response).await;
        };
        let damaged = |error: std::io::Error| Error::Gzip(error.into());
        if self.compressed.is_empty() {
            match chunk(&mut self.response).await? {
                Some(next) => self.compressed = next,
                None => return gzip.try_finish().map(|()| None).map_err(damaged),
            }
        }
        // Decoding a long body must not keep other servers' tasks from running.
        tokio::task::yield_now().await;
        let piece = &self.compressed[..self.compressed.len().min(COMPRESSED_PIECE)];
        gzip.write_all(piece)
            .and_then(|()| gzip.flush())
            .map_err(damaged)?;
        self.compressed.advance(piece.len());
        Ok(Some(std::mem::take(gzip.get_mut()).into()))
    }

    /// Reads what is left, if that is soon done, so that the connection can be used again.
    pub(crate) async fn drain(self) {
        super::client::drain(self.response).await;
    }
}
