//! Answers that last: `s` in the attempt file, and a yes for a class of tools.

use std::fs;

use serde_json::json;

use super::console::Console;
use super::{one_server, reached};
use crate::support::{BINARY, Scratch, assert_contains};

const PROMPT: &str = "[y/N/?] ";

/// `approve`, and an agent that makes a call for each line that it is sent.
struct Session {
    approve: Console,
    agent: Console,
}

impl Session {
    fn start(scratch: &Scratch) -> Self {
        let mut approve = Console::piped(&mut scratch.command(&["approve"]));
        approve.wait_for("Waiting for questions");
        let script = "while read -r tool json && [ $tool != end ]; do \
                      \"$0\" call s $tool \"$json\" 2>&1; echo status $?; done; echo over";
        let run = ["run", "--", "sh", "-c", script, BINARY];
        let agent = Console::piped(&mut scratch.command(&run));
        Self { approve, agent }
    }

    /// Returns the question.
    fn ask(&mut self, call: &str) -> String {
        self.agent.send(&format!("{call}\n"));
        self.approve.wait_for(PROMPT)
    }

    fn allow(&mut self, call: &str, answer: &str) {
        self.ask(call);
        self.approve.send(&format!("{answer}\n"));
        self.agent.wait_for("status 0");
    }
}

fn file(scratch: &Scratch) -> String {
    fs::read_to_string(scratch.path("valet.toml")).unwrap()
}

/// The status of a new run that makes this call, with nobody to ask.
fn next_run(scratch: &Scratch, tool: &str, arguments: &str) -> Option<i32> {
    let call = ["run", "--", BINARY, "call", "s", tool, arguments];
    scratch.run(&call).code
}

#[test]
fn a_saved_yes_keeps_the_files_comments_and_raises_no_question_at_the_next_start() {
    let rules =
        "# mine\nallow = [\n  'get_item', # harmless\n]\nconfirm = ['echo', 'create_*'] # why\n";
    let scratch = one_server("", rules);
    let before = file(&scratch).replace('\n', "\r\n");
    scratch.write("valet.toml", &before);
    let mut session = Session::start(&scratch);
    assert_contains(&session.ask(r#"echo {"text":"a"}"#), "s allow, and save");
    session.approve.send("s\n");
    session.agent.wait_for("status 0");
    session.agent.send("echo {\"text\":\"unasked\"}\n");
    session.agent.wait_for("unasked");
    drop(session);

    let after = before
        .replace("# harmless\r\n", "# harmless\r\n  \"echo\",\r\n")
        .replace("['echo', ", "[");
    assert_eq!(file(&scratch), after);
    assert_eq!(next_run(&scratch, "echo", r#"{"text":"b"}"#), Some(0));
    assert_eq!(next_run(&scratch, "create_item", "{}"), Some(1));
}

#[test]
fn saved_values_allow_no_others_in_any_layout() {
    let server = "command = '$FIXTURE'";
    for layout in [
        format!(
            "[servers.s]\n{server}\ndefault = 'confirm'\n[servers.t]\n{server}\ndefault = 'deny'\n"
        ),
        format!("servers.s = {{ {server}, default = 'confirm' }}\n"),
        format!("[servers]\ns.{server}\ns.default = 'confirm'\n"),
    ] {
        let scratch = Scratch::new();
        scratch.attempt(&layout);
        let arguments =
            |repo: &str, n: i64| json!({"text": "hi", "repo": repo, "n": n}).to_string();
        let (odd, large) = ("a\"\n[servers.u]", 9_007_199_254_740_993);
        Session::start(&scratch).allow(&format!("echo {}", arguments(odd, large)), "s repo n");
        let mut session = Session::start(&scratch);
        session.allow(&format!("echo {}", arguments("web", large)), "s");
        // Saving two new values would let four pairs pass.
        let before = file(&scratch);
        session.allow(&format!("echo {}", arguments("prod", 1)), "s");
        assert_eq!(file(&scratch), before);
        drop(session);
        for (repo, n, code) in [
            (odd, large, 0),
            ("web", large, 0),
            ("web", large - 1, 1),
            ("prod", 1, 1),
        ] {
            assert_eq!(
                next_run(&scratch, "echo", &arguments(repo, n)),
                Some(code),
                "{before}"
            );
        }
    }
}

#[test]
fn a_second_saved_value_joins_the_first_and_every_comment_stays() {
    let rules =
        "confirm = [\n  # one\n  'echo', # two\n  # three\n  'delete_item', # four\n  'pid',\n]";
    let scratch = one_server("", rules);
    let mut session = Session::start(&scratch);
    let arguments = |repo: &str| json!({"text": "hi", "repo": repo}).to_string();
    for repo in ["web", "api"] {
        session.allow(&format!("echo {}", arguments(repo)), "s repo");
    }
    session.allow("pid {}", "s");
    drop(session);
    for (repo, code) in [("web", 0), ("api", 0), ("prod", 1)] {
        assert_eq!(next_run(&scratch, "echo", &arguments(repo)), Some(code));
    }
    for comment in ["# one", "# two", "# three\n  'delete_item'", "# four"] {
        assert_contains(&file(&scratch), comment);
    }
}

#[test]
fn saving_at_a_restriction_allows_no_other_tool_and_no_other_value() {
    let rules = "default = 'confirm'\nallow = ['delete_item']\n[[servers.s.restrict]]\n\
                 tools = ['*']\nargs = { repo = ['api'] }\notherwise = 'confirm'";
    let scratch = one_server("", rules);
    let before = file(&scratch);
    let mut session = Session::start(&scratch);
    session.allow(r#"get_item {"repo":"prod"}"#, "s");
    assert_eq!(file(&scratch), before);
    session.ask(r#"get_item {"repo":"api"}"#);
    assert_eq!(reached(&scratch), ["get_item"]);
}

#[test]
fn what_no_rule_can_say_exactly_is_neither_shown_nor_saved() {
    let scratch = one_server("", "default = 'confirm'");
    let mut session = Session::start(&scratch);
    session
        .ask(r#"echo {"id":123456789012345678901234567890,"x":1.00000000000000000001,"y":1.50}"#);
    for (typed, told) in [
        ("p id", "No rule compares such a value as that of id"),
        ("s x", "This cannot be saved. No rule compares"),
        ("p y", "args = { y = 1.50 }"),
    ] {
        session.approve.send(&format!("{typed}\n"));
        assert_contains(&session.approve.wait_for(PROMPT), told);
    }
    assert!(reached(&scratch).is_empty());
}

#[test]
fn saving_does_not_accept_another_edit_of_the_file() {
    let scratch = one_server("", "default = 'confirm'");
    let mut session = Session::start(&scratch);
    session.ask("get_item {}");
    scratch.write("valet.toml", file(&scratch).replace("'confirm'", "'allow'"));
    session.approve.send("s\n");
    session.agent.wait_for("status 0");
    drop(session);
    assert_eq!(next_run(&scratch, "get_item", "{}"), Some(125));
}

#[test]
fn a_yes_for_a_class_covers_no_tool_that_merely_lacks_annotations() {
    let stated = "[groups.edits]\ntools = ['create_item', 'pid']\nrisk = 'write'";
    let scratch = one_server(stated, "default = 'confirm'");
    let mut session = Session::start(&scratch);
    session.allow("create_item {}", "yr");
    session.agent.send("pid {}\n");
    session.agent.wait_for("status 0");
    session.allow(r#"log {"text":"a"}"#, "yr");
    session.agent.send("log {\"text\":\"b\"}\n");
    session.agent.wait_for("status 0");
    assert_contains(&session.ask("release {}"), "Risk      write");
}
