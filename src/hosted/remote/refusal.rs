//! What an HTTP status other than success means.

use std::time::Duration;

use hyper::StatusCode;
use hyper::header::{HeaderValue, LOCATION, RETRY_AFTER};

use super::pool::Reply;
use super::session::Session;
use crate::hosted::failure::{Cause, Failure};
use crate::wire::{Kind, Message};

const BODY_BYTES: usize = 1 << 20;
const BODY_TIME: Duration = Duration::from_secs(10);
/// The server's words are quoted whole or not at all: a cut could hide a secret from the scrubber.
const QUOTE_BYTES: usize = 400;

pub(super) enum Refusal {
    /// The server does not know the session, so nothing ran.
    Expired,
    /// The body is the JSON-RPC response.
    Answer(Message),
    Failed(Failure),
}

/// `id` is that of the request, if the message was one.
pub(super) async fn read(session: &Session, reply: Reply<'_>, id: Option<u64>) -> Refusal {
    let status = reply.status();
    let quoted = |name| {
        reply
            .headers()
            .get(name)
            .map(HeaderValue::as_bytes)
            .and_then(quote)
    };
    let (location, retry_after) = (quoted(LOCATION), quoted(RETRY_AFTER));
    let body = reply.body(session, BODY_BYTES.min(session.limits.reply_bytes));
    let body = match tokio::time::timeout(BODY_TIME, body).await {
        Ok(Ok(Some(body))) => body,
        _ => Default::default(),
    };
    if session.has_id() && means_expired(status, &body) && !shows_it_ran(session, &body, id) {
        return Refusal::Expired;
    }
    let said = quote(&body).map_or_else(String::new, |body| format!(": {body}"));
    let what = match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            format!(
                "{} (HTTP {status}){said}",
                credentials(&session.secret_names())
            )
        }
        _ if status.is_redirection() => format!(
            "redirects to {} (HTTP {status}). No redirect is followed, since the secret would go \
             along: if that address is right, make it the `url`",
            location.as_deref().unwrap_or("another address")
        ),
        _ => match id.and_then(|id| answer(session, status, body, id)) {
            Some(answer) => return Refusal::Answer(answer),
            None => format!(
                "answered HTTP {status}{said}{}",
                advice(status, retry_after)
            ),
        },
    };
    // 302 and 303 are how a server points to the result of what it has done.
    let turned_away = status.is_client_error() || matches!(status.as_u16(), 301 | 307 | 308);
    Refusal::Failed(match turned_away {
        true => Failure::before_running(Cause::Down, what),
        false => Failure::after_sending(Cause::Down, what),
    })
}

/// The specification says 404. Servers copied from the TypeScript SDK's examples say 400.
fn means_expired(status: StatusCode, body: &[u8]) -> bool {
    let says = |words: &[u8]| memchr::memmem::find(body, words).is_some();
    status == StatusCode::NOT_FOUND
        || status == StatusCode::BAD_REQUEST
            && (says(b"No valid session ID") || says(b"Server not initialized"))
}

/// Some servers give a call's own failure the status 404, and such a call must not be sent again.
fn shows_it_ran(session: &Session, body: &bytes::Bytes, id: Option<u64>) -> bool {
    Message::from_server(body.clone(), session.limits.nesting).is_ok_and(|message| {
        let said = message.error().get("message").string().unwrap_or_default();
        let said = said.to_ascii_lowercase();
        message.kind() == Kind::Response
            && id.is_some_and(|id| message.id().integer() == Some(id))
            && !said.contains("session")
            && !said.contains("not initialized")
    })
}

fn credentials(names: &[String]) -> String {
    let listed = names
        .iter()
        .map(|name| format!("\"{name}\""))
        .collect::<Vec<_>>()
        .join(", ");
    match names {
        [] => "wants credentials, and its `headers` hold no secret".into(),
        [_] => format!("refused the secret {listed}"),
        _ => format!("refused one of the secrets {listed}"),
    }
}

fn advice(status: StatusCode, retry_after: Option<String>) -> String {
    match (status, retry_after) {
        (StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED, _) => {
            ". Check that `url` is its Streamable HTTP endpoint; the older HTTP+SSE transport \
             is not supported"
                .into()
        }
        (_, Some(after)) => format!(" (Retry-After: {after})"),
        (_, None) => String::new(),
    }
}

/// A server that turns a request away before reading it cannot give its error the right id.
fn answer(session: &Session, status: StatusCode, body: bytes::Bytes, id: u64) -> Option<Message> {
    let message = Message::from_server(body, session.limits.nesting).ok()?;
    match message.kind() {
        Kind::Response if message.id().integer() == Some(id) => Some(message),
        Kind::Response if status.is_client_error() && message.error().exists() => {
            message.with(&["id"], id.to_string().as_bytes()).ok()
        }
        _ => None,
    }
}

fn quote(bytes: &[u8]) -> Option<String> {
    let text = str::from_utf8(bytes).ok()?.trim();
    let fit = (1..=QUOTE_BYTES).contains(&text.len()) && !text.starts_with('<');
    fit.then(|| text.to_owned())
}
