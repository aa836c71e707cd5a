//! What goes to a client. A message is either scrubbed or, in this file alone, of our own words.

use bytes::Bytes;
use serde_json::{Value, json};

use super::context::Context;
use super::failure::{Cause, Class, Failure};
use crate::audit::Outcome;
use crate::scrub::Scrubbed;
use crate::wire::rpc::{self, code};
use crate::wire::{Era, Field, Json, Message, quote};

/// Below this size one copy is cheaper than three writes.
const COPY_UP_TO: usize = 16 << 10;

/// The response that ends a client's request.
pub(crate) struct Reply {
    /// In pieces, so that a large message is not copied.
    pub parts: Scrubbed<Vec<Bytes>>,
    pub status: Status,
    pub outcome: Outcome,
    /// The session that this reply opens.
    pub session: Option<String>,
    /// The call goes on as a task, so more of its progress may come.
    pub is_task: bool,
}

/// For a transport that says more than the message does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Ok,
    BadRequest,
    NoSuchMethod,
}

impl Status {
    /// Only the modern era marks errors. A legacy client takes HTTP 404 for the end of its session.
    fn of(code: i32, era: Era) -> Self {
        match code {
            _ if era == Era::Legacy => Self::Ok,
            code::NO_SUCH_METHOD => Self::NoSuchMethod,
            code::HEADER_MISMATCH | code::MISSING_CAPABILITY | code::UNSUPPORTED_VERSION => {
                Self::BadRequest
            }
            _ => Self::Ok,
        }
    }
}

impl Reply {
    fn new(parts: Scrubbed<Vec<Bytes>>, status: Status, outcome: Outcome) -> Self {
        Self {
            parts,
            status,
            outcome,
            session: None,
            is_task: false,
        }
    }

    fn own(message: Bytes, status: Status, outcome: Outcome) -> Self {
        Self::new(Scrubbed::own_words(vec![message]), status, outcome)
    }

    /// A server's response, under the client's id.
    pub(crate) fn relay(response: Scrubbed<Message>, id: Json<'_>, era: Era) -> Self {
        let (status, outcome) = if response.error().exists() {
            (Status::of(rpc::error_code(&response), era), Outcome::Error)
        } else if response.field(Field::IsError).is_true() {
            (Status::Ok, Outcome::ToolError)
        } else {
            (Status::Ok, Outcome::Ok)
        };
        let parts = response.map(|response| {
            if response.bytes().len() <= COPY_UP_TO {
                return vec![response.replacing([(response.id(), id.raw())])];
            }
            let (before, after) = response.around_id();
            vec![before, Bytes::copy_from_slice(id.raw()), after]
        });
        Self::new(parts, status, outcome)
    }

    /// A built-in server's error, which quotes the request and nothing that is stored.
    pub(crate) fn built_in_error(response: Message, id: Json<'_>, era: Era) -> Self {
        Self::relay(Scrubbed::own_words(response), id, era)
    }

    pub(crate) fn failure(context: &Context, id: Json<'_>, failure: &Failure) -> Self {
        let (code, outcome) = match failure.cause.class() {
            _ if matches!(failure.cause, Cause::Ended) => (code::SERVER_DOWN, Outcome::Cancelled),
            Class::Down => (code::SERVER_DOWN, Outcome::ServerDown),
            Class::Timeout => (code::TIMEOUT, Outcome::Timeout),
            Class::Limit => (code::LIMIT, Outcome::Error),
            Class::BadReply => (code::BAD_REPLY, Outcome::Error),
        };
        let text = format!("Error: the MCP server \"{}\" {failure}", context.slug);
        let parts = (context.scrubber.scrub(text)).map(|text| vec![rpc::error(id, code, &text)]);
        Self::new(parts, Status::Ok, outcome)
    }

    pub(crate) fn result(id: Json<'_>, result: &'static str) -> Self {
        Self::own(rpc::result(id, result.as_bytes()), Status::Ok, Outcome::Ok)
    }

    /// `text`, here and below, may quote the client but never a server.
    pub(crate) fn error(id: Json<'_>, code: i32, text: &str, era: Era) -> Self {
        Self::own(
            rpc::error(id, code, text),
            Status::of(code, era),
            Outcome::Error,
        )
    }

    /// For a request that is wrong whatever the era.
    pub(crate) fn bad_request(id: Json<'_>, code: i32, text: &str, data: Option<Value>) -> Self {
        let mut error = rpc::error(id, code, text);
        if let Some(data) = data {
            let data = data.to_string();
            error = Json::new(&error)
                .with(&["error", "data"], data.as_bytes())
                .into();
        }
        Self::own(error, Status::BadRequest, Outcome::Error)
    }

    /// A tool's failure, which clients show to the model.
    pub(crate) fn tool_error(id: Json<'_>, text: &str, era: Era) -> Self {
        let kind = match era {
            Era::Legacy => "",
            Era::Modern => r#""resultType":"complete","#,
        };
        let content = format!(r#""content":[{{"type":"text","text":{}}}]"#, quote(text));
        let result = format!(r#"{{{kind}{content},"isError":true}}"#);
        Self::own(
            rpc::result(id, result.as_bytes()),
            Status::Ok,
            Outcome::ToolError,
        )
    }

    pub(crate) fn cancelled(id: Json<'_>) -> Self {
        let text = "Error: the call was cancelled. It may have run.";
        Self::own(
            rpc::error(id, code::CANCELLED, text),
            Status::Ok,
            Outcome::Cancelled,
        )
    }

    /// Ends a stream that answers no request.
    pub(crate) fn nothing() -> Self {
        Self::new(
            Scrubbed::own_words(Vec::new()),
            Status::Ok,
            Outcome::Cancelled,
        )
    }

    pub(crate) fn len(&self) -> usize {
        self.parts.iter().map(Bytes::len).sum()
    }
}

/// A notification of our own. `params` may quote the client but never a server.
pub(crate) fn notification(method: &'static str, params: &[u8]) -> Scrubbed<Bytes> {
    Scrubbed::own_words(rpc::notification(method, params))
}

/// Our own request for a form with one switch, `allow`. Some clients accept an empty form unasked.
pub(crate) fn question(id: &str, text: Scrubbed<String>) -> Scrubbed<Vec<Bytes>> {
    let switch = json!({"type": "boolean", "title": "Allow", "default": false});
    let form = json!({"type": "object", "properties": {"allow": switch}, "required": ["allow"]});
    text.map(|text| {
        let params = json!({"message": text, "requestedSchema": form});
        let request =
            json!({"jsonrpc": "2.0", "id": id, "method": "elicitation/create", "params": params});
        vec![request.to_string().into()]
    })
}

/// Tells a client that the server's request, which it knows as `id`, needs no answer.
pub(crate) fn withdrawal(id: u64) -> Scrubbed<Bytes> {
    Scrubbed::own_words(rpc::cancelled(id, "the server no longer waits for it"))
}
