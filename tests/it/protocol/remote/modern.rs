//! Remote servers of the 2026-07-28 era.

use serde_json::json;

use super::host;
use crate::protocol::assert_works;
use crate::support::client::MODERN;
use crate::support::upstream::{Peer, Request, Upstream};

fn modern(upstream: &Upstream, request: &Request, peer: &mut Peer) {
    match request.name() {
        "initialize" => {
            let error = json!({"code": -32020, "message": "Mcp-Method is missing"});
            peer.json(400, &json!({"jsonrpc": "2.0", "error": error}));
        }
        "server/discover" => {
            let found = json!({"resultType": "complete", "supportedVersions": [MODERN],
                "capabilities": {"tools": {}}, "ttlMs": 0, "cacheScope": "private"});
            peer.json(200, &request.result(found));
        }
        "tools/list" => {
            let marked = |kind, name| json!({"type": kind, "x-mcp-header": name});
            let schema = json!({"type": "object", "properties":
                {"text": marked("string", "Text"), "count": marked("integer", "Count")}});
            let tools = json!({"resultType": "complete", "ttlMs": 0, "cacheScope": "private",
                "tools": [{"name": "echo", "inputSchema": schema}]});
            peer.json(200, &request.result(tools));
        }
        "slow" => {
            peer.begin_events();
            peer.chunk("id: 1\ndata:\n\n");
            peer.wait_for_disconnect();
        }
        _ => upstream.usual(request, peer),
    }
}

#[test]
fn requests_carry_their_mirror_headers_and_there_is_no_session() {
    let upstream = Upstream::start(modern);
    let mut hosting = host(&upstream.url(), "");
    let client = hosting.bare_client().modern(json!({}));
    let encoded = "=?base64?w6k=?=";
    let mut mirroring = client
        .with("mcp-param-text", encoded)
        .with("mcp-param-count", "42");
    assert_eq!(
        mirroring.text("echo", json!({"text": "é", "count": 42})),
        "é"
    );
    let call = upstream.wait_for("echo");
    for (name, value) in [
        ("mcp-protocol-version", MODERN),
        ("mcp-method", "tools/call"),
        ("mcp-name", "echo"),
        ("mcp-param-text", encoded),
        ("mcp-param-count", "42"),
        ("mcp-session-id", ""),
    ] {
        assert_eq!(call.header(name), value, "{name}");
    }
    hosting.serve.finish().expect_code(0);
    for request in &upstream.requests()[1..] {
        assert_eq!(
            request.body["method"],
            request.header("mcp-method"),
            "{request:?}"
        );
    }
}

#[test]
fn leaving_closes_the_servers_stream_and_posts_no_cancel() {
    let upstream = Upstream::start(modern);
    let mut hosting = host(&upstream.url(), "protocol = 'modern'");
    let mut client = hosting.bare_client().modern(json!({}));
    let call = client.begin_call("slow", json!({}));
    let slow = upstream.wait_for("slow");
    drop(call);
    upstream.wait_for_close(&slow);
    assert_works(&mut client.with("mcp-param-text", "works"));
    for name in ["initialize", "notifications/cancelled", "GET"] {
        assert!(upstream.named(name).is_empty(), "{name}");
    }
}
