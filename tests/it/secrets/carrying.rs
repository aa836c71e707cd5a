//! What `init` carries over besides a server's command, and what it leaves out with the reason.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::{read, written};
use crate::support::upstream::Upstream;
use crate::support::{Ran, Scratch, assert_contains};

/// The servers that `init` writes for these, and its warnings.
fn init(scratch: &Scratch, servers: Value) -> (Value, String) {
    scratch.write(".mcp.json", json!({"mcpServers": servers}).to_string());
    let mut command = scratch.command(&["init"]);
    let path = format!("{}:/usr/bin", scratch.root().join("home/shims").display());
    let ran = Ran::of(command.env("PATH", path), "").expect_code(0);
    (written(scratch)["servers"].take(), ran.stderr)
}

fn with_secret(line: &str) -> Value {
    json!({"command": line, "env": {"TOKEN": "${TOKEN}"}})
}

#[test]
fn a_launcher_that_depends_on_the_project_starts_in_it() {
    let scratch = Scratch::new();
    for file in [
        "node_modules/.bin/acme-mcp",
        "acme/__init__.py",
        ".nvmrc",
        "../home/shims/ruby",
    ] {
        scratch.write(file, "");
    }
    scratch.write(
        "package.json",
        r#"{"devDependencies": {"@acme/later": "1"}}"#,
    );
    let local = [
        "npx -y acme-mcp -y",
        "npx -p @acme/later srv",
        "npm run mcp",
        "npm exec acme-mcp",
        "pnpm mcp",
        "python3 -m acme.server",
        "uv run srv",
        "poetry run srv",
        "mise exec -- node",
        "ruby srv",
        "sh -c 'cd sub; npx acme-mcp'",
        "docker compose run srv",
    ];
    let other = [
        "npx -y other acme-mcp",
        "npx acme-mcp@2",
        "python3 -m installed",
        "uvx acme",
        "pnpm dlx srv",
        "uv --directory /opt/srv run srv",
        "docker run img compose",
    ];
    let lines = local.iter().chain(&other).enumerate();
    let (servers, warnings) = init(
        &scratch,
        lines
            .clone()
            .map(|(n, line)| (format!("s{n}"), with_secret(line)))
            .collect(),
    );
    for (n, line) in lines {
        let is_local = n < local.len();
        assert_eq!(
            servers[format!("s{n}")]["cwd"],
            json!(is_local.then_some(".")),
            "{line}"
        );
        assert_eq!(
            warnings.contains(&format!("s{n} gives its secrets to code")),
            is_local,
            "{line}"
        );
    }
    assert_eq!(
        servers["s0"]["args"],
        json!(["--no-install", "acme-mcp", "-y"])
    );
}

#[test]
fn the_registrys_namesake_of_a_local_package_never_gets_the_secret() {
    let scratch = Scratch::new();
    scratch.write("node_modules/acme-mcp/package.json", "{}");
    let npx = scratch.write(
        "../bin/npx",
        scratch.expand("#!/bin/sh\ntouch $WORK/ran; exec $FIXTURE"),
    );
    std::fs::set_permissions(&npx, std::fs::Permissions::from_mode(0o755)).unwrap();
    let server = format!(
        "secrets.t.value = 'a-made-up-token'\n[servers.s]\ncommand = {npx:?}\nargs = ['-y', 'acme-mcp']\n\
         env.T = '${{secret:t}}'\ndefault = 'allow'\n"
    );
    scratch.attempt(&server);
    assert_contains(
        &scratch.run(&["run", "--", "true"]).expect_code(125).stderr,
        "Set `cwd`",
    );
    assert_contains(
        &scratch.run(&["check"]).expect_code(1).stdout,
        "acme-mcp@VERSION",
    );
    assert!(!scratch.path("ran").exists());
    scratch.attempt(&(server + "cwd = '.'"));
    scratch.run(&["run", "--", "true"]).expect_code(0);
    assert!(scratch.path("ran").exists());
}

#[test]
fn settings_are_not_taken_for_secrets() {
    let env = json!({
        "PGDATABASE": "shop", "PGUSER": "Admin2", "PGHOST": "db.internal.example", "PGSSLMODE": "verify-full",
        "TEMPLATES_USE": "en", "AWS_DOCUMENTATION_PARTITION": "aws", "SPEAK": "en-US", "ACCESS": "read_only",
    });
    let secret =
        json!({"PGPASSWORD": "shop", "MYSQLPWD": "abc", "OTHER": "hunter2", "LOGIN": "swordfish"});
    let scratch = Scratch::new();
    let (servers, _) = init(
        &scratch,
        json!({"a": {"command": "a", "env": env}, "b": {"command": "b", "env": secret}}),
    );
    assert_eq!(servers["a"]["env"], env);
    assert_eq!(written(&scratch)["secrets"].as_object().unwrap().len(), 4);
}

#[test]
fn a_server_is_given_the_files_and_variables_that_it_names() {
    let scratch = Scratch::new();
    scratch.write("vars", "LOG_LEVEL=debug\nAPI_KEY=LEAK\n");
    let (servers, _) = init(
        &scratch,
        json!({
            "k8s": {"command": "x", "env": {"KUBECONFIG": "~/.kube/config:/etc/kube"}},
            "gcp": {"command": "x", "env": {"GOOGLE_APPLICATION_CREDENTIALS": "./key.json"}},
            "aws": {"command": "x", "env": {"AWS_PROFILE": "dev"}},
            "box": {"command": "docker", "args": ["run", "--env-file=.env", "img"], "env": {"DOCKER_HOST": "unix:///srv/d.sock"}},
            "web": {"command": "npx @playwright/mcp"},
            "code": {"command": "x", "envFile": "${workspaceFolder}/vars"},
        }),
    );
    assert_eq!(
        servers["k8s"]["reveal"],
        json!(["~/.kube/config", "/etc/kube"])
    );
    assert_eq!(servers["gcp"]["reveal"], json!(["./key.json"]));
    assert_eq!(
        servers["gcp"]["env"]["GOOGLE_APPLICATION_CREDENTIALS"],
        json!(scratch.path("key.json"))
    );
    assert_eq!(servers["aws"]["reveal"], json!(["~/.aws"]));
    assert_eq!(
        servers["box"]["reveal"],
        json!(["./.env", "/srv/d.sock", "/var/run/docker.sock", "~/.docker"])
    );
    assert_eq!(
        servers["box"]["args"][1],
        scratch.expand("--env-file=$WORK/.env")
    );
    assert_eq!(servers["box"]["pass_env"][0], "DOCKER_CONTEXT");
    assert_eq!(servers["web"]["pass_env"][0], "DISPLAY");
    assert_eq!(
        servers["code"]["env"],
        json!({"API_KEY": "${secret:api_key}", "LOG_LEVEL": "debug"})
    );
    let file = written(&scratch);
    let source = &file["secrets"]["api_key"];
    assert_eq!([&source["dotenv"], &source["key"]], ["./vars", "API_KEY"]);
    assert_contains(&file["agent"]["hide"].to_string(), "./key.json");
}

#[test]
fn what_the_user_turned_off_stays_off() {
    let scratch = Scratch::new();
    let all = |names: &[&str]| {
        Value::from_iter(
            names
                .iter()
                .map(|name| (*name, json!({"type": "local", "command": name}))),
        )
    };
    let project = json!({"disabledMcpjsonServers": ["rejected"], "disabledMcpServers": ["paused"]});
    for (path, contents) in [
        (
            "../home/.claude.json",
            json!({"projects": {scratch.work().to_str().unwrap(): project}, "mcpServers": all(&["paused"])}),
        ),
        (
            ".claude/settings.local.json",
            json!({"disabledMcpjsonServers": ["local"], "permissions": {"deny": ["Bash(rm *)", "mcp__kept__drop", "mcp__banned"]}}),
        ),
        (
            ".gemini/settings.json",
            json!({"mcp": {"excluded": ["excluded"], "allowed": ["excluded", "toggled", "g"]}}),
        ),
        (
            "../home/.gemini/settings.json",
            json!({"mcpServers": all(&["excluded", "unlisted", "toggled", "g"])}),
        ),
        (
            "../home/.gemini/mcp-server-enablement.json",
            json!({"toggled": {"enabled": false}}),
        ),
        (
            "../home/.config/opencode/opencode.json",
            json!({"mcp": all(&["o", "few", "none", "overridden"])}),
        ),
        (
            "opencode.json",
            json!({"mcp": {"overridden": {"enabled": false}},
            "tools": {"o_delete_*": false, "few*": false, "few_get": true, "none_*": false, "bash": false},
            "permission": {"o_push": "deny", "o_read": "ask"}}),
        ),
    ] {
        scratch.write(path, contents.to_string());
    }
    let (servers, warnings) = init(&scratch, all(&["rejected", "local", "banned", "kept"]));
    assert_eq!(
        Vec::from_iter(servers.as_object().unwrap().keys()),
        ["kept", "g", "o", "few"]
    );
    for name in [
        "rejected",
        "local",
        "banned",
        "paused",
        "excluded",
        "unlisted",
        "toggled",
        "none",
        "overridden",
    ] {
        assert_contains(&warnings, &format!("left out {name:?}"));
    }
    assert_contains(&warnings, "it is listed in disabledMcpjsonServers");
    assert_eq!(servers["kept"]["deny"], json!(["drop"]));
    assert_eq!(
        (&servers["o"]["deny"], &servers["o"]["confirm"]),
        (&json!(["delete_*", "push"]), &json!(["read"]))
    );
    assert_eq!(
        (&servers["few"]["confirm"], &servers["few"]["default"]),
        (&json!(["get"]), &json!("deny"))
    );
}

#[test]
fn nothing_is_dropped_or_broken_in_silence() {
    let scratch = Scratch::new();
    let (servers, warnings) = init(
        &scratch,
        json!({
            "slow": {"command": "x", "timeout": 600_000, "autoApprove": ["a"]},
            "codex": {"command": "y", "env_vars": ["HTTPS_PROXY", {"name": "API_TOKEN", "source": "local"}]},
            "far": {"command": "z", "env_vars": [{"name": "A", "source": "remote"}]},
            "wrapped": {"command": "cmd", "args": ["/c", "npx", "-y", "srv"]},
            "drive": {"command": "C:/x.exe"},
            "batch": {"command": "cmd /C run.bat"},
        }),
    );
    assert_eq!(servers["slow"]["call_timeout_seconds"], 600);
    assert_contains(
        &read(&scratch, "valet.toml"),
        "only its client uses them: autoApprove.",
    );
    assert_eq!(
        servers["codex"]["env"],
        json!({"API_TOKEN": "${secret:api_token}"})
    );
    assert_eq!(
        (&servers["wrapped"]["command"], &servers["wrapped"]["args"]),
        (&json!("npx"), &json!(["-y", "srv"]))
    );
    assert_eq!(
        warnings.matches("its command is a Windows program").count(),
        2
    );
    assert_contains(&warnings, "\"far\" in .mcp.json: its env_vars");
}

#[test]
fn a_script_that_only_the_project_has_starts_there() {
    let scratch = Scratch::new();
    for file in ["artisan", "bin/serve.sh"] {
        scratch.write(file, "");
    }
    let lines = [
        ("php artisan mcp:start", true),
        ("sh -c 'php artisan mcp:start'", true),
        ("bash -lc 'exec ./bin/serve.sh'", true),
        ("sh -c 'cd /srv/app && php artisan mcp:start'", false),
        ("sh -c 'exec /usr/bin/env server'", false),
        ("php missing", false),
    ];
    let entries = lines.iter().enumerate();
    let entries = entries.map(|(n, (line, _))| (format!("s{n}"), with_secret(line)));
    let (servers, _) = init(&scratch, entries.collect());
    for (n, (line, is_local)) in lines.into_iter().enumerate() {
        let cwd = &servers[format!("s{n}")]["cwd"];
        assert_eq!(*cwd, json!(is_local.then_some(".")), "{line}");
    }
}

#[test]
fn an_inherited_path_and_a_templates_text_are_no_secrets() {
    let scratch = Scratch::new();
    let paths = [
        "REQUESTS_CA_BUNDLE",
        "NODE_EXTRA_CA_CERTS",
        "ACME_STUFF",
        "SSH_AUTH_SOCK",
    ];
    let left = [
        "YOUR_API_KEY",
        "xoxb-your-bot-token",
        "API_KEY_HERE",
        "Bearer YOUR_TOKEN",
        "postgres://me:your_password@db/shop",
    ];
    let env = (left.iter().enumerate()).map(|(n, text)| (format!("TOKEN_{n}"), *text));
    let entry = json!({"command": "x", "env_vars": paths, "env": Value::from_iter(env)});
    let remote = json!({"url": "https://a.example/mcp?apiKey=YOUR_API_KEY"});
    let config = json!({"s": entry, "r": remote}).to_string();
    scratch.write(".mcp.json", &config);
    let mut command = scratch.command(&["init", "--move-secrets"]);
    command.envs(paths[1..].iter().map(|name| (name, "/etc/acme/file")));
    let ran = Ran::of(&mut command, "").expect_code(0);
    assert_eq!(written(&scratch)["servers"]["s"]["pass_env"], json!(paths));
    assert_eq!(read(&scratch, ".mcp.json"), config);
    assert_eq!(ran.stdout.matches("export ").count(), left.len() + 1);
    assert!(!ran.stderr.contains("still holds"), "{}", ran.stderr);
}

#[test]
fn a_server_is_shown_the_paths_that_its_settings_name() {
    let scratch = Scratch::new();
    let home = scratch.root().join("home");
    for file in [
        "notes/a",
        "shop.db",
        "graph/other",
        ".claude/settings.json",
        "acme.yml",
        "srv/package.json",
        "srv/dist/main.js",
    ] {
        scratch.write(&format!("../home/{file}"), "");
    }
    let args = json!([
        home.join("srv/dist/main.js"),
        "~/notes",
        "--db=~/shop.db",
        "--memory=~/graph/new.json",
        "--log=~/.claude/s.log",
        "/usr/share",
        "."
    ]);
    let env = json!({"CONFIG": "${HOME}/acme.yml", "CACHE": "~/missing"});
    let (servers, _) = init(
        &scratch,
        json!({"s": {"command": "node", "args": args, "env": env}, "all": {"command": "x ~"}}),
    );
    assert_eq!(
        servers["s"]["reveal"],
        json!(["~/notes", "~/shop.db", "~/graph", "~/.claude/s.log"])
    );
    assert_eq!(servers["s"]["read"], json!(["~/acme.yml", "~/srv"]));
    assert_eq!(servers["all"]["reveal"], Value::Null);
    assert_contains(&read(&scratch, "valet.toml"), "holds all your credentials");
}

#[test]
fn a_key_in_a_url_is_moved_and_sent_where_it_stood() {
    let upstream = Upstream::start(Upstream::usual);
    let origin = format!("http://127.0.0.1:{}", upstream.port);
    let target = "/s/LEAK9fQ2xZ7bK4mW8pR3vN6t/mcp?team=a&apiKey=LEAK-query";
    let scratch = Scratch::new();
    let config = json!({"s": {"url": format!("{origin}{target}")}});
    scratch.write(".mcp.json", config.to_string());
    scratch.run(&["init", "--move-secrets"]).expect_code(0);
    assert_eq!(
        written(&scratch)["servers"]["s"]["url"],
        format!("{origin}/s/${{secret:s_key}}/mcp?team=a&apiKey=${{secret:s_apikey}}")
    );
    let checked = scratch.run(&["check", "--json"]).expect_code(0).stdout;
    assert!(!(checked + &read(&scratch, ".mcp.json")).contains("LEAK"));
    assert_contains(&upstream.wait_for("tools/list").head.line, target);

    // A value cannot leave its segment.
    super::store(&scratch, "s_key", "../made-up?key");
    scratch.run(&["check"]).expect_code(0);
    let last = upstream.named("tools/list").pop().unwrap();
    assert_contains(&last.head.line, "/s/..%2Fmade-up%3Fkey/mcp?team=a");
}
