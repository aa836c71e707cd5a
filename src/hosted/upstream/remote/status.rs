//! What an HTTP status other than success means.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::StatusCode;
use hyper::header::{LOCATION, RETRY_AFTER};

use super::error::Error;
use super::receive;
use super::server::RemoteServer;
use crate::net::Response;
use crate::wire::{Kind, Message};

const BODY_BYTES: usize = 1 << 20;
const BODY_TIME: Duration = Duration::from_secs(10);
/// The server's words are quoted whole or not at all: a cut could hide a secret from the scrubber.
const QUOTE_BYTES: usize = 400;

/// `Ok` if the body was the JSON-RPC response to the request `id`, and the inbox has it.
pub(super) async fn read(
    server: &Arc<RemoteServer>,
    mut response: Response,
    id: Option<u64>,
) -> Result<(), Error> {
    let body = receive::body(
        server,
        &mut response,
        BODY_BYTES.min(server.context.limits.reply_bytes),
    );
    let (body, lease) = match tokio::time::timeout(BODY_TIME, body).await {
        Ok(Ok(body)) => body,
        _ => (Bytes::new(), server.context.budget.lease()),
    };
    let work = move |server: &RemoteServer, body| interpret(server, &response, body, id);
    receive::process(server, body, lease, work).await
}

fn interpret(
    server: &RemoteServer,
    response: &Response,
    body: Bytes,
    id: Option<u64>,
) -> Result<(), Error> {
    let (status, said) = (response.status(), quote(&body));
    let header = |name| quote(response.headers().get(name)?.as_bytes());
    let message = Message::from_server(body.clone(), server.context.limits.nesting).ok();
    let answer = message
        .filter(|message| message.kind() == Kind::Response)
        .zip(id);
    let ran = answer
        .as_ref()
        .is_some_and(|(answer, id)| shows_it_ran(answer, *id));
    if server.has_session() && means_expired(status, &body) && !ran {
        return Err(Error::Expired);
    }
    if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
        let secrets = server.settings.secret_names.clone();
        return Err(Error::Unauthorized {
            status,
            secrets,
            said,
        });
    }
    if status.is_redirection() {
        let location = header(LOCATION);
        return Err(Error::Redirect { status, location });
    }
    let Some(answer) = answer.and_then(|(answer, id)| addressed(answer, status, id)) else {
        let retry_after = header(RETRY_AFTER);
        return Err(Error::Status {
            status,
            said,
            retry_after,
        });
    };
    server.inbox.message(answer, id);
    Ok(())
}

/// The specification says 404. Servers copied from the TypeScript SDK's examples say 400.
fn means_expired(status: StatusCode, body: &[u8]) -> bool {
    let says = |words: &[u8]| memchr::memmem::find(body, words).is_some();
    status == StatusCode::NOT_FOUND
        || status == StatusCode::BAD_REQUEST
            && (says(b"No valid session ID") || says(b"Server not initialized"))
}

/// Some servers give a call's own failure the status 404, and such a call must not be sent again.
fn shows_it_ran(answer: &Message, id: u64) -> bool {
    let said = answer.error().get("message").string().unwrap_or_default();
    let said = said.to_ascii_lowercase();
    answer.id().integer() == Some(id)
        && !said.contains("session")
        && !said.contains("not initialized")
}

/// A server that turns a request away before reading it cannot give its error the right id.
fn addressed(answer: Message, status: StatusCode, id: u64) -> Option<Message> {
    if answer.id().integer() == Some(id) {
        Some(answer)
    } else if status.is_client_error() && answer.error().exists() {
        answer.with(&["id"], id.to_string().as_bytes()).ok()
    } else {
        None
    }
}

fn quote(bytes: &[u8]) -> Option<String> {
    let text = str::from_utf8(bytes).ok()?.trim();
    let fit = (1..=QUOTE_BYTES).contains(&text.len()) && !text.starts_with('<');
    fit.then(|| text.to_owned())
}
