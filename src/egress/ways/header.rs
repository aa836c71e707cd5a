//! A secret in a header, as it is or inside a Basic login.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use hyper::header::HeaderValue;
use zeroize::Zeroizing;

use crate::egress::binding::{Binding, Released};
use crate::egress::refusal::Refusal;
use crate::egress::request::Request;
use crate::scrub::{Echo, replace_all};

/// The starts of the names of headers that servers log, echo or store.
const ECHOED: [&str; 25] = [
    "accept",
    "baggage",
    "content-",
    "dropbox-api-arg",
    "forwarded",
    "from",
    "host",
    "idempotency-key",
    "if-",
    "origin",
    "range",
    "referer",
    "sec-websocket-key",
    "slug",
    "traceparent",
    "tracestate",
    "user-agent",
    "via",
    "x-amz-meta-",
    "x-correlation-id",
    "x-forwarded-",
    "x-goog-meta-",
    "x-ms-meta-",
    "x-real-ip",
    "x-request-id",
];

pub(super) fn find(
    request: &Request,
    bindings: &[Arc<Binding>],
) -> Result<Vec<Arc<Binding>>, Refusal> {
    let mut carried = Vec::new();
    for (name, value) in &request.head.headers {
        let login = basic_credentials(value);
        let text = login.as_deref().unwrap_or(value.as_bytes());
        for binding in bindings.iter().filter(|binding| binding.is_in(text)) {
            if binding.sign.is_some() || binding.account.is_some() {
                return Err(Refusal::NeverSent(binding.name.clone()));
            }
            // CGI and its heirs read `_` in a header's name as `-`.
            let spelling = name.as_str().replace('_', "-");
            if ECHOED.iter().any(|start| spelling.starts_with(start)) {
                let secret = binding.name.clone();
                return Err(Refusal::InEchoedHeader(secret, name.to_string()));
            }
            carried.push(binding.clone());
        }
    }
    Ok(carried)
}

pub(super) fn put(request: &mut Request, released: &[Released]) -> Result<Vec<Echo>, Refusal> {
    let mut echoes = Vec::new();
    for header in request.head.headers.values_mut() {
        for Released { binding, value } in released {
            let login = basic_credentials(header).map(Zeroizing::new);
            let text = login.as_deref().map_or(header.as_bytes(), Vec::as_slice);
            if !binding.is_in(text) {
                continue;
            }
            let placeholder = binding.placeholder.as_bytes();
            let value = value.expose().as_bytes();
            echoes.push(Echo::new(value, placeholder));
            let mut swapped = Zeroizing::new(replace_all(text, placeholder, value));
            if login.is_some() {
                let encoded = Zeroizing::new(BASE64_STANDARD.encode(&swapped));
                let before = BASE64_STANDARD.encode(text);
                echoes.push(Echo::new(encoded.as_bytes(), before.as_bytes()));
                swapped = [b"Basic ", encoded.as_bytes()].concat().into();
            }
            *header = HeaderValue::from_bytes(&swapped)
                .map_err(|_| Refusal::NotForAHeader(binding.name.clone()))?;
            header.set_sensitive(true);
        }
    }
    Ok(echoes)
}

fn basic_credentials(value: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, encoded) = value.to_str().ok()?.split_once(' ')?;
    let encoded = scheme.eq_ignore_ascii_case("basic").then_some(encoded)?;
    let decoded = BASE64_STANDARD_NO_PAD.decode(encoded.trim().trim_end_matches('='));
    // Without a colon it is no login: the placeholder may stand for the encoded text itself.
    decoded
        .ok()
        .filter(|login| str::from_utf8(login).is_ok_and(|login| login.contains(':')))
}
