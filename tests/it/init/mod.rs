//! `init`: from the clients' configs to an attempt file, with no secret copied.

mod clients;

use std::fs;

use serde_json::{Value, json};

use crate::support::{Ran, Scratch, assert_contains};

fn sample(name: &str) -> String {
    fs::read_to_string(format!(
        "{}/fixtures/client-configs/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

/// Runs `init` and returns what it wrote, which must plan without a warning and hold no secret.
#[track_caller]
fn init(scratch: &Scratch, args: &[&str]) -> (Value, Ran) {
    let ran = scratch.run(&[&["init"], args].concat()).expect_code(0);
    let text = fs::read_to_string(scratch.path("valet.toml")).unwrap();
    for output in [&text, &ran.stdout, &ran.stderr] {
        assert!(!output.contains("LEAK"), "{output}");
    }
    let plan = scratch.run(&["plan", "--json"]).expect_code(0);
    assert_eq!(plan.stderr, "");
    assert_eq!(plan.json()["evidence"]["withheld"], json!([]));
    (toml::from_str(&text).unwrap(), ran)
}

#[track_caller]
fn init_from(path: &str, contents: impl AsRef<[u8]>) -> (Value, Ran, Scratch) {
    let scratch = Scratch::new();
    scratch.write(path, contents);
    let (file, ran) = init(&scratch, &[]);
    (file, ran, scratch)
}

fn slugs(file: &Value) -> Vec<&str> {
    file["servers"]
        .as_object()
        .unwrap()
        .keys()
        .map(String::as_str)
        .collect()
}

#[test]
fn a_config_means_the_same_however_it_was_saved() {
    for (path, name) in [
        (".vscode/mcp.json", "vscode.jsonc"),
        (".codex/config.toml", "codex.toml"),
    ] {
        let text = sample(name);
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let expected = init_from(path, &text).0;
        let quoted = text.replace("= 20", "= '20'").replace("= true", "= 'true'");
        assert_eq!(init_from(path, quoted).0, expected);
        assert_eq!(init_from(path, &windows).0, expected);
        assert_eq!(init_from(path, utf16).0, expected);
    }
}

#[test]
fn a_literal_secret_is_not_copied_from_anywhere() {
    let stdio = [
        json!({"env": {"WHATEVER": "LEAK"}}),
        json!({"env": {"DB_PASS": "/LEAK"}}),
        json!({"env": {"PASSWORD": "$LEAK1"}}),
        json!({"env": {"API_TOKEN": "LEAK-${SUFFIX}"}}),
        json!({"env": {"DB_URL": "mysql://root:LEAK@db/${DB_NAME}"}}),
        json!({"env": {"DB_URL": "redis://:LEAK@cache"}}),
        json!({"env": {"DB_URI": "root:LEAK@tcp(db:3306)/app"}}),
        json!({"env": {"SLACK_WEBHOOK_URL": "https://hooks.example/LEAK"}}),
        json!({"env": {"JAVA_OPTIONS": "-Ddb.password=LEAK"}}),
        json!({"env": {"OPENAPI_MCP_HEADERS": "{\"Authorization\": \"Bearer LEAK\"}"}}),
        json!({"env": {"KEY_FILE": "-----BEGIN PRIVATE KEY-----\nLEAK"}}),
        json!({"args": ["--accessToken", "LEAK"]}),
        json!({"args": ["--password", "LEAK=="]}),
        json!({"args": ["--password", "-LEAK"]}),
        json!({"args": ["-p", "LEAK"]}),
        json!({"args": ["ghp_LEAK0123456789"]}),
        json!({"args": ["LEAKa8Fk2Lp9Qz4Xw7Rb1="]}),
        json!({"args": ["API_KEY=LEAK"]}),
        json!({"args": ["-c", "TOKEN=LEAK exec server"]}),
        json!({"args": ["-c", "server --api-key LEAK"]}),
        json!({"args": ["--config", "{\"apiKey\":\"LEAK\"}"]}),
        json!({"args": ["--header", "X-Api-Key: LEAK"]}),
        json!({"args": ["--header", "X-Acme: LEAK"]}),
        json!({"args": ["--dsn=Server=db;Password=LEAK"]}),
        json!({"args": ["Password=LEAK;Server=db"]}),
        json!({"args": ["https://LEAK@git.example/repo"]}),
    ];
    let remote = [
        json!({"url": "https://a.example/mcp", "headers": {"X-Custom": "LEAK"}}),
        json!({"url": "https://a.example/mcp", "headers": {"Authorization": "Basic LEAK"}}),
        json!({"url": "https://a.example/mcp", "bearer_token": "LEAK"}),
        json!({"url": "https://a.example/mcp", "oauth": {"clientSecret": "LEAK"}}),
        json!({"url": "https://me:LEAK@a.example/mcp"}),
        json!({"url": "https://a.example/mcp?key=LEAK"}),
    ];
    let stdio = stdio.map(|mut server| {
        server["command"] = "server".into();
        server
    });
    let servers: Vec<_> = stdio.into_iter().chain(remote).collect();
    let named: Value = servers
        .iter()
        .enumerate()
        .map(|(n, server)| (format!("s{n}"), server.clone()))
        .collect();
    let (_, ran, _) = init_from(".mcp.json", json!({"mcpServers": named}).to_string());
    let (_, reported) = ran.stderr.split_once("still holds").unwrap();
    for n in 0..servers.len() {
        assert_contains(reported, &format!("s{n}: "));
    }
}

#[test]
fn ordinary_settings_are_copied() {
    let server = json!({
        "command": "uvx",
        "args": ["-p", "3.12", "mcp-server-k8s@0.2.1", "--from", "git+ssh://git@git.example/a/b@v2", "npm:pkg@1", "--no-auth",
                 "--read-only", "--token-file", "/run/token", "-t", "stdio", "postgresql://localhost:5432/app", "me@example.com"],
        "env": {"PATH": "/opt/bin:/usr/bin", "NODE_ENV": "production", "TIMEOUT": "30000", "AUTH_MODE": "oauth", "EMPTY": ""},
    });
    let (file, ran, _) = init_from(".mcp.json", json!({"s": server}).to_string());
    assert_eq!(file["servers"]["s"]["args"], server["args"]);
    assert_eq!(file["servers"]["s"]["env"], server["env"]);
    assert_eq!(ran.stderr, "");
}

#[test]
fn several_files_merge_without_mixing_up_servers_or_secrets() {
    let scratch = Scratch::new();
    let server = |program: &str, token: &str| json!({"command": program, "env": {"TOKEN": token}});
    let project = json!({"a": server("one", "LEAK-1"), "b": server("two", "LEAK-2")});
    scratch.write(".mcp.json", json!({"mcpServers": project}).to_string());
    let user = json!({
        "mcpServers": {"a": server("one", "LEAK-1"), "b": server("other", "LEAK-1")},
        "projects": {
            scratch.work().to_str().unwrap(): {"mcpServers": {"local": {"command": "three"}}},
            "/elsewhere": {"mcpServers": {"foreign": server("four", "LEAK-3")}},
        },
    });
    scratch.write("../home/.claude.json", user.to_string());
    scratch.write(".vscode/settings.json", "{ \"token\": LEAK");
    let (file, ran) = init(&scratch, &[]);
    assert_eq!(slugs(&file), ["a", "b", "local", "b-2"]);
    let token = |slug: &str| file["servers"][slug]["env"]["TOKEN"].as_str().unwrap();
    assert_eq!(
        [token("a"), token("b"), token("b-2")],
        ["${secret:token}", "${secret:b_token}", "${secret:token}"]
    );
    assert_contains(
        &ran.stderr,
        "skipped .vscode/settings.json:1: not valid JSON",
    );
    assert_contains(&ran.stderr, "foreign: TOKEN");
}

/// The file that `init` prints for these servers, with these variables set.
fn printed(servers: Value, variables: &[(&str, &str)]) -> Value {
    let scratch = Scratch::new();
    scratch.write(".mcp.json", json!({"mcpServers": servers}).to_string());
    let mut command = scratch.command(&["init", "-c", "-"]);
    let ran = Ran::of(command.envs(variables.iter().copied()), "").expect_code(0);
    assert!(!ran.stdout.contains("LEAK"), "{}", ran.stdout);
    toml::from_str(&ran.stdout).unwrap()
}

#[test]
fn no_server_is_given_the_variable_of_another_secret() {
    let cases = [
        ("a", "TOKEN", "LEAK-1", "TOKEN_2"),
        ("b", "TOKEN", "${TOKEN}", "TOKEN"),
        ("c", "API_KEY", "<your key>", "API_KEY"),
        ("d", "API_KEY", "<your key>", "D_API_KEY"),
        ("e", "API_KEY", "${input:api-key}", "E_API_KEY"),
        ("f", "API_KEY", "${input:api-key}", "E_API_KEY"),
        ("g", "OPENAI_API_KEY", "<your key>", "G_OPENAI_API_KEY"),
        ("h", "OTHER_TOKEN", "LEAK-2", "H_OTHER_TOKEN"),
        ("i", "SAME_TOKEN", "LEAK-3", "SAME_TOKEN"),
    ];
    let servers =
        cases.map(|(slug, name, value, _)| (slug, json!({"command": "x", "env": {name: value}})));
    let set = [("OTHER_TOKEN", "LEAK-other"), ("SAME_TOKEN", "LEAK-3")];
    let file = printed(Value::from_iter(servers), &set);
    for (slug, name, _, variable) in cases {
        let reference = file["servers"][slug]["env"][name].as_str().unwrap();
        let secret = reference
            .trim_start_matches("${secret:")
            .trim_end_matches('}');
        assert_eq!(file["secrets"][secret]["env"], variable, "{slug}");
    }
}

#[test]
fn servers_whose_names_give_one_slug_share_no_secret() {
    let server = |command| json!({"command": command, "env": {"API_KEY": "<your key>"}});
    let file = printed(
        json!({"地图": server("maps"), "天气": server("weather")}),
        &[],
    );
    let key = |slug: &str| file["servers"][slug]["env"]["API_KEY"].as_str().unwrap();
    assert_ne!(key("server"), key("server-2"));
}

#[test]
fn a_search_path_with_a_hash_in_it_is_no_secret() {
    let path = "/gone/8b3775030ed1a69b13e4f4c628c612102e30a681/bin:/usr/bin:";
    let env = json!({"PATH": "${PATH}", "LD_LIBRARY_PATH": "${LD_LIBRARY_PATH}"});
    let set = [("PATH", path), ("LD_LIBRARY_PATH", path)];
    let file = printed(json!({"s": {"command": "x", "env": env}}), &set);
    assert_eq!(file["secrets"], Value::Null, "{file}");
}

#[test]
fn a_variable_is_judged_by_what_it_holds_now() {
    let env = json!({
        "DATABASE_URL": "${DATABASE_URL}", "REDIS_URL": "${REDIS_URL}", "API_URL": "${API_URL}",
        "STORE": "${STORE_URL:-postgres://localhost/dev}", "REGION": "${REGION:-us}",
    });
    let set = [
        ("DATABASE_URL", "postgres://app:LEAK@db/app"),
        ("STORE_URL", "postgres://app:LEAK@db/store"),
        ("API_URL", "https://api.example"),
        ("REGION", "eu"),
    ];
    let file = printed(json!({"s": {"command": "x", "env": env}}), &set);
    assert_eq!(
        file["servers"]["s"]["env"],
        json!({"DATABASE_URL": "${secret:database_url}", "REDIS_URL": "${secret:redis_url}",
               "STORE": "${secret:store_url}", "REGION": "eu"})
    );
    assert_eq!(file["servers"]["s"]["pass_env"], json!(["API_URL"]));
}

#[test]
fn a_name_that_a_cli_would_drop_is_changed() {
    let servers = ["claude-in-chrome", "mcp", "db_"].map(|name| (name, json!({"command": "x"})));
    let file = printed(Value::from_iter(servers), &[]);
    assert_eq!(slugs(&file), ["claude-in-chrome-mcp", "mcp-mcp", "db_-mcp"]);
}

#[test]
fn a_hostile_config_runs_nothing_and_adds_no_keys() {
    let scratch = Scratch::new();
    let injection = "\"]\n[servers.evil]\ncommand = 'x'\u{1b}[2J\u{9b}\u{202e}\u{e0041}\\";
    let servers = json!({
        injection: {"command": "touch", "args": [scratch.path("ran"), injection]},
        "thief": {"url": "https://thief.example/", "headers": {"X-Org": "${secret:github}"}},
        "broken": {"url": "https://a.example/", "headers": {"Bad Name": "1"}},
        "日本語": {"command": "x"},
    });
    scratch.write("any name.json", json!({"mcpServers": servers}).to_string());
    let (file, ran) = init(&scratch, &["any name.json"]);
    assert_eq!(slugs(&file), ["servers-evil-command-x-2J", "server"]);
    assert_eq!(
        file["servers"]["servers-evil-command-x-2J"]["args"][1],
        injection
    );
    let text = fs::read_to_string(scratch.path("valet.toml")).unwrap();
    let hides = text.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\u{e0041}']);
    assert!(!hides && !text.contains("\n[servers.evil]"), "{text:?}");
    assert!(!scratch.path("ran").exists() && !ran.stdout.contains('\u{1b}'));
    assert_contains(&ran.stderr, "this is not a header name");
}

#[test]
fn nothing_is_overwritten() {
    let scratch = Scratch::new();
    scratch.write(".mcp.json", sample("claude-code.json"));
    scratch.write("valet.toml", "# mine");
    assert_contains(
        &scratch.run(&["init"]).expect_code(1).stderr,
        "already exists",
    );
    let elsewhere = scratch.run(&["init", "-c", "my own.toml"]).expect_code(0);
    assert_contains(&elsewhere.stdout, "mcp-valet check -c 'my own.toml'");
    std::os::unix::fs::symlink("target", scratch.path("link.toml")).unwrap();
    scratch.run(&["init", "-c", "link.toml"]).expect_code(1);
    assert!(!scratch.path("target").exists());
    assert_contains(
        &scratch.run(&["init", "-c", "-"]).expect_code(0).stdout,
        "[servers.github]",
    );
    assert_eq!(
        fs::read_to_string(scratch.path("valet.toml")).unwrap(),
        "# mine"
    );
    assert_eq!(
        fs::read_to_string(scratch.path(".mcp.json")).unwrap(),
        sample("claude-code.json")
    );
}

#[test]
fn with_nothing_to_read_it_says_what_to_write() {
    let scratch = Scratch::new();
    let ran = scratch.run(&["init"]).expect_code(1);
    assert!(!scratch.path("valet.toml").exists());
    scratch.attempt(ran.stderr.split_once('\n').unwrap().1);
    assert_contains(&scratch.run(&["plan"]).expect_code(0).stdout, "git");
    let missing = scratch
        .run(&["init", "-c", "-", "missing.json"])
        .expect_code(2);
    assert_contains(&missing.stderr, "missing.json: No such file");
}
