//! A secret access key of AWS, which is never sent. The program signs with its placeholder, and we
//! check that signature and sign again.

mod chunks;
mod signature;

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::Bytes;
use hyper::body::Frame;
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};

use self::chunks::{Chain, Resigner};
pub(crate) use self::signature::Claim;
use self::signature::{DATE, is_presigned_with};
use crate::egress::binding::{Binding, Released, Source};
use crate::egress::program::Program;
use crate::egress::refusal::Refusal;
use crate::egress::request::{Body, Request, Stop};
use crate::scrub::Scrubber;
use crate::secret::Secret;
use crate::text::sha256;

const PAYLOAD: &str = "x-amz-content-sha256";
const TOKEN: HeaderName = HeaderName::from_static("x-amz-security-token");
const SIGNED_CHUNKS: &str = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD";
const SIGNED_CHUNKS_AND_TRAILERS: &str = "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER";
const UNSIGNED_CHUNKS: &str = "STREAMING-UNSIGNED-PAYLOAD-TRAILER";

/// A lender leaves this in a request's extensions, if the program has neither of the two.
#[derive(Clone)]
pub(crate) struct Session {
    pub key_id: Secret,
    pub token: Option<Secret>,
}

/// What `find` leaves for `put`.
#[derive(Clone)]
struct Verified {
    claim: Claim,
    at: Instant,
    largest: usize,
    scrubber: Scrubber,
}

/// A request that is signed with some other key is passed on as it is.
pub(super) async fn find(
    program: &Program,
    request: &mut Request,
    bindings: &[Arc<Binding>],
) -> Result<Option<Arc<Binding>>, Stop> {
    let keys = Vec::from_iter(bindings.iter().filter(|binding| binding.sign.is_some()));
    let is_meant = |key: &&Arc<Binding>| {
        key.holder == program.ledger.server
            && (key.ask || key.names(&request.to.host, request.to.port))
    };
    let Some(meant) = keys.iter().copied().find(is_meant) else {
        return Ok(None);
    };
    let unsigned = |why: &str| Refusal::Unsigned(meant.name.clone(), why.into());
    if let Some(why) = unsupported(request, meant) {
        return Err(unsigned(why).into());
    }
    let Some(claim) = Claim::of(&request.head) else {
        return Ok(None);
    };
    let largest = program.limits.request_bytes;
    let payload = payload(request, largest).await?.ok_or_else(|| {
        unsigned(&format!(
            "its body is over {largest} bytes (limits.request_bytes), and it has no {PAYLOAD}"
        ))
    })?;
    let found = keys
        .into_iter()
        .find(|key| claim.is_signed_with(&key.placeholder, &request.head, &payload));
    let Some(key) = found else {
        return Ok(None);
    };
    let streams = [SIGNED_CHUNKS, SIGNED_CHUNKS_AND_TRAILERS, UNSIGNED_CHUNKS];
    if payload.starts_with("STREAMING-") && !streams.contains(&&*payload) {
        return Err(unsigned("signed event streams are not supported").into());
    }
    request.head.extensions.insert(Verified {
        claim,
        at: Instant::now(),
        largest,
        scrubber: program.scrubber.clone(),
    });
    Ok(Some(key.clone()))
}

fn unsupported(request: &Request, key: &Binding) -> Option<&'static str> {
    let authorization = request.head.headers.get(AUTHORIZATION);
    let authorization = authorization.map_or(&[][..], HeaderValue::as_bytes);
    let query = request.head.uri.query().unwrap_or_default();
    // We cannot tell whose key made such a URL, and the agent may download anyone's.
    let is_presigned_by_version_2 =
        query.contains("AWSAccessKeyId=") && matches!(key.source, Source::Live(_));
    if authorization.starts_with(b"AWS4-ECDSA") {
        Some("SigV4a, as for Multi-Region Access Points, is not supported")
    } else if authorization.starts_with(b"AWS ") {
        Some("Signature Version 2 is not supported")
    } else if is_presigned_by_version_2 || is_presigned_with(&key.placeholder, &request.head) {
        Some("presigned URLs are not supported")
    } else {
        None
    }
}

/// What stands for the body in the signature. `None` if that would take too large a body to work out.
async fn payload(request: &mut Request, largest: usize) -> Result<Option<String>, Stop> {
    if let Some(stated) = request.head.headers.get(PAYLOAD) {
        return Ok(Some(String::from_utf8_lossy(stated.as_bytes()).into()));
    }
    let body = request.body.read_ahead(largest).await?;
    Ok((body.len() <= largest).then(|| sha256(body)))
}

/// Whether this is the placeholder of the session token in a request that we sign. Without the key
/// the token is useless, so S3's ranges and compressed objects need not suffer for its sake.
pub(in crate::egress) fn is_session_token(request: &Request, binding: &Binding) -> bool {
    let token = request.head.headers.get(TOKEN);
    request.head.extensions.get::<Verified>().is_some()
        && token.is_some_and(|token| *token == *binding.placeholder)
}

/// It comes after every other change to the request.
pub(super) async fn put(request: &mut Request, released: &[Released]) -> Result<(), Stop> {
    let key = released.iter().find(|it| it.binding.sign.is_some());
    let verified = request.head.extensions.remove::<Verified>();
    let (Some(Released { binding, value }), Some(verified)) = (key, verified) else {
        return Ok(());
    };
    let unfit = || Refusal::NotForAHeader(binding.name.clone());
    let header = |text: &str| HeaderValue::from_str(text).map_err(|_| unfit());
    // The key's ID may have been a placeholder too.
    let mut claim = Claim::of(&request.head).ok_or_else(unfit)?;
    // The owner may have kept the request waiting for longer than AWS accepts a signature.
    claim.time += verified.at.elapsed();
    request.head.headers.insert(DATE, header(&claim.stamp())?);
    if let Some(Session { key_id, token }) = request.head.extensions.remove() {
        claim.key_id = key_id.expose().into();
        request.head.headers.remove(TOKEN);
        if let Some(token) = token {
            binding.hide(&token, &verified.scrubber);
            request.head.headers.insert(TOKEN, header(token.expose())?);
            claim.headers.push(TOKEN);
        }
    }
    let payload = payload(request, usize::MAX).await?.unwrap_or_default();
    let signed = claim.sign(value.expose(), &request.head, &payload);
    let signed = signed.ok_or_else(unfit)?;
    let authorization = header(&signed.authorization)?;
    request.head.headers.insert(AUTHORIZATION, authorization);
    if payload.starts_with(SIGNED_CHUNKS) {
        claim.signature = signed.signature;
        let resigner = Resigner::new(
            Chain::new(&verified.claim, &binding.placeholder),
            Chain::new(&claim, value.expose()),
            payload == SIGNED_CHUNKS_AND_TRAILERS,
            verified.largest,
        );
        request.body = Body::stream(Resigned {
            body: std::mem::take(&mut request.body),
            has_ended: false,
            resigner,
            secret: binding.name.clone(),
        });
    }
    Ok(())
}

struct Resigned {
    body: Body,
    has_ended: bool,
    resigner: Resigner,
    secret: String,
}

impl hyper::body::Body for Resigned {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let this = self.get_mut();
        loop {
            let piece = this.resigner.pop(this.has_ended).map_err(|why| {
                io::Error::other(Refusal::Unsigned(this.secret.clone(), why.to_string()))
            })?;
            if piece.is_some() || this.has_ended {
                return Poll::Ready(piece.map(Frame::data).map(Ok));
            }
            match ready!(Pin::new(&mut this.body).poll_frame(context)).transpose()? {
                Some(frame) => frame.data_ref().map_or((), |data| this.resigner.push(data)),
                None => this.has_ended = true,
            }
        }
    }
}
