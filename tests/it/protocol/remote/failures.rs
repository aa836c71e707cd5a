//! Remote servers that refuse, redirect, break off or say too much.

use serde_json::json;

use super::{SECRET, host};
use crate::protocol::assert_works;
use crate::support::assert_contains;
use crate::support::upstream::Upstream;

#[test]
fn each_failure_says_whether_the_call_ran_and_none_is_replayed() {
    let upstream = Upstream::start(|upstream, request, peer| match request.name() {
        "unauthorized" => peer.reply(401, "", &format!("{SECRET} has expired")),
        "throttled" => peer.reply(429, "retry-after: 17\r\n", ""),
        "gateway" => peer.reply(502, "", &SECRET.repeat(100)),
        "page" => peer.reply(200, "content-type: text/html\r\n", "<html>"),
        "accepted" => peer.reply(202, "", ""),
        "foreign" => peer.json(200, &json!({"jsonrpc": "2.0", "id": 987_654, "result": {}})),
        "silent" => peer.hang_up(),
        "garbled" => peer.write("not HTTP\r\n\r\n"),
        "cut" => {
            peer.write("HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\n{");
            peer.hang_up();
        }
        "unfinished" | "unresumable" => {
            peer.begin_events();
            peer.chunk(if request.name() == "unfinished" {
                ":\n\n"
            } else {
                "id: 1\ndata:\n\n"
            });
            peer.chunk("");
        }
        _ => upstream.usual(request, peer),
    });
    let mut hosting = host(&upstream.url(), "");
    let mut client = hosting.client();
    for (tool, words, may_have_run) in [
        ("unauthorized", "refused the secret \"token\"", false),
        ("throttled", "Retry-After: 17", false),
        ("gateway", "502", true),
        ("page", "text/html", true),
        ("accepted", "202", true),
        ("foreign", "no JSON-RPC response", true),
        ("silent", "broke off", true),
        ("garbled", "broke off", true),
        ("cut", "broke off", true),
        ("unfinished", "closed its stream", true),
        ("unresumable", "closed its stream", true),
    ] {
        let message = client.error(tool, json!({}));
        assert_contains(&message, words);
        assert_contains(
            &message,
            if may_have_run {
                "may have run"
            } else {
                "not run"
            },
        );
        assert!(!message.contains("made-up"), "{message}");
        assert_works(&mut client);
        assert_eq!(upstream.named(tool).len(), 1, "{tool}");
    }
}

#[test]
fn a_json_rpc_error_is_passed_on_whatever_its_http_status() {
    let error = json!({"code": -32602, "message": "no", "data": [1]});
    let sent = error.clone();
    let upstream = Upstream::start(move |upstream, request, peer| match request.name() {
        "own" => peer.json(
            500,
            &json!({"jsonrpc": "2.0", "id": request.body["id"], "error": sent}),
        ),
        "unread" => peer.json(400, &json!({"jsonrpc": "2.0", "id": null, "error": sent})),
        _ => upstream.usual(request, peer),
    });
    let mut hosting = host(&upstream.url(), "");
    for tool in ["own", "unread"] {
        assert_eq!(hosting.client().call(tool, json!({}))["error"], error);
    }
}

#[test]
fn a_call_that_is_answered_under_404_is_not_sent_again_unless_a_ping_fares_the_same() {
    let upstream = Upstream::start(|upstream, request, peer| {
        let error = |message| json!({"jsonrpc": "2.0", "id": request.body["id"], "error": {"code": -32002, "message": message}});
        match (request.name(), request.header("mcp-session-id")) {
            ("missing", _) => peer.json(404, &error("No such page")),
            ("done", _) => peer.json(404, &request.text("No such session")),
            ("echo" | "ping", "s1") if !upstream.named("echo").is_empty() => {
                peer.json(404, &error("Session not found"))
            }
            _ => upstream.usual(request, peer),
        }
    });
    let mut hosting = host(&upstream.url(), "");
    let mut client = hosting.client();
    for (tool, text) in [("missing", "No such page"), ("done", "No such session")] {
        let answer = client.call(tool, json!({}));
        assert_eq!(upstream.named(tool).len(), 1);
        assert_eq!(crate::support::text_of(&answer), text);
    }
    assert_works(&mut client);
}

#[test]
fn a_refused_secret_is_named_at_the_start() {
    let upstream = Upstream::start(|_, _, peer| peer.reply(401, "", ""));
    let mut hosting = host(&upstream.url(), "required = true");
    let error = hosting.serve.event("error");
    assert_contains(
        error["message"].as_str().unwrap(),
        "refused the secret \"token\"",
    );
    hosting.serve.ended().expect_code(1);
    assert_eq!(
        hosting.scratch.run(&["health", "--json"]).json()[0]["started"],
        false
    );
}

#[test]
fn a_secret_with_a_line_break_cannot_add_a_header() {
    let upstream = Upstream::start(Upstream::usual);
    let mut hosting = host(&upstream.url(), "");
    let mut client = hosting.client();
    let op = json!({"op": "secret", "name": "token", "value": "made-up-value\r\nx-added: 1"});
    let answer = hosting.serve.op(op);
    assert_eq!(answer["event"], "error");
    assert!(!answer.to_string().contains("made-up"), "{answer}");
    assert_works(&mut client);
    assert_eq!(
        upstream.wait_for("echo").header("authorization"),
        format!("Bearer {SECRET}")
    );
}

#[test]
fn the_secret_never_follows_a_redirect_to_another_origin() {
    let elsewhere = Upstream::start(Upstream::usual);
    let location = format!("location: {}\r\n", elsewhere.url());
    let upstream = Upstream::start(move |upstream, request, peer| {
        match (request.name(), request.name().parse()) {
            ("GET" | "DELETE", _) => peer.reply(307, &location, ""),
            (_, Ok(status)) => peer.reply(status, &location, ""),
            _ => upstream.usual(request, peer),
        }
    });
    let mut hosting = host(&upstream.url(), "");
    for status in ["301", "302", "303", "307", "308"] {
        assert_contains(&hosting.client().error(status, json!({})), &elsewhere.url());
    }
    hosting.serve.finish().expect_code(0);
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn a_reply_over_the_limit_fails_its_call_however_it_is_framed() {
    let upstream = Upstream::start(|upstream, request, peer| {
        let big = request.text(&"x".repeat(200_000));
        match request.name() {
            "sized" => peer.json(200, &big),
            "chunked" => {
                peer.begin("application/json");
                peer.chunk(&big.to_string());
                peer.wait_for_disconnect();
            }
            "event" => {
                peer.begin_events();
                peer.chunk(&format!("data: {big}"));
                peer.wait_for_disconnect();
            }
            _ => upstream.usual(request, peer),
        }
    });
    let mut hosting = host(&upstream.url(), "[limits]\nreply_bytes = 100000");
    let mut client = hosting.client();
    for tool in ["sized", "chunked", "event"] {
        assert_contains(&client.error(tool, json!({})), "reply_bytes");
        upstream.wait_for_close(&upstream.wait_for(tool));
        assert_works(&mut client);
    }
}

#[test]
fn a_reply_counts_as_buffered_while_it_is_still_arriving() {
    let upstream = Upstream::start(|upstream, request, peer| match request.name() {
        kind @ ("application/json" | "text/event-stream") => {
            peer.begin(kind);
            peer.chunk(&format!("data: {}", "x".repeat(300_000)));
            peer.wait_for_disconnect();
        }
        _ => upstream.usual(request, peer),
    });
    let limits = "[limits]\nrequest_bytes = 400000\nreply_bytes = 400000\nbuffered_bytes = 1000000";
    let mut hosting = host(&upstream.url(), limits);
    for kind in ["application/json", "text/event-stream"] {
        let mut client = hosting.client();
        let calls = [(); 4].map(|()| client.begin_call(kind, json!({})));
        hosting
            .serve
            .wait("failed call", |event| event["tool"] == kind);
        client.send("DELETE /mcp", "").response();
        let answers = calls.map(|call| call.response().answer().to_string());
        assert_contains(&answers.concat(), "buffered_bytes");
    }
}

#[test]
fn a_session_that_always_expires_is_an_error_not_a_loop() {
    let upstream = Upstream::start(|upstream, request, peer| match request.name() {
        "echo" => peer.reply(404, "", ""),
        _ => upstream.usual(request, peer),
    });
    let mut hosting = host(&upstream.url(), "");
    assert_contains(&hosting.client().error("echo", json!({})), "not run");
    assert_eq!(upstream.named("echo").len(), 2);
}

#[test]
fn a_server_that_was_down_at_the_start_is_used_once_it_is_up() {
    let up = std::sync::Arc::new(std::sync::OnceLock::new());
    let seen = up.clone();
    let upstream = Upstream::start(move |upstream, request, peer| match seen.get() {
        Some(()) => upstream.usual(request, peer),
        None => peer.reply(503, "", ""),
    });
    let mut hosting = host(&upstream.url(), "[limits]\nrestarts = 1");
    let mut client = hosting.bare_client();
    for _ in 0..4 {
        let message = client.error("echo", json!({}));
        assert_contains(&message, "503");
        assert_contains(&message, "not run");
    }
    // Only a refusal of `initialize` is a reason to try the other era.
    assert!(upstream.named("server/discover").is_empty());
    up.set(()).unwrap();
    crate::support::wait_until("it works", || {
        client.call("echo", json!({}))["error"].is_null()
    });
}

#[test]
fn a_server_that_ignores_delete_does_not_hold_up_the_end() {
    let upstream = Upstream::start(|upstream, request, peer| match request.name() {
        "DELETE" => peer.wait_for_disconnect(),
        _ => upstream.usual(request, peer),
    });
    let mut hosting = host(&upstream.url(), "");
    hosting.serve.ready();
    hosting.serve.finish().expect_code(0);
    upstream.wait_for("DELETE");
}

#[test]
fn a_large_reply_is_scrubbed_and_whole_however_it_is_framed() {
    let padding = "x".repeat(400_000);
    let text = format!("{padding}{SECRET}");
    let upstream = Upstream::start(move |upstream, request, peer| match request.name() {
        "body" => peer.json(200, &request.text(&text)),
        "refused" => peer.json(500, &request.text(&text)),
        "event" => {
            peer.begin_events();
            peer.event(&request.text(&text));
            peer.chunk("");
        }
        _ => upstream.usual(request, peer),
    });
    let mut hosting = host(&upstream.url(), "");
    let mut client = hosting.client();
    for tool in ["body", "refused", "event"] {
        let text = client.text(tool, json!({}));
        assert_eq!(text.strip_prefix(&padding), Some("[redacted:token]"));
    }
}
