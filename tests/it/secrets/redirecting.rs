//! Entries whose secrets were moved go on working in their client, and `init --undo` restores them.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::{read, store, written};
use crate::support::scratch::spawn_piped;
use crate::support::{BINARY, Ran, Scratch, assert_contains};

const TOKEN: &str = "LEAK-0123456789";

/// With a port among its settings `init` binds nothing, so the server gets the value itself.
fn entry(scratch: &Scratch, token: &str) -> Value {
    json!({"command": scratch.expand("$FIXTURE"), "env": {"TOKEN": token, "PORT": "80"}})
}

fn json_file(scratch: &Scratch, path: &str) -> Value {
    serde_json::from_str(&read(scratch, path)).unwrap()
}

/// Starts the entry as a client would, and returns what its server has in `TOKEN`.
fn token_through(scratch: &Scratch, entry: &Value) -> String {
    let words = [&entry["command"], &entry["args"]].into_iter();
    let words = words.flat_map(|it| it.as_array().cloned().unwrap_or(vec![it.clone()]));
    let words = Vec::from_iter(words.filter_map(|it| it.as_str().map(String::from)));
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .current_dir(scratch.work())
        .env_clear();
    let mut child = spawn_piped(command.env("HOME", scratch.root().join("home")));
    let mut stdin = child.0.stdin.take().unwrap();
    let mut lines = BufReader::new(child.0.stdout.take().unwrap()).lines();
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}});
    let mut reply = Value::Null;
    for (method, params) in [
        ("initialize", hello),
        (
            "tools/call",
            json!({"name": "env", "arguments": {"name": "TOKEN"}}),
        ),
    ] {
        writeln!(
            stdin,
            "{}",
            json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        )
        .unwrap();
        let mut messages = lines
            .by_ref()
            .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        reply = messages.find(|message| message["id"] == 1).unwrap();
    }
    reply["result"]["content"][0]["text"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
fn each_client_starts_a_moved_entry_through_us_in_its_own_dialect() {
    let scratch = Scratch::new();
    let fixture = scratch.expand("$FIXTURE");
    let mut typed = entry(&scratch, TOKEN);
    typed["type"] = "stdio".into();
    let elsewhere = scratch.root().join("other");
    let claude = json!({"mcpServers": {"s": typed}, "projects": {
        scratch.expand("$WORK"): {"mcpServers": {"ours": entry(&scratch, "LEAK-of-this-project")}},
        elsewhere.to_str().unwrap(): {"mcpServers": {"theirs": entry(&scratch, "LEAK-of-another-project")}}}});
    scratch.write("../home/.claude.json", claude.to_string());
    let cursor = json!({"mcpServers": {"s": entry(&scratch, "LEAK-of-another-account")}});
    scratch.write("../home/.cursor/mcp.json", cursor.to_string());
    let opencode = json!({"mcp": {"s": {"type": "local", "command": [fixture], "environment": {"TOKEN": TOKEN, "PORT": "80"}}}});
    scratch.write(
        "../home/.config/opencode/opencode.json",
        opencode.to_string(),
    );
    let codex = format!(
        "[mcp_servers.s]\ncommand = '{fixture}'\n\n[mcp_servers.s.env]\nTOKEN = '{TOKEN}'\nPORT = '80'\n\n\
         [mcp_servers.web]\nurl = 'https://a.example'\nbearer_token = 'LEAK-of-the-web'\n\
         env_http_headers = {{ X-Api-Key = 'WEB_API_KEY' }}\n\n[history]\npersistence = 'none'\n"
    );
    scratch.write("../home/.codex/config.toml", &codex);
    scratch.run(&["init", "--move-secrets"]).expect_code(0);

    let claude = json_file(&scratch, "../home/.claude.json");
    let cursor = json_file(&scratch, "../home/.cursor/mcp.json");
    let opencode = json_file(&scratch, "../home/.config/opencode/opencode.json");
    let now: Value = toml::from_str(&read(&scratch, "../home/.codex/config.toml")).unwrap();
    assert_eq!(claude["mcpServers"]["s"]["type"], "stdio");
    assert_eq!(
        now["mcp_servers"]["web"]["env_vars"],
        json!(["WEB_API_KEY"])
    );
    assert!(now["mcp_servers"]["web"].get("url").is_none());
    let valet_toml = scratch.path("valet.toml");
    let theirs = &claude["projects"][elsewhere.to_str().unwrap()]["mcpServers"]["theirs"];
    let ours = &claude["projects"][scratch.expand("$WORK")]["mcpServers"]["ours"];
    for (entry, name, is_shared) in [
        (ours, "ours_token", true),
        (&claude["mcpServers"]["s"], "token", false),
        (&opencode["mcp"]["s"], "token", false),
        (&now["mcp_servers"]["s"], "token", false),
        (theirs, "theirs_token", false),
        (&cursor["mcpServers"]["s"], "s_token", false),
    ] {
        let token = token_through(&scratch, entry);
        let shown = entry.to_string();
        assert!(
            token.starts_with("[redacted:") && !shown.contains("mcp-valet:"),
            "{name}: {shown}"
        );
        assert_eq!(
            shown.contains(valet_toml.to_str().unwrap()),
            is_shared,
            "{name}: {shown}"
        );
    }

    let before = read(&scratch, "valet.toml");
    for again in [&["init"][..], &["init", "--add", "--move-secrets"]] {
        assert_contains(&scratch.run(again).expect_code(0).stdout, "already");
    }
    assert_eq!(read(&scratch, "valet.toml"), before);
    scratch.run(&["init", "--undo"]).expect_code(0);
    assert_eq!(
        read(&scratch, "../home/.codex/config.toml").replace('"', "'"),
        codex
    );
}

#[test]
fn undo_puts_todays_value_into_todays_file_and_deletes_nothing() {
    let scratch = Scratch::new();
    scratch.write(
        "mine.json",
        json!({"mcpServers": {"s": entry(&scratch, TOKEN)}}).to_string(),
    );
    scratch
        .run(&["init", "--move-secrets", "mine.json"])
        .expect_code(0);
    let mut renamed = json_file(&scratch, "mine.json")["mcpServers"]["s"].take();
    renamed["disabled"] = true.into();
    let edited = json!({"theme": "<mcp-valet:token>", "mcpServers": {"new": {"command": "x"}, "t": renamed}});
    scratch.write("mine.json", edited.to_string());

    scratch.run(&["secret", "remove", "token"]).expect_code(0);
    assert_contains(
        &scratch.run(&["init", "--undo"]).expect_code(1).stderr,
        "secret set token",
    );
    assert_eq!(json_file(&scratch, "mine.json"), edited);

    store(&scratch, "token", "rotated-\"value\"");
    scratch.run(&["init", "--undo"]).expect_code(0);
    let mut expected = edited;
    expected["mcpServers"]["t"] = entry(&scratch, "rotated-\"value\"");
    expected["mcpServers"]["t"]["disabled"] = true.into();
    assert_eq!(json_file(&scratch, "mine.json"), expected);
    assert_eq!(scratch.run(&["secret", "list"]).stdout, "token\n");
    assert_contains(
        &scratch.run(&["init", "--undo"]).expect_code(0).stdout,
        "No config",
    );
}

#[test]
fn an_entry_that_would_stop_working_keeps_its_secret_and_one_of_ours_is_not_imported() {
    let scratch = Scratch::new();
    let socket = json!({"type": "ws", "url": "wss://a.example", "headers": {"Authorization": format!("Bearer {TOKEN}")}});
    let ours = json!({"command": "mcp-valet", "args": ["stdio", "-c", "/somewhere/valet.toml"]});
    let config = json!({"mcpServers": {"s": {"command": "x"}, "socket": socket, "valet": ours}});
    scratch.write(".mcp.json", config.to_string());
    let ran = scratch.run(&["init", "--move-secrets"]).expect_code(0);
    assert_contains(&ran.stderr, "still holds a secret (socket");
    assert_eq!(json_file(&scratch, ".mcp.json"), config);
    assert_eq!(
        Vec::from_iter(written(&scratch)["servers"].as_object().unwrap().keys()),
        ["s"]
    );
}

#[test]
fn a_renamed_project_is_redirected_again_and_undone_but_a_copy_is_not() {
    let scratch = Scratch::new();
    let config = json!({"mcpServers": {"s": entry(&scratch, TOKEN)}});
    scratch.write("p/.mcp.json", config.to_string());
    let init = |folder: &str, flags: &[&str]| {
        let mut command = scratch.command(&[&["init"], flags].concat());
        Ran::of(command.current_dir(scratch.path(folder)), "").expect_code(0)
    };
    init("p", &["--move-secrets"]);
    scratch.write("copy/.mcp.json", read(&scratch, "p/.mcp.json"));
    assert_contains(&init("copy", &["--undo"]).stdout, "/p/.mcp.json");
    assert!(!read(&scratch, "p/.mcp.json").contains(TOKEN));
    assert!(!read(&scratch, "copy/.mcp.json").contains(TOKEN));

    fs::rename(scratch.path("p"), scratch.path("q")).unwrap();
    init("q", &["--add"]);
    let mut moved = json_file(&scratch, "q/.mcp.json");
    assert_contains(&moved.to_string(), "/q/valet.toml");
    moved["mcpServers"]["s"]["env"] = json!({"ADDED": "later"});
    scratch.write("q/.mcp.json", moved.to_string());
    init("q", &["--undo"]);
    assert_eq!(
        json_file(&scratch, "q/.mcp.json")["mcpServers"]["s"]["env"],
        json!({"TOKEN": TOKEN, "PORT": "80", "ADDED": "later"})
    );
}

#[test]
fn a_server_of_all_projects_depends_on_none_of_them() {
    let scratch = Scratch::new();
    let mut rooted = entry(&scratch, "LEAK-9876543210");
    rooted["args"] = json!(["${workspaceFolder}"]);
    let config = json!({"mcpServers": {"s": entry(&scratch, TOKEN), "rooted": rooted}});
    scratch.write("../home/.cursor/mcp.json", config.to_string());
    let mut init = scratch.command(&["init", "--move-secrets"]);
    let ran = Ran::of(init.env("MISE_DATA_DIR", "/opt/mise"), "").expect_code(0);
    assert_contains(&ran.stderr, "take it out by hand");
    let servers = json_file(&scratch, "../home/.cursor/mcp.json")["mcpServers"].take();
    assert_eq!(servers["rooted"], rooted);
    let file = servers["s"]["args"][2].as_str().unwrap();
    assert!(Path::new(file).starts_with(scratch.state_dir()), "{file}");
    assert_contains(&fs::read_to_string(file).unwrap(), "MISE_DATA_DIR");
}

#[test]
fn only_other_projects_secrets_are_moved_too_and_a_replaced_token_is_named() {
    let scratch = Scratch::new();
    let servers = |token| json!({"mcpServers": {"s": entry(&scratch, token)}});
    let others = json!({"projects": {"/other": servers(TOKEN)}});
    scratch.write("../home/.claude.json", others.to_string());
    scratch.run(&["init", "--move-secrets"]).expect_code(0);
    assert!(!read(&scratch, "../home/.claude.json").contains(TOKEN));

    scratch.write(".mcp.json", servers("LEAK-first-0123456").to_string());
    scratch.run(&["init", "--move-secrets"]).expect_code(0);
    scratch.write(".mcp.json", servers("LEAK-second-012345").to_string());
    let ran = scratch
        .run(&["init", "--add", "--move-secrets"])
        .expect_code(0);
    assert_contains(&ran.stderr, "a server of that name with another secret");
}

/// The folder that `moved/` has for the config at this path.
fn moved_folder(scratch: &Scratch, config: &Path) -> std::path::PathBuf {
    let digest = ring::digest::digest(&ring::digest::SHA256, config.as_os_str().as_encoded_bytes());
    let name = String::from_iter(
        digest.as_ref()[..8]
            .iter()
            .map(|byte| format!("{byte:02x}")),
    );
    let folder = scratch.state_dir().join("moved").join(name);
    fs::create_dir_all(&folder).unwrap();
    folder
}

#[test]
fn markers_of_the_first_release_are_redirected_and_undone() {
    let scratch = Scratch::new();
    store(&scratch, "token", TOKEN);
    let config = |token| json!({"mcpServers": {"s": entry(&scratch, token)}});
    for redirect in [false, true] {
        moved_folder(
            &scratch,
            &scratch.write(".mcp.json", config("<mcp-valet:token>").to_string()),
        );
        if redirect {
            scratch.run(&["init", "--add"]).expect_code(0);
            let now = json_file(&scratch, ".mcp.json");
            assert_eq!(
                token_through(&scratch, &now["mcpServers"]["s"]),
                "[redacted:token]"
            );
        }
        scratch.run(&["init", "--undo"]).expect_code(0);
        assert_eq!(json_file(&scratch, ".mcp.json"), config(TOKEN));
    }
}

#[test]
fn entries_of_version_1_are_undone() {
    let scratch = Scratch::new();
    store(&scratch, "github", TOKEN);
    let ours = json!({"mcpServers": {"github": {"command": "mcp-valet", "args": ["stdio"]}}});
    let folder = moved_folder(&scratch, &scratch.write(".mcp.json", ours.to_string()));
    fs::write(
        folder.join("entries.json"),
        include_str!("../../../fixtures/import-v1/entries.json"),
    )
    .unwrap();
    scratch.run(&["init", "--undo"]).expect_code(0);
    let entry = json!({"command": "github-mcp-server", "env": {"GITHUB_TOKEN": TOKEN}});
    assert_eq!(
        json_file(&scratch, ".mcp.json")["mcpServers"]["github"],
        entry
    );
}

#[test]
fn many_projects_each_keep_their_own_secret() {
    let scratch = Scratch::new();
    let project = |n: usize| {
        let entry = json!({"command": "x", "env": {"TOKEN": format!("{TOKEN}-{}", n % 50)}});
        (
            format!("/projects/{n}"),
            json!({"mcpServers": {"s": entry}}),
        )
    };
    let config = json!({"mcpServers": {"t": {"command": "x"}}, "projects": Value::from_iter((0..120).map(project))});
    scratch.write("../home/.claude.json", config.to_string());
    scratch.run(&["init", "--move-secrets"]).expect_code(0);
    assert!(!read(&scratch, "../home/.claude.json").contains("LEAK"));
    assert_eq!(scratch.run(&["secret", "list"]).stdout.lines().count(), 50);
    scratch.run(&["init", "--undo"]).expect_code(0);
    assert!(json_file(&scratch, "../home/.claude.json") == config);
}

#[test]
fn run_names_once_a_server_that_its_clients_config_has_gained() {
    let scratch = Scratch::new();
    let config = |names: &[&str]| {
        let servers = names.iter().map(|name| {
            (
                *name,
                json!({"command": scratch.expand("$FIXTURE"), "args": ["--log", name]}),
            )
        });
        json!({"mcpServers": Value::from_iter(servers)}).to_string()
    };
    scratch.write(".mcp.json", config(&["kept", "unwanted"]));
    scratch.run(&["init"]).expect_code(0);
    scratch.attempt("servers.kept = { command = '$FIXTURE', default = 'allow' }");
    scratch.run(&["check", "--accept"]).expect_code(0);
    scratch.write(
        ".mcp.json",
        config(&["kept", "unwanted", "linear", "github"]),
    );
    scratch.write(".cursor/mcp.json", config(&["cursors"]));
    let run = || {
        scratch
            .run(&[
                "run",
                "-c",
                "valet.toml",
                "--client",
                "claude",
                "--",
                "true",
            ])
            .stderr
    };

    let record = fs::read_dir(scratch.state_dir().join("seen"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    fs::write(
        record.path(),
        include_str!("../../../fixtures/import-v1/seen.json"),
    )
    .unwrap();
    let told = run();
    assert_contains(&told, "linear");
    assert_contains(&told, "mcp-valet init --add");
    assert!(
        ["unwanted", "github", "cursors"]
            .iter()
            .all(|name| !told.contains(name)),
        "{told}"
    );
    assert!(!run().contains("linear"));
}

#[test]
fn inside_a_run_a_redirected_entry_does_not_start_its_server_again() {
    let scratch = Scratch::new();
    scratch.attempt("servers.s = { command = '$FIXTURE', default = 'allow' }");
    let inner = ["run", "--", BINARY, "stdio", "-c", "valet.toml", "s"];
    let ran = Ran::of(&mut scratch.command(&inner), "").expect_code(1);
    assert_contains(&ran.stderr, "already");
}
