//! `run`: its exit status, the agent's environment, and what it does on a terminal.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::approvals::two_to_confirm;
use super::console::Console;
use super::{TOKEN, is_running, one_server, wait_for_file};
use crate::support::{BINARY, Ran, Scratch, assert_contains};

const SHOW_SERVERS_THEN_READ: &[&str] = &[
    "run",
    "-c",
    "valet.json",
    "--",
    "sh",
    "-c",
    "echo hosts $MCP_VALET_SERVERS; read line; echo read $line",
];

fn signal(console: &Console, signal: Signal) {
    kill(Pid::from_raw(console.child.0.id() as i32), signal).unwrap();
}

#[test]
fn the_status_is_the_agents_or_says_whose_failure_it_was() {
    let scratch = one_server("", "default = 'allow'");
    scratch.write("plain", "");
    scratch.write("bad.toml", "servers = 1");
    scratch.write(
        "down.toml",
        "servers.s = { command = 'false', required = true, default = 'allow' }",
    );
    for (args, status) in [
        (&["--", "true"][..], 0),
        (&["sh", "-c", "exit 42"], 42),
        (&["--", "sh", "-c", "kill -TERM $$"], 143),
        (&["--", "./plain"], 126),
        (&["--", "no-such-program"], 127),
        (&[], 125),
        (&["--no-such-flag", "--", "true"], 125),
        (&["--profile", "absent", "--", "true"], 125),
        (&["-c", "bad.toml", "--", "true"], 125),
        (&["-c", "down.toml", "--", "touch", "ran"], 125),
    ] {
        let ran = Ran::of(scratch.command(&["run"]).args(args), "").expect_code(status);
        assert!(!(125..=127).contains(&status) || !ran.stderr.is_empty());
    }
    assert!(!scratch.path("ran").exists());
}

#[test]
fn the_agent_finds_its_servers_and_no_proxy_takes_them() {
    let scratch = one_server("bearer_token_env = 'OURS'", "default = 'allow'");
    let script = "test $OURS = $MCP_VALET_BEARER && printenv NO_PROXY no_proxy MCP_VALET_SERVERS";
    for (given, expected) in [
        (".corp, localhost", ".corp, localhost,127.0.0.1,::1"),
        ("", "127.0.0.1,localhost,::1"),
        ("*", "*"),
    ] {
        let ran = Ran::of(
            scratch
                .command(&["run", "--", "sh", "-c", script])
                .env("no_proxy", given),
            "",
        )
        .expect_code(0);
        let [upper, lower, servers] = ran.stdout.lines().collect::<Vec<_>>()[..] else {
            panic!("{ran:?}")
        };
        assert_eq!([upper, lower], [expected; 2]);
        assert_contains(servers, r#"{"s":"http://127.0.0.1:"#);
    }
}

#[test]
fn a_known_client_is_configured_and_its_own_arguments_stay() {
    let scratch = one_server("", "default = 'allow'");
    std::os::unix::fs::symlink("/bin/echo", scratch.path("wrapper")).unwrap();
    let plain = scratch
        .run(&["run", "--", "./wrapper", "-p", "größe", "--help"])
        .stdout;
    assert_eq!(plain, "-p größe --help\n");
    let known = scratch
        .run(&[
            "run",
            "--client",
            "claude",
            "--",
            "./wrapper",
            "-p",
            "größe",
        ])
        .stdout;
    assert_contains(&known, "--strict-mcp-config");
    assert_contains(&known, "-p größe");
}

#[test]
fn with_the_attempt_on_stdin_the_agent_gets_the_rest_of_a_pipe_and_nothing_of_a_file() {
    let scratch = Scratch::new();
    let input = format!(
        "{}\nthe prompt\n",
        json!({"secrets": {"a": {"value": TOKEN}}})
    );
    let mut command = scratch.command(&["run", "-c", "-", "--", "cat", "/dev/stdin"]);
    assert_eq!(
        Ran::of(
            &mut scratch.command(&["run", "-c", "-", "--", "cat"]),
            &input
        )
        .stdout,
        "the prompt\n"
    );
    let output = command
        .stdin(std::fs::File::open(scratch.write("input", input)).unwrap())
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stdout.is_empty(),
        "{output:?}"
    );
}

#[test]
fn sigterm_reaches_the_agent_and_ends_one_that_ignores_it() {
    for (trap, status) in [("exit 7", 7), ("", 137)] {
        let scratch = one_server("", "default = 'allow'");
        let script = format!("trap '{trap}' TERM; echo up; while :; do sleep 0.05; done");
        let mut run = Console::piped(&mut scratch.command(&["run", "--", "sh", "-c", &script]));
        run.wait_for("up\n");
        signal(&run, Signal::SIGTERM);
        assert_eq!(run.child.wait(), Some(status));
        assert!(!is_running(&scratch.expand("$WORK/log")));
    }
}

#[test]
fn a_hang_up_that_its_parent_ignores_stays_ignored() {
    let scratch = one_server("", "default = 'allow'");
    let model = scratch.command(&[]);
    let mut nohup = std::process::Command::new("sh");
    nohup
        .current_dir(scratch.work())
        .envs(model.get_envs().map(|(name, value)| (name, value.unwrap())));
    let script = "trap '' HUP; exec $0 run -- sh -c \"echo up; read line; $0 call s get_item\"";
    let mut run = Console::piped(nohup.args(["-c", script, BINARY]));
    run.wait_for("up\n");
    signal(&run, Signal::SIGHUP);
    run.send("go on\n");
    assert_eq!(run.child.wait(), Some(0));
}

#[test]
fn a_slow_start_shows_a_progress_line_and_can_be_interrupted() {
    let scratch = Scratch::new();
    scratch.attempt("[servers.slow]\ncommand = '$FIXTURE'\nargs = ['--hold-start', '$WORK/go']\ndefault = 'allow'");
    let command = scratch.command(&["run", "--", "echo", "the agent"]);
    let mut run = Console::on_terminal(&command);
    run.wait_for("s, waiting for slow");
    run.send("\x03");
    assert_eq!(run.child.wait(), Some(130));

    let mut run = Console::on_terminal(&command);
    run.wait_for("s, waiting for slow");
    scratch.write("go", "");
    run.wait_for("\r\x1b[Kthe agent");
}

#[test]
fn a_whole_server_is_asked_about_on_the_terminal_first() {
    let scratch = two_to_confirm(json!({}));
    let mut run = Console::on_terminal(&scratch.command(SHOW_SERVERS_THEN_READ));
    for (slug, answer) in [("a: ", "yes\n"), ("b: ", "\n")] {
        assert_contains(&run.wait_for("[y/N] "), slug);
        assert!(!scratch.path("log").exists());
        run.send(answer);
    }
    run.wait_for("hosts ");
    let servers: Value = serde_json::from_str(&run.wait_for("}")).unwrap();
    assert_eq!(
        servers.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["a"]
    );
    run.send("mine\n");
    run.wait_for("read mine");

    let ran = scratch.run(SHOW_SERVERS_THEN_READ).expect_code(0);
    assert_contains(&ran.stdout, "hosts {}");
    assert_contains(&ran.stderr, "add \"mcp:a\" to `consented`");
}

#[test]
fn a_question_that_timed_out_takes_none_of_the_agents_input() {
    let scratch = two_to_confirm(json!({"confirm_timeout_seconds": 1}));
    let mut run = Console::on_terminal(&scratch.command(SHOW_SERVERS_THEN_READ));
    run.wait_for("hosts {}");
    run.send("y\n");
    run.wait_for("read y");
}

#[test]
fn a_change_made_under_an_agent_is_accepted_on_the_terminal() {
    let scratch = Scratch::new();
    scratch.attempt("");
    let ran = scratch
        .run(&[
            "run",
            "--",
            "sh",
            "-c",
            "echo 'unattended = true' >> valet.toml",
        ])
        .expect_code(0);
    assert_contains(&ran.stderr, "changed while an agent was running");
    scratch.run(&["run", "--", "true"]).expect_code(125);
    for (answer, status) in [("n\n", 125), ("y\n", 0)] {
        let mut run = Console::on_terminal(&scratch.command(&["run", "--", "true"]));
        run.wait_for("[y/N] ");
        run.send(answer);
        assert_eq!(run.child.wait(), Some(status));
    }
    scratch.run(&["run", "--", "true"]).expect_code(0);
}

#[test]
fn notices_wait_while_the_agent_has_the_screen() {
    let scratch = one_server("", "default = 'allow'");
    let script = "$0 call s crash '{\"text\":\"last words\"}' 2>/dev/null; until $0 call s pid >/dev/null 2>&1; do :; done; \
        touch back; read line; echo the agent ends";
    let args = ["run", "--", "sh", "-c", script, BINARY];
    let mut run = Console::on_terminal(&scratch.command(&args));
    wait_for_file(&scratch, "back");
    run.send("\n");
    assert!(!run.wait_for("the agent ends").contains("last words"));
    run.wait_for("last words");

    Console::piped(&mut scratch.command(&args)).wait_for("last words");
}
