//! Keeps a secret out of the replies of a host toward which TLS is opened.

use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::{self, HeaderMap, HeaderValue};

use super::range::{self, Wanted};
use super::reply::Reply;
use crate::scrub::{Echo, Masker, Scrubber};

/// A body of up to this size is read whole, where an echo could change its stated length.
const LONGEST_RESIZED: usize = 256 << 10;

/// What was done to one request, so that its reply can be scrubbed.
pub(super) struct Scrubbing<'a> {
    scrubber: &'a Scrubber,
    has_secret: bool,
    wanted: Option<Wanted>,
}

impl<'a> Scrubbing<'a> {
    /// An echo of a secret must come whole and uncompressed, to be found.
    pub(super) fn prepare(
        headers: &mut HeaderMap,
        has_secret: bool,
        scrubber: &'a Scrubber,
    ) -> Self {
        headers.remove(header::TE);
        headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
        if !is_websocket(headers) {
            headers.remove(header::UPGRADE);
        }
        let mut wanted = None;
        if has_secret {
            let identity = HeaderValue::from_static("identity");
            headers.insert(header::ACCEPT_ENCODING, identity);
            wanted = range::widen(headers, scrubber.longest() as u64);
        }
        Self {
            scrubber,
            has_secret,
            wanted,
        }
    }

    /// The error says why the reply cannot be scrubbed.
    pub(super) async fn apply(
        self,
        mut reply: Reply,
        mut echoes: Vec<Echo>,
    ) -> Result<Reply, &'static str> {
        let head = &mut reply.head;
        if head.status == StatusCode::SWITCHING_PROTOCOLS && !is_websocket(&head.headers) {
            return Err("it switches to a protocol other than WebSocket");
        }
        let is_compressed = reply.rest.is_some() && is_compressed(&head.headers);
        if is_compressed && self.has_secret {
            return Err("it is compressed, against the request's wish");
        }
        let is_partial = head.status == StatusCode::PARTIAL_CONTENT;
        if let Some(wanted) = self.wanted.filter(|_| is_partial) {
            reply.kept = (wanted.narrow(head)).ok_or("it is another range than was asked for")?;
        }
        // The reason phrase is among these.
        head.extensions.clear();
        // It would send the program to HTTP/3, which has no way out.
        head.headers.remove(header::ALT_SVC);
        self.headers(&mut head.headers, &mut echoes);

        let length = head.headers.get(header::CONTENT_LENGTH);
        let length = length.map(|it| it.to_str().ok().and_then(|it| it.parse::<usize>().ok()));
        let is_small = length.flatten().is_some_and(|it| it <= LONGEST_RESIZED);
        if is_partial || length.is_some() && !is_small {
            echoes.retain(Echo::keeps_length);
        }
        let resizes = is_small && reply.rest.is_some() && !echoes.iter().all(Echo::keeps_length);
        reply.echoes = echoes;
        reply.masker = (!is_compressed).then(|| Masker::new(self.scrubber.clone()));
        if resizes {
            let mut whole = Vec::new();
            while let Some(piece) = reply.next().await.or(Err("it broke off"))? {
                whole.extend_from_slice(&piece);
            }
            return Ok(Reply::own(hyper::Response::from_parts(
                reply.head,
                whole.into(),
            )));
        }
        Ok(reply)
    }

    fn headers(&self, headers: &mut HeaderMap, echoes: &mut [Echo]) {
        let mask = |text: Bytes| Masker::new(self.scrubber.clone()).push(text, true);
        // One search of the whole head is cheaper than one of each name and value.
        let pieces = headers.iter();
        let pieces = pieces.flat_map(|(name, value)| [name.as_ref(), value.as_bytes()]);
        let whole = Bytes::from(Vec::from_iter(pieces).join(&0));
        if mask(whole.clone()) == whole {
            return;
        }
        for (name, value) in &std::mem::take(headers) {
            let value = Bytes::copy_from_slice(value.as_bytes());
            let value = (echoes.iter_mut()).fold(value, |value, echo| echo.push(value, true));
            if let Ok(value) = HeaderValue::from_maybe_shared(mask(value))
                && mask(Bytes::copy_from_slice(name.as_ref())) == name.as_str()
            {
                headers.append(name, value);
            }
        }
    }
}

fn is_compressed(headers: &HeaderMap) -> bool {
    let is_other = |name, usual: &str| {
        let mut values = headers.get_all(name).iter().map(HeaderValue::as_bytes);
        values.any(|value| !value.is_empty() && !value.eq_ignore_ascii_case(usual.as_bytes()))
    };
    is_other(header::CONTENT_ENCODING, "identity") || is_other(header::TRANSFER_ENCODING, "chunked")
}

fn is_websocket(headers: &HeaderMap) -> bool {
    headers.get_all(header::UPGRADE).iter().count() == 1
        && headers[header::UPGRADE]
            .as_bytes()
            .eq_ignore_ascii_case(b"websocket")
}
