//! `demo`: a real attempt through the code of `run`. Its server and its agent are this program too.

use std::env;
use std::fs::Permissions;
use std::io::{self, BufRead};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use uuid::Uuid;

use super::output::{self, Style};
use super::runtime::block_on;
use super::{Failure, call, health, plan, run};
use crate::config::Config;

const TOKEN_VARIABLE: &str = "TRACKER_TOKEN";

pub(super) fn run() -> Result<(), Failure> {
    let program = env::current_exe()
        .map_err(|error| Failure::failed(format!("cannot find this program's file: {error}")))?;
    let token = format!("made-up-{}", &Uuid::new_v4().simple().to_string()[..12]);
    let (command, args) = (program.to_string_lossy(), ["demo-server"]);
    let attempt = json!({
        "secrets": {"tracker": {"value": token}},
        "servers": {
            "tracker": {
                "command": command, "args": args, "env": {TOKEN_VARIABLE: "${secret:tracker}"},
                "required": true, "allow": ["list_*", "debug"],
            },
            "billing": {"command": command, "args": args, "default": "deny"},
        },
    });
    let config = Config::from_json(&attempt.to_string()).map_err(Failure::failed)?;
    let state = tempfile::Builder::new()
        .prefix("mcp-valet-demo-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir()
        .map_err(|error| {
            Failure::failed(format!(
                "cannot make a folder: {error}; set TMPDIR to one that can be written"
            ))
        })?;

    heading(&format!(
        "The plan. Only the tracker server gets the secret, {token}"
    ))?;
    plan::print(&config)?;
    let status = block_on(run::around(
        config,
        state.path(),
        None,
        &[program.into(), "demo-agent".into()],
    ))?;
    if status != 0 {
        return Err(Failure::silent(1));
    }
    heading("\nThe health report, for a runner's heartbeat")?;
    health::print(state.path())?;
    output::say("\nNext: `mcp-valet init` writes a valet.toml from the MCP configs that you have.")
}

fn heading(text: &str) -> Result<(), Failure> {
    output::print(Style::Bold.paint(text) + "\n")
}

/// Calls three tools as any script under `run` could, and prints what comes back.
pub(super) fn agent() -> Result<(), Failure> {
    let steps = [
        ("An allowed call", "list_issues"),
        ("A refused call", "delete_project"),
        ("A careless tool that echoes the secret", "debug"),
    ];
    block_on(async {
        for (title, tool) in steps {
            heading(&format!("\n{title}: tracker {tool}"))?;
            let called = call::call("tracker", tool, "{}").await?;
            output::say(&called.text)?;
        }
        Ok(())
    })
}

/// A stdio MCP server that knows nothing of mcp-valet and hides nothing.
pub(super) fn server() -> Result<(), Failure> {
    let token = env::var(TOKEN_VARIABLE).unwrap_or_default();
    let tools = [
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
