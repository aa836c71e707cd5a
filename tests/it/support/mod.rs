//! What the tests share: a scratch folder, the real binary, a `serve` driver and an MCP client.
//!
//! ```ignore
//! let scratch = Scratch::new();
//! scratch.attempt("[servers.s]\ncommand = '$FIXTURE'\ndefault = 'allow'");
//! let mut serve = scratch.serve();
//! let mut client = serve.client("s");
//! assert_eq!(client.text("echo", json!({"text": "hi"})), "hi");
//! ```

pub mod client;
#[cfg(target_os = "linux")]
pub mod hosts;
pub mod http;
pub mod scratch;
pub mod serve;
mod signals;
pub mod upstream;

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub use client::{Client, text_of};
pub use scratch::{Ran, Scratch};
pub use serve::Serve;

/// How long any wait may take. Only a guard against hangs: no test should come near it.
pub const PATIENCE: Duration = Duration::from_secs(90);

pub const BINARY: &str = env!("CARGO_BIN_EXE_mcp-valet");

/// The path of the test server, whose flags and tools `fixtures/server` lists.
pub fn fixture() -> String {
    let path = PathBuf::from(BINARY).with_file_name("examples/fixture");
    assert!(
        path.exists(),
        "{} is missing: run `cargo build --examples`",
        path.display()
    );
    path.to_str().unwrap().to_owned()
}

/// Says that this machine cannot run the test, which should then return. Under CI it fails.
pub fn cannot_run(reason: &str) {
    assert!(
        std::env::var_os("CI").is_none(),
        "this test must run in CI, and cannot: {reason}"
    );
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    // Not `eprintln!`, which the harness hides when a test passes.
    let _ = writeln!(std::io::stderr(), "{test} did not run: {reason}");
}

/// Polls for something that sends no event, such as a file or a process's end.
#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !done() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Like `assert!(text.contains(part))`, but shows the text.
#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// A snapshot in which each of these servers has these verbs.
pub fn snapshot(servers: &[(&str, Value)]) -> Value {
    let entry = |(slug, verbs): &(&str, Value)| json!({"resource_type": format!("mcp:{slug}"), "selector": "*", "verbs": verbs});
    let resource = |(slug, _): &(&str, Value)| json!({"resource_type": format!("mcp:{slug}"), "selector": slug, "in_contract_scope": true});
    let grant = json!({"entries": servers.iter().map(entry).collect::<Vec<_>>()});
    json!({"dispatchable": true, "root_grant": grant, "agent_grant": grant, "persona_allow_list": grant,
        "resources": servers.iter().map(resource).collect::<Vec<_>>()})
}
