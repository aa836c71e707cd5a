//! Puts each bound secret in the place of its placeholder, in the headers of one request.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use hyper::header::{HeaderName, HeaderValue};
use hyper::http::request::Parts;
use memchr::memmem;
use percent_encoding::percent_decode_str;
use zeroize::Zeroizing;

use super::refusal::{Destination, Refusal};
use crate::config::SecretHost;
use crate::plan::Target;
use crate::vault::Live;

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
/// Headers by which a request asks to be taken for another.
const OVERRIDES: [&str; 5] = [
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// One secret, as one program has it.
pub(super) struct Binding {
    pub name: String,
    /// The server that got the placeholder. `None` for the agent.
    pub holder: Option<String>,
    pub placeholder: String,
    pub hosts: Vec<SecretHost>,
    pub value: Live,
}

/// Who sends a request, and where.
pub(super) struct Sender<'a> {
    pub server: &'a Option<String>,
    pub to: &'a Destination,
    pub tls: bool,
    /// The runner's lease holds, or there is none.
    pub leased: bool,
}

/// Returns the secrets that the request now holds. `bindings` are those of all programs.
pub(super) fn swap<'a>(
    request: &mut Parts,
    sender: &Sender,
    bindings: &'a [Arc<Binding>],
) -> Result<Vec<&'a str>, Refusal> {
    let url = request.uri.path_and_query().map_or("", |url| url.as_str());
    let url = std::borrow::Cow::from(percent_decode_str(url));
    if let Some(binding) = bindings.iter().find(|binding| binding.is_in(&url)) {
        return Err(Refusal::InUrl(binding.name.clone()));
    }
    let target = Target {
        method: request.method.as_str(),
        host: &sender.to.host,
        port: sender.to.port,
        path: request.uri.path(),
        overridden: names_a_method(&url)
            || (request.headers.keys()).any(|name| OVERRIDES.contains(&&*spelling(name))),
    };
    let mut used = Vec::new();
    for (name, value) in &mut request.headers {
        let basic = basic_credentials(value);
        let text = basic.as_deref().unwrap_or(value.as_bytes());
        let mut swapped: Option<(Zeroizing<Vec<u8>>, &str)> = None;
        for binding in bindings.iter().filter(|binding| binding.is_in(text)) {
            binding.permits(name, sender, &target)?;
            let so_far = swapped.as_ref().map_or(text, |(text, _)| text);
            swapped = Some((binding.put_into(so_far), &binding.name));
            if !used.contains(&binding.name.as_str()) {
                used.push(&binding.name);
            }
        }
        let Some((mut text, secret)) = swapped else {
            continue;
        };
        if basic.is_some() {
            text = [
                b"Basic ",
                Zeroizing::new(BASE64_STANDARD.encode(&text)).as_bytes(),
            ]
            .concat()
            .into();
        }
        *value =
            HeaderValue::from_bytes(&text).map_err(|_| Refusal::NotForAHeader(secret.into()))?;
        value.set_sensitive(true);
    }
    Ok(used)
}

/// Whether a decoded URL's query asks for another method: `_method`, which PHP also reads in
/// `.method`, or a verb in `method` or `$httpMethod`.
fn names_a_method(url: &[u8]) -> bool {
    const VERBS: [&str; 6] = ["get", "head", "post", "put", "patch", "delete"];
    let mut pairs = url.split(|byte| b"?&;".contains(byte)).skip(1);
    pairs.any(|pair| {
        let pair = String::from_utf8_lossy(pair).to_ascii_lowercase();
        let (key, value) = pair.split_once('=').unwrap_or_default();
        let padding = [' ', '+'];
        match key.trim_matches(padding) {
            "_method" | ".method" => true,
            "method" | "$httpmethod" => VERBS.contains(&value.trim_matches(padding)),
            _ => false,
        }
    })
}

/// CGI and its heirs read `_` in a header's name as `-`.
fn spelling(name: &HeaderName) -> std::borrow::Cow<'_, str> {
    match name.as_str() {
        name if name.contains('_') => name.replace('_', "-").into(),
        name => name.into(),
    }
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

impl Binding {
    fn is_in(&self, text: &[u8]) -> bool {
        text.len() >= self.placeholder.len()
            && memmem::find(text, self.placeholder.as_bytes()).is_some()
    }

    fn permits(
        &self,
        header: &HeaderName,
        sender: &Sender,
        target: &Target,
    ) -> Result<(), Refusal> {
        let (secret, name) = (|| self.name.clone(), spelling(header));
        if self.holder != *sender.server {
            return Err(Refusal::Foreign(secret()));
        }
        if !sender.leased {
            return Err(Refusal::LeaseEnded(secret()));
        }
        if !sender.tls {
            return Err(Refusal::PlainHttp(secret()));
        }
        if ECHOED.iter().any(|start| name.starts_with(start)) {
            return Err(Refusal::InEchoedHeader(secret(), header.to_string()));
        }
        if self.hosts.iter().any(|entry| target.is_covered_by(entry)) {
            return Ok(());
        }
        let place = match target.port {
            443 => target.host.to_string(),
            _ => sender.to.to_string(),
        };
        // No method or path covers a request that overrides them, or that may climb.
        let narrow = format!("{} {place}{}", target.method, target.path);
        let entry = match narrow.parse::<SecretHost>() {
            Ok(entry) if target.is_covered_by(&entry) => narrow,
            _ => place,
        };
        Err(Refusal::NotCovered {
            secret: secret(),
            entry,
        })
    }

    fn put_into(&self, text: &[u8]) -> Zeroizing<Vec<u8>> {
        let (value, mut pieces, mut done) = (self.value.get(), Vec::new(), 0);
        for at in memmem::find_iter(text, self.placeholder.as_bytes()) {
            pieces.extend([&text[done..at], value.expose().as_bytes()]);
            done = at + self.placeholder.len();
        }
        pieces.push(&text[done..]);
        pieces.concat().into()
    }
}
