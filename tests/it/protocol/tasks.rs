//! A task follows the verdict, the approval and the record of the call that started it.

use serde_json::{Value, json};

use super::{Hosting, host};
use crate::support::upstream::Upstream;
use crate::support::{Client, Scratch, Serve, assert_contains, text_of, wait_until};

const RULES: &str = "default = 'confirm' # attended";

fn start_task(hosting: &mut Hosting, client: &mut Client) -> Value {
    let created = json!({"task": {"taskId": "t1", "status": "working"}});
    let text = format!("{{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{created}}}\n");
    let params = json!({"name": "raw", "arguments": {"text": text}, "task": {}, "_meta": {"progressToken": "p"}});
    let call = client.begin("tools/call", params);
    let id = hosting.serve.event("confirm")["id"].take();
    hosting
        .serve
        .op(json!({"op": "answer", "id": id, "allow": true}));
    assert_eq!(call.response().answer()["result"], created);
    hosting.calls("raw").remove(0)
}

#[test]
fn its_progress_goes_on_and_a_task_of_nobodys_follows_the_default() {
    let mut hosting = host(&[], &format!("{RULES}\nallow = ['write_file']"));
    let mut client = hosting.client();
    let mut stream = client.listen();
    let call = start_task(&mut hosting, &mut client);
    let progress = json!({"jsonrpc": "2.0", "method": "notifications/progress",
        "params": {"progressToken": call["params"]["_meta"]["progressToken"], "progress": 1}});
    let later = client.begin(
        "tools/call",
        json!({"name": "raw", "arguments": {"text": format!("{progress}\n"), "reply": true}}),
    );
    let id = hosting.serve.event("confirm")["id"].take();
    hosting
        .serve
        .op(json!({"op": "answer", "id": id, "allow": true}));
    later.response().answer();
    assert_eq!(
        stream.expect("notifications/progress")["params"]["progressToken"],
        "p"
    );

    let _asking = client.begin("tasks/get", json!({"taskId": "another"}));
    assert_eq!(hosting.serve.event("confirm")["tool"], "tasks/get");
    assert!(hosting.received("tasks/get").is_empty());
}

#[test]
fn a_replaced_process_stays_for_its_task_and_the_attempts_end_closes_the_record() {
    let toml = format!(
        "{RULES}\nenv = {{ T = '${{secret:t}}' }}\n[secrets]\nt = {{ value = 'first-made-up-token' }}"
    );
    let mut hosting = host(&[], &toml);
    let mut client = hosting.client();
    start_task(&mut hosting, &mut client);
    hosting
        .serve
        .op(json!({"op": "secret", "name": "t", "value": "second-made-up-token"}));
    let polled = client.request("tasks/get", json!({"taskId": "t1"}));
    assert_eq!(polled["result"]["statusMessage"], "first");
    let events = hosting.serve.finish().stdout;
    let closing = events
        .lines()
        .find(|line| line.contains(r#""event":"call""#))
        .unwrap();
    assert_contains(closing, r#""outcome":"cancelled""#);
}

/// A remote server whose tool `echo` starts the task `t1`, which ends as `last` says.
fn with_tasks(era: &'static str, last: Value) -> (Scratch, Upstream) {
    let upstream = Upstream::start(move |upstream, request, peer| {
        let task = json!({"taskId": "t1", "status": "working", "resultType": "task"});
        let result = match (request.name(), era) {
            ("server/discover", _) => json!({"capabilities": {"tools": {}}}),
            ("echo", "legacy") => json!({"task": task}),
            ("echo", _) => task,
            ("tasks/list", _) => json!({"tasks": [{"taskId": "t1"}, {"taskId": "of-another"}]}),
            ("tasks/get" | "tasks/result", _) => last.clone(),
            _ => return upstream.usual(request, peer),
        };
        peer.json(200, &request.result(result));
    });
    let scratch = Scratch::new();
    let config = json!({"url": upstream.url(), "protocol": era, "default": "deny", "allow": ["echo", "denied"]});
    scratch.attempt_json(&json!({"granularity": "tool", "grant_snapshot": snapshot("allow"), "secrets": {"KEY": {"value": "made-up-token"}},
        "servers": [{"slug": "s", "transport": "streamable_http", "credential_reference": "KEY", "config": config}]}));
    (scratch, upstream)
}

fn snapshot(echo: &str) -> Value {
    crate::support::snapshot(&[("s", json!({"echo": echo, "denied": "allow"}))])
}

#[test]
fn its_result_is_scrubbed_and_is_the_calls_outcome() {
    let (scratch, _upstream) = with_tasks(
        "legacy",
        json!({"content": [{"type": "text", "text": "made-up-token"}], "isError": true}),
    );
    let mut serve = Serve::start(&mut scratch.command(&["serve", "-c", "valet.json"]));
    let mut client = serve.client("s");
    client.request("tools/call", json!({"name": "echo", "task": {}}));
    assert_eq!(
        client.request("tasks/list", json!({}))["result"]["tasks"],
        json!([{"taskId": "t1"}])
    );
    assert_eq!(
        text_of(&client.request("tasks/result", json!({"taskId": "t1"}))),
        "[redacted:KEY]"
    );
    let closing = serve.event("call");
    assert_eq!(
        [&closing["tool"], &closing["outcome"]],
        ["echo", "tool_error"]
    );
}

#[test]
fn a_grant_that_denies_the_tool_leaves_only_cancelling() {
    let (scratch, upstream) = with_tasks("legacy", json!({}));
    let mut serve = Serve::start(&mut scratch.command(&["serve", "-c", "valet.json"]));
    let (mut client, task) = (serve.client("s"), json!({"taskId": "t1"}));
    client.request("tools/call", json!({"name": "echo", "task": {}}));
    serve.op(json!({"op": "grants", "grant_snapshot": snapshot("deny")}));
    assert_eq!(
        client.request("tasks/result", task.clone())["error"]["code"],
        -31003
    );
    assert_eq!(
        client.request("tasks/list", json!({}))["result"]["tasks"],
        json!([])
    );
    client.request("tasks/cancel", task);
    wait_until("it is cancelled", || {
        upstream.named("tasks/cancel").len() == 1
    });
    assert!(upstream.named("tasks/result").is_empty());
}

#[test]
fn a_modern_task_is_held_to_the_client_features() {
    let asking = json!({"taskId": "t1", "status": "input_required", "inputRequests": {"q": {"method": "roots/list"}}});
    let (scratch, upstream) = with_tasks("modern", asking);
    let mut serve = Serve::start(&mut scratch.command(&["serve", "-c", "valet.json"]));
    let mut client = serve.bare_client("s").modern(json!({}));
    client.call("echo", json!({}));
    let mut client = client.with("mcp-name", "t1");
    assert_eq!(
        client.request("tasks/get", json!({"taskId": "t1"}))["error"]["code"],
        -32021
    );
    let update = json!({"taskId": "t1", "inputResponses": {"q": {"roots": []}}});
    assert_eq!(
        client.request("tasks/update", update)["error"]["code"],
        -31003
    );
    assert!(upstream.named("tasks/update").is_empty());
}

#[test]
fn a_running_task_holds_no_share_of_the_budget() {
    let limits = "request_bytes = 400000\nreply_bytes = 400000\nbuffered_bytes = 1000000";
    let mut hosting = host(&[], &format!("default = 'allow'\n[limits]\n{limits}"));
    let mut client = hosting.client();
    for number in 0..8 {
        let created = json!({"task": {"taskId": format!("t{number}"), "status": "working"}});
        let text = format!("{{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{created}}}\n");
        let arguments = json!({"text": text, "more": "x".repeat(300_000)});
        let params = json!({"name": "raw", "arguments": arguments, "task": {}});
        assert_eq!(client.request("tools/call", params)["result"], created);
    }
}

/// Has the server start its task `1`. Gives the id that the client gets.
fn start_task_one(client: &mut Client) -> Value {
    let created = json!({"task": {"taskId": "1", "status": "working"}});
    let text = format!("{{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{created}}}\n");
    let params = json!({"name": "raw", "arguments": {"text": text}, "task": {}});
    client.request("tools/call", params)["result"]["task"]["taskId"].take()
}

const WITH_SECRET: &str =
    "env = { T = '${secret:t}' }\n[secrets]\nt = { value = 'first-made-up-token' }";

#[test]
fn a_rotated_server_that_counts_its_tasks_from_one_again_does_not_end_the_old_ones() {
    let mut hosting = host(&[], WITH_SECRET);
    let mut client = hosting.client();
    let mut stream = client.listen();
    let old = start_task_one(&mut client);
    hosting
        .serve
        .op(json!({"op": "secret", "name": "t", "value": "second-made-up-token"}));
    let related = json!({"io.modelcontextprotocol/related-task": {"taskId": "1"}});
    let early = json!({"jsonrpc": "2.0", "method": "notifications/tasks/status",
        "params": {"taskId": "1", "status": "working", "_meta": related}});
    let created = json!({"task": {"taskId": "1", "status": "working"}});
    let text = format!("{{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{created}}}\n{early}\n");
    let params = json!({"name": "raw", "arguments": {"text": text}, "task": {}});
    let new = client.request("tools/call", params)["result"]["task"]["taskId"].take();
    assert_ne!(old, new);
    let news = stream.expect("notifications/tasks/status");
    assert_eq!(news["params"]["taskId"], new);
    assert_eq!(
        news["params"]["_meta"]["io.modelcontextprotocol/related-task"]["taskId"],
        new
    );

    for (id, process) in [(&old, "first"), (&new, "second")] {
        let polled = client.request("tasks/get", json!({"taskId": id}));
        assert_eq!(polled["result"]["statusMessage"], process);
        assert_eq!(&polled["result"]["taskId"], id);
    }
    let polls = hosting.received("tasks/get");
    assert!(polls.iter().all(|poll| poll["params"]["taskId"] == "1"));
}

#[test]
fn a_task_of_a_process_that_crashed_is_not_answered_by_its_namesake() {
    let mut hosting = host(&[], WITH_SECRET);
    let mut client = hosting.client();
    let old = start_task_one(&mut client);
    client.call("crash", json!({}));
    wait_until("it is up again", || {
        client.call("echo", json!({"text": "up"}))["error"].is_null()
    });
    let new = start_task_one(&mut client);
    let lost = client.request("tasks/get", json!({"taskId": old}));
    assert_eq!(lost["error"]["code"], -32602);
    assert!(hosting.received("tasks/get").is_empty());
    let polled = client.request("tasks/get", json!({"taskId": new}));
    assert_eq!(polled["result"]["status"], "working");
}
