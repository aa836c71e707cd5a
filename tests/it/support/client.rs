//! An MCP client over Streamable HTTP, of either era.

use std::fmt::Display;

use serde_json::{Value, json};

use super::http::{Connection, Response};

pub const LEGACY: &str = "2025-11-25";
pub const MODERN: &str = "2026-07-28";

pub struct Client {
    pub address: String,
    /// Sent with every request. Change them with [`Client::with`] and [`Client::without`].
    headers: Vec<(String, String)>,
    /// The capabilities of a client of the 2026 era.
    modern: Option<Value>,
    last_id: u64,
    kept: Option<Connection>,
}

/// The copy shares the MCP session, and numbers its requests as the original does.
impl Clone for Client {
    fn clone(&self) -> Self {
        Self {
            address: self.address.clone(),
            headers: self.headers.clone(),
            modern: self.modern.clone(),
            last_id: self.last_id,
            kept: None,
        }
    }
}

impl Client {
    pub fn new(url: &str, bearer: &str) -> Self {
        let address = url.strip_prefix("http://").unwrap();
        let address = address.strip_suffix("/mcp").unwrap();
        let client = Self {
            address: address.to_owned(),
            headers: Vec::new(),
            modern: None,
            last_id: 0,
            kept: None,
        };
        client
            .with("host", address)
            .with("authorization", &format!("Bearer {bearer}"))
            .with("content-type", "application/json")
            .with("accept", "application/json, text/event-stream")
    }

    /// A copy that sends this header, named in lower case.
    pub fn with(&self, name: &str, value: &str) -> Self {
        let mut copy = self.without(name);
        copy.headers.push((name.to_owned(), value.to_owned()));
        copy
    }

    pub fn without(&self, name: &str) -> Self {
        let mut copy = self.clone();
        copy.headers.retain(|(key, _)| key != name);
        copy
    }

    /// A copy that speaks the 2026 era.
    pub fn modern(&self, capabilities: Value) -> Self {
        let mut copy = self.with("mcp-protocol-version", MODERN);
        copy.modern = Some(capabilities);
        copy
    }

    /// Opens an MCP session and returns the result of `initialize`.
    #[track_caller]
    pub fn initialize(&mut self, capabilities: Value) -> Value {
        let params = json!({"protocolVersion": LEGACY, "capabilities": capabilities,
            "clientInfo": {"name": "test", "version": "1"}});
        let mut response = self.begin("initialize", params).response();
        let answer = response.answer();
        let version = answer["result"]["protocolVersion"].as_str();
        let version = version.unwrap_or_else(|| panic!("initialize failed: {answer}"));
        *self = self.with("mcp-protocol-version", version);
        if let Some(session) = response.head.header("mcp-session-id") {
            *self = self.with("mcp-session-id", session);
        }
        self.notify("notifications/initialized", json!({}));
        answer["result"].clone()
    }

    /// The head of a request, such as `POST /mcp`, whose body has this length.
    pub fn head(&self, request: &str, length: usize) -> String {
        let mut head = format!("{request} HTTP/1.1\r\ncontent-length: {length}\r\n");
        for (name, value) in &self.headers {
            head.extend([name, ": ", value, "\r\n"]);
        }
        head + "\r\n"
    }

    /// Sends a request, such as `DELETE /mcp`, on a connection of its own and reads nothing.
    pub fn send(&self, request: &str, body: impl Display) -> Connection {
        let body = body.to_string();
        let mut connection = Connection::open(&self.address);
        connection.write(self.head(request, body.len()) + &body);
        connection
    }

    /// Posts any body as it is.
    #[track_caller]
    pub fn post(&self, body: impl Display) -> Response {
        self.send("POST /mcp", body).response()
    }

    /// Opens the GET stream.
    #[track_caller]
    pub fn listen(&self) -> Response {
        let response = self.send("GET /mcp", "").response();
        assert!(
            response.status == 200 && response.is_sse(),
            "{:?}",
            response.head
        );
        response
    }

    #[track_caller]
    pub fn notify(&self, method: &str, params: Value) {
        let message = json!({"jsonrpc": "2.0", "method": method, "params": params});
        assert_eq!(self.post(message).status, 202);
    }

    /// Answers a request that the server made.
    #[track_caller]
    pub fn respond(&self, request: &Value, result: Value) {
        let message = json!({"jsonrpc": "2.0", "id": request["id"], "result": result});
        assert_eq!(self.post(message).status, 202);
    }

    /// Sends a request under this id and reads nothing.
    pub fn begin_as(&mut self, id: Value, method: &str, mut params: Value) -> Connection {
        let mut sender = None;
        if let Some(capabilities) = &self.modern {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = MODERN.into();
            params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = capabilities.clone();
            let client = self.with("mcp-method", method);
            sender = Some(match params["name"].as_str().or(params["uri"].as_str()) {
                Some(name) => client.with("mcp-name", name),
                None => client,
            });
        }
        let body = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        let body = body.to_string();
        let head = sender
            .as_ref()
            .unwrap_or(self)
            .head("POST /mcp", body.len());
        let mut connection = (self.kept.take()).unwrap_or_else(|| Connection::open(&self.address));
        connection.write(head + &body);
        connection
    }

    /// Sends a request under the next id and reads nothing.
    pub fn begin(&mut self, method: &str, params: Value) -> Connection {
        self.last_id += 1;
        self.begin_as(self.last_id.into(), method, params)
    }

    /// Sends a tool call with the progress token `"p"` and reads nothing.
    pub fn begin_call(&mut self, tool: &str, arguments: Value) -> Connection {
        let params = json!({"name": tool, "arguments": arguments, "_meta": {"progressToken": "p"}});
        self.begin("tools/call", params)
    }

    /// The id of the newest request.
    pub fn last_id(&self) -> u64 {
        self.last_id
    }

    /// Returns the whole JSON-RPC response.
    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let mut response = self.begin(method, params).response();
        let answer = response.answer();
        assert_eq!(answer["id"], self.last_id, "{answer}");
        if response.status == 200 {
            self.kept = Some(response.into_connection());
        }
        answer
    }

    /// Returns the whole JSON-RPC response.
    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        self.request("tools/call", json!({"name": tool, "arguments": arguments}))
    }

    /// The text of a call that must succeed.
    #[track_caller]
    pub fn text(&mut self, tool: &str, arguments: Value) -> String {
        let answer = self.call(tool, arguments);
        let succeeded = answer["result"].is_object() && answer["result"]["isError"] != true;
        assert!(succeeded, "{tool} failed: {answer}");
        text_of(&answer).to_owned()
    }

    /// The text of a call that must give a result with `isError`.
    #[track_caller]
    pub fn refusal(&mut self, tool: &str, arguments: Value) -> String {
        let answer = self.call(tool, arguments);
        assert_eq!(answer["result"]["isError"], true, "{answer}");
        text_of(&answer).to_owned()
    }

    /// The message of a call that must give a JSON-RPC error.
    #[track_caller]
    pub fn error(&mut self, tool: &str, arguments: Value) -> String {
        let answer = self.call(tool, arguments);
        assert!(answer["error"].is_object(), "{answer}");
        text_of(&answer).to_owned()
    }

    /// The names in `tools/list`.
    #[track_caller]
    pub fn tools(&mut self) -> Vec<String> {
        let answer = self.request("tools/list", json!({}));
        let tools = answer["result"]["tools"].as_array();
        (tools
            .unwrap_or_else(|| panic!("no tools in {answer}"))
            .iter())
        .map(|tool| tool["name"].as_str().unwrap().to_owned())
        .collect()
    }
}

/// A response's first text block, or its error's message.
#[track_caller]
pub fn text_of(answer: &Value) -> &str {
    (answer["result"]["content"][0]["text"].as_str())
        .or(answer["error"]["message"].as_str())
        .unwrap_or_else(|| panic!("no text in {answer}"))
}
