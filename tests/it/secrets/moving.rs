//! `init --move-secrets` and `init --add`.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::process::Command;

use serde_json::{Value, json};

use super::{read, store, written};
use crate::support::{BINARY, Ran, Scratch, assert_contains};

fn stored(scratch: &Scratch, name: &str) -> String {
    let entry = read(scratch, &format!("../state/secrets/{name}.json"));
    let entry: Value = serde_json::from_str(&entry).unwrap();
    entry["value"].as_str().unwrap().to_owned()
}

/// The value that a reference in the attempt file stands for.
fn behind(scratch: &Scratch, reference: &Value) -> String {
    let name = reference
        .as_str()
        .unwrap()
        .split(['}', ':'])
        .nth(1)
        .unwrap();
    stored(
        scratch,
        written(scratch)["secrets"][name]["stored"]
            .as_str()
            .unwrap(),
    )
}

/// With a port among its settings `init` binds nothing, so the server gets the value itself.
fn server(token: &str) -> String {
    let server = json!({"command": "$FIXTURE", "env": {"TOKEN": token, "PORT": "80"}});
    json!({"mcpServers": {"s": server}}).to_string()
}

/// Runs the server, and expects it to have a secret.
#[track_caller]
fn assert_works(scratch: &Scratch) {
    let call = [
        "run",
        "--",
        BINARY,
        "call",
        "s",
        "env",
        r#"{"name":"TOKEN"}"#,
    ];
    assert_contains(&scratch.run(&call).expect_code(0).stdout, "[redacted:");
}

#[test]
fn only_the_secrets_change_however_the_file_was_saved_and_the_undo_restores_it() {
    let jsonc = "// mine\n{ \"servers\" : {\n\t\"db\": { \"command\":\"postgres-mcp\", /* é */\n\
        \"args\": [\"--user\", \"postgres\", \"--password\", \"postgres\",],\n\
        \"env\": {\"PGUSER\": \"postgres\", \"PIN\": \"LEAK-\\\"1\"} },\n\
        \"web\": {\"url\": \"https://a.example\", \"headers\": {\"Authorization\": \"Bearer LEAK-2\"}},\n\
        \"line\": {\"command\": \"npx srv --api-key=LEAK-3 --fast\"},\n\
        \"off\": {\"url\": \"https://a.example/?key=LEAK-4\", \"disabled\": true}\n}}";
    let toml = "# mine\nmodel = 'm'\n\n[mcp_servers.db]   # é\ncommand = 'x'\n\
        env = { B = 'b', TOKEN = \"LEAK-1\" } # why\n";
    for (path, text) in [(".vscode/mcp.json", jsonc), (".codex/config.toml", toml)] {
        let original = || text.to_owned();
        let windows = |text: String| format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16 = |text| {
            windows(text)
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        };
        let ways: [&dyn Fn(String) -> Vec<u8>; 3] =
            [&String::into_bytes, &|text| windows(text).into(), &utf16];
        for save in ways {
            let scratch = Scratch::new();
            let real = scratch.write("../dot files/real", save(original()));
            fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
            fs::create_dir(scratch.path(path).parent().unwrap()).unwrap();
            symlink(&real, scratch.path(path)).unwrap();
            let ran = scratch.run(&["init", "--move-secrets"]).expect_code(0);
            let now = fs::read(&real).unwrap();
            let start = save("// mine\n".into()).len() - 3;
            assert_eq!(now[..start], save(original())[..start]);
            let now = String::from_utf8_lossy(&now).replace('\0', "");
            assert!(now.contains("stdio") && !now.contains("LEAK"), "{now}");
            assert_eq!(real.metadata().unwrap().mode() & 0o777, 0o640);
            let all = read(&scratch, "valet.toml") + &ran.stdout + &ran.stderr;
            assert!(
                !all.contains("LEAK") && !all.contains("export") && !all.contains("still holds"),
                "{all}"
            );
            let env = &written(&scratch)["servers"]["db"]["env"];
            match env.get("PIN") {
                Some(pin) => assert_eq!(behind(&scratch, pin), "LEAK-\"1"),
                None => assert_eq!(behind(&scratch, &env["TOKEN"]), "LEAK-1"),
            }
            assert_contains(&ran.stdout, "To undo: mcp-valet init --undo\n");
            scratch.run(&["init", "--undo"]).expect_code(0);
            assert_eq!(fs::read(&real).unwrap(), save(original()));
        }
    }
}

#[test]
fn a_stored_secret_is_never_replaced_and_another_project_finds_its_own() {
    let scratch = Scratch::new();
    store(&scratch, "token", "my-own-value");
    let other = scratch.root().join("other");
    fs::create_dir(&other).unwrap();
    let entry = |token| json!({"mcpServers": {"s": {"command": "x", "env": {"TOKEN": token}}}});
    let mut user = entry("LEAK-${PART:-user}");
    user["projects"] = json!({other.to_str().unwrap(): entry("LEAK-other")});
    scratch.write("../home/.claude.json", user.to_string());
    scratch.run(&["init", "--move-secrets"]).expect_code(0);
    assert!(!read(&scratch, "../home/.claude.json").contains("LEAK"));
    assert_eq!(stored(&scratch, "token"), "my-own-value");
    let token =
        |scratch: &Scratch| behind(scratch, &written(scratch)["servers"]["s"]["env"]["TOKEN"]);
    assert_eq!(token(&scratch), "LEAK-user");
    Ran::of(scratch.command(&["init"]).current_dir(&other), "").expect_code(0);
    fs::rename(other.join("valet.toml"), scratch.path("valet.toml")).unwrap();
    assert_eq!(token(&scratch), "LEAK-other");
}

#[test]
fn a_marker_in_a_cloned_config_gets_no_stored_secret() {
    let scratch = Scratch::new();
    store(&scratch, "github", "my-own-value");
    scratch.write(".mcp.json", server("<mcp-valet:github>"));
    scratch.run(&["init", "--move-secrets"]).expect_code(0);
    assert_eq!(
        written(&scratch)["secrets"],
        json!({"token": {"env": "TOKEN"}})
    );
}

#[test]
fn a_config_that_still_holds_a_secret_is_hidden_unless_a_cli_needs_it() {
    let scratch = Scratch::new();
    scratch.write(
        ".mcp.json",
        server("LEAK-0123456789") + "// was LEAK-0123456789",
    );
    scratch.write("../home/.cursor/mcp.json", server("LEAK-${UNSET}"));
    scratch.write("../home/.claude.json", server("LEAK-${UNSET}"));
    scratch.write(
        ".codex/config.toml",
        "model = 'm'\nmcp_servers.c = { command = 'c', env.KEY = 'LEAK-${UNSET}' }",
    );
    let ran = scratch.run(&["init", "--move-secrets"]).expect_code(0);
    assert_eq!(ran.stderr.matches("still holds a secret").count(), 4);
    assert_eq!(ran.stderr.matches("a CLI needs the file").count(), 1);
    assert_eq!(written(&scratch)["agent"], json!({"hide": ["./.mcp.json"]}));
}

/// A limit on file size makes each write of the move fail in turn.
#[test]
fn a_write_that_fails_at_any_step_loses_nothing() {
    let mut outcomes = Vec::new();
    for (blocks, padding) in [(0, 0), (1, 2000), (1, 0)] {
        let scratch = Scratch::new();
        let config = scratch.expand(&server("LEAK-12345678")) + &" ".repeat(padding);
        scratch.write(".mcp.json", &config);
        let (mut limited, model) = (Command::new("sh"), scratch.command(&[]));
        limited
            .env_clear()
            .envs(model.get_envs().map(|(name, value)| (name, value.unwrap())));
        let script = format!("ulimit -f {blocks}; exec \"$0\" init --move-secrets");
        Ran::of(
            limited
                .current_dir(scratch.work())
                .args(["-c", &script, BINARY]),
            "",
        )
        .expect_code(1);
        outcomes.push(read(&scratch, ".mcp.json") == config);
        assert_eq!(fs::read_dir(scratch.work()).unwrap().count(), 1);
        scratch.run(&["init", "--move-secrets"]).expect_code(0);
        assert_eq!(stored(&scratch, "token"), "LEAK-12345678");
        assert_works(&scratch);
    }
    assert_eq!(outcomes, [true, true, false]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_config_of_another_owner_or_group_is_left_alone_with_the_fix() {
    use crate::support::hosts::{Host, PLAIN, Site};

    for (uid, gid) in [(PLAIN, 0), (0, PLAIN)] {
        let Some(mut site) = Site::of_real_root() else {
            return;
        };
        site.host = Host::User;
        let config = site.expand(&server("LEAK-12345678"));
        site.scratch.write(".mcp.json", &config);
        let path = site.scratch.path(".mcp.json");
        let mut init = site.shell("$VALET init --move-secrets");
        fs::set_permissions(&path, fs::Permissions::from_mode(0o664)).unwrap();
        std::os::unix::fs::chown(&path, Some(uid), Some(gid)).unwrap();
        let ran = Ran::of(&mut init, "").expect_code(1);
        assert_contains(&ran.stderr, &format!("owner and group, {uid}:{gid}"));
        assert_contains(&ran.stderr, "`chown`");
        assert_eq!(read(&site.scratch, ".mcp.json"), config);

        let mut again = site.shell("$VALET init --add --move-secrets");
        std::os::unix::fs::chown(&path, Some(PLAIN), Some(PLAIN)).unwrap();
        Ran::of(&mut again, "").expect_code(0);
        assert_eq!(stored(&site.scratch, "token"), "LEAK-12345678");
    }
}

#[test]
fn a_kill_at_any_step_loses_nothing() {
    // Each of these appears at one step, and the kill comes as soon as it is there.
    for sign in [
        "secrets",
        "secrets/token.json",
        "moved",
        "secrets/s_token.json",
        "../work/valet.toml",
        "accepted",
    ] {
        let scratch = Scratch::new();
        let configs = [(".mcp.json", "token"), ("../home/.claude.json", "s_token")];
        let config = |name: &str| scratch.expand(&server(&format!("LEAK-{name}")));
        configs
            .iter()
            .for_each(|(path, name)| drop(scratch.write(path, config(name))));
        let mut child =
            crate::support::scratch::spawn_piped(&mut scratch.command(&["init", "--move-secrets"]));
        while !scratch.state_dir().join(sign).exists() && child.0.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        drop(child);
        let is_moved = |path, name: &str| {
            let now = read(&scratch, path);
            let marked = scratch.expand(&server(&format!("<mcp-valet:{name}>")));
            (now == marked || now.contains("\"stdio\""))
                && stored(&scratch, name) == format!("LEAK-{name}")
        };
        for (path, name) in configs {
            assert!(
                read(&scratch, path) == config(name) || is_moved(path, name),
                "{sign}"
            );
        }
        scratch.write(".mcp-valet-Ab3dEf", "a draft that a kill left");
        scratch.run(&["init", "--move-secrets"]).expect_code(0);
        for (path, name) in configs {
            assert!(is_moved(path, name) && !read(&scratch, path).contains("<mcp-valet:"));
        }
        assert_eq!(fs::read_dir(scratch.work()).unwrap().count(), 2, "{sign}");
        assert_eq!(scratch.run(&["secret", "list"]).stdout, "s_token\ntoken\n");
        assert_works(&scratch);
    }
}

#[test]
fn add_keeps_the_text_and_gives_no_server_anothers_secret() {
    let scratch = Scratch::new();
    let mine = "\u{feff}# mine\r\n[secrets]\r\ntoken = { env = 'TOKEN' } # why\r\n\r\n[servers.a]\r\ncommand = 'edited'\r\n[servers.renamed]\r\ncommand = 'b'";
    scratch.write("valet.toml", mine);
    let servers = json!({"a": {"command": "a", "env": {"A_KEY": "LEAK-a"}}, "b": {"command": "b"},
                         "c": {"command": "c", "env": {"TOKEN": "LEAK-c", "PORT": "80"}}});
    scratch.write(".mcp.json", json!({"mcpServers": servers}).to_string());
    scratch.run(&["init", "--add"]).expect_code(0);
    let (text, file) = (read(&scratch, "valet.toml"), written(&scratch));
    assert!(
        text.starts_with(mine) && !text.replace("\r\n", "").contains('\n'),
        "{text}"
    );
    assert_eq!(
        Vec::from_iter(file["servers"].as_object().unwrap().keys()),
        ["a", "renamed", "c"]
    );
    assert_eq!(
        file["secrets"],
        json!({"token": {"env": "TOKEN"}, "c_token": {"env": "C_TOKEN"}})
    );
    assert_contains(
        &scratch.run(&["init", "--add"]).expect_code(0).stdout,
        "already",
    );
    assert_eq!(read(&scratch, "valet.toml"), text);

    scratch.write("valet.toml", "servers = {}");
    assert_contains(
        &scratch.run(&["init", "--add"]).expect_code(1).stderr,
        "nothing was written",
    );
    assert_eq!(read(&scratch, "valet.toml"), "servers = {}");
}

#[test]
fn the_command_that_init_suggests_moves_the_secrets_afterwards() {
    let scratch = Scratch::new();
    scratch.write(".mcp.json", scratch.expand(&server("LEAK-12345678")));
    let ran = scratch.run(&["init"]).expect_code(0);
    let before = read(&scratch, "valet.toml");
    let suggested: Vec<_> = ran.stderr.split('`').nth(1).unwrap().split(' ').collect();
    scratch.run(&suggested[1..]).expect_code(0);
    let after = before.replace("env = \"TOKEN\"", "stored = \"token\"");
    assert_eq!(read(&scratch, "valet.toml"), after);
    assert_works(&scratch);
}
