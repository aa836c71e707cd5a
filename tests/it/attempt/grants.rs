//! Grants that change while an attempt runs.

use serde_json::{Value, json};

use super::{TOKEN, is_running, reached, row, snapshot};
use crate::support::{Scratch, Serve, assert_contains, text_of, wait_until};

fn serving(verbs: Value, granularity: &str) -> (Scratch, Serve) {
    let scratch = Scratch::new();
    let direct = json!({"slug": "direct", "transport": "stdio", "config": {"command": "$FIXTURE"}});
    scratch.attempt_json(&json!({"servers": [row("s", "KEY"), direct], "secrets": {"KEY": {"value": TOKEN}},
        "granularity": granularity, "grant_snapshot": snapshot(&[("s", verbs), ("direct", json!({"*": "allow"}))])}));
    let serve = Serve::start(&mut scratch.command(&["serve", "-c", "valet.json"]));
    (scratch, serve)
}

fn regrant(serve: &mut Serve, verbs: Value) {
    let reply = serve.op(json!({"op": "grants", "grant_snapshot": snapshot(&[("s", verbs)])}));
    assert_eq!(reply, json!({"event": "applied", "op": "grants"}));
}

#[test]
fn a_new_snapshot_decides_the_next_call_and_clients_are_told() {
    let (scratch, mut serve) = serving(json!({"*": "allow"}), "server");
    let mut client = serve.client("s");
    let mut stream = client.listen();
    client.text("create_item", json!({}));
    regrant(&mut serve, json!({"echo": "allow", "get_item": "confirm"}));
    assert_contains(&client.refusal("create_item", json!({})), "not granted");
    assert_eq!(client.tools(), ["echo", "get_item"]);
    while stream.message()["method"] != "notifications/tools/list_changed" {}
    let _call = client.begin_call("get_item", json!({}));
    assert_eq!(serve.event("confirm")["tool"], "get_item");
    assert_eq!(reached(&scratch), ["create_item"]);
    serve.wait_for_stderr("not hosted (direct)");
}

#[test]
fn it_also_decides_a_call_that_waits_for_approval() {
    let (scratch, mut serve) = serving(json!({"*": "confirm"}), "tool");
    let mut client = serve.client("s");
    let calls = ["create_item", "get_item"].map(|tool| {
        let call = client.begin_call(tool, json!({}));
        serve.event("confirm");
        call
    });
    regrant(&mut serve, json!({"get_item": "allow"}));
    // Too late: a yes does not bring the first one back.
    serve.op(json!({"op": "answer", "id": 1, "allow": true}));
    let [narrowed, widened] = calls.map(|call| call.response().answer());
    assert_contains(text_of(&narrowed), "not granted");
    assert_eq!(text_of(&widened), "get_item");
    assert_eq!(reached(&scratch), ["get_item"]);
}

#[test]
fn a_server_that_loses_everything_is_stopped_until_it_gets_something_back() {
    let (scratch, mut serve) = serving(json!({"*": "allow"}), "server");
    let (mut client, marker) = (serve.client("s"), scratch.expand("$WORK/log"));
    assert!(is_running(&marker));
    regrant(&mut serve, json!({"*": "deny"}));
    wait_until("the server is gone", || !is_running(&marker));
    assert_contains(&client.refusal("echo", json!({})), "not granted");
    // On an error a client would keep its old tools, or give the server up.
    assert!(client.tools().is_empty());
    assert_eq!(client.request("ping", json!({}))["result"], json!({}));
    regrant(&mut serve, json!({"echo": "allow"}));
    assert_eq!(client.text("echo", json!({"text": "back"})), "back");
}

#[test]
fn a_call_that_is_still_unwritten_when_everything_is_lost_does_not_run() {
    let (scratch, mut serve) = serving(json!({"*": "allow"}), "server");
    let mut client = serve.client("s");
    client.text("deafen", json!({"file": scratch.path("listen")}));
    // A response begins once its call is known to be slow, so the first has filled the pipe.
    let _filler = client
        .begin_call("echo", json!({"text": "x".repeat(2_000_000)}))
        .response();
    let mut unwritten = client.begin_call("create_item", json!({})).response();
    regrant(&mut serve, json!({"*": "deny"}));
    let answer = unwritten.answer();
    scratch.write("listen", "");
    wait_until("the server is gone", || {
        !is_running(&scratch.expand("$WORK/log"))
    });
    assert!(!reached(&scratch).contains(&"create_item".into()));
    assert_contains(text_of(&answer), "did not run");
}

#[test]
fn one_that_comes_before_ready_holds_from_the_first_call() {
    let (_scratch, mut serve) = serving(json!({"*": "confirm"}), "server");
    let question = serve.event("confirm");
    regrant(&mut serve, json!({"echo": "allow"}));
    serve.op(json!({"op": "answer", "id": question["id"], "allow": true}));
    assert_eq!(serve.client("s").tools(), ["echo"]);
}

#[test]
fn the_messages_server_follows_it_and_its_events_have_no_body() {
    let id = |n: u8| format!("00000000-0000-4000-8000-0000000000{n:02}");
    let granting = |verbs: Value| {
        let grant =
            json!({"entries": [{"resource_type": "channel", "selector": "team", "verbs": verbs}]});
        json!({"agent_id": id(1), "contract_id": id(2), "dispatchable": true, "root_grant": grant, "agent_grant": grant, "persona_allow_list": grant,
            "resources": [{"resource_type": "channel", "selector": "team", "resource_id": id(3), "in_contract_scope": true}]})
    };
    let scratch = Scratch::new();
    scratch.attempt_json(&json!({"messages": {"work_record_id": id(4)}, "grant_snapshot": granting(json!({"write": "allow"}))}));
    let mut serve = Serve::start(&mut scratch.command(&["serve", "-c", "valet.json"]));
    let (mut client, message) = (
        serve.client("valet-messages"),
        json!({"channel_id": id(3), "body": "private words"}),
    );
    client.text("send_message", message.clone());
    assert_eq!(serve.event("message")["channel_id"], id(3));
    assert_eq!(serve.event("wake")["signal"], "channel.messages_pending");
    serve.op(json!({"op": "grants", "grant_snapshot": granting(json!({"read": "allow"}))}));
    client.refusal("send_message", message);
    assert!(!serve.finish().stdout.contains("private words"));
}

#[test]
fn a_server_that_is_revoked_before_ready_is_neither_started_nor_offered() {
    let scratch = Scratch::new();
    let direct = json!({"slug": "direct", "transport": "stdio", "config": {"command": "$FIXTURE"}});
    let slow = format!("until [ -e $WORK/go ]; do sleep 0.02; done; echo {TOKEN}");
    let all = json!({"*": "allow"});
    scratch.attempt_json(&json!({"servers": [row("s", "KEY"), direct], "secrets": {"KEY": {"command": ["sh", "-c", slow]}},
        "grant_snapshot": snapshot(&[("s", all.clone()), ("direct", all)])}));
    let mut serve = Serve::start(&mut scratch.command(&["serve", "-c", "valet.json"]));
    regrant(&mut serve, json!({"*": "deny"}));
    scratch.write("go", "");
    assert_eq!(super::slugs(&serve.ready()["servers"], "slug"), ["s"]);
    assert!(!scratch.path("log").exists() && !is_running(&scratch.expand("$WORK/log")));
    regrant(&mut serve, json!({"echo": "allow"}));
    assert_eq!(
        serve.client("s").text("echo", json!({"text": "back"})),
        "back"
    );
}
