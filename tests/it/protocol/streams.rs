//! What a server sends besides answers, and deadlines.

use serde_json::{Value, json};

use super::{assert_works, hold, host, release};
use crate::support::{Client, assert_contains, text_of};

const ALL_FEATURES: &str = "client_features = ['elicitation', 'sampling', 'roots']";
const LIST_CHANGED: &str = "notifications/tools/list_changed";

/// What the client told the server's request: `{"result": …}` or `{"error": …}`.
fn told(answer: &Value) -> Value {
    serde_json::from_str(text_of(answer)).unwrap()
}

#[test]
fn a_quick_call_is_plain_json_and_a_slow_one_a_stream_that_is_kept_alive() {
    let mut hosting = host(&[], "");
    let mut client = hosting.client();
    // On a stalled machine any one call may count as slow.
    assert!((0..5).any(|_| !client.begin_call("echo", json!({})).response().is_sse()));

    let params = json!({"name": "hold", "arguments": {"key": "k"}});
    let mut silent = client.begin("tools/call", params).response();
    assert!(silent.is_sse());
    assert!(silent.next_block().unwrap().starts_with(':'));
    release(&mut client, "k");
    assert_eq!(text_of(&silent.answer()), "k");
}

#[test]
fn progress_and_logs_come_in_order_before_the_answer() {
    let mut hosting = host(&[], "");
    let mut client = hosting.client();
    let messages = client
        .begin_call("progress", json!({"steps": 50}))
        .response()
        .messages();
    assert_eq!(messages.len(), 51);
    for (step, message) in (1..=50).zip(&messages) {
        assert_eq!(message["params"]["progress"], step);
        assert_eq!(message["params"]["progressToken"], "p");
    }
    let mut response = client.begin_call("log", json!({"text": "note"})).response();
    assert_eq!(
        response.message()["params"],
        json!({"level": "info", "data": "note"})
    );
    assert_eq!(text_of(&response.answer()), "logged");
}

#[test]
fn one_sessions_log_level_does_not_silence_another() {
    let mut hosting = host(&[], "");
    let (mut quiet, mut chatty) = (hosting.client(), hosting.client());
    chatty.request("logging/setLevel", json!({"level": "debug"}));
    quiet.request("logging/setLevel", json!({"level": "error"}));
    let logs = |client: &mut Client, level| {
        client
            .begin_call("log", json!({"level": level}))
            .response()
            .messages()
            .len()
            - 1
    };
    assert_eq!(
        [logs(&mut quiet, "info"), logs(&mut quiet, "error")],
        [0, 1]
    );
    assert_eq!(logs(&mut chatty, "info"), 1);
    let levels = hosting.received("logging/setLevel");
    assert_eq!(levels.last().unwrap()["params"]["level"], "debug");
}

#[test]
fn a_list_change_reaches_every_session_and_the_list_follows() {
    let mut hosting = host(&[], "");
    let (mut first, second) = (hosting.client(), hosting.client());
    let mut streams = [first.listen(), second.listen()];
    assert!(!first.tools().contains(&"fresh".into()));
    first.text("add_tool", json!({"name": "fresh"}));
    for stream in &mut streams {
        assert_eq!(stream.message()["method"], LIST_CHANGED);
    }
    assert!(first.tools().contains(&"fresh".into()));
    first.text("remove_tool", json!({"name": "fresh"}));
    assert!(!first.tools().contains(&"fresh".into()));
}

#[test]
fn a_resource_update_reaches_only_the_sessions_that_are_subscribed() {
    let mut hosting = host(&[], "");
    let (mut stays, mut leaves, mut never) = (hosting.client(), hosting.client(), hosting.client());
    let (mut subscribed, others) = (stays.listen(), [leaves.listen(), never.listen()]);
    let uri = json!({"uri": "fixture://public"});
    stays.request("resources/subscribe", uri.clone());
    leaves.request("resources/subscribe", uri.clone());
    leaves.request("resources/unsubscribe", uri.clone());

    assert_eq!(never.text("touch", uri.clone()), "announced");
    assert_eq!(
        subscribed.expect("notifications/resources/updated")["params"],
        uri
    );
    never.text("add_tool", json!({"name": "marker"}));
    for mut stream in others {
        assert_eq!(stream.message()["method"], LIST_CHANGED);
    }
    stays.request("resources/unsubscribe", uri.clone());
    assert_eq!(never.text("touch", uri), "not subscribed");
}

#[test]
fn each_kind_of_server_request_is_answered_by_the_client() {
    let mut hosting = host(&[], ALL_FEATURES);
    let mut client = hosting.client_with(json!({"elicitation": {}, "sampling": {}, "roots": {}}));
    for (tool, method) in [
        ("elicit", "elicitation/create"),
        ("sample", "sampling/createMessage"),
        ("roots", "roots/list"),
    ] {
        let mut response = client.begin_call(tool, json!({})).response();
        client.respond(&response.expect(method), json!({"from": tool}));
        assert_eq!(told(&response.answer()), json!({"result": {"from": tool}}));
    }
    let ping = client.call("ask", json!({"method": "ping"}));
    assert_eq!(told(&ping), json!({"result": {}}));
}

#[test]
fn a_server_request_goes_to_the_capable_session_with_the_newest_call() {
    let mut hosting = host(&[], "");
    let capable = json!({"elicitation": {}});
    let (mut older, mut newer) = (
        hosting.client_with(capable.clone()),
        hosting.client_with(capable),
    );
    let (mut old_call, mut new_call) = (hold(&mut older, "k"), hold(&mut newer, "k"));
    let mut incapable = hosting.client();
    let asking = incapable.begin_call("elicit", json!({}));

    let question = new_call.expect("elicitation/create");
    // Only the session that was asked may answer.
    let forged = json!({"jsonrpc": "2.0", "id": question["id"], "result": {"action": "decline"}});
    older.post(forged).text();
    newer.respond(&question, json!({"action": "accept"}));
    assert_eq!(
        told(&asking.response().answer())["result"]["action"],
        "accept"
    );
    release(&mut incapable, "k");
    assert_eq!(old_call.messages().len(), 1);
}

#[test]
fn a_server_request_that_nobody_can_answer_gets_an_error() {
    let mut hosting = host(&[], "");
    assert!(told(&hosting.client().call("elicit", json!({})))["error"].is_object());

    // Sampling and roots are opt-in, whatever the client declares.
    let mut client = hosting.client_with(json!({"elicitation": {}, "sampling": {}, "roots": {}}));
    for tool in ["sample", "roots"] {
        assert!(told(&client.call(tool, json!({})))["error"].is_object());
    }
    client.notify("notifications/roots/list_changed", json!({}));
    assert_works(&mut client);
    assert!(
        hosting
            .received("notifications/roots/list_changed")
            .is_empty()
    );
    let declared = hosting.received("initialize")[0]["params"]["capabilities"].take();
    assert_eq!(
        Vec::from_iter(declared.as_object().unwrap().keys()),
        ["elicitation"]
    );
}

#[test]
fn a_server_request_gets_an_error_when_its_session_ends() {
    let mut hosting = host(&[], "");
    let mut client = hosting.client_with(json!({"elicitation": {}}));
    let mut response = client.begin_call("elicit", json!({})).response();
    response.expect("elicitation/create");
    client.send("DELETE /mcp", "").response();
    crate::support::wait_until("the server is told", || {
        let received = hosting.scratch.json_lines("received");
        received.iter().any(|message| message["error"].is_object())
    });
}

#[test]
fn a_silent_call_ends_at_its_deadline_and_is_cancelled() {
    let mut hosting = host(&[], "call_timeout_seconds = 2");
    let mut client = hosting.client();
    let mut response = client.begin_call("hold", json!({})).response();
    let answer = response.answer();
    assert_eq!(response.status, 200);
    let message = answer["error"]["message"].as_str().unwrap();
    assert_contains(message, "call_timeout_seconds");
    assert_contains(message, "may have");
    let cancel = hosting.wait_for(1, "notifications/cancelled").remove(0);
    assert_eq!(
        cancel["params"]["requestId"],
        hosting.calls("hold")[0]["id"]
    );
    assert_eq!(hosting.serve.event("call")["outcome"], "timeout");
}

#[test]
fn progress_extends_the_deadline_up_to_the_maximum() {
    let mut hosting = host(
        &[],
        "call_timeout_seconds = 2\n[limits]\ncall_max_seconds = 4",
    );
    let mut client = hosting.client();
    let endless = client.begin_call("progress", json!({"steps": 2000, "ms": 50}));
    let answer = endless.response().answer();
    assert_contains(text_of(&answer), "call_max_seconds");
    let duration = hosting.serve.event("call")["duration_ms"].as_f64().unwrap();
    assert!(duration >= 3900.0, "{duration}");
}
