//! What goes to a client. A message is either scrubbed or, in this file alone, of our own words.

use bytes::Bytes;
use serde_json::Value;

use super::context::Context;
use super::failure::{Cause, Class, Failure};
use super::relayed::Relayed;
use crate::audit::Outcome;
use crate::wire::era::SUBSCRIPTION_KEY;
use crate::wire::rpc::{self, code};
use crate::wire::{Era, Field, Json, Message, Method, quote};

/// Below this size one copy is cheaper than three writes.
const COPY_UP_TO: usize = 16 << 10;

/// One message for a client. It is in pieces, so that a large one is not copied.
#[derive(Clone)]
pub(crate) struct Outbound(Vec<Bytes>);

impl Outbound {
    pub(crate) fn of(message: &Relayed) -> Self {
        Self(vec![message.bytes().clone()])
    }

    /// The message with `ours`, which is one of its ids, replaced by the id that the client knows.
    pub(crate) fn relabelled(message: &Relayed, ours: Json<'_>, id: Json<'_>) -> Self {
        Self(vec![message.replacing([(ours, id.raw())])])
    }

    /// A copy that holds no share of the budget.
    pub(crate) fn detached(&self) -> Self {
        Self(vec![self.0.concat().into()])
    }

    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(Bytes::len).sum()
    }

    pub(crate) fn into_parts(self) -> Vec<Bytes> {
        self.0
    }
}

/// The response that ends a client's request.
pub(crate) struct Reply {
    pub message: Outbound,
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
    fn new(parts: Vec<Bytes>, status: Status, outcome: Outcome) -> Self {
        Self {
            message: Outbound(parts),
            status,
            outcome,
            session: None,
            is_task: false,
        }
    }

    fn own(message: Bytes, status: Status, outcome: Outcome) -> Self {
        Self::new(vec![message], status, outcome)
    }

    /// A server's response, under the client's id.
    pub(crate) fn relay(response: &Relayed, id: Json<'_>, era: Era) -> Self {
        Self::under_id(response, id, era)
    }

    /// The response that ends a modern subscription, which may name the request a second time.
    pub(crate) fn end_of_subscription(response: &Relayed, id: Json<'_>) -> Self {
        let ours = [
            response.id(),
            response.field(Field::Meta).get(SUBSCRIPTION_KEY),
        ];
        let message = response.replacing(ours.map(|part| (part, id.raw())));
        Self {
            message: Outbound(vec![message]),
            ..Self::relay(response, id, Era::Modern)
        }
    }

    /// A built-in server's error, which quotes the request and nothing that is stored.
    pub(crate) fn built_in_error(response: &Message, id: Json<'_>, era: Era) -> Self {
        Self::under_id(response, id, era)
    }

    fn under_id(response: &Message, id: Json<'_>, era: Era) -> Self {
        let (status, outcome) = if response.error().exists() {
            (Status::of(rpc::error_code(response), era), Outcome::Error)
        } else if response.field(Field::IsError).is_true() {
            (Status::Ok, Outcome::ToolError)
        } else {
            (Status::Ok, Outcome::Ok)
        };
        let parts = if response.bytes().len() <= COPY_UP_TO {
            vec![response.replacing([(response.id(), id.raw())])]
        } else {
            let (before, after) = response.around_id();
            vec![before, Bytes::copy_from_slice(id.raw()), after]
        };
        Self::new(parts, status, outcome)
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
        let error = rpc::error(id, code, &context.scrubber.scrub(text));
        Self::own(error, Status::Ok, outcome)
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
        Self::new(Vec::new(), Status::Ok, Outcome::Cancelled)
    }

    pub(crate) fn len(&self) -> usize {
        self.message.len()
    }
}

/// A notification of our own. `params` may quote the client but never a server.
pub(crate) fn notification(method: Method, params: &[u8]) -> Outbound {
    Outbound(vec![rpc::notification(method.name(), params)])
}

/// Tells a client that the server's request, which it knows as `id`, needs no answer.
pub(crate) fn withdrawal(id: u64) -> Outbound {
    Outbound(vec![rpc::cancelled(
        id,
        "the server no longer waits for it",
    )])
}
