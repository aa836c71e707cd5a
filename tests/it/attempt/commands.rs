//! `call`, `demo`, and what all commands share.

use std::process::{Command, Stdio};

use serde_json::json;

use super::console::Console;
use super::one_server;
use crate::support::{BINARY, Ran, Scratch, assert_contains};

#[test]
fn call_prints_the_result_and_fails_when_the_call_does() {
    let scratch = one_server("", "deny = ['delete_*']\ndefault = 'allow'");
    for (args, status, printed) in [
        (&["s", "get_item"][..], 0, "get_item\n"),
        (&["s", "echo", "-"], 0, "from stdin\n"),
        (
            &["--json", "s", "mirror", r#"{"n":1.10}"#],
            0,
            r#"{"n":1.10}"#,
        ),
        (&["s", "fail", r#"{"text":"it broke"}"#], 1, "it broke"),
        (&["s", "delete_item"], 1, "not granted"),
        (
            &["s", "error", r#"{"text":"no such thing"}"#],
            1,
            "no such thing",
        ),
        (&["t", "echo"], 1, "it hosts: s"),
        (&["s", "echo", "{text}"], 2, "not JSON"),
        (&["s", "echo", "[]"], 2, "must be a JSON object"),
    ] {
        let mut command = scratch.command(&["run", "--", BINARY, "call"]);
        let ran = Ran::of(
            command.args(args),
            "\u{feff}{\n\"text\": \"from stdin\"\n}\n",
        )
        .expect_code(status);
        assert_contains(&(ran.stdout + &ran.stderr), printed);
    }
    assert_contains(
        &scratch.run(&["call", "s", "echo"]).expect_code(2).stderr,
        "mcp-valet run",
    );
}

#[test]
fn a_call_works_with_a_server_of_either_era() {
    for era in ["legacy", "modern"] {
        let scratch = Scratch::new();
        scratch.attempt(&format!(
            "[servers.tracker]\ncommand = '$FIXTURE'\nargs = ['--era', '{era}']\ndefault = 'allow'"
        ));
        let script = format!("{BINARY} run -- {BINARY} call tracker echo '{{\"text\":\"hello\"}}'");
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &script])
            .current_dir(scratch.work())
            .env("MCP_VALET_STATE_DIR", scratch.state_dir());
        assert_eq!(Ran::of(&mut shell, "").expect_code(0).stdout, "hello\n");
    }
}

#[test]
fn demo_needs_nothing_fits_one_screen_and_leaves_nothing() {
    let scratch = Scratch::new();
    let mut demo = Command::new(BINARY);
    demo.arg("demo")
        .current_dir(scratch.work())
        .env_clear()
        .env("TMPDIR", scratch.root().join("tmp"));
    let shown = Ran::of(&mut demo, "").expect_code(0).stdout;
    for part in [
        "withheld",
        "#12 Login fails",
        "is not granted",
        "Bearer [redacted:tracker]",
        "tracker  yes",
    ] {
        assert_contains(&shown, part);
    }
    assert_eq!(
        shown.matches("made-up-").count(),
        1,
        "only the narrator knows the secret:\n{shown}"
    );
    assert!(shown.lines().count() <= 24, "{shown}");
    for folder in ["tmp", "work"] {
        assert_eq!(
            std::fs::read_dir(scratch.root().join(folder))
                .unwrap()
                .count(),
            0
        );
    }
}

#[test]
fn every_command_has_examples_and_is_in_the_man_page_the_completions_and_the_manual() {
    let scratch = Scratch::new();
    let output = |args: &[&str]| scratch.run(args).expect_code(0).stdout;
    let (help, man, completions) = (
        output(&["--help"]),
        output(&["man"]),
        output(&["completions", "bash"]),
    );
    let listed = help
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .split("\n\n")
        .next()
        .unwrap()
        .lines();
    let commands: Vec<_> = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect();
    assert!(commands.len() >= 10, "{commands:?}");
    for command in commands {
        assert_contains(&output(&[command, "--help"]), "Examples");
        assert_contains(&man, &format!(".SS {command}\n"));
        assert_contains(&completions, command);
        assert_contains(
            include_str!("../../../docs/commands.md"),
            &format!("`{command}"),
        );
    }
    assert!(
        ![help, man, completions]
            .iter()
            .any(|text| text.contains("demo-server"))
    );
    scratch.run(&["no-such-command"]).expect_code(2);
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    let scratch = one_server("", "default = 'allow'");
    for args in [&["man"][..], &["--help"], &["check"], &["check", "--json"]] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = scratch
            .command(args)
            .stdout(writer)
            .stderr(Stdio::piped())
            .output()
            .unwrap();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{args:?}: {output:?}"
        );
    }
}

#[test]
fn colour_is_for_a_terminal_that_wants_it() {
    let scratch = one_server("", "default = 'allow'");
    let has_colour = |command: &Command| {
        Console::on_terminal(command)
            .wait_for("No problems")
            .contains("\x1b[32m")
    };
    let mut check = scratch.command(&["check"]);
    assert!(!has_colour(check.env("TERM", "dumb")));
    assert!(has_colour(check.env("TERM", "xterm")));
    assert!(!has_colour(check.env("NO_COLOR", "1")));
    let mut piped = scratch.command(&["check"]);
    let piped = Ran::of(piped.env("CLICOLOR_FORCE", "1"), "");
    assert!(!piped.stdout.contains('\x1b'));
}

#[test]
fn json_keeps_its_meaning_and_cannot_redraw_a_terminal() {
    let (text, escaped) = (
        "<\u{9b}2J\u{202e}\u{e0041}>",
        r"<\u009b2J\u202e\udb40\udc41>",
    );
    let id = "00000000-0000-0000-0000-000000000001";
    let top = format!(
        "egress_allow_list = ['{text}']\n[messages]\nwork_record_id = '{id}'\n\
         contract_id = '{id}'\nagent_id = '{id}'\nchannels = ['{id}']"
    );
    let scratch = one_server(&top, "default = 'allow'");
    let call = ["run", "--", BINARY, "call", "--json"];
    let note = json!({"channel_id": id, "body": text}).to_string();
    scratch
        .run(&[&call[..], &["valet-messages", "send_message", &note]].concat())
        .expect_code(0);
    let echo = json!({"text": text}).to_string();
    for args in [
        &["plan", "--json"][..],
        &["audit", "--json"],
        &["messages", "--json", "transcript", id, id],
        &[&call[..], &["s", "echo", &echo]].concat(),
    ] {
        assert_contains(&scratch.run(args).expect_code(0).stdout, escaped);
        let mut console = Console::on_terminal(&scratch.command(args));
        console.wait_for("\"<");
        assert_eq!(console.wait_for(">"), escaped[1..], "{args:?}");
    }
}

#[test]
fn state_goes_where_the_environment_says() {
    let scratch = one_server("", "default = 'allow'");
    let xdg = scratch.root().join("xdg");
    for (value, folder) in [
        (xdg.to_str().unwrap(), "xdg/mcp-valet"),
        ("relative", "home/.local/state/mcp-valet"),
    ] {
        let mut command = scratch.command(&["run", "--", "true"]);
        Ran::of(
            command
                .env("MCP_VALET_STATE_DIR", "")
                .env("XDG_STATE_HOME", value),
            "",
        )
        .expect_code(0);
        assert!(
            scratch.root().join(folder).join("health.json").exists(),
            "{folder}"
        );
    }
}

#[test]
fn call_says_once_that_a_dead_server_is_an_error() {
    let (scratch, valet) = (one_server("", "allow = ['crash']"), BINARY);
    let ran = scratch.run(&["run", "--", valet, "call", "s", "crash"]);
    assert_contains(
        &ran.expect_code(1).stderr,
        "mcp-valet: error: the MCP server \"s\" ",
    );
}
