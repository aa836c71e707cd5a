//! As much of MCP as a server with a fixed set of tools needs.

use std::fmt::Display;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::hosted::Responder;

pub(super) trait Tools: Send + Sync {
    const NAME: &str;

    fn instructions(&self) -> String;

    fn definitions(&self) -> Vec<Value>;

    /// `None` if there is no such tool.
    fn call(&self, tool: &str, arguments: Value) -> Option<Result<Value, ToolError>>;
}

/// Why a call did nothing. Scripts rely on `code`; the message is for the model.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct ToolError {
    code: &'static str,
    message: String,
}

impl ToolError {
    pub(super) fn new(code: &'static str, message: impl Display) -> Self {
        Self {
            code,
            message: message.to_string(),
        }
    }

    pub(super) fn invalid(message: impl Display) -> Self {
        Self::new("invalid_argument", message)
    }

    /// Refuses text of more than `most` characters.
    pub(super) fn if_longer(name: &str, text: &str, most: usize) -> Result<(), Self> {
        match text.chars().count() {
            count if count > most => Err(Self::new(
                "too_large",
                format!("`{name}` has {count} characters, and the limit is {most}; shorten it"),
            )),
            _ => Ok(()),
        }
    }
}

/// Reads a tool's arguments and runs it.
pub(super) fn run<A: DeserializeOwned>(
    mut arguments: Value,
    tool: impl FnOnce(A) -> Result<Value, ToolError>,
) -> Result<Value, ToolError> {
    // Some models write null for every argument that they mean to leave out.
    if let Some(members) = arguments.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    tool(serde_path_to_error::deserialize(arguments).map_err(ToolError::invalid)?)
}

/// What a tool does to its store, for the annotations.
#[derive(PartialEq)]
pub(super) enum Effect {
    Reads,
    Adds,
    Overwrites,
}

/// The schema of a string of at most `most` characters.
pub(super) fn text(most: usize) -> Value {
    json!({ "type": "string", "maxLength": most })
}

pub(super) fn definition(
    name: &str,
    effect: Effect,
    description: &str,
    properties: Value,
    required: &[&str],
) -> Value {
    json!({
        "name": name,
        "description": description,
        "inputSchema": {
            "type": "object",
            "properties": properties,
            "required": required,
            "additionalProperties": false,
        },
        "annotations": {
            "readOnlyHint": effect == Effect::Reads,
            "destructiveHint": effect == Effect::Overwrites,
            "openWorldHint": false,
        },
    })
}

pub(super) struct Server<T>(pub T);

type RpcError = (i32, String);

impl<T: Tools> Responder for Server<T> {
    fn respond(&self, message: &[u8]) -> Option<Vec<u8>> {
        // The parameters are read apart, so that a request with unreadable ones is still answered.
        #[derive(Deserialize)]
        struct Request<'a> {
            id: Value,
            method: String,
            #[serde(borrow)]
            params: Option<&'a serde_json::value::RawValue>,
        }
        let Request { id, method, params } = serde_json::from_slice(message).ok()?;
        let answer = serde_json::from_str(params.map_or("{}", |params| params.get()))
            .map_err(|error| (-32602, format!("The call did not run: {error}.")))
            .and_then(|params| self.answer(&method, params));
        let response = match answer {
            Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
            Err((code, message)) => {
                json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } })
            }
        };
        Some(response.to_string().into_bytes())
    }
}

impl<T: Tools> Server<T> {
    fn answer(&self, method: &str, mut params: Value) -> Result<Value, RpcError> {
        match method {
            // Only mcp-valet itself asks. It agrees on a version with each client.
            "initialize" => Ok(json!({
                "protocolVersion": params["protocolVersion"],
                "capabilities": { "tools": {} },
                "serverInfo": { "name": T::NAME, "version": env!("CARGO_PKG_VERSION") },
                "instructions": self.0.instructions(),
            })),
            "ping" => Ok(json!({})),
            "tools/list" => Ok(json!({ "tools": self.0.definitions() })),
            "tools/call" => {
                let arguments = params.get_mut("arguments").map(Value::take);
                let arguments = arguments
                    .filter(|given| !given.is_null())
                    .unwrap_or(json!({}));
                let tool = params["name"].as_str().unwrap_or_default();
                let result = self.0.call(tool, arguments).map(tool_result);
                result.ok_or_else(|| (-32602, format!("{} has no such tool.", T::NAME)))
            }
            _ => Err((-32601, format!("{} has only tools.", T::NAME))),
        }
    }
}

fn tool_result(result: Result<Value, ToolError>) -> Value {
    let content = |text: String| json!([{ "type": "text", "text": text }]);
    match result {
        Ok(value) => json!({ "content": content(value.to_string()) }),
        // Some clients show the text with no sign that it is an error.
        Err(ToolError { code, message }) => json!({
            "content": content(format!("Error {code}: {message}. Nothing was changed.")),
            "structuredContent": { "code": code, "message": message },
            "isError": true,
        }),
    }
}
