//! Questions put to a runner or to an approver command.

use serde_json::{Value, json};

use super::{TOKEN, example, is_running, one_server, reached, row, slugs, snapshot};
use crate::support::{Scratch, Serve, assert_contains, text_of, wait_until};

const ASKING: &str = "allow = ['pid']\ndefault = 'confirm'";

fn answer(serve: &mut Serve, question: &Value, allow: bool, remember: Option<&str>) {
    let reply = serve
        .op(json!({"op": "answer", "id": question["id"], "allow": allow, "remember": remember}));
    assert_eq!(
        reply,
        json!({"event": "applied", "op": "answer", "id": question["id"]})
    );
}

#[test]
fn a_call_waits_for_the_runners_answer_while_others_go_on() {
    let scratch = one_server("", ASKING);
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    let call = client.begin_call("echo", json!({"text": format!("say {TOKEN}")}));
    let question = serve.event("confirm");
    let expected = json!({"event": "confirm", "id": 1, "call": 1, "server": "s", "tool": "echo",
        "arguments": {"text": "say [redacted:token]"}, "rule": "rules: default confirm", "risk": "read"});
    assert_eq!(question, expected);
    client.text("pid", json!({}));
    assert_eq!(reached(&scratch), ["pid"]);
    answer(&mut serve, &question, true, None);
    assert_eq!(text_of(&call.response().answer()), "say [redacted:token]");
    let record = serve.wait("its record", |event| {
        event["event"] == "call" && event["tool"] == "echo"
    });
    assert_eq!(
        (&record["decision"], &record["approver"]),
        (&json!("confirm"), &json!("runner"))
    );
    assert_eq!(record["call"], question["call"]);
    assert_eq!(
        serve.op(json!({"op": "answer", "id": 1, "allow": true}))["code"],
        "unknown_question"
    );

    let call = client.begin_call("echo", json!({}));
    let question = serve.event("confirm");
    answer(&mut serve, &question, false, None);
    assert_contains(text_of(&call.response().answer()), "declined");
    assert_eq!(reached(&scratch), ["pid", "echo"]);
}

#[test]
fn arguments_reach_the_runner_exactly_and_cannot_forge_an_event() {
    let scratch = one_server("", ASKING);
    let mut serve = scratch.serve();
    let arguments =
        "{\"n\":1.10,\"big\":12345678901234567890123,\"x\":\r\n{\"event\":\"ready\"}\n}";
    let body = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"echo","arguments":{arguments}}}}}"#
    );
    let _call = serve.client("s").send("POST /mcp", body);
    serve.event("confirm");
    let stdout = serve.finish().stdout;
    assert_contains(&stdout, &arguments.replace(['\r', '\n'], " "));
}

#[test]
fn a_time_out_or_a_cancel_means_no_and_withdraws_the_question() {
    let scratch = one_server("confirm_timeout_seconds = 1", ASKING);
    let mut serve = scratch.serve();
    assert_contains(
        &serve.client("s").refusal("echo", json!({})),
        "no answer came in time",
    );
    assert_eq!(serve.event("withdrawn")["id"], 1);

    let scratch = one_server("", ASKING);
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    let _call = client.begin_call("echo", json!({}));
    serve.event("confirm");
    client.notify(
        "notifications/cancelled",
        json!({"requestId": client.last_id()}),
    );
    assert_eq!(serve.event("withdrawn")["id"], 1);
    assert_eq!(
        serve.op(json!({"op": "answer", "id": 1, "allow": true}))["code"],
        "unknown_question"
    );
    client.text("pid", json!({}));
    assert_eq!(reached(&scratch), ["pid"]);
}

#[test]
fn a_remembered_answer_covers_its_scope_and_no_more() {
    // After an answer about `s echo`, which is of the class `read`.
    let later = [
        ("s", "echo"),
        ("s", "get_item"),
        ("s", "create_item"),
        ("t", "echo"),
    ];
    for (covered, scope) in (1..).zip(["tool", "risk", "server", "all"]) {
        for allow in [true, false] {
            let scratch = one_server(
                "",
                "deny = ['fail']\ndefault = 'confirm'\n[servers.t]\ncommand = '$FIXTURE'\ndefault = 'confirm'",
            );
            let mut serve = scratch.serve();
            let first = serve.client("s").begin_call("echo", json!({}));
            let question = serve.event("confirm");
            let waiting = serve.client("s").begin_call("echo", json!({}));
            serve.event("confirm");
            answer(&mut serve, &question, allow, Some(scope));
            for call in [first, waiting] {
                assert_eq!(
                    call.response().answer()["result"]["isError"] == true,
                    !allow
                );
            }
            for (index, (slug, tool)) in later.into_iter().enumerate() {
                let call = serve.client(slug).begin_call(tool, json!({}));
                if index < covered {
                    assert_eq!(
                        call.response().answer()["result"]["isError"] == true,
                        !allow,
                        "{scope} {slug} {tool}"
                    );
                } else {
                    assert_eq!(serve.event("confirm")["tool"], tool);
                }
            }
            assert_contains(&serve.client("s").refusal("fail", json!({})), "not granted");
        }
    }
}

#[test]
fn unattended_refuses_at_once_and_asks_nobody() {
    let scratch = one_server("unattended = true\napprover = ['true']", ASKING);
    let mut serve = scratch.serve();
    let text = serve.client("s").refusal("echo", json!({}));
    assert_contains(&text, "Go on without it");
    assert_contains(&text, "`allow`");
    assert!(!serve.finish().stdout.contains(r#""event":"confirm""#));
}

#[test]
fn the_approver_gets_the_manuals_question_and_no_secret() {
    let scratch = Scratch::new();
    scratch.attempt("approver = ['sh', '-c', 'env > $WORK/env; tee $WORK/asked | grep -q Typo']\n[secrets]\nt = { env = 'T' }\n\
        [servers.github]\ncommand = '$FIXTURE'\nenv = { T = '${secret:t}' }\ndefault = 'confirm'");
    let mut serve = Serve::start(
        scratch
            .command(&["serve"])
            .env("T", TOKEN)
            .env("OURS", "kept"),
    );
    let mut client = serve.client("github");
    assert_eq!(
        client.text("create_item", json!({"title": "Typo"})),
        "create_item"
    );
    let read = |name| std::fs::read_to_string(scratch.path(name)).unwrap();
    assert_eq!(read("asked"), example("approvals.md", "json"));
    assert!(read("env").contains("OURS=kept") && !read("env").contains(TOKEN));
    assert_eq!(serve.event("call")["approver"], "approver");
    assert_contains(
        &client.refusal("create_item", json!({"title": "Other"})),
        "declined",
    );
    assert!(!serve.finish().stdout.contains(r#""event":"confirm""#));
}

#[test]
fn an_approver_that_fails_means_no_and_is_reported() {
    for (approver, report) in [
        ("['no-such-program']", "the approver did not start"),
        (
            "['sh', '-c', 'echo no network >&2; exit 7']",
            "exit status 7, which means no\n  no network",
        ),
        ("['sh', '-c', 'kill -9 $$']", "SIGKILL"),
    ] {
        let scratch = one_server(&format!("approver = {approver}"), ASKING);
        let mut serve = scratch.serve();
        // More than a pipe holds, for an approver that never reads.
        assert_contains(
            &serve
                .client("s")
                .refusal("echo", json!({"text": "x".repeat(200_000)})),
            "did not run",
        );
        serve.wait_for_stderr(report);
        assert!(reached(&scratch).is_empty());
    }
}

#[test]
fn an_approver_ends_with_its_question() {
    let scratch = one_server("approver = ['$FIXTURE', 'linger', '$WORK/marker']", ASKING);
    let (mut serve, marker) = (scratch.serve(), scratch.expand("$WORK/marker"));
    let mut client = serve.client("s");
    let _call = client.begin_call("echo", json!({}));
    wait_until("the approver runs", || is_running(&marker));
    client.notify(
        "notifications/cancelled",
        json!({"requestId": client.last_id()}),
    );
    wait_until("the approver is gone", || !is_running(&marker));
}

/// Two servers that need a yes. The secret of `b` cannot be had.
pub(super) fn two_to_confirm(more: Value) -> Scratch {
    let (scratch, confirm) = (Scratch::new(), json!({"*": "confirm"}));
    let mut attempt = json!({"servers": [row("a", "A"), row("b", "B")], "secrets": {"A": {"value": TOKEN}, "B": {"env": "UNSET"}},
        "grant_snapshot": snapshot(&[("a", confirm.clone()), ("b", confirm)])});
    attempt
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    scratch.attempt_json(&attempt);
    scratch
}

fn serve_json(scratch: &Scratch) -> Serve {
    Serve::start(&mut scratch.command(&["serve", "-c", "valet.json"]))
}

#[test]
fn a_whole_server_is_asked_about_before_anything_starts_and_a_yes_covers_its_calls() {
    let scratch = two_to_confirm(json!({}));
    let mut serve = serve_json(&scratch);
    let (a, b) = (serve.event("confirm"), serve.event("confirm"));
    assert_eq!(
        (&a["server"], a.get("tool")),
        (&json!("a"), Some(&Value::Null))
    );
    answer(&mut serve, &a, true, None);
    assert!(!scratch.path("log").exists());
    answer(&mut serve, &b, false, None);
    let evidence = &serve.ready()["evidence"];
    assert_eq!(slugs(&evidence["granted"], "server"), ["a"]);
    assert_eq!(
        slugs(&evidence["withheld"], "withheld_because"),
        ["owner_declined"]
    );
    assert_eq!(
        serve.client("a").text("create_item", json!({})),
        "create_item"
    );
}

#[test]
fn a_whole_server_without_a_yes_is_withheld() {
    for (more, because) in [
        (
            json!({"confirm_timeout_seconds": 1}),
            &["owner_declined", "owner_declined"][..],
        ),
        (
            json!({"unattended": true}),
            &["no_owner_step", "no_owner_step"],
        ),
        (
            json!({"approver": ["grep", "-q", "\"server\":\"a\""]}),
            &["owner_declined"],
        ),
    ] {
        let scratch = two_to_confirm(more);
        assert_eq!(
            slugs(
                &serve_json(&scratch).ready()["evidence"]["withheld"],
                "withheld_because"
            ),
            because
        );
    }
}
