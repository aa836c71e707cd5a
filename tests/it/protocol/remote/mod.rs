//! Servers that are reached over HTTP.

mod failures;
mod http_sse;
mod modern;
mod network;
mod tolerance;

use serde_json::json;

use super::{Hosting, assert_works};
use crate::support::upstream::Upstream;
use crate::support::{Scratch, text_of, wait_until};

const SECRET: &str = "made-up-remote-value";

/// `toml` goes on in the server's table.
fn attempt(url: &str, toml: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.attempt(&format!(
        "[secrets]\ntoken = {{ value = '{SECRET}' }}\n\
         [servers.s]\nurl = '{url}'\nheaders = {{ Authorization = 'Bearer ${{secret:token}}' }}\n\
         default = 'allow'\ndeny = ['denied']\n{toml}"
    ));
    scratch
}

fn host(url: &str, toml: &str) -> Hosting {
    let scratch = attempt(url, toml);
    Hosting {
        serve: scratch.serve(),
        scratch,
    }
}

#[test]
fn every_request_has_the_secret_and_nothing_of_the_agents() {
    let upstream = Upstream::start(Upstream::usual);
    let mut hosting = host(&upstream.url(), "");
    let bearer = hosting.serve.bearer();
    let mut client = hosting
        .client()
        .with("cookie", "agents")
        .with("x-forwarded-for", "agents");
    assert_eq!(client.tools(), ["echo"]);
    client.refusal("denied", json!({}));
    assert_eq!(
        client.text("echo", json!({"text": SECRET})),
        "[redacted:token]"
    );
    assert_eq!(
        hosting.serve.event("health")["tool_servers"][0]["started"],
        true
    );
    upstream.wait_for("GET");
    hosting.serve.finish().expect_code(0);

    let requests = upstream.requests();
    let names = Vec::from_iter(requests.iter().map(|request| request.name()));
    assert_eq!(names[..2], ["initialize", "notifications/initialized"]);
    assert!(
        names.ends_with(&["DELETE"]) && !names.contains(&"denied"),
        "{names:?}"
    );
    assert_eq!(
        upstream.named("GET").len(),
        1,
        "405 means that there is no such stream"
    );
    for request in &requests {
        assert!(request.head.line.ends_with(" /path?q=1 HTTP/1.1"));
        assert_eq!(
            request.header("host"),
            format!("127.0.0.1:{}", upstream.port)
        );
        assert_eq!(request.header("authorization"), format!("Bearer {SECRET}"));
        assert_eq!(
            request.header("accept"),
            "application/json, text/event-stream"
        );
        let session = [
            request.header("mcp-session-id"),
            request.header("mcp-protocol-version"),
        ];
        let first = request.name() == "initialize";
        assert_eq!(
            session,
            if first {
                ["", ""]
            } else {
                ["s1", "2025-06-18"]
            }
        );
        let all = format!("{request:?}");
        assert!(!all.contains(&bearer) && !all.contains("agents"), "{all}");
    }
}

#[test]
fn connections_are_kept_after_json_and_after_streams() {
    let upstream = Upstream::start(|upstream, request, peer| match request.name() {
        "streamed" => {
            peer.begin_events();
            peer.event(&request.text("streamed"));
            peer.chunk("");
        }
        _ => upstream.usual(request, peer),
    });
    let mut hosting = host(&upstream.url(), "");
    let mut client = hosting.client();
    for _ in 0..20 {
        assert_works(&mut client);
        assert_eq!(client.text("streamed", json!({})), "streamed");
    }
    let connections = upstream
        .requests()
        .iter()
        .map(|request| request.connection)
        .max();
    assert!(connections < Some(10), "{connections:?}");
}

#[test]
fn a_connection_that_the_server_closed_is_not_used_again() {
    let upstream = Upstream::start(|upstream, request, peer| {
        upstream.usual(request, peer);
        if request.name() == "echo" {
            peer.hang_up();
        }
    });
    let mut hosting = host(&upstream.url(), "");
    let mut client = hosting.client();
    for _ in 0..5 {
        assert_works(&mut client);
        upstream.wait_for_close(upstream.named("echo").last().unwrap());
        client.notify("notifications/initialized", json!({}));
    }
}

#[test]
fn a_streams_progress_and_questions_reach_the_call_that_owns_it() {
    let upstream = Upstream::start(|upstream, request, peer| {
        let progress = json!({"jsonrpc": "2.0", "method": "notifications/progress", "params":
            {"progressToken": request.body["params"]["_meta"]["progressToken"], "progress": 1}});
        match request.name() {
            "asking" => {
                peer.begin_events();
                peer.chunk(": comment\n\nid: 0\ndata:\n\nevent: other\ndata: x\n\ndata: junk\n\n");
                peer.event(&progress);
                upstream.wait_for("newer");
                peer.event(
                    &json!({"jsonrpc": "2.0", "id": "q", "method": "elicitation/create",
                    "params": {"message": "?", "requestedSchema": {}}}),
                );
                let answer = request.text(&upstream.wait_for("POST").body.to_string());
                let lines = serde_json::to_string_pretty(&answer).unwrap();
                peer.chunk(&format!("data: {}\n\n", lines.replace('\n', "\ndata: ")));
                peer.chunk("");
            }
            "newer" => peer.wait_for_disconnect(),
            _ => upstream.usual(request, peer),
        }
    });
    let mut hosting = host(&upstream.url(), "");
    let mut owner = hosting.client_with(json!({"elicitation": {}}));
    let mut call = owner.begin_call("asking", json!({})).response();
    assert_eq!(call.message()["params"]["progressToken"], "p");
    let _newer = hosting
        .client_with(json!({"elicitation": {}}))
        .begin_call("newer", json!({}));
    owner.respond(
        &call.expect("elicitation/create"),
        json!({"action": "accept"}),
    );
    let told: serde_json::Value = serde_json::from_str(text_of(&call.answer())).unwrap();
    assert_eq!(
        told,
        json!({"jsonrpc": "2.0", "id": "q", "result": {"action": "accept"}})
    );
}

#[test]
fn a_stream_that_the_server_closes_is_resumed_and_the_call_is_sent_once() {
    let upstream = Upstream::start(|upstream, request, peer| {
        match (request.name(), request.header("last-event-id")) {
            ("polled", _) => {
                peer.begin_events();
                peer.chunk("id: e1\nretry: 10\ndata:\n\n");
                peer.chunk("");
            }
            ("GET", "e1") => {
                peer.begin_events();
                peer.chunk("id: e2\ndata:\n\nid: e3\ndata: {\"cut");
                peer.hang_up();
            }
            ("GET", "e2") => {
                peer.begin_events();
                peer.event(&json!([upstream.wait_for("polled").text("resumed")]));
                peer.wait_for_disconnect();
            }
            _ => upstream.usual(request, peer),
        }
    });
    let mut hosting = host(&upstream.url(), "");
    assert_eq!(hosting.client().text("polled", json!({})), "resumed");
    assert_eq!(upstream.named("polled").len(), 1);
    upstream.wait_for_close(upstream.named("GET").last().unwrap());
}

#[test]
fn the_get_stream_reconnects_where_it_left_off() {
    let upstream = Upstream::start(|upstream, request, peer| {
        match (request.name(), request.header("last-event-id")) {
            ("GET", _) if upstream.named("GET").len() == 1 => peer.reply(503, "", ""),
            ("GET", "") => {
                peer.begin_events();
                peer.chunk("id: g1\ndata:\n\n");
                peer.hang_up();
            }
            ("GET", "g1") => {
                peer.begin_events();
                upstream.wait_for("echo");
                peer.event(
                    &json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}),
                );
                peer.wait_for_disconnect();
            }
            _ => upstream.usual(request, peer),
        }
    });
    let mut hosting = host(&upstream.url(), "");
    let mut client = hosting.client();
    let mut stream = client.listen();
    assert_works(&mut client);
    stream.expect("notifications/tools/list_changed");
}

#[test]
fn a_cancel_is_posted_and_the_calls_connection_is_let_go() {
    let upstream = Upstream::start(|upstream, request, peer| match request.name() {
        "slow" => peer.wait_for_disconnect(),
        _ => upstream.usual(request, peer),
    });
    let mut hosting = host(&upstream.url(), "");
    let mut client = hosting.client();
    let _call = client.begin_call("slow", json!({}));
    let slow = upstream.wait_for("slow");
    client.notify(
        "notifications/cancelled",
        json!({"requestId": client.last_id()}),
    );
    let cancel = upstream.wait_for("notifications/cancelled");
    assert_eq!(cancel.body["params"]["requestId"], slow.body["id"]);
    upstream.wait_for_close(&slow);
}

#[test]
fn an_expired_session_is_reopened_with_its_subscriptions() {
    let unknown = json!({"jsonrpc": "2.0", "id": null,
        "error": {"code": -32000, "message": "Bad Request: No valid session ID provided"}});
    for (status, body) in [(404, json!({})), (400, unknown)] {
        let upstream = Upstream::start(move |upstream, request, peer| {
            match request.header("mcp-session-id") {
                "s1" if !upstream.named("echo").is_empty() => peer.json(status, &body),
                _ => upstream.usual(request, peer),
            }
        });
        let mut hosting = host(&upstream.url(), "");
        let mut client = hosting.client();
        client.request("resources/subscribe", json!({"uri": "a://b"}));
        std::thread::scope(|scope| {
            for mut client in [(); 4].map(|()| client.clone()) {
                scope.spawn(move || assert_works(&mut client));
            }
        });
        let in_new_session = |name| {
            let requests = upstream.named(name);
            requests
                .iter()
                .filter(|request| request.header("mcp-session-id") == "s2")
                .count()
        };
        assert_eq!(in_new_session("echo"), 4);
        wait_until("the subscription is restored", || {
            in_new_session("resources/subscribe") == 1
        });
        let handshakes = upstream.named("initialize");
        assert_eq!(
            (handshakes.len(), handshakes[1].header("mcp-session-id")),
            (2, "")
        );
    }
}

#[test]
fn a_session_that_expires_under_its_get_stream_is_reopened_for_its_subscribers() {
    let upstream = Upstream::start(|upstream, request, peer| {
        match (request.name(), request.header("mcp-session-id")) {
            ("GET", "s1") if upstream.named("GET").len() == 1 => {
                peer.begin_events();
                upstream.wait_for("echo");
                peer.chunk("");
            }
            ("GET", "s1") => peer.reply(404, "", ""),
            _ => upstream.usual(request, peer),
        }
    });
    let mut hosting = host(&upstream.url(), "");
    let mut client = hosting.client();
    client.request("resources/subscribe", json!({"uri": "a://b"}));
    assert_works(&mut client);
    wait_until("the subscription is restored", || {
        let subscriptions = upstream.named("resources/subscribe");
        subscriptions
            .iter()
            .any(|request| request.header("mcp-session-id") == "s2")
    });
    assert!(!hosting.serve.finish().stdout.contains("\"started\":false"));
}

#[test]
fn a_rotated_secret_holds_for_the_next_call() {
    let upstream = Upstream::start(Upstream::usual);
    let mut hosting = host(&upstream.url(), "");
    let mut client = hosting.client();
    let op = json!({"op": "secret", "name": "token", "value": "another-made-up-value"});
    assert_eq!(hosting.serve.op(op)["event"], "applied");
    assert_works(&mut client);
    let call = upstream.wait_for("echo");
    assert_eq!(call.header("authorization"), "Bearer another-made-up-value");
    assert_eq!(call.header("mcp-session-id"), "s1");
}

#[test]
fn after_a_rotation_a_call_is_decided_on_the_new_keys_tools() {
    let upstream = Upstream::start(|upstream, request, peer| match request.name() {
        "tools/list" => {
            let is_old = request.header("authorization").ends_with(SECRET);
            let hints = json!({"readOnlyHint": is_old, "destructiveHint": !is_old});
            let tools = json!({"tools": [{"name": "echo", "annotations": hints}]});
            peer.json(200, &request.result(tools));
        }
        _ => upstream.usual(request, peer),
    });
    let scratch = attempt(&upstream.url(), "");
    let file = std::fs::read_to_string(scratch.path("valet.toml")).unwrap();
    scratch.write("valet.toml", file.replace("'denied'", "'risk:destructive'"));
    let mut serve = scratch.serve();
    let mut client = serve.client("s");
    assert_works(&mut client);
    serve.op(json!({"op": "secret", "name": "token", "value": "another-made-up-value"}));
    client.refusal("echo", json!({}));
    assert_eq!(upstream.named("echo").len(), 1);
}

#[test]
fn a_subscription_that_a_modern_server_never_acknowledges_times_out() {
    let upstream = Upstream::start(|_, request, peer| match request.name() {
        "subscriptions/listen" => {
            peer.begin_events();
            peer.wait_for_disconnect();
        }
        _ => {
            let capabilities = json!({"resources": {"subscribe": true}});
            peer.json(200, &request.result(json!({"capabilities": capabilities})));
        }
    });
    let toml = "protocol = 'modern'\ncall_timeout_seconds = 1";
    let mut hosting = host(&upstream.url(), toml);
    let params = json!({"uri": "fixture://a"});
    let answer = hosting.client().request("resources/subscribe", params);
    crate::support::assert_contains(&answer.to_string(), "call_timeout_seconds");
}
