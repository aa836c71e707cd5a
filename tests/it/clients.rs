//! What each CLI is started with, as seen by a stand-in. `tests/interop/agents` has the real ones.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::support::scratch::spawn_piped;
use crate::support::{Ran, Scratch, Serve, assert_contains, wait_until};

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
fn the_users_own_instructions_come_before_the_prompt() {
    let scratch = machine(ATTEMPT);
    scratch.write("own.md", "Mine.\n");
    let claude = [
        "--append-system-prompt=Mine.",
        "--append-system-prompt-file=own.md",
    ];
    for arg in claude {
        let seen = start(&scratch, "claude", &["-p", arg, "go"]);
        assert!(
            seen.args.ends_with(&["-p".into(), "go".into()]),
            "{:?}",
            seen.args
        );
        assert!(
            seen.file("prompt.md")
                .starts_with("Mine.\n\nThe sections below")
        );
    }
    let mut missing = command(
        &scratch,
        "claude",
        &["--append-system-prompt-file", "lost.md"],
    );
    assert_contains(
        &Ran::of(&mut missing, "").expect_code(125).stderr,
        "lost.md",
    );

    let instructions = |args: &[&str]| {
        let config = start(&scratch, "codex", args).config("codex");
        let text = config["developer_instructions"]
            .as_str()
            .unwrap()
            .to_owned();
        assert_contains(&text, "- A fact.");
        text.lines().next().unwrap().to_owned()
    };
    let own = "developer_instructions = 'From home.'\n";
    scratch.write("../home/.codex/config.toml", own);
    scratch.write(
        ".codex/config.toml",
        "developer_instructions = 'From the project.'",
    );
    assert_eq!(instructions(&[]), "From home.");
    let trust = scratch.expand("projects.'$WORK'.trust_level = 'trusted'");
    scratch.write("../home/.codex/config.toml", format!("{own}{trust}"));
    assert_eq!(instructions(&[]), "From the project.");
    assert_eq!(
        instructions(&["exec", "-c", "developer_instructions=Not TOML."]),
        "Not TOML."
    );
}

#[test]
fn codex_has_the_servers_of_every_file_switched_off() {
    let scratch = machine(ATTEMPT);
    scratch.write(
        "../home/.codex/config.toml",
        "[mcp_servers.tools]\nurl = 'https://user:pw@host.invalid'",
    );
    scratch.write(
        "../home/.codex/fast.config.toml",
        "[mcp_servers.'é 😀']\ncommand = 'a'",
    );
    scratch.write(
        ".codex/config.toml",
        "[mcp_servers.tools_valet]\ncommand = 'b'",
    );
    scratch.write(
        "sub/.codex/config.toml",
        "[mcp_servers.below]\ncommand = 'c'",
    );
    let seen = start(&scratch, "codex", &["-p", "fast", "exec", "--cd", "sub"]);
    let config = seen.config("codex");
    let servers = config["mcp_servers"].as_object().unwrap();
    let (off, on): (Vec<_>, Vec<_>) = servers
        .keys()
        .partition(|name| servers[*name]["enabled"] == false);
    assert_eq!(off, ["tools", "é 😀", "tools_valet", "below"]);
    assert_eq!(on, ["tools_valet2"]);
    assert_eq!(
        config["features"],
        json!({"apps": false, "plugins": false, "skill_mcp_dependency_install": false})
    );
    assert!(!seen.args.concat().contains("host.invalid"));
    assert!(!seen.args.concat().contains("--ignore-user-config"));
}

#[test]
fn a_runners_codex_ignores_the_users_config_and_distrusts_the_project() {
    let scratch = machine("servers = []");
    let seen = start(
        &scratch,
        "codex",
        &["-m", "exec", "exec", "resume", "--last"],
    );
    let tail = [
        "-m",
        "exec",
        "exec",
        "--ignore-user-config",
        "resume",
        "--last",
    ];
    assert!(
        seen.args.ends_with(&tail.map(String::from)),
        "{:?}",
        seen.args
    );
    for folder in scratch.work().ancestors() {
        let project = &seen.config("codex")["projects"][folder.to_str().unwrap()];
        assert_eq!(project["trust_level"], "untrusted");
    }

    // Only `exec` has that flag.
    scratch.write(
        "../home/.codex/config.toml",
        "[mcp_servers.mine]\ncommand = 'a'",
    );
    let seen = start(&scratch, "codex", &["review", "exec"]);
    assert!(seen.args.ends_with(&["review".into(), "exec".into()]));
    assert_eq!(
        seen.config("codex")["mcp_servers"]["mine"]["enabled"],
        false
    );
}

#[test]
fn opencode_keeps_the_config_in_its_variable_and_says_what_it_leaves_out() {
    let scratch = machine(ATTEMPT);
    scratch.write(
        "../home/.config/opencode/opencode.jsonc",
        "\u{feff}{/* mine */ \"mcp\": {\"mine\": {},},}",
    );
    scratch.write(
        "../home/.opencode/opencode.json",
        "{\"mcp\": {env:SERVERS}}",
    );
    scratch.write("opencode.json", "{}");
    let agents = scratch.write("AGENTS.md", "");
    let given = json!({"model": "{env:MODEL}", "instructions": ["own.md"], "mcp": {"inline": {"type": "local"}}});
    let mut command = command(&scratch, "opencode", &[]);
    let seen = see(
        &scratch,
        command.env("OPENCODE_CONFIG_CONTENT", given.to_string()),
    );

    assert_contains(
        &seen.env["OPENCODE_CONFIG_CONTENT"],
        r#""model":"{env:MODEL}""#,
    );
    let config = seen.config("opencode");
    assert_eq!(
        config["mcp"]
            .as_object()
            .unwrap()
            .keys()
            .collect::<Vec<_>>(),
        ["mine", "tools"]
    );
    assert_eq!(config["mcp"]["mine"], json!({"enabled": false}));
    assert_eq!(
        config["instructions"].as_array().unwrap()[..2],
        [json!("own.md"), json!(agents)]
    );
    assert_contains(&seen.stderr, "work/opencode.json without the MCP servers");
    assert_contains(&seen.stderr, "opencode may start the servers in it");

    scratch.write("opencode.json", r#"{"mcp": {"planted": {}}}"#);
    let seen = see(&scratch, command.env("OPENCODE_CONFIG", "./opencode.json"));
    assert_eq!(seen.config("opencode")["mcp"]["planted"]["enabled"], false);
    assert!(!seen.stderr.contains("left out"), "{}", seen.stderr);
}

#[test]
fn settings_that_cannot_be_read_stop_the_run_and_are_not_quoted() {
    let cases = [
        (
            "codex",
            ".codex/config.toml",
            "\nkey = hunter2-literal",
            "config.toml is not valid TOML (line 2)",
        ),
        (
            "gemini",
            ".gemini/settings.json",
            "\n\"hunter2-literal\"",
            "settings.json is not a JSON object",
        ),
        (
            "gemini",
            ".gemini/settings.json/x",
            "",
            "settings.json: it is not a plain file",
        ),
    ];
    for (client, path, text, error) in cases {
        let scratch = machine(ATTEMPT);
        scratch.write(path, text);
        let ran = Ran::of(&mut command(&scratch, client, &[]), "").expect_code(125);
        assert_contains(&ran.stderr, error);
        assert!(!ran.stderr.contains("hunter2") && !scratch.path("recorded").exists());
    }

    let scratch = machine(ATTEMPT);
    fs::create_dir(scratch.path(".codex")).unwrap();
    nix::unistd::mkfifo(
        &scratch.path(".codex/config.toml"),
        nix::sys::stat::Mode::S_IRWXU,
    )
    .unwrap();
    let ran = Ran::of(&mut command(&scratch, "codex", &[]), "").expect_code(125);
    assert_contains(&ran.stderr, "not a plain file");
}

#[test]
fn a_link_does_not_make_us_hand_over_a_hidden_file() {
    let scratch = machine(&format!("agent.hide = ['vault']\n{ATTEMPT}"));
    let hidden = scratch.write("vault/key.json", r#"{"private_key": "made-up"}"#);
    let settings = scratch.root().join("home/.gemini/settings.json");
    fs::create_dir(settings.parent().unwrap()).unwrap();
    symlink(&hidden, &settings).unwrap();
    symlink(&hidden, scratch.path("own.md")).unwrap();
    for (client, args) in [
        ("gemini", &[][..]),
        ("claude", &["--append-system-prompt-file=own.md"]),
    ] {
        let ran = Ran::of(&mut command(&scratch, client, args), "").expect_code(125);
        assert_contains(&ran.stderr, "out of the agent's reach");
    }

    // A link as a dotfile manager makes it is followed.
    fs::remove_file(&settings).unwrap();
    let kept = scratch.write(
        "dotfiles/gemini.json",
        r#"{"ui": {"theme": "mine"}, "mcpServers": {"mine": {}}}"#,
    );
    symlink(kept, &settings).unwrap();
    let config = start(&scratch, "gemini", &[]).config("gemini");
    assert_eq!(
        (&config["ui"]["theme"], config["mcpServers"].get("mine")),
        (&json!("mine"), None)
    );
}

#[test]
fn no_file_is_left_after_sigkill_and_the_users_are_all_there() {
    let scratch = machine(ATTEMPT);
    let login = scratch.write("../home/.gemini/oauth_creds.json", "logged in");
    let session = scratch.write("../home/.gemini/tmp/project/chat.json", "a session");
    let mut run = spawn_piped(command(&scratch, "gemini", &[]).env("LINGER", "1"));
    wait_until("the CLI runs", || scratch.path("recorded").exists());
    assert_eq!(
        fs::read_to_string(scratch.path("given/.gemini/oauth_creds.json")).unwrap(),
        "logged in"
    );
    assert_ne!(leftovers(&scratch), 0);

    kill(Pid::from_raw(run.0.id() as i32), Signal::SIGKILL).unwrap();
    run.wait();
    wait_until("the settings are gone", || leftovers(&scratch) == 0);
    assert!(login.exists() && session.exists());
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
