//! Where secrets come from, and who does not get them.

use std::os::unix::fs::symlink;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{events, is_running, row, snapshot, wait_for_file};
use crate::support::{Ran, Scratch, Serve, assert_contains, wait_until};

/// A server that writes what it was given to `got`, where no scrubber looks.
fn telling(secrets: &str, names: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    let value: Vec<_> = names
        .iter()
        .map(|name| format!("${{secret:{name}}}"))
        .collect();
    scratch.attempt(&format!(
        "{secrets}\n[servers.s]\ncommand = 'sh'\nargs = ['-c', 'printf %s \"$GOT\" > $WORK/got; exec $FIXTURE']\n\
         env = {{ GOT = '{}' }}\ndefault = 'allow'",
        value.join("|")
    ));
    scratch
}

/// The one event of a start that fails before anything has started.
fn refusal(scratch: &Scratch, command: &mut std::process::Command) -> Value {
    let ran = Serve::start(command).ended().expect_code(1);
    let [error] = &events(&ran.stdout)[..] else {
        panic!("{ran:?}")
    };
    assert_eq!(
        (&error["code"], &error["fatal"]),
        (&json!("secret_unresolved"), &json!(true))
    );
    assert_contains(
        &ran.stderr,
        error["message"].as_str().unwrap().lines().next().unwrap(),
    );
    assert!(!scratch.path("got").exists() && !scratch.path("log").exists());
    error.clone()
}

#[test]
fn each_source_gives_its_value() {
    let scratch = telling(
        "credentials_dir = 'mounted'\n[secrets]\na = { env = 'A' }\nb = { file = 'a fïle' }\n\
         c = { command = ['sh', '-c', 'echo \"  from $OURS\"'] }\nd = { value = 'from a value' }",
        &["a", "b", "c", "d", "e"],
    );
    scratch.write("a fïle", "\u{feff}from a file\r\n");
    scratch.write("mounted/..data/e", "\n from a mount \n");
    symlink("..data/e", scratch.path("mounted/e")).unwrap();
    let mut serve = Serve::start(
        scratch
            .command(&["serve"])
            .env("A", "from a variable")
            .env("OURS", "a command"),
    );
    let shown = serve.client("s").text("env", json!({"name": "GOT"}));
    assert_eq!(
        shown,
        "[redacted:a]|[redacted:b]|[redacted:c]|[redacted:d]|[redacted:e]"
    );
    let got = std::fs::read_to_string(scratch.path("got")).unwrap();
    assert_eq!(
        got,
        "from a variable|from a file|from a command|from a value|from a mount"
    );
}

#[test]
fn commands_run_side_by_side() {
    let meet = |me, other| {
        format!(
            "{me} = {{ command = ['sh', '-c', 'cd $WORK; touch {me}; until [ -e {other} ]; do sleep 0.02; done; echo secret-{me}'] }}"
        )
    };
    let scratch = telling(
        &format!("[secrets]\n{}\n{}", meet("a", "b"), meet("b", "a")),
        &["a", "b"],
    );
    scratch.serve().ready();
    assert_eq!(
        std::fs::read_to_string(scratch.path("got")).unwrap(),
        "secret-a|secret-b"
    );
}

#[test]
fn one_that_cannot_be_had_stops_the_attempt_and_says_why() {
    for (source, why) in [
        ("env = 'UNSET'", "the variable UNSET is not set"),
        ("env = 'BLANK'", "the variable BLANK is empty"),
        ("file = 'absent'", "absent cannot be read"),
        ("file = 'blank'", "blank is empty"),
        ("file = 'binary'", "is not UTF-8"),
        ("file = '/dev/zero'", "is larger than 1 MiB"),
        ("command = ['no-such-program']", "no-such-program"),
        ("command = ['true']", "is empty"),
        ("command = ['yes', 'without end']", "is larger than 1 MiB"),
        (
            "command = ['sh', '-c', 'echo please sign in >&2; exit 3']",
            "exit status 3\nplease sign in",
        ),
        (
            "command = ['sh', '-c', 'echo traced-value; echo + echo traced-value >&2; exit 1']",
            "+ echo [redacted:a]",
        ),
    ] {
        let scratch = telling(&format!("[secrets]\na = {{ {source} }}"), &["a"]);
        scratch.write("blank", " \n");
        scratch.write("binary", b"\xff\xfes\0e\0");
        let error = refusal(&scratch, scratch.command(&["serve"]).env("BLANK", " "));
        assert_eq!(
            (&error["reference"], &error["reason"]),
            (&json!("a"), &json!("not_installed"))
        );
        assert_contains(error["message"].as_str().unwrap(), why);
    }
}

#[test]
fn a_reference_resolves_only_within_the_manifest_and_the_folder() {
    for (reference, manifest, reason) in [
        ("LISTED", json!(["OTHER"]), "not_in_manifest"),
        ("LISTED", json!([]), "not_in_manifest"),
        ("ABSENT", json!(["ABSENT"]), "not_installed"),
        ("../outside", json!(["../outside"]), "not_installed"),
    ] {
        let scratch = Scratch::new();
        scratch.write("mounted/LISTED", "an installed value");
        scratch.write("outside", "not a credential");
        scratch.attempt_json(&json!({"servers": [row("s", reference)], "credentials_dir": "mounted",
            "credential_references": manifest, "grant_snapshot": snapshot(&[("s", json!({"*": "allow"}))])}));
        let error = refusal(
            &scratch,
            &mut scratch.command(&["serve", "-c", "valet.json"]),
        );
        assert_eq!(
            (&error["reference"], &error["reason"]),
            (&json!(reference), &json!(reason))
        );
    }
}

#[test]
fn a_withheld_servers_secret_is_never_read() {
    let scratch = Scratch::new();
    scratch.attempt(
        "[secrets]\na = { command = ['touch', '$WORK/fetched'], refresh_seconds = 1 }\nb = { file = 'absent' }\n\
         [servers.s]\ncommand = '$FIXTURE'\nenv = { A = '${secret:a}', B = '${secret:b}' }\ndefault = 'deny'",
    );
    scratch.run(&["run", "--", "true"]).expect_code(0);
    scratch.run(&["check"]).expect_code(0);
    assert!(!scratch.path("fetched").exists());
}

#[test]
fn the_agent_loses_every_variable_that_is_or_holds_a_secret() {
    let scratch = telling(
        "[secrets]\na = { env = 'SOURCE' }\nb = { file = 'b' }\nunused = { env = 'UNUSED' }\nshort = { env = 'SHORT' }",
        &["a", "b"],
    );
    scratch.write("b", "value-of-the-file\n");
    let mut command = scratch.command(&["run", "--", "env"]);
    command.envs([
        ("SOURCE", "value-of-the-source"),
        ("COPY", "value-of-the-source"),
        ("IN_A_URL", "https://me:value-of-the-file@example.com/"),
        ("IN_BASE64", "Basic dmFsdWUtb2YtdGhlLWZpbGU="),
        ("UNUSED", "value-of-the-unused"),
        ("COPY_OF_UNUSED", "value-of-the-unused"),
        ("SHORT", "bin"),
        ("COPY_OF_SHORT", "bin"),
        ("INNOCENT", "value-of-nothing"),
    ]);
    let ran = Ran::of(&mut command, "").expect_code(0);
    let mut names: Vec<_> = ran
        .stdout
        .lines()
        .map(|line| line.split('=').next().unwrap())
        .collect();
    names.sort_unstable();
    let kept = [
        "HOME",
        "INNOCENT",
        "MCP_VALET_BEARER",
        "MCP_VALET_SERVERS",
        "MCP_VALET_STATE_DIR",
        "NO_PROXY",
        "PATH",
        "TMPDIR",
        "no_proxy",
    ];
    assert_eq!(names, kept);
}

#[test]
fn a_server_inherits_only_the_allowlist_and_what_it_asks_for() {
    let scratch = Scratch::new();
    scratch.attempt("[servers.s]\ncommand = '$FIXTURE'\npass_env = ['ASKED', 'UNSET']\nenv = { LANG = 'own' }\ndefault = 'allow'");
    let mut command = scratch.command(&["serve"]);
    let mut serve = Serve::start(command.envs([
        ("ASKED", "yes"),
        ("OTHER", "no"),
        ("TZ", "UTC"),
        ("LANG", "ours"),
    ]));
    let env: Value = serde_json::from_str(&serve.client("s").text("env", json!({}))).unwrap();
    let mut names: Vec<_> = env.as_object().unwrap().keys().collect();
    names.sort();
    assert_eq!(names, ["ASKED", "HOME", "LANG", "PATH", "TZ"]);
    assert_eq!(env["LANG"], "own");
}

#[test]
fn a_short_secret_gets_one_warning() {
    let scratch = telling("[secrets]\na = { value = 'abc' }", &["a"]);
    let ran = scratch.run(&["run", "--", "true"]).expect_code(0);
    assert_eq!(ran.stderr.matches("too short").count(), 1, "{ran:?}");
}

#[test]
fn a_command_that_hangs_does_not_outlive_us() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let scratch = telling(
            "[secrets]\na = { command = ['sh', '-c', 'touch $WORK/begun; exec $FIXTURE linger $WORK/marker'] }",
            &["a"],
        );
        let (serve, marker) = (scratch.serve(), scratch.expand("$WORK/marker"));
        wait_for_file(&scratch, "begun");
        wait_until("the command runs", || is_running(&marker));
        serve.signal(signal);
        serve.ended();
        wait_until("the command is gone", || !is_running(&marker));
    }
}
