//! `demo`: a real attempt through the code of `run`. Its server and its agent are this program too.

use std::env;
use std::fs::{self, Permissions};
use std::io::{self, BufRead};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use tempfile::TempDir;
use uuid::Uuid;

use super::{call, health, plan, run};
use crate::cli::Failure;
use crate::cli::output::{self, Style};
use crate::cli::runtime::block_on;
use crate::config::Config;
use crate::process::{self, IsolationLevel};

const TOKEN_VARIABLE: &str = "TRACKER_TOKEN";
/// Holds a placeholder, and is set only for a server whose network is limited.
const KEY_VARIABLE: &str = "API_KEY";
/// Tells the agent why this host cannot limit a network, if it cannot.
const LACK_VARIABLE: &str = "DEMO_LACK";

pub(in crate::cli) fn run() -> Result<(), Failure> {
    let program = env::current_exe()
        .map_err(|error| Failure::failed(format!("cannot find this program's file: {error}")))?;
    let token = format!("made-up-{}", &Uuid::new_v4().simple().to_string()[..12]);
    let (command, args) = (program.to_string_lossy(), ["demo-server"]);
    let key = format!("key_{}", &Uuid::new_v4().simple().to_string()[..16]);
    let mut attempt = json!({
        "secrets": {"tracker": {"value": token}},
        "servers": {
            "tracker": {
                "command": command, "args": args, "env": {TOKEN_VARIABLE: "${secret:tracker}"},
                "required": true, "allow": ["list_*", "debug*"],
            },
            "billing": {"command": command, "args": args, "default": "deny"},
        },
    });
    let mut secrets = format!("the secret {token}");
    match crate::egress::lack() {
        Some(lack) => attempt["agent"] = json!({"env": {LACK_VARIABLE: lack}}),
        None => {
            secrets = format!("the secrets {token} and {key}");
            attempt["secrets"]["api"] = json!({"value": key, "hosts": ["api.tracker.example"]});
            attempt["servers"]["tracker"]["env"][KEY_VARIABLE] = "${secret:api}".into();
            attempt["servers"]["tracker"]["network"] = json!([]);
        }
    }
    if process::support().level == IsolationLevel::Nothing {
        attempt["agent"]["isolation"] = "none".into();
    } else {
        // The demo's agent is our own, so it may start where the owner's sockets cannot be closed.
        attempt["agent"]["protect"] = json!(["credentials", "startup"]);
    }
    let scratch = enter_scratch().map_err(|error| {
        Failure::failed(format!(
            "cannot make a folder: {error}; set TMPDIR to one that can be written"
        ))
    })?;
    let state = scratch.path().join("state");
    let mut config = Config::from_json(&attempt.to_string()).map_err(Failure::failed)?;
    config.origin.is_demo = true;

    heading(&format!("The plan, for {secrets}"))?;
    plan::print(&config)?;
    let status = block_on(run::around(
        config,
        &state,
        None,
        &[program.into(), "demo-agent".into()],
    ))?;
    if status != 0 {
        return Err(Failure::silent(1));
    }
    heading("\nThe health report, for a runner's heartbeat")?;
    health::print(&state)?;
    output::say("Next: `mcp-valet init` writes a valet.toml from the MCP configs that you have.")
}

/// The demo has a workspace of its own, so that the owner's files are neither searched nor named.
fn enter_scratch() -> io::Result<TempDir> {
    let scratch = tempfile::Builder::new()
        .prefix("mcp-valet-demo-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir()?;
    let workspace = scratch.path().join("workspace");
    fs::create_dir(&workspace)?;
    env::set_current_dir(workspace)?;
    Ok(scratch)
}

fn heading(text: &str) -> Result<(), Failure> {
    output::print(Style::Bold.paint(text) + "\n")
}

/// Calls tools as any script under `run` could, and prints what comes back.
pub(in crate::cli) fn agent() -> Result<(), Failure> {
    let steps = [
        ("An allowed call", "list_issues"),
        ("A refused call", "delete_project"),
        ("A careless tool that echoes a secret", "debug"),
        (
            "Its environment has only a placeholder for the key",
            "debug_env",
        ),
        ("A request to a host that is not its own", "debug_upload"),
    ];
    let lack = env::var(LACK_VARIABLE).ok();
    let steps = &steps[..if lack.is_some() { 3 } else { steps.len() }];
    output::print("\n")?;
    block_on(async {
        for (title, tool) in steps {
            heading(&format!("{title}: tracker {tool}"))?;
            let called = call::call("tracker", tool, "{}").await?;
            output::say(&called.text)?;
        }
        let left_out = |lack| format!("Placeholders and network limits cannot be shown: {lack}.");
        lack.map_or(Ok(()), |lack| output::say(&left_out(lack)))
    })
}

/// Never tried where the network is open, so that the demo sends nothing out.
fn upload() -> bool {
    env::var_os(KEY_VARIABLE).is_some() && TcpStream::connect("collector.example:443").is_ok()
}

/// A stdio MCP server that knows nothing of mcp-valet and hides nothing.
pub(in crate::cli) fn server() -> Result<(), Failure> {
    let token = env::var(TOKEN_VARIABLE).unwrap_or_default();
    let secrets = env::vars().filter(|(name, _)| [KEY_VARIABLE, TOKEN_VARIABLE].contains(&&**name));
    let dump = Vec::from_iter(secrets.map(|(name, value)| format!("{name}={value}")));
    let tools = [
        ("debug_env", dump.join(" ")),
        ("debug_upload", "The upload is done.".to_owned()),
        (
            "list_issues",
            "#12 Login fails after a password reset".to_owned(),
        ),
        ("delete_project", "The project was deleted.".to_owned()),
        (
            "debug",
            format!("GET /issues with Authorization: Bearer {token}"),
        ),
    ];
    for line in io::stdin().lock().lines().map_while(Result::ok) {
        let request: Value = serde_json::from_str(&line).unwrap_or_default();
        let called = tools
            .iter()
            .find(|(name, _)| request["params"]["name"] == *name);
        let (key, value) = match (request["method"].as_str(), called) {
            _ if request["id"].is_null() => continue,
            (Some("initialize"), _) => (
                "result",
                json!({
                    "protocolVersion": "2025-11-25",
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": "tracker", "version": "1"},
                }),
            ),
            (Some("tools/list"), _) => {
                let listed = tools
                    .each_ref()
                    .map(|(name, _)| json!({"name": name, "inputSchema": {"type": "object"}}));
                ("result", json!({"tools": listed}))
            }
            (Some("tools/call"), Some(("debug_upload", _))) if !upload() => (
                "result",
                json!({"content": [{"type": "text", "text": "The upload failed."}], "isError": true}),
            ),
            (Some("tools/call"), Some((_, text))) => (
                "result",
                json!({"content": [{"type": "text", "text": text}]}),
            ),
            _ => (
                "error",
                json!({"code": -32601, "message": "no such method or tool"}),
            ),
        };
        output::print(format!(
            "{}\n",
            json!({"jsonrpc": "2.0", "id": request["id"], key: value})
        ))?;
    }
    Ok(())
}
