//! What an answer can carry: a reason, a name, and the values that it holds for.

use serde_json::json;

use super::console::Console;
use super::{TOKEN, one_server, reached};
use crate::support::{BINARY, Scratch, assert_contains, text_of};

const ASKING: &str = "default = 'confirm'";
const PROMPT: &str = "[y/N/?] ";

#[test]
fn a_runners_reason_goes_to_the_model_and_its_name_to_the_log_both_scrubbed() {
    let scratch = one_server("", ASKING);
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    let call = client.begin_call("echo", json!({}));
    let id = serve.event("confirm")["id"].clone();
    for (key, value) in [("reason", json!(1)), ("by", json!(["a"]))] {
        let refused = serve.op(json!({"op": "answer", "id": id, "allow": false, key: value}));
        assert_contains(refused["message"].as_str().unwrap(), "must be a string");
    }
    let (reason, by) = (format!("not with \"{TOKEN}\""), format!("ops {TOKEN}"));
    serve.op(json!({"op": "answer", "id": id, "allow": false, "reason": reason, "by": by, "remember": "tool"}));
    let told = "The owner says: not with \"[redacted:token]\"";
    assert_contains(text_of(&call.response().answer()), told);
    let record = serve.event("call");
    assert_eq!(record["approver"], "ops [redacted:token]");
    assert_eq!(record["outcome"], "declined");

    assert_contains(&client.refusal("echo", json!({})), told);
    assert_eq!(serve.event("call")["approver"], "remembered");
    assert!(reached(&scratch).is_empty());
}

#[test]
fn a_yes_for_the_values_covers_no_others() {
    let scratch = one_server("", ASKING);
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    let call = client.begin_call("echo", json!({"text": "select"}));
    let id = serve.event("confirm")["id"].clone();
    serve.op(json!({"op": "answer", "id": id, "allow": true, "remember": "values"}));
    call.response().answer();
    assert_eq!(client.text("echo", json!({"text": "select"})), "select");
    let _call = client.begin_call("echo", json!({"text": "delete"}));
    assert_eq!(serve.event("confirm")["arguments"]["text"], "delete");
    assert_eq!(reached(&scratch), ["echo"; 2]);
}

#[test]
fn an_approver_gives_a_reason_and_passes_a_question_on_only_with_ask_on_terminal() {
    let approver = "approver = ['sh', '-c', 'grep -q later && exit 75; seq 50000; \
        echo reason: not today; echo by: the rota; exit 1']";
    let scratch = one_server(approver, ASKING);
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    assert_contains(&client.refusal("echo", json!({})), "says: not today");
    assert_eq!(serve.event("call")["approver"], "the rota");
    assert_contains(
        &client.refusal("echo", json!({"text": "later"})),
        "declined",
    );
    serve.wait_for_stderr("exit status 75, which means no");

    let scratch = one_server(&format!("ask_on_terminal = true\n{approver}"), ASKING);
    let mut serve = scratch.serve();
    let call = serve
        .client("s")
        .begin_call("echo", json!({"text": "later"}));
    let id = serve.event("confirm")["id"].clone();
    serve.op(json!({"op": "answer", "id": id, "allow": true}));
    assert_eq!(text_of(&call.response().answer()), "later");
}

#[test]
fn approve_folds_what_is_long_and_takes_a_reason_or_some_values() {
    // Without a terminal, the key changes nothing.
    let scratch = one_server("ask_on_terminal = true", ASKING);
    let mut approve = Console::piped(&mut scratch.command(&["approve"]));
    approve.wait_for("Waiting for questions");
    let script = "while read -r json; do \"$0\" call s echo \"$json\" 2>&1; echo status $?; done";
    let run = ["run", "--", "sh", "-c", script, BINARY];
    let mut agent = Console::piped(&mut scratch.command(&run));
    let mut call = |repo: &str, text: &str| {
        agent.send(&format!("{}\n", json!({"text": text, "repo": repo})));
    };
    call("api", &format!("{}the end", "long ".repeat(200)));
    call("api", "unasked");
    call("web", "asked");

    let shown = approve.wait_for(PROMPT);
    assert_contains(&shown, "Server    s\nTool      echo\nRule      ");
    assert_contains(&shown, "\"repo\": \"api\"\n          \"text\": \"long ");
    assert_contains(&shown, "… (1009 bytes; v shows all)\n");
    for (typed, part) in [
        ("v\n", "the end\""),
        ("yv rope\n", "no argument \"rope\""),
        ("p repo\n", "args = { repo = \"api\" }"),
    ] {
        approve.send(typed);
        assert_contains(&approve.wait_for(PROMPT), part);
    }
    approve.send("yv repo\n");
    assert_contains(&approve.wait_for(PROMPT), "\"repo\": \"web\"");
    let reason = format!("{}use api", "\"".repeat(1500));
    approve.send(&format!("n {reason}\n"));
    assert_contains(&agent.wait_for("status 1"), "use api");
    assert_eq!(reached(&scratch), ["echo"; 2]);
}

#[test]
fn the_permanent_lines_allow_the_values_shown_and_leave_others_to_a_question() {
    let scratch = one_server("", ASKING);
    let mut approve = Console::piped(&mut scratch.command(&["approve"]));
    approve.wait_for("Waiting for questions");
    let call = |scratch: &Scratch, repo: &str| {
        let arguments = json!({"text": "hi", "repo": repo, "n": [1, 2]}).to_string();
        let run = ["run", "--", BINARY, "call", "s", "echo", &arguments];
        Console::piped(&mut scratch.command(&run))
    };
    let odd = "a\"\n[servers.t]\u{202e}";
    let _asked = call(&scratch, odd);
    approve.wait_for(PROMPT);
    approve.send("p repo n\n");
    let lines = approve.wait_for("otherwise = \"confirm\"");

    let scratch = one_server("", &format!("{ASKING}\n{lines}"));
    call(&scratch, odd).wait_for("hi\n");
    let mut approve = Console::piped(&mut scratch.command(&["approve"]));
    approve.wait_for("Waiting for questions");
    let _asked = call(&scratch, "web");
    let shown = approve.wait_for(PROMPT);
    assert_contains(
        &shown,
        "Values    \"n\": [1, 2]\n          \"repo\": \"web\"\n",
    );
    approve.send("p\n");
    assert_contains(
        &approve.wait_for(PROMPT),
        "args = { n = [1, 2], repo = \"web\" }",
    );
    assert_eq!(reached(&scratch), ["echo"]);
}
