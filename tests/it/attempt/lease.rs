//! What a runner can take back: by its silence, and by a new `runner_limit`.

use serde_json::{Value, json};

use super::identity::records;
use super::{TOKEN, one_server, reached, row, slugs, snapshot};
use crate::support::{Client, Scratch, Serve, assert_contains, text_of, wait_until};

const LAPSED: &str = "the lease has ended";

/// A busy machine can let any lease run out between the renewal and the call.
fn renewed_call(serve: &mut Serve, client: &mut Client, tool: &str, arguments: Value) -> String {
    let mut answer = Value::Null;
    wait_until("a call follows its renewal in time", || {
        assert_eq!(
            serve.op(json!({"op": "renew"})),
            json!({"event": "applied", "op": "renew"})
        );
        answer = client.call(tool, arguments.clone());
        !text_of(&answer).contains("lease_seconds")
    });
    text_of(&answer).to_owned()
}

#[test]
fn calls_are_refused_from_the_end_of_the_lease_until_the_next_renewal() {
    let scratch = one_server(
        "lease_seconds = 0.3\n[memory]\nattach = ['team']",
        "default = 'allow'",
    );
    let mut serve = scratch.serve();
    serve.wait_for_stderr(LAPSED);
    let mut client = serve.client("s");
    assert_contains(&client.refusal("echo", json!({})), "lease_seconds");
    let read = client.request("resources/read", json!({"uri": "file:///a"}));
    assert_contains(&read["error"].to_string(), "lease_seconds");
    let memory = serve
        .client("valet-memory")
        .refusal("read_memory", json!({"memory": "team"}));
    assert_contains(&memory, "lease_seconds");
    let call = serve.event("call");
    assert_eq!(
        [&call["decision"], &call["rule"], &call["outcome"]],
        ["deny", LAPSED, "refused"]
    );
    assert!(client.tools().contains(&"echo".into()));

    // Neither a rotation nor a new grant is a renewal.
    serve.op(json!({"op": "secret", "name": "token", "value": "second-made-up-token"}));
    serve.op(json!({"op": "grants", "grant_snapshot": snapshot(&[("s", json!({"*": "allow"}))])}));
    assert_contains(&client.refusal("echo", json!({})), "lease_seconds");
    assert!(reached(&scratch).is_empty());

    let token = renewed_call(&mut serve, &mut client, "env", json!({"name": "TOKEN"}));
    assert_eq!(token, "[redacted:token]");
    serve.finish();
    let mut changes = records(&scratch, &[]);
    changes.retain(|record| record["event"] == "lease");
    assert_eq!([&changes[0]["holds"], &changes[1]["holds"]], [false, true]);
}

#[test]
fn a_yes_that_comes_after_the_lease_sends_nothing() {
    let scratch = one_server("lease_seconds = 2", "default = 'confirm'");
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    let (call, question) = loop {
        serve.op(json!({"op": "renew"}));
        let call = client.begin_call("create_item", json!({}));
        let next = serve.wait("a question or a refusal", |e| {
            e["event"] == "confirm" || e["event"] == "call"
        });
        if next["event"] == "confirm" {
            break (call, next);
        }
    };
    wait_until("the lease has ended", || {
        let mut records = records(&scratch, &[]);
        records.retain(|record| record["event"] == "lease");
        records
            .last()
            .is_some_and(|record| record["holds"] == false)
    });
    serve.op(json!({"op": "answer", "id": question["id"], "allow": true}));
    assert_contains(text_of(&call.response().answer()), "lease_seconds");
    assert!(reached(&scratch).is_empty());
}

#[test]
fn a_lease_hosts_every_server_and_is_refused_where_nobody_can_renew_it() {
    let scratch = Scratch::new();
    let direct = json!({"slug": "s", "transport": "stdio", "config": {"command": "$FIXTURE"}});
    scratch.attempt_json(
        &json!({"servers": [direct], "lease_seconds": 60, "bearer": {"value": TOKEN},
        "grant_snapshot": snapshot(&[("s", json!({"*": "allow"}))])}),
    );
    let mut serve = Serve::start(&mut scratch.command(&["serve", "-c", "valet.json"]));
    assert_eq!(slugs(&serve.ready()["servers"], "status"), ["up"]);
    let run = scratch.run(&["run", "-c", "valet.json", "--", "true"]);
    assert_contains(&run.expect_code(125).stderr, "lease_seconds");
    let sidecar = scratch.run(&["serve", "-c", "valet.json", "--no-stdin"]);
    assert_eq!(sidecar.expect_code(2).json()["code"], "invalid_attempt");

    let refused = one_server("", "").serve().op(json!({"op": "renew"}));
    assert_eq!(refused["code"], "bad_op");
}

#[test]
fn a_new_runner_limit_replaces_the_old_and_outlasts_a_new_snapshot() {
    let limit = |tool: &str| json!({"tools": [{"resource_type": "mcp:s", "selector": "*", "verbs": {tool: "deny"}}]});
    let (scratch, all) = (Scratch::new(), snapshot(&[("s", json!({"*": "allow"}))]));
    scratch.attempt_json(
        &json!({"servers": [row("s", "KEY")], "secrets": {"KEY": {"value": TOKEN}},
        "grant_snapshot": all, "runner_limit": limit("get_item")}),
    );
    let mut serve = Serve::start(&mut scratch.command(&["serve", "-c", "valet.json"]));
    let mut client = serve.client("s");
    serve.op(json!({"op": "grants", "grant_snapshot": all}));
    assert_contains(&client.refusal("get_item", json!({})), "runner_limit");

    serve.op(json!({"op": "grants", "grant_snapshot": all, "runner_limit": limit("create_*")}));
    serve.op(json!({"op": "grants", "grant_snapshot": all}));
    assert_contains(&client.refusal("create_item", json!({})), "runner_limit");
    client.text("get_item", json!({}));

    // Half of a bad line is not applied.
    let bad = json!({"op": "grants", "grant_snapshot": {"dispatchable": false}, "runner_limit": {"tool": []}});
    assert_contains(
        serve.op(bad)["message"].as_str().unwrap(),
        "did you mean `tools`",
    );
    client.text("get_item", json!({}));

    serve.op(json!({"op": "grants", "runner_limit": limit("*")}));
    assert!(!super::is_running(&scratch.expand("$WORK/log")));
    assert!(client.tools().is_empty());
    serve.op(json!({"op": "grants", "runner_limit": {}}));
    client.text("create_item", json!({}));
    assert_eq!(reached(&scratch), ["get_item", "get_item", "create_item"]);
}

#[test]
fn no_notification_reaches_a_server_after_the_lease() {
    let scratch = one_server("lease_seconds = 0.3", "default = 'allow'");
    let mut serve = scratch.serve();
    serve.wait_for_stderr(LAPSED);
    let client = serve.client("s");
    let received = |method: &str| {
        let lines = scratch.json_lines("log");
        lines.iter().any(|line| line["method"] == method)
    };
    client.notify("notifications/late", json!({}));
    wait_until("one that follows a renewal arrives", || {
        serve.op(json!({"op": "renew"}));
        client.notify("notifications/in_time", json!({}));
        received("notifications/in_time")
    });
    assert!(!received("notifications/late"));
}
