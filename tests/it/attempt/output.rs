//! What people read: `check`, `audit`, `--help`, and JSON that may reach a terminal.

use super::console::Console;
use super::one_server;
use crate::support::{BINARY, Scratch, assert_contains};

fn with_fourteen_servers() -> Scratch {
    let scratch = Scratch::new();
    let server = |n| {
        format!(
            "servers.s{n} = {{ command = '$FIXTURE', allow = ['risk:read'], deny = ['delete_*'], default = 'confirm' }}\n"
        )
    };
    scratch.attempt(&String::from_iter((0..14).map(server)));
    scratch
}

#[test]
fn check_gives_a_line_for_each_server_and_its_tools_on_request() {
    let scratch = with_fourteen_servers();
    let shown = scratch.run(&["check"]).expect_code(0).stdout;
    assert!(shown.lines().count() <= 24, "{shown}");
    assert_contains(&shown, " confirm, 1 deny)\ns13: up, ");
    let in_full = scratch.run(&["check", "--tools"]).expect_code(0).stdout;
    assert_eq!(in_full.matches("\ndelete_item ").count(), 14);
}

#[test]
fn check_says_what_it_is_waiting_for() {
    let scratch = Scratch::new();
    scratch.attempt("servers.slow = { command = 'sleep', args = ['60'], default = 'allow' }");
    Console::on_terminal(&scratch.command(&["check"])).wait_for("waiting for slow");
}

#[test]
fn audit_fits_a_screen_and_keeps_what_went_wrong() {
    let scratch = with_fourteen_servers();
    let script = "\"$0\" call s3 delete_item; for n in $(seq 30); do \"$0\" call s1 get_item; done";
    scratch
        .run(&["run", "--", "sh", "-c", script, BINARY])
        .expect_code(0);
    let piped = scratch.run(&["audit"]).expect_code(0).stdout;
    assert_contains(&piped, "\nGranted: s0, s1, ");
    assert!(
        !piped.contains("(plan)") && !piped.contains("(start)"),
        "{piped}"
    );
    assert_eq!(piped.matches("get_item").count(), 30);
    let all = scratch.run(&["audit", "--all"]).expect_code(0).stdout;
    assert_eq!(
        [
            all.matches("(plan)").count(),
            all.matches("(start)").count()
        ],
        [14; 2]
    );

    let mut sized = scratch.command(&[]);
    let mut shell = std::process::Command::new("sh");
    shell
        .args(["-c", "stty rows 24 cols 200; exec \"$0\" audit", BINARY])
        .current_dir(scratch.work());
    shell.envs(
        sized
            .env("NO_COLOR", "1")
            .get_envs()
            .map(|(name, value)| (name, value.unwrap())),
    );
    let shown = Console::on_terminal(&shell).wait_for("--all shows them");
    assert!(shown.lines().count() < 24, "{shown}");
    assert_contains(&shown, "Calls: 30 ok, 1 refused");
    assert_contains(&shown, "delete_item");
}

#[test]
fn audit_says_that_nobody_answered() {
    let scratch = one_server("", "default = 'confirm'");
    scratch.run(&["run", "--", BINARY, "call", "s", "get_item"]);
    assert_contains(&scratch.run(&["audit"]).stdout, "confirm; nobody answered");
}

#[test]
fn help_explains_each_of_our_words_that_it_uses() {
    let scratch = Scratch::new();
    let top = scratch.run(&["--help"]).expect_code(0).stdout;
    let listed = top
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .split("\n\n")
        .next()
        .unwrap();
    let commands = listed.lines().filter(|line| !line.starts_with("   "));
    for command in commands
        .filter_map(|line| line.split_whitespace().next())
        .filter(|it| *it != "help")
    {
        let help = scratch.run(&[command, "--help"]).expect_code(0).stdout;
        let terms = help.split_once("\nTerms:\n").unwrap_or_default().1;
        for word in [
            "attempt", "runner", "bearer", "grant", "slug", "evidence", "contract", "profile",
        ] {
            let is_explained = terms.contains(&format!("  {word}"));
            assert_eq!(
                help.to_lowercase().contains(word),
                is_explained,
                "{word} in {help}"
            );
        }
    }
}

#[test]
fn json_in_a_pipe_has_no_raw_control_or_direction_character() {
    let scratch = one_server("", "default = 'allow'");
    let odd = "a\u{202e}\u{9b}\u{7f}b";
    let arguments = serde_json::json!({"text": odd}).to_string();
    let called = scratch.run(&[
        "run", "--", BINARY, "call", "--json", "s", "echo", &arguments,
    ]);
    scratch.run(&["run", "--", BINARY, "call", "s", odd]);
    let audit = scratch.run(&["audit", "--json"]);
    for shown in [&called.stdout, &audit.stdout] {
        assert_contains(shown, r"a\u202e\u009b\u007fb");
    }
    assert_eq!(called.json()["content"][0]["text"], odd);
}
