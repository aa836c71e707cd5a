//! What becomes of the user's and the project's own settings.

use std::fs;
use std::os::unix::fs::symlink;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::json;

use super::{ATTEMPT, command, leftovers, machine, see, start};
use crate::support::scratch::spawn_piped;
use crate::support::{Ran, assert_contains, wait_until};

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

#[cfg(target_os = "linux")]
#[test]
fn instructions_that_cannot_be_read_stop_the_run() {
    use crate::support::hosts::{Host, Site};
    let Some(site) = Site::new(Host::User) else {
        return;
    };
    site.attempt("context.facts = ['A fact.']");
    let script = "echo Mine. > own.md; chmod 0 own.md; \
                  $VALET run --client claude -- true --append-system-prompt-file own.md";
    let ran = Ran::of(&mut site.shell(script), "").expect_code(125);
    assert_contains(&ran.stderr, "own.md: Permission denied");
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
fn a_granted_server_is_not_switched_off_by_geminis_enablement_file() {
    let scratch = machine(ATTEMPT);
    let (name, off) = (
        ".gemini/mcp-server-enablement.json",
        r#"{"tools": {"enabled": false}}"#,
    );
    let own = scratch.write(&format!("../home/{name}"), off);
    assert_eq!(start(&scratch, "gemini", &[]).file(name), "{}\n");
    assert_eq!(fs::read_to_string(own).unwrap(), off);
}
