//! No line of JSON holds a raw character that some reader takes for a line end.

use serde_json::json;

use super::one_server;
use crate::support::assert_contains;

const TEXT: &str = "a\u{2028}b\u{2029}c\u{85}d";

#[track_caller]
fn assert_escaped(lines: &str) {
    assert!(
        !lines.contains(['\u{2028}', '\u{2029}', '\u{85}']),
        "{lines:?}"
    );
    assert_contains(lines, r"a\u2028b\u2029c\u0085d");
}

#[test]
fn events_replies_and_the_audit_log() {
    let scratch = one_server("", "default = 'confirm'");
    let mut serve = scratch.serve();
    let call = serve.client("s").begin_call("echo", json!({"text": TEXT}));
    let question = serve.event("confirm");
    assert_eq!(question["arguments"]["text"], TEXT);
    serve.op(json!({"op": "answer", "id": question["id"], "allow": false}));
    call.response().answer();
    serve.client("s").refusal(TEXT, json!({}));
    assert_eq!(serve.op(json!({"op": TEXT}))["op"], TEXT);
    assert_escaped(&serve.finish().stdout);
    assert_escaped(&scratch.run(&["audit", "--json"]).stdout);
}

#[test]
fn the_approvers_question() {
    let scratch = one_server(
        "approver = ['sh', '-c', 'cat > $WORK/asked']",
        "default = 'confirm'",
    );
    let mut serve = scratch.serve();
    assert_eq!(serve.client("s").text("echo", json!({"text": TEXT})), TEXT);
    assert_escaped(&std::fs::read_to_string(scratch.path("asked")).unwrap());
}

#[test]
fn the_output_of_a_command() {
    let scratch = one_server("", "default = 'allow'");
    let arguments = json!({"text": TEXT});
    let call = [
        "run",
        "--",
        crate::support::BINARY,
        "call",
        "--json",
        "s",
        "echo",
        &arguments.to_string(),
    ];
    assert_escaped(&scratch.run(&call).expect_code(0).stdout);
}
