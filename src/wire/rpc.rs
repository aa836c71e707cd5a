//! The JSON-RPC messages that we write ourselves.

use bytes::Bytes;
use serde_json::{Value, json};

use super::envelope::{Field, Invalid, Message};
use super::json::{Json, quote};
use super::method::Method;

/// Error codes. Ours are outside the range that JSON-RPC and MCP reserve.
pub(crate) mod code {
    pub const PARSE: i32 = -32700;
    pub const INVALID_REQUEST: i32 = -32600;
    pub const NO_SUCH_METHOD: i32 = -32601;
    pub const INVALID_PARAMS: i32 = -32602;
    pub const INTERNAL: i32 = -32603;
    pub const HEADER_MISMATCH: i32 = -32020;
    pub const MISSING_CAPABILITY: i32 = -32021;
    pub const UNSUPPORTED_VERSION: i32 = -32022;
    pub const SERVER_DOWN: i32 = -31001;
    pub const TIMEOUT: i32 = -31002;
    pub const REFUSED: i32 = -31003;
    pub const LIMIT: i32 = -31004;
    pub const BAD_REPLY: i32 = -31005;
    pub const CANCELLED: i32 = -31006;
}

const HEAD: &[u8] = br#"{"jsonrpc":"2.0","id":"#;

pub(crate) fn result(id: Json<'_>, result: &[u8]) -> Bytes {
    let parts = [HEAD, id.raw(), br#","result":"#, result, b"}"];
    parts.concat().into()
}

pub(crate) fn error(id: Json<'_>, code: i32, text: &str) -> Bytes {
    let id = if id.exists() { id.raw() } else { b"null" };
    let error = format!(r#","error":{{"code":{code},"message":{}}}}}"#, quote(text));
    [HEAD, id, error.as_bytes()].concat().into()
}

pub(crate) fn notification(method: &str, params: &[u8]) -> Bytes {
    let head = format!(r#"{{"jsonrpc":"2.0","method":{},"params":"#, quote(method));
    [head.as_bytes(), params, b"}"].concat().into()
}

pub(crate) fn cancelled(id: u64, reason: &str) -> Bytes {
    let params = json!({"requestId": id, "reason": reason}).to_string();
    notification(Method::Cancelled.name(), params.as_bytes())
}

/// It gets its id when it is sent.
pub(crate) fn request(method: &str, params: &Value) -> Result<Message, Invalid> {
    let request = json!({"jsonrpc": "2.0", "id": 0, "method": method, "params": params});
    parse(request.to_string().into())
}

pub(crate) fn parse(own: Bytes) -> Result<Message, Invalid> {
    Message::from_server(own, usize::MAX)
}

/// The code of a response's error, or 0.
pub(crate) fn error_code(response: &Message) -> i32 {
    serde_json::from_slice(response.error().get("code").raw()).unwrap_or_default()
}

/// The task that a response to `tools/call` starts, in either era.
pub(crate) fn task_id(response: &Message) -> Option<String> {
    let task = match response.field(Field::ResultType) {
        kind if kind.is("task") => response.result(),
        kind if kind.exists() => return None,
        _ => response.field(Field::Task),
    };
    task.get("taskId").string().map(String::from)
}
