//! Hosted servers as an MCP client sees them, and as the server sees mcp-valet.

mod apps;
mod bypass;
mod elicitation;
mod endpoint;
mod gate;
#[cfg(target_os = "linux")]
mod growth;
mod guessing;
mod lazy;
mod limits;
mod modern;
mod noise;
mod remote;
mod scrubbing;
mod sessions;
#[cfg(target_os = "linux")]
mod soak;
mod stdio;
mod streams;
mod supervision;
mod tasks;
mod tolerance;
mod translation;

use serde_json::{Value, json};

use crate::support::http::Response;
use crate::support::{Client, Scratch, Serve, wait_until};

/// An attempt whose server `s` is the test server, which logs what it receives.
struct Hosting {
    serve: Serve,
    scratch: Scratch,
}

/// `toml` goes on in the server's table. Everything is allowed unless it starts with `default`.
fn host(flags: &[&str], toml: &str) -> Hosting {
    host_in(Scratch::new(), flags, toml)
}

fn host_in(scratch: Scratch, flags: &[&str], toml: &str) -> Hosting {
    let args = json!([&["--log", "$WORK/received"], flags].concat());
    let default = match toml.starts_with("default =") {
        true => "",
        false => "default = 'allow'",
    };
    let unattended = !toml.contains("# attended");
    scratch.attempt(&format!(
        "unattended = {unattended}\n[servers.s]\ncommand = '$FIXTURE'\nargs = {args}\n{default}\n{toml}"
    ));
    Hosting {
        serve: scratch.serve(),
        scratch,
    }
}

impl Hosting {
    #[track_caller]
    fn client(&mut self) -> Client {
        self.serve.client("s")
    }

    #[track_caller]
    fn bare_client(&mut self) -> Client {
        self.serve.bare_client("s")
    }

    #[track_caller]
    fn client_with(&mut self, capabilities: Value) -> Client {
        let mut client = self.bare_client();
        client.initialize(capabilities);
        client
    }

    /// The messages with this method that have reached the server so far.
    fn received(&self, method: &str) -> Vec<Value> {
        let mut messages = self.scratch.json_lines("received");
        messages.retain(|message| message["method"] == method);
        messages
    }

    #[track_caller]
    fn wait_for(&self, count: usize, method: &str) -> Vec<Value> {
        wait_until(&format!("the server has {count} of {method}"), || {
            self.received(method).len() >= count
        });
        self.received(method)
    }

    #[track_caller]
    fn wait_for_health(&mut self, started: bool) -> Value {
        self.serve.wait("change of health", |event| {
            event["event"] == "health" && event["tool_servers"][0]["started"] == started
        })
    }

    /// The calls of this tool that have reached the server so far.
    fn calls(&self, tool: &str) -> Vec<Value> {
        let mut calls = self.received("tools/call");
        calls.retain(|call| call["params"]["name"] == tool);
        calls
    }
}

/// Starts a call that the server holds until `key` is released, and returns once it is held.
#[track_caller]
fn hold(client: &mut Client, key: &str) -> Response {
    let mut response = client.begin_call("hold", json!({"key": key})).response();
    response.expect("notifications/progress");
    response
}

#[track_caller]
fn release(client: &mut Client, key: &str) {
    client.text("release", json!({"key": key}));
}

#[track_caller]
fn assert_works(client: &mut Client) {
    assert_eq!(client.text("echo", json!({"text": "works"})), "works");
}

/// A tool call as text, for arguments that `Value` would alter.
fn raw_call(id: &str, tool: &str, arguments: &str) -> String {
    format!(
        r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"{tool}","arguments":{arguments}}}}}"#
    )
}

/// A number from `/proc/<pid>/status`, such as `RssAnon`, in KiB.
#[cfg(target_os = "linux")]
fn memory(serve: &Serve, field: &str) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", serve.pid())).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}
