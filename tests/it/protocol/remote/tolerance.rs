//! Servers that bend the rules, or stand behind something that does, and work with the SDKs' clients.

use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{SECRET, host};
use crate::protocol::assert_works;
use crate::support::upstream::{Request, Upstream};
use crate::support::{assert_contains, text_of};

fn target(request: &Request) -> &str {
    request.head.line.split(' ').nth(1).unwrap()
}

fn error(id: &Value, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32000, "message": message}})
}

#[test]
fn a_redirect_within_the_origin_is_followed_if_it_keeps_the_method() {
    let upstream =
        Upstream::start(
            |upstream, request, peer| match (target(request), request.name()) {
                (_, "loop") => peer.reply(308, "location: /loop\r\n", ""),
                (_, "seen") => peer.reply(303, "location: /path/\r\n", ""),
                ("/path/", _) => upstream.usual(request, peer),
                _ => peer.reply(307, "location: /path/\r\n", ""),
            },
        );
    let mut hosting = host(&upstream.url(), "");
    let mut client = hosting.client();
    assert_works(&mut client);
    assert_eq!(
        upstream.named("echo")[1].header("authorization"),
        format!("Bearer {SECRET}")
    );
    assert_contains(&client.error("loop", json!({})), "in a loop");
    assert_contains(&client.error("seen", json!({})), "may have run");
    assert_eq!(upstream.named("seen").len(), 1);
}

#[test]
fn a_new_grant_lets_a_sent_call_finish_and_stops_one_that_is_redirected() {
    let door = Arc::new(Mutex::new(()));
    let passed = door.clone();
    let upstream = Upstream::start(move |upstream, request, peer| match request.name() {
        name @ ("held" | "moved") => {
            drop(passed.lock());
            match name {
                "held" => peer.json(200, &request.text("finished")),
                _ => peer.reply(307, "location: /path/\r\n", ""),
            }
        }
        _ => upstream.usual(request, peer),
    });
    let mut hosting = host(&upstream.url(), "");
    let mut client = hosting.client();
    let shut = door.lock().unwrap();
    let [held, moved] = ["held", "moved"].map(|tool| {
        let call = client.begin_call(tool, json!({}));
        upstream.wait_for(tool);
        call
    });
    let resource = json!({"resource_type": "mcp:s", "selector": "s", "in_contract_scope": true});
    let grant = json!({"entries": [{"resource_type": "mcp:s", "selector": "*", "verbs": {"echo": "allow"}}]});
    let snapshot = json!({"dispatchable": true, "root_grant": grant, "agent_grant": grant,
        "persona_allow_list": grant, "resources": [resource]});
    let applied = hosting
        .serve
        .op(json!({"op": "grants", "grant_snapshot": snapshot}));
    assert_eq!(applied["event"], "applied");
    drop(shut);
    assert_eq!(text_of(&held.response().answer()), "finished");
    assert_contains(text_of(&moved.response().answer()), "not granted");
    assert_eq!(upstream.named("moved").len(), 1);
}

#[test]
fn a_load_balancers_cookie_is_returned() {
    let upstream = Upstream::start(|upstream, request, peer| match request.header("cookie") {
        "lb=one" => upstream.usual(request, peer),
        _ if request.name() == "initialize" => {
            let headers = "set-cookie: lb=one; Path=/; HttpOnly\r\nmcp-session-id: s\r\n";
            let result = json!({"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}});
            peer.reply(200, headers, &request.result(result).to_string());
        }
        _ => peer.reply(404, "", ""),
    });
    assert_works(&mut host(&upstream.url(), "").client());
    assert_eq!(upstream.named("initialize").len(), 1);
}

#[test]
fn a_lost_session_is_recognised_in_any_words() {
    type Body = fn(&Request) -> String;
    let bodies: [(Body, bool); 4] = [
        (|_| "Invalid session ID".into(), true),
        (|_| String::new(), true),
        (
            |request| error(&request.body["id"], "Sitzung unbekannt").to_string(),
            true,
        ),
        // The call fared otherwise than a ping, so it may have got further.
        (|request| format!("no {} for you", request.name()), false),
    ];
    for (body, is_sent_again) in bodies {
        let upstream = Upstream::start(move |upstream, request, peer| {
            match request.header("mcp-session-id") {
                "s1" if !upstream.named("echo").is_empty() => peer.reply(400, "", &body(request)),
                _ => upstream.usual(request, peer),
            }
        });
        let mut hosting = host(&upstream.url(), "");
        let mut client = hosting.client();
        if !is_sent_again {
            assert_contains(&client.error("echo", json!({})), "no echo for you");
        }
        assert_works(&mut client);
        assert_eq!(upstream.named("echo").len(), 2);
    }
}

#[test]
fn words_about_the_session_neither_send_a_call_again_nor_end_a_live_session() {
    let upstream = Upstream::start(|upstream, request, peer| {
        let id = &request.body["id"];
        match request.name() {
            "prose" => peer.reply(400, "", "No valid session ID"),
            "browser" => peer.json(404, &error(id, "Session not found")),
            "ping" if upstream.named("prose").len() > 1 => peer.json(
                400,
                &json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "?"}}),
            ),
            _ => upstream.usual(request, peer),
        }
    });
    let mut hosting = host(&upstream.url(), "");
    let mut client = hosting.client();
    for round in 1..=2 {
        for tool in ["browser", "prose"] {
            assert_contains(&client.error(tool, json!({})), "ession");
            assert_eq!(upstream.named(tool).len(), round);
        }
    }
    assert_eq!(upstream.named("initialize").len(), 1);
}

#[test]
fn a_busy_server_is_asked_again_when_it_says_and_keeps_its_era() {
    for (status, busy) in [
        (429, "initialize"),
        (503, "notifications/initialized"),
        (503, "tools/list"),
        (429, "GET"),
    ] {
        let times = Arc::new(Mutex::new(Vec::new()));
        let seen = times.clone();
        let upstream = Upstream::start(move |upstream, request, peer| {
            if request.name() == busy {
                seen.lock().unwrap().push(Instant::now());
                if upstream.named(busy).len() == 1 {
                    let body = error(&Value::Null, "slow down").to_string();
                    return peer.reply(status, "retry-after: 1\r\n", &body);
                }
            }
            upstream.usual(request, peer);
        });
        let mut hosting = host(&upstream.url(), "required = true");
        assert_works(&mut hosting.client());
        crate::support::wait_until("it is asked again", || times.lock().unwrap().len() > 1);
        let times = times.lock().unwrap();
        assert!(times[1] - times[0] >= Duration::from_secs(1), "{busy}");
        assert!(upstream.named("server/discover").is_empty());
    }
}

#[test]
fn a_pause_beyond_the_time_out_is_an_error_that_names_it() {
    for after in ["3600", "Fri, 01 Jan 2100 00:00:00 GMT"] {
        let upstream = Upstream::start(move |_, request, peer| {
            let body = error(&request.body["id"], "slow down").to_string();
            peer.reply(429, &format!("retry-after: {after}\r\n"), &body);
        });
        let mut hosting = host(&upstream.url(), "required = true");
        assert_contains(&hosting.serve.event("error").to_string(), after);
        assert_eq!(upstream.requests().len(), 1);
    }
}

#[test]
fn an_odd_reply_is_used_or_its_error_is_shown() {
    let upstream = Upstream::start(|upstream, request, peer| {
        let (answer, refusal) = (request.text("used"), error(&Value::Null, "over quota"));
        match request.name() {
            "bom" => peer.reply(200, "", &format!("\u{feff}{answer}")),
            "mislabelled" => peer.reply(
                200,
                "content-type: text/plain\r\n",
                &format!("event: message\ndata: {answer}\n\n"),
            ),
            "unended" => peer.reply(
                200,
                "content-type: text/event-stream\r\n",
                &format!("data: {answer}"),
            ),
            "latin1" => {
                let body = request.text("used?").to_string();
                let body = Vec::from_iter(body.bytes().map(|b| if b == b'?' { 0xe9 } else { b }));
                peer.write(&format!(
                    "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n",
                    body.len()
                ));
                peer.write_bytes(&body);
            }
            "later" => peer.reply(202, "", ""),
            "GET" => {
                peer.begin_events();
                peer.event(&upstream.wait_for("later").text("used"));
                peer.wait_for_disconnect();
            }
            "renamed" => peer.reply(200, "mcp-session-id: next\r\n", &answer.to_string()),
            "no id" => peer.json(200, &refusal),
            "streamed" => {
                peer.begin_events();
                peer.event(&refusal);
                peer.chunk("");
            }
            "plain" => peer.json(200, &json!({"error": "over quota"})),
            "long" => peer.json(
                500,
                &json!({"message": "over quota", "stack": "x".repeat(999)}),
            ),
            "gzip" => peer.reply(200, "content-encoding: gzip\r\n", "x"),
            _ => upstream.usual(request, peer),
        }
    });
    let mut hosting = host(&upstream.url(), "");
    let mut client = hosting.client();
    for tool in ["bom", "mislabelled", "unended", "later", "renamed"] {
        assert_eq!(client.text(tool, json!({})), "used", "{tool}");
    }
    assert_eq!(client.text("latin1", json!({})), "used\u{fffd}");
    assert_eq!(upstream.wait_for("latin1").header("mcp-session-id"), "next");
    for tool in ["no id", "streamed", "plain", "long"] {
        let message = client.error(tool, json!({}));
        assert_contains(&message, "over quota");
        assert!(!message.contains("Check that"), "{message}");
    }
    assert_contains(&client.error("gzip", json!({})), "damaged");
}

#[test]
fn a_reply_in_gzip_is_read_up_to_the_limit_on_its_real_size() {
    let upstream = Upstream::start(|upstream, request, peer| {
        let text = String::from_iter((0..9000).map(|number| format!("{number} ")));
        let (kind, encoding, body) = match request.name() {
            "json" => ("application/json", "gzip", request.text(&text).to_string()),
            "events" | "unended" => (
                "text/event-stream",
                "GZIP",
                format!("data: {}\n\n", request.text(&text)),
            ),
            "bomb" => (
                "application/json",
                "gzip",
                request.text(&"x".repeat(2 << 20)).to_string(),
            ),
            "brotli" => ("application/json", "br", String::new()),
            _ => return upstream.usual(request, peer),
        };
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(body.as_bytes()).unwrap();
        peer.write(&format!(
            "HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\ncontent-encoding: {encoding}\r\nconnection: close\r\n\r\n"
        ));
        if request.name() == "unended" {
            gzip.flush().unwrap();
            peer.write_bytes(gzip.get_ref());
            return peer.wait_for_disconnect();
        }
        peer.write_bytes(&gzip.finish().unwrap());
        peer.hang_up();
    });
    let mut hosting = host(&upstream.url(), "[limits]\nreply_bytes = 100000");
    let mut client = hosting.client();
    for tool in ["json", "events", "unended"] {
        assert!(
            client.text(tool, json!({})).ends_with(" 8998 8999 "),
            "{tool}"
        );
    }
    assert_contains(&client.error("bomb", json!({})), "limits.reply_bytes");
    assert_contains(&client.error("brotli", json!({})), "with br unasked");
}

#[test]
fn a_secret_in_the_query_is_encoded_rotated_and_never_shown() {
    let upstream = Upstream::start(|upstream, request, peer| match request.name() {
        "moved" => {
            let location = format!("location: http://127.0.0.1:1{}\r\n", target(request));
            peer.reply(301, &location, "");
        }
        "quoted" => peer.reply(401, "", target(request)),
        _ => upstream.usual(request, peer),
    });
    let mut hosting = host(&format!("{}&key=${{secret:token}}&z", upstream.url()), "");
    let mut client = hosting.client();
    assert_works(&mut client);
    let op = json!({"op": "secret", "name": "token", "value": "made-up&x=1 #é/+"});
    assert_eq!(hosting.serve.op(op)["event"], "applied");
    assert_works(&mut client);
    let calls = upstream.named("echo");
    assert_eq!(target(&calls[0]), format!("/path?q=1&key={SECRET}&z"));
    assert_eq!(
        target(&calls[1]),
        "/path?q=1&key=made-up%26x%3D1%20%23%C3%A9%2F%2B&z"
    );
    for tool in ["moved", "quoted"] {
        assert_contains(&client.error(tool, json!({})), "key=[redacted:token]&z");
    }
    let (served, plan) = (
        hosting.serve.finish(),
        hosting.scratch.run(&["plan", "--json"]),
    );
    for output in [served.stdout, served.stderr, plan.stdout] {
        assert!(!output.contains("made-up"), "{output}");
    }
}
