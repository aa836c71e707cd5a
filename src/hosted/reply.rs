//! The messages that we write ourselves, and a reply on its way to a client.

use bytes::Bytes;
use hyper::StatusCode;

use super::failure::{Cause, Failure, code};
use super::link::Era;
use crate::wire::{Json, Message, quote};

/// Below this size one copy is cheaper than three writes.
const COPY_UP_TO: usize = 16 << 10;

pub(super) struct Reply {
    /// The message, in pieces so that a large one is not copied.
    pub parts: Vec<Bytes>,
    /// Used if the response has not turned into a stream.
    pub status: StatusCode,
    /// The session that this reply opens.
    pub session: Option<String>,
}

impl Reply {
    pub(super) fn new(message: Bytes) -> Self {
        Self {
            parts: vec![message],
            status: StatusCode::OK,
            session: None,
        }
    }

    /// A server's response, under the client's id.
    pub(super) fn relay(response: &Message, id: Json<'_>, era: Era) -> Self {
        let parts = if response.bytes().len() <= COPY_UP_TO {
            vec![response.replacing([(response.id(), id.raw())])]
        } else {
            let (before, after) = response.around_id();
            vec![before, Bytes::copy_from_slice(id.raw()), after]
        };
        let code = std::str::from_utf8(response.error().get("code").raw()).unwrap_or_default();
        Self {
            parts,
            status: status(code.parse().unwrap_or_default(), era),
            session: None,
        }
    }

    pub(super) fn error(id: Json<'_>, code: i32, text: &str, era: Era) -> Self {
        Self {
            status: status(code, era),
            ..Self::new(error(id, code, text))
        }
    }

    /// For a request that is wrong whatever the era.
    pub(super) fn bad_request(id: Json<'_>, code: i32, text: &str) -> Self {
        Self {
            status: StatusCode::BAD_REQUEST,
            ..Self::new(error(id, code, text))
        }
    }

    pub(super) fn failure(id: Json<'_>, failure: &Failure, slug: &str) -> Self {
        Self::new(error(id, failure.code(), &failure.text(slug)))
    }

    /// A tool's failure, which clients show to the model.
    pub(super) fn tool_error(id: Json<'_>, text: &str, era: Era) -> Self {
        let kind = if era == Era::Modern {
            r#""resultType":"complete","#
        } else {
            ""
        };
        let content = format!(r#""content":[{{"type":"text","text":{}}}]"#, quote(text));
        Self::new(result(
            id,
            format!(r#"{{{kind}{content},"isError":true}}"#).as_bytes(),
        ))
    }

    pub(super) fn len(&self) -> usize {
        self.parts.iter().map(Bytes::len).sum()
    }
}

/// The 2026 transport gives some errors an HTTP status. In 2025 a 404 would end the session.
fn status(code: i32, era: Era) -> StatusCode {
    match code {
        _ if era == Era::Legacy => StatusCode::OK,
        code::NO_SUCH_METHOD => StatusCode::NOT_FOUND,
        code::HEADER_MISMATCH | code::MISSING_CAPABILITY | code::UNSUPPORTED_VERSION => {
            StatusCode::BAD_REQUEST
        }
        _ => StatusCode::OK,
    }
}

pub(super) fn result(id: Json<'_>, result: &[u8]) -> Bytes {
    [
        br#"{"jsonrpc":"2.0","id":"#,
        id.raw(),
        br#","result":"#,
        result,
        b"}",
    ]
    .concat()
    .into()
}

pub(super) fn error(id: Json<'_>, code: i32, text: &str) -> Bytes {
    let id = if id.exists() { id.raw() } else { b"null" };
    let error = format!(r#","error":{{"code":{code},"message":{}}}}}"#, quote(text));
    [br#"{"jsonrpc":"2.0","id":"#, id, error.as_bytes()]
        .concat()
        .into()
}

pub(super) fn notification(method: &str, params: &[u8]) -> Bytes {
    let head = format!(r#"{{"jsonrpc":"2.0","method":{},"params":"#, quote(method));
    [head.as_bytes(), params, b"}"].concat().into()
}

/// `reason` is a JSON string.
pub(super) fn cancelled(id: u64, reason: &[u8]) -> Bytes {
    let params = [
        format!(r#"{{"requestId":{id},"reason":"#).as_bytes(),
        reason,
        b"}",
    ]
    .concat();
    notification("notifications/cancelled", &params)
}

/// A request of our own. It gets its id when it is sent.
pub(super) fn request(method: &str, params: &serde_json::Value) -> Result<Message, Failure> {
    let request =
        serde_json::json!({"jsonrpc": "2.0", "id": 0, "method": method, "params": params});
    Ok(Message::from_server(
        request.to_string().into(),
        usize::MAX,
    )?)
}

impl From<crate::wire::Invalid> for Failure {
    fn from(invalid: crate::wire::Invalid) -> Self {
        Self::after_sending(
            Cause::BadReply,
            format!("has a message that cannot be passed on: {invalid}"),
        )
    }
}
