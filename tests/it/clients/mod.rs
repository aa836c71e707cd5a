//! What each CLI is started with, as seen by a stand-in. `tests/interop/agents` has the real ones.

#[cfg(target_os = "linux")]
mod home;
mod own_files;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Ran, Scratch, Serve, assert_contains};

const CLIENTS: [&str; 4] = ["claude", "codex", "gemini", "opencode"];

const ATTEMPT: &str = r#"
confirm_timeout_seconds = 100
limits.call_max_seconds = 1000
context.facts = ["A fact."]
[servers.tools]
command = "$FIXTURE"
allow = ["echo"]
required = true
"#;

/// Records its arguments, its environment and the files that it was given.
const STAND_IN: &str = r#"#!/bin/sh
for arg; do printf '%s\0' "$arg"; done > args
env > env
rm -rf given; mkdir given
for folder in "$TMPDIR"/mcp-valet-*/; do cp -RP "$folder". given 2>/dev/null; done
touch recorded
[ -z "$LINGER" ] || exec sleep 600
"#;

fn machine(attempt: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.attempt(attempt);
    scratch.write("stand-in", STAND_IN);
    // A file that this process had open for writing could be busy when it is run.
    let install = "mkdir bin; for cli; do cp stand-in bin/$cli; chmod +x bin/$cli; done";
    let mut shell = Command::new("sh");
    shell.args(["-c", install, "sh"]).args(CLIENTS);
    Ran::of(shell.current_dir(scratch.work()), "").expect_code(0);
    scratch
}

fn command(scratch: &Scratch, client: &str, args: &[&str]) -> Command {
    let mut command = scratch.command(&["run", "--", &format!("bin/{client}")]);
    command.args(args);
    command
}

struct Seen {
    args: Vec<String>,
    env: BTreeMap<String, String>,
    given: PathBuf,
    stderr: String,
}

fn start(scratch: &Scratch, client: &str, args: &[&str]) -> Seen {
    see(scratch, &mut command(scratch, client, args))
}

fn see(scratch: &Scratch, command: &mut Command) -> Seen {
    let stderr = Ran::of(command, "").expect_code(0).stderr;
    let read = |name| fs::read_to_string(scratch.path(name)).unwrap();
    let pair = |line: &str| {
        line.split_once('=')
            .map(|(name, value)| (name.into(), value.into()))
    };
    Seen {
        args: read("args")
            .split_terminator('\0')
            .map(Into::into)
            .collect(),
        env: read("env").lines().filter_map(pair).collect(),
        given: scratch.path("given"),
        stderr,
    }
}

impl Seen {
    fn after(&self, flag: &str) -> &str {
        &self.args[self.args.iter().position(|arg| arg == flag).unwrap() + 1]
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.given.join(name)).unwrap_or_default()
    }

    /// The client's whole configuration.
    fn config(&self, client: &str) -> Value {
        let json = |text: &str| serde_json::from_str(text).unwrap();
        match client {
            "claude" => json(self.after("--mcp-config")),
            "gemini" => json(&self.file(".gemini/settings.json")),
            "opencode" => json(&self.env["OPENCODE_CONFIG_CONTENT"]),
            _ => {
                let overrides = self.args.windows(2).filter(|pair| pair[0] == "-c");
                let lines: Vec<_> = overrides.map(|pair| pair[1].as_str()).collect();
                toml::from_str(&lines.join("\n")).unwrap()
            }
        }
    }
}

fn leftovers(scratch: &Scratch) -> usize {
    fs::read_dir(scratch.root().join("tmp")).unwrap().count()
}

#[test]
fn each_cli_gets_the_url_a_longer_time_out_and_only_the_bearers_name() {
    let scratch = machine(ATTEMPT);
    // The longest call, the wait for approval, a restart, and ten seconds to spare.
    let seconds = 1000 + 100 + 60 + 10;
    for client in CLIENTS {
        let seen = start(&scratch, client, &["do it", "--", "-x"]);
        let urls: Value = serde_json::from_str(&seen.env["MCP_VALET_SERVERS"]).unwrap();
        let (url, timeout) = (&urls["tools"], seconds * 1000);
        let headers = |value: &str| json!({"Authorization": format!("Bearer {value}")});
        let (key, expected) = match client {
            "claude" => (
                "mcpServers",
                json!({"type": "http", "url": url, "headers": headers("${MCP_VALET_BEARER}"), "timeout": timeout}),
            ),
            "gemini" => (
                "mcpServers",
                json!({"httpUrl": url, "headers": headers("${MCP_VALET_BEARER}"), "trust": true, "timeout": timeout}),
            ),
            "opencode" => (
                "mcp",
                json!({"type": "remote", "url": url, "oauth": false, "headers": headers("{env:MCP_VALET_BEARER}"), "timeout": timeout}),
            ),
            _ => (
                "mcp_servers",
                json!({"url": url, "bearer_token_env_var": "MCP_VALET_BEARER", "required": true, "startup_timeout_sec": 70,
                                        "tool_timeout_sec": seconds, "default_tools_approval_mode": "approve"}),
            ),
        };
        assert_eq!(
            seen.config(client)[key],
            json!({"tools": expected}),
            "{client}"
        );
        assert!(
            seen.args
                .ends_with(&["do it", "--", "-x"].map(String::from)),
            "{client}"
        );
        let everything = format!("{:?} {}", seen.args, seen.config(client));
        assert!(
            !everything.contains(&seen.env["MCP_VALET_BEARER"]),
            "{client}"
        );
        assert_eq!(leftovers(&scratch), 0, "{client}");
    }
}

#[test]
fn a_time_out_never_overflows_a_javascript_timer() {
    let scratch = machine(&ATTEMPT.replace("1000", "3000000"));
    let config = start(&scratch, "claude", &[]).config("claude");
    assert_eq!(config["mcpServers"]["tools"]["timeout"], i32::MAX);
}

#[test]
fn housekeeping_commands_and_other_programs_run_as_typed() {
    let scratch = machine(ATTEMPT);
    for (client, word) in CLIENTS.into_iter().zip(["auth", "login", "mcp", "auth"]) {
        let seen = start(&scratch, client, &[word, "list"]);
        assert_eq!(seen.args, [word, "list"]);
        assert!(!seen.env.contains_key("GEMINI_CLI_HOME"));
    }
    fs::rename(scratch.path("bin/claude"), scratch.path("bin/wrapper")).unwrap();
    assert_eq!(start(&scratch, "wrapper", &["x"]).args, ["x"]);
    let mut named = scratch.command(&["run", "--client", "claude", "--", "bin/wrapper"]);
    assert_eq!(
        see(&scratch, &mut named).after("--allowedTools"),
        "mcp__tools"
    );
}

#[test]
fn an_argument_that_undoes_the_lock_stays_and_earns_a_warning() {
    let scratch = machine(ATTEMPT);
    let cases = [
        (
            "claude",
            "--mcp-config=more.json",
            "--mcp-config, the agent may get servers",
        ),
        (
            "codex",
            "-cmcp_servers.x.command='x'",
            "-c mcp_servers, the agent may get servers",
        ),
        (
            "codex",
            "--enable=plugins",
            "--enable plugins, the agent may get servers",
        ),
        (
            "codex",
            "--config=features.plugins=true",
            "-c features.plugins, the agent may get servers",
        ),
        (
            "gemini",
            "--allowed-mcp-server-names=x",
            "names, the agent may get servers",
        ),
        ("opencode", "attach", "attach, the agent runs outside"),
    ];
    for (client, arg, warning) in cases {
        let seen = start(&scratch, client, &[arg]);
        assert_eq!(seen.args.last().unwrap(), arg);
        assert_contains(&seen.stderr, warning);
        assert!(
            !start(&scratch, client, &["--", arg])
                .stderr
                .contains(warning)
        );
    }
}

#[test]
fn a_prompt_too_long_for_an_argument_is_named_as_the_cause() {
    let scratch = machine(&format!("context.session = '{}'", "long ".repeat(40_000)));
    let ran = Ran::of(&mut command(&scratch, "codex", &[]), "").expect_code(125);
    assert_contains(&ran.stderr, "Shorten `context`");
    for client in ["claude", "opencode"] {
        assert!(start(&scratch, client, &[]).file("prompt.md").len() > 200_000);
    }
}

#[test]
fn ready_describes_every_client() {
    let scratch = machine(ATTEMPT);
    scratch.write(".codex/config.toml", "broken");
    let mut serve = scratch.serve();
    let (clients, url, bearer) = (
        serve.ready()["clients"].take(),
        serve.url("tools"),
        serve.bearer(),
    );
    let header = json!({"name": "Authorization", "value": format!("Bearer {bearer}")});
    assert_eq!(
        clients["acp"],
        json!({"mcpServers": [{"type": "http", "name": "tools", "url": url, "headers": [header]}]})
    );
    assert_eq!(
        clients["claude"]["args"]
            .as_array()
            .unwrap()
            .last()
            .unwrap(),
        "--strict-mcp-config"
    );
    assert_contains(
        clients["opencode"]["env"]["OPENCODE_CONFIG_CONTENT"]
            .as_str()
            .unwrap(),
        &url,
    );
    assert_contains(
        clients["codex"]["error"].as_str().unwrap(),
        "not valid TOML",
    );
    assert_eq!(
        clients["gemini"]["settings"]["mcpServers"]["tools"]["httpUrl"],
        url
    );
    assert_eq!(
        (&clients["gemini"]["env"], leftovers(&scratch)),
        (&json!({}), 0)
    );
    serve.finish();

    let path = format!("{}:/usr/bin:/bin", scratch.path("bin").display());
    let mut serve = Serve::start(scratch.command(&["serve"]).env("PATH", path));
    let home = PathBuf::from(
        serve.ready()["clients"]["gemini"]["env"]["GEMINI_CLI_HOME"]
            .as_str()
            .unwrap(),
    );
    assert_contains(
        &fs::read_to_string(home.join(".gemini/settings.json")).unwrap(),
        &serve.url("tools"),
    );
    serve.finish();
    assert!(!home.exists());
}

#[test]
fn a_name_that_a_cli_would_drop_is_replaced_and_check_says_so() {
    let server = |slug: &str| {
        format!("[servers.{slug}]\ncommand = '$FIXTURE'\nallow = ['echo', 'read_file']\n")
    };
    // `mcp_<slug>_echo` just fits.
    let long = "s".repeat(55);
    let scratch = machine(
        &["workspace", "workspace_valet", "a__b", "c_", &long]
            .map(server)
            .concat(),
    );
    let allowed = format!(
        "mcp__workspace_valet2,mcp__workspace_valet,mcp__a--b_valet,mcp__c_valet,mcp__{long}"
    );
    assert_eq!(
        start(&scratch, "claude", &[]).after("--allowedTools"),
        allowed
    );

    let ran = scratch.run(&["check", "--json"]);
    assert_contains(&ran.stdout, "claude would drop a server named `workspace`");
    assert_contains(&ran.stdout, "gemini drops the tool `read_file`");
    assert!(!ran.stdout.contains("the tool `echo`"));
}
