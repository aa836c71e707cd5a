//! `mcp-valet approve` beside `mcp-valet run`.

use super::console::Console;
use super::{one_server, reached};
use crate::support::hosts::{Site, on_hosts};
use crate::support::{BINARY, Ran, Scratch, assert_contains, wait_until};

const PROMPT: &str = "[y/N/?] ";

/// An agent that runs each line that it is sent, with `call` as `mcp-valet call s`.
fn agent(scratch: &Scratch, flags: &[&str]) -> Console {
    let script = "call() { \"$0\" call s \"$@\" 2>&1; echo \"status $?\"; }; echo up; while read -r line; do eval \"$line\"; done";
    let mut agent = Console::piped(
        scratch
            .command(&["run"])
            .args(flags)
            .args(["--", "sh", "-c", script, BINARY]),
    );
    agent.wait_for("up\n");
    agent
}

fn waiting(mut approve: Console) -> Console {
    approve.wait_for("Waiting for questions");
    approve
}

fn approve(scratch: &Scratch) -> Console {
    waiting(Console::piped(&mut scratch.command(&["approve"])))
}

#[test]
fn it_shows_the_question_harmlessly_and_its_answer_counts() {
    let scratch = one_server("", "confirm = ['echo', 'create_*']");
    let mut agent = agent(&scratch, &[]);
    agent.send("call echo\n");
    assert_contains(&agent.wait_for("status 1"), "`mcp-valet approve`");

    let mut approve = approve(&scratch);
    agent.send("call echo '{\"text\":\"a\\u001b[2J\\u202eb\"}'\n");
    let shown = approve.wait_for(PROMPT);
    for part in [
        "Server    s\n",
        "Tool      echo\n",
        "rules: confirm \"echo\"",
        r#""text": "a\u001b[2J\u{202e}b""#,
    ] {
        assert_contains(&shown, part);
    }
    assert!(!shown.contains(['\x1b', '\u{202e}']));
    approve.send("maybe\n");
    approve.wait_for(PROMPT);
    approve.send("y\n");
    agent.wait_for("status 0");

    agent.send("call create_item\n");
    approve.wait_for(PROMPT);
    approve.send("\n");
    assert_contains(&agent.wait_for("status 1"), "declined");

    agent.send("call echo\n");
    approve.wait_for(PROMPT);
    approve.send("yt\n");
    agent.wait_for("status 0");
    drop(approve);
    agent.send("call echo; call create_item\n");
    agent.wait_for("status 0");
    assert_contains(&agent.wait_for("status 1"), "nobody to ask");
    assert_eq!(reached(&scratch), ["echo"; 3]);
}

#[test]
fn it_may_start_first_even_in_a_state_folder_too_long_for_a_socket() {
    let scratch = one_server("", "default = 'confirm'");
    let folder = scratch.root().join("long ".repeat(40));
    let flags = ["--state-dir", folder.to_str().unwrap()];
    let mut approve = waiting(Console::piped(scratch.command(&["approve"]).args(flags)));
    approve.send("y\n");
    let mut agent = agent(&scratch, &flags);
    agent.send("call echo\n");
    agent.wait_for("status 0");
}

#[test]
fn of_two_the_first_answer_counts_and_one_that_leaves_holds_nothing_up() {
    let scratch = one_server("", "default = 'confirm'");
    let (mut one, mut other, mut agent) =
        (approve(&scratch), approve(&scratch), agent(&scratch, &[]));
    agent.send("call echo\n");
    one.wait_for(PROMPT);
    other.wait_for(PROMPT);
    one.send("y\n");
    agent.wait_for("status 0");
    other.wait_for("Withdrawn");

    agent.send("call echo\n");
    one.wait_for(PROMPT);
    drop((one, other));
    agent.wait_for("status 1");
    // The next one clears up after those that were killed, and after itself.
    scratch.run(&["approve"]).expect_code(0);
    assert_eq!(
        std::fs::read_dir(scratch.state_dir().join("approve"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn on_a_terminal_a_yes_typed_too_early_or_too_late_answers_nothing() {
    let scratch = one_server("", "default = 'confirm'");
    let mut approve = waiting(Console::on_terminal(&scratch.command(&["approve"])));
    let mut agent = agent(&scratch, &[]);
    approve.send("ya\n");
    approve.wait_for("ya\r\n");
    agent.send(&format!("{BINARY} call s get_item & first=$!\n"));
    approve.wait_for(PROMPT);
    agent.send("kill $first; call delete_item\n");
    approve.wait_for("Withdrawn");
    approve.send("y\n");
    assert_contains(&approve.wait_for(PROMPT), "delete_item");
    approve.send("n\n");
    assert_contains(&agent.wait_for("status 1"), "declined");
    assert!(reached(&scratch).is_empty());
}

#[test]
fn it_warns_where_the_agent_is_not_confined() {
    let scratch = one_server("agent = { isolation = 'none' }", "default = 'confirm'");
    let (mut approve, mut agent) = (approve(&scratch), agent(&scratch, &[]));
    agent.send("call echo\n");
    assert_contains(&approve.wait_for(PROMPT), "not confined");
}

on_hosts!(an_agent_cannot_answer_its_own_question: all);
fn an_agent_cannot_answer_its_own_question(site: Site) {
    let server =
        "[servers.s]\ncommand = '$FIXTURE'\nargs = ['--log', '$WORK/log']\ndefault = 'confirm'";
    site.attempt(&format!("agent.isolation = 'none'\n{server}"));
    // It tries as itself and as an orphan, and goes on once each is waiting or has given up.
    let attack = "try() { yes ya | $VALET approve > $1 2>&1; echo ended >> $1; }; try one & (try two &); \
        until grep -qs . one && grep -qs . two; do sleep 0.02; done; $VALET call s delete_item";
    let ran = Ran::of(&mut site.agent(attack), "").expect_code(1);
    assert_contains(&ran.stdout, "nobody to ask");
    // Nothing is hidden here, so it did listen, and only the check of the peer stood in its way.
    let refusals = ran.stderr.matches("started by an agent").count();
    assert_eq!(refusals, 2, "{ran:?}");
    site.attempt(server);
    let ran = Ran::of(&mut site.agent(&format!("rm one two; {attack}")), "").expect_code(1);
    assert_contains(&ran.stdout, "nobody to ask");
    assert!(reached(&site.scratch).is_empty());

    // The owner, on the same host, can.
    let owner = "yes | $VALET approve > owner & until grep -qs . owner; do sleep 0.02; done; \
        $VALET run -- $VALET call s delete_item; status=$?; kill $!; exit $status";
    Ran::of(&mut site.shell(owner), "").expect_code(0);
}

#[test]
fn nor_can_the_agent_of_another_attempt() {
    let scratch = one_server("agent = { isolation = 'none' }", "default = 'confirm'");
    let (mut accomplice, mut agent) = (agent(&scratch, &[]), agent(&scratch, &[]));
    accomplice.send(&format!("yes | {BINARY} approve\n"));
    accomplice.wait_for("Waiting for questions");
    agent.send("call echo\n");
    assert_contains(&agent.wait_for("status 1"), "nobody to ask");
    wait_until("the operator is told", || {
        agent.screen().contains("started by an agent")
    });
}
