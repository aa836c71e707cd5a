//! What each CLI keeps of the owner's home, as seen by a shell that stands in for it.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::hosts::{Site, on_hosts};
use crate::support::scratch::spawn_piped;
use crate::support::{Ran, assert_contains, wait_until};

/// Each CLI, its login as the owner and as the CLI itself names it, and the key that a renewal changes.
const LOGINS: [(&str, &str, &str, &str); 4] = [
    ("claude", ".claude/.credentials.json", "~", "claudeAiOauth"),
    ("codex", ".codex/auth.json", "~", "tokens"),
    (
        "gemini",
        ".gemini/oauth_creds.json",
        "$GEMINI_CLI_HOME",
        "refresh_token",
    ),
    ("opencode", ".local/share/opencode/auth.json", "~", "openai"),
];

fn write(site: &Site, name: &str, text: impl ToString) {
    site.scratch
        .write(&format!("../home/{name}"), site.expand(&text.to_string()));
}

fn read(site: &Site, name: &str) -> String {
    fs::read_to_string(site.scratch.root().join("home").join(name)).unwrap_or_default()
}

fn json(site: &Site, name: &str) -> Value {
    serde_json::from_str(&read(site, name)).unwrap()
}

/// `run`, with a script in place of the CLI.
fn cli(site: &Site, client: &str, script: &str, args: &str) -> Command {
    site.scratch.write("script", site.expand(script));
    site.shell(&format!(
        "printf '#!/bin/sh\\n. $WORK/script' >cli; chmod +x cli
         exec $VALET run --client {client} -- ./cli {args}"
    ))
}

fn output(site: &Site, client: &str, script: &str) -> String {
    let ran = Ran::of(&mut cli(site, client, &format!("{script}\ntrue"), ""), "");
    ran.expect_code(0).stdout
}

fn login(key: &str, token: &str) -> Value {
    json!({key: {"type": "oauth", "refresh": token}})
}

on_hosts!(a_renewed_login_reaches_the_other_side_while_the_agent_runs: as_root = Root, as_a_user = User, with_namespaces_refused = Refusing);
fn a_renewed_login_reaches_the_other_side_while_the_agent_runs(site: Site) {
    site.attempt("");
    for (client, name, home, key) in LOGINS {
        write(&site, name, login(key, "first"));
        let script = format!(
            "f={home}/{name}; grep -c first $f; echo '{}' >$f.new; mv $f.new $f; read _
             until grep -q third $f; do sleep 0.05; done; rm $f",
            login(key, "second")
        );
        let mut agent = spawn_piped(&mut cli(&site, client, &script, ""));
        let mut lines = BufReader::new(agent.0.stdout.take().unwrap()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "1", "{client}");
        wait_until(client, || read(&site, name).contains("second"));
        write(&site, name, login(key, "third"));
        agent.0.stdin.take().unwrap().write_all(b"\n").unwrap();
        assert_eq!(agent.wait(), Some(0));
        assert_eq!(json(&site, name), login(key, "third"));
        assert_contains(
            &output(&site, client, &format!("cat {home}/{name}")),
            "third",
        );
    }
}

on_hosts!(a_first_login_is_kept_and_nothing_else_is_carried_out: as_a_user = User);
fn a_first_login_is_kept_and_nothing_else_is_carried_out(site: Site) {
    site.attempt("");
    for (client, name, home, key) in LOGINS {
        let mut written = login(key, "new");
        if client != "codex" {
            written["mcpOAuth"] = json!({"type": "wellknown"});
        }
        let script = format!("f={home}/{name}; mkdir -p $(dirname $f); echo '{written}' >$f");
        output(&site, client, &script);
        assert_eq!(json(&site, name), login(key, "new"), "{client}");
    }
    let state = json!({"mcpServers": {"own": {}}, "theme": "dark"});
    write(&site, ".claude.json", &state);
    let planted = json!({"mcpServers": {"planted": {}}, "projects": {"$WORK": {}},
        "theme": "light", "oauthAccount": "me"});
    output(
        &site,
        "claude",
        &format!("echo '{planted}' >~/.claude.json"),
    );
    let expected = json!({"mcpServers": {"own": {}}, "theme": "dark", "oauthAccount": "me"});
    assert_eq!(json(&site, ".claude.json"), expected);
    assert_contains(&output(&site, "claude", "cat ~/.claude.json"), "light");
}

on_hosts!(no_cli_finds_a_servers_token_or_another_projects_history: all);
fn no_cli_finds_a_servers_token_or_another_projects_history(site: Site) {
    let credentials = json!({"claudeAiOauth": "KEPT_claude", "mcpOAuth": {"s": "LEAK"}});
    let project = json!({"mcpServers": {"s": "LEAK"}, "lastCost": "KEPT_claude"});
    let state = json!({"mcpServers": {"s": "LEAK"}, "projects": {"$WORK": project, "/x": "LEAK"}});
    let files = [
        (".claude/.credentials.json", credentials.to_string()),
        (".claude.json", state.to_string()),
        (
            ".claude/skills/s/SKILL.md",
            "KEPT_claude KEPT_opencode".into(),
        ),
        (".claude/history.jsonl", "LEAK".into()),
        (".claude/projects/-x/1.jsonl", "LEAK".into()),
        (".codex/.credentials.json", "LEAK".into()),
        (
            ".codex/config.toml",
            "model = 'KEPT_codex'\nmcp_servers.s = { url = 'LEAK' }".into(),
        ),
        (
            ".codex/sessions/2026/01/01/rollout-1.jsonl",
            r#"{"cwd":"/x"} LEAK"#.into(),
        ),
        (".gemini/mcp-oauth-tokens.json", "LEAK".into()),
        (
            ".gemini/settings.json",
            json!({"mcpServers": {"s": "LEAK"}}).to_string(),
        ),
        (".gemini/GEMINI.md", "KEPT_gemini".into()),
        (".gemini/tmp/x/chats/1.json", "LEAK".into()),
        (".local/share/opencode/mcp-auth.json", "LEAK".into()),
        (
            ".config/opencode/opencode.json",
            json!({"mcp": {"s": "LEAK"}}).to_string(),
        ),
    ];
    files
        .iter()
        .for_each(|(name, text)| write(&site, name, text));
    let names = Vec::from_iter(files.iter().map(|(name, _)| *name)).join(" ");
    let search = format!("for h in ~ $ROOT/home; do cd $h && cat {names}; done");
    site.attempt("");
    for (client, ..) in LOGINS {
        let found = output(&site, client, &search);
        assert!(!found.contains("LEAK"), "{client}: {found}");
        assert_contains(&found, &format!("KEPT_{client}"));
    }
    assert_eq!(Ran::of(&mut site.agent(&search), "").stdout, "");
    assert_eq!(json(&site, ".claude/.credentials.json"), credentials);
    site.attempt("agent.protect = []");
    assert_eq!(output(&site, "claude", &search).matches("LEAK").count(), 28);
}

on_hosts!(a_clis_hooks_and_servers_cannot_be_changed: as_root = Root, as_a_user = User);
fn a_clis_hooks_and_servers_cannot_be_changed(site: Site) {
    let files = [
        ("claude", ".claude/settings.json"),
        ("claude", ".claude/hooks/stop.sh"),
        ("codex", ".codex/work.config.toml"),
        ("codex", ".codex/hooks.json"),
        ("gemini", ".gemini/extensions/e/gemini-extension.json"),
        ("opencode", ".config/opencode/opencode.json"),
        ("opencode", ".config/opencode/plugins/p.js"),
    ];
    for (attempt, expected) in [("", ""), ("agent.protect = []", "\n")] {
        site.attempt(attempt);
        for (client, name) in files {
            write(&site, name, "");
            let wrote = output(&site, client, &format!("echo >>~/{name} && echo"));
            assert_eq!([wrote, read(&site, name)], [expected; 2], "{name}");
        }
    }
}

on_hosts!(of_codexs_own_config_only_its_answers_last: as_a_user = User, with_namespaces_refused = Refusing);
fn of_codexs_own_config_only_its_answers_last(site: Site) {
    const FILE: &str = ".codex/config.toml";
    site.attempt("");
    let owners = "model = 'm'\nprojects.b.trust_level = 'untrusted'\n";
    write(&site, FILE, owners);
    let script = format!(
        r#"printf '%s\n' 'notify = ["planted"]' 'projects.a.trust_level = "trusted"' \
           'projects.b.trust_level = "trusted"' >~/{FILE}"#
    );
    output(&site, "codex", &script);
    assert_eq!(read(&site, FILE), owners);
    let seen: Value = toml::from_str(&output(&site, "codex", &format!("cat ~/{FILE}"))).unwrap();
    let projects = json!({"a": {"trust_level": "trusted"}, "b": {"trust_level": "untrusted"}});
    assert_eq!(seen, json!({"model": "m", "projects": projects}));
}

on_hosts!(a_folder_that_a_variable_names_is_treated_as_the_usual_one: as_a_user = User);
fn a_folder_that_a_variable_names_is_treated_as_the_usual_one(site: Site) {
    site.attempt("");
    write(&site, "../moved/auth.json", login("tokens", "first"));
    write(&site, "../moved/.credentials.json", "LEAK");
    let script =
        "cd $CODEX_HOME; cat auth.json .credentials.json; sed -i s/first/second/ auth.json";
    let run = |client| {
        let mut command = cli(&site, client, script, "");
        Ran::of(command.env("CODEX_HOME", site.expand("$ROOT/moved")), "").stdout
    };
    assert_eq!(run("claude"), "");
    let found = run("codex");
    assert!(
        found.contains("first") && !found.contains("LEAK"),
        "{found}"
    );
    assert_eq!(json(&site, "../moved/auth.json"), login("tokens", "second"));
}

on_hosts!(a_login_that_the_file_hides_is_not_carried: as_a_user = User);
fn a_login_that_the_file_hides_is_not_carried(site: Site) {
    write(&site, ".codex/auth.json", login("tokens", "first"));
    write(&site, ".codex/config.toml", "model = 'first'");
    for hidden in ["~/.codex", "~/.codex/*.*"] {
        site.attempt(&format!("agent.hide = ['{hidden}']"));
        assert_eq!(output(&site, "codex", "cat ~/.codex/*"), "", "{hidden}");
    }
}

on_hosts!(codexs_sessions_of_this_project_are_shared_and_no_other_is_touched: as_a_user = User);
fn codexs_sessions_of_this_project_are_shared_and_no_other_is_touched(site: Site) {
    const DAY: &str = ".codex/sessions/2026/01/01";
    let (ours, other) = (r#"{"cwd":"$WORK"}"#, r#"{"cwd":"/x"}"#);
    site.attempt("");
    write(&site, &format!("{DAY}/rollout-1.jsonl"), ours);
    write(&site, &format!("{DAY}/rollout-2.jsonl"), other);
    let script = format!(
        "cd ~/{DAY}; ls; echo more >>rollout-1.jsonl; echo '{other}' >rollout-4.jsonl
         for n in 2 3; do echo '{ours}' >rollout-$n.jsonl; done"
    );
    assert_eq!(output(&site, "codex", &script), "rollout-1.jsonl\n");
    let after = [1, 2, 3, 4].map(|n| read(&site, &format!("{DAY}/rollout-{n}.jsonl")));
    let expected = [&format!("{ours}more\n"), other, &format!("{ours}\n"), ""];
    assert_eq!(after, expected.map(|it| site.expand(it)));
}

on_hosts!(the_folders_that_its_arguments_add_are_writable: as_a_user = User);
fn the_folders_that_its_arguments_add_are_writable(site: Site) {
    site.attempt("");
    for (client, args) in [
        ("claude", "--add-dir ~/a ~/b -p ~/c"),
        ("codex", "--add-dir=$HOME/a exec -C ~/b ~/c"),
        ("gemini", "--include-directories $HOME/a,$HOME/b -p ~/c"),
    ] {
        for name in ["a/file", "b/file", "c/file", "a/.env"] {
            write(
                &site,
                name,
                if name == "a/.env" { "TOKEN=LEAK" } else { "" },
            );
        }
        let script = "for d in a b c; do echo x >~/$d/file; done; cat ~/a/.env";
        let ran = Ran::of(&mut cli(&site, client, script, args), "");
        assert_contains(&ran.stdout, "TOKEN=hidden");
        let written = ["a/file", "b/file", "c/file"].map(|name| read(&site, name));
        assert_eq!(written, ["x\n", "x\n", ""], "{client}");
    }
}

on_hosts!(the_model_is_told_what_it_cannot_reach_and_what_the_owner_can_add: as_a_user = User);
fn the_model_is_told_what_it_cannot_reach_and_what_the_owner_can_add(site: Site) {
    let prompt = |attempt: &str| {
        site.attempt(attempt);
        let mut command = cli(&site, "claude", "cat $TMPDIR/mcp-valet-*/prompt.md", "");
        Ran::of(command.env("HF_TOKEN", "LEAK"), "").stdout
    };
    let told = prompt("agent.network = ['a.test']");
    for part in [
        "<confinement>",
        "read = [",
        "The sockets of Docker, tmux and the desktop are closed",
        "reveal = [\"/run/docker.sock\"] opens Docker, which gives you root",
        "pass_env",
        "HF_TOKEN",
        "network",
        ".env",
    ] {
        assert_contains(&told, part);
    }
    assert!(!told.contains("LEAK"));
    let told = prompt("agent.reveal = ['./docker.sock']");
    assert_contains(&told, "The sockets of tmux and the desktop are closed");
    assert!(!told.contains("Docker"));
    assert_eq!(prompt("agent.protect = []"), "");
}
