//! The HTTP side of an endpoint, and the bytes that pass through it.

use serde_json::json;

use super::{assert_works, host, raw_call};
use crate::support::http::Connection;
use crate::support::{Client, assert_contains, text_of};

const PING: &str = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;

/// The status for a request whose body is announced and never sent.
fn status_before_body(client: &Client, request: &str, length: usize) -> u16 {
    let mut connection = Connection::open(&client.address);
    connection.write(client.head(request, length));
    connection.response().status
}

#[test]
fn refusals_come_in_order_and_before_the_body_is_read() {
    let mut hosting = host(&[], "");
    let good = hosting.bare_client();
    let stranger = good.with("authorization", "Bearer wrong");
    let huge = 17 << 20;
    for (client, request, status) in [
        (&stranger.with("host", "example.com"), "PUT /other", 403),
        (
            &stranger.with("origin", "http://example.com"),
            "PUT /other",
            403,
        ),
        (&stranger, "PUT /other", 404),
        (&stranger, "GET /.well-known/oauth-protected-resource", 404),
        (&good, "POST /mcp/more", 404),
        (&stranger, "PUT /mcp", 401),
        (&stranger, "POST /mcp", 401),
        (&stranger, "GET /mcp", 401),
        (&stranger, "DELETE /mcp", 401),
        (&good, "PUT /mcp", 405),
        (&good, "OPTIONS /mcp", 405),
        (&good, "POST /mcp", 413),
    ] {
        assert_eq!(
            status_before_body(client, request, huge),
            status,
            "{request}"
        );
    }
}

#[test]
fn only_a_loopback_host_and_origin_pass_on_any_port() {
    let mut hosting = host(&[], "");
    let client = hosting.bare_client();
    for (name, status) in [
        ("localhost", 200),
        ("LOCALHOST:1", 200),
        ("127.0.0.1:9", 200),
        ("[::1]:65535", 200),
        ("localhost.example.com", 403),
        ("127.0.0.1.example.com:80", 403),
        ("localhost@example.com", 403),
        ("localhost:80@example.com", 403),
        ("notlocalhost", 403),
        ("0.0.0.0", 403),
    ] {
        assert_eq!(
            client.with("host", name).post(PING).status,
            status,
            "{name}"
        );
        let origin = client.with("origin", &format!("http://{name}"));
        assert_eq!(origin.post(PING).status, status, "origin {name}");
    }
    assert_eq!(client.with("origin", "null").post(PING).status, 403);
    assert_eq!(client.without("host").post(PING).status, 403);
}

#[test]
fn only_the_whole_bearer_passes() {
    let mut hosting = host(&[], "");
    let (client, bearer) = (hosting.bare_client(), hosting.serve.bearer());
    for (header, status) in [
        (format!("Bearer {bearer}"), 200),
        (format!("bearer {bearer}"), 200),
        (format!("Bearer {bearer}x"), 401),
        (format!("Bearer {}", &bearer[..bearer.len() - 1]), 401),
        (format!("Basic {bearer}"), 401),
        (bearer.clone(), 401),
        ("Bearer ".into(), 401),
    ] {
        let response = client.with("authorization", &header).post(PING);
        assert_eq!(response.status, status, "{header}");
    }
    assert_eq!(client.without("authorization").post(PING).status, 401);
}

#[test]
fn a_body_that_is_not_one_json_rpc_object_gets_400() {
    let mut hosting = host(&[], "");
    let client = hosting.bare_client();
    for body in [
        "",
        "ping",
        "7",
        "{}",
        "[]",
        &PING[..PING.len() - 1],
        &format!("{PING}{PING}"),
        &format!("{PING}\n{PING}"),
        r#"{"jsonrpc":"2.0","id":1}"#,
        r#"{"jsonrpc":"2.0","id":1,"method":7}"#,
        r#"{"jsonrpc":"2.0","id":{},"method":"ping"}"#,
        r#"{"jsonrpc":"2.0","id":1,"method":"ping","params":{"a":tru}}"#,
    ] {
        let mut response = client.post(body);
        assert_eq!(response.status, 400, "{body}");
        assert!(response.message()["error"]["message"].is_string());
    }
    let mut body = raw_call("1", "echo", r#"{"text":"?"}"#).into_bytes();
    *body.iter_mut().find(|byte| **byte == b'?').unwrap() = 0xff;
    let mut connection = Connection::open(&client.address);
    connection.write(client.head("POST /mcp", body.len()));
    connection.write(body);
    assert_eq!(connection.response().status, 400, "not UTF-8");
}

#[test]
fn a_notification_gets_202_and_no_body() {
    let mut hosting = host(&[], "");
    let notification = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
    let mut response = hosting.bare_client().post(notification);
    assert_eq!((response.status, response.text().as_str()), (202, ""));
}

#[test]
fn a_post_with_no_handshake_and_no_accept_gets_plain_json() {
    let mut hosting = host(&[], "");
    let mut client = hosting.bare_client().without("accept");
    let arguments = json!({"steps": 2, "text": "done"});
    let mut response = client.begin_call("progress", arguments).response();
    assert_eq!(
        response.head.header("content-type"),
        Some("application/json")
    );
    assert_eq!(text_of(&response.answer()), "done");
}

#[test]
fn one_connection_carries_plain_chunked_and_streamed_exchanges() {
    let mut hosting = host(&[], "");
    let client = hosting.client();
    let mut connection = client.post(PING).into_connection();

    let head = client.head("POST /mcp", 0);
    connection.write(head.replace("content-length: 0", "transfer-encoding: chunked"));
    for piece in PING.as_bytes().chunks(7).chain([&b""[..]]) {
        connection.write([format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat());
    }
    let mut response = connection.response();
    assert_eq!(response.answer()["result"], json!({}));

    let call = json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call",
        "params": {"name": "progress", "_meta": {"progressToken": 1}}});
    for (body, messages) in [(call.to_string(), 2), (PING.to_owned(), 1)] {
        let mut connection = response.into_connection();
        connection.write(client.head("POST /mcp", body.len()) + &body);
        response = connection.response();
        assert_eq!(response.messages().len(), messages);
    }
}

#[test]
fn each_server_has_its_own_endpoint_and_only_the_allowlisted_environment() {
    let other = "[servers.t]\ncommand = '$FIXTURE'\ndefault = 'allow'\nenv = { MINE = 't' }";
    let mut hosting = host(&[], other);
    assert_ne!(hosting.serve.url("s"), hosting.serve.url("t"));
    for (slug, expected) in [
        ("s", &["HOME", "PATH"][..]),
        ("t", &["HOME", "MINE", "PATH"]),
    ] {
        let env = hosting.serve.client(slug).text("env", json!({}));
        let env: std::collections::BTreeMap<String, String> = serde_json::from_str(&env).unwrap();
        assert_eq!(Vec::from_iter(env.keys()), expected);
    }
}

#[test]
fn servers_start_side_by_side_and_answer_before_ready() {
    // `s` cannot answer until `t` has been started, since `t` makes the file.
    let other = "[servers.t]\ncommand = '$FIXTURE'\ndefault = 'allow'\n\
        args = ['--log', '$WORK/t-started', '--hold-start', '$WORK/go']";
    let mut hosting = host(&["--hold-start", "$WORK/t-started"], other);
    hosting.wait_for(1, "initialize");
    hosting.scratch.write("go", "");
    hosting.serve.ready();
    assert_eq!(
        hosting.scratch.json_lines("t-started")[0]["method"],
        "initialize"
    );
    assert_works(&mut hosting.serve.client("t"));
}

#[test]
fn every_2025_client_and_servers_back_to_2024_work() {
    for server in ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"] {
        let mut hosting = host(&["--version", server], "");
        for asked in ["2025-11-25", "2025-06-18", "2025-03-26"] {
            let mut client = hosting.bare_client();
            let params = json!({"protocolVersion": asked, "capabilities": {},
                "clientInfo": {"name": "test", "version": "1"}});
            let result = client.request("initialize", params)["result"].take();
            let version = result["protocolVersion"].as_str().unwrap();
            assert!(version <= asked, "asked for {asked} and got {version}");
            assert!(version == asked || version == server, "{version}");
            assert_eq!(result["serverInfo"]["name"], "fixture");
            assert_eq!(result["instructions"], "A server for tests.");
            assert_works(&mut client.with("mcp-protocol-version", version));
        }
    }
}

#[test]
fn an_unknown_protocol_version_header_gets_400() {
    let mut hosting = host(&[], "");
    let client = hosting.client().with("mcp-protocol-version", "1999-01-01");
    assert_eq!(client.post(PING).status, 400);
}

#[test]
fn payloads_pass_byte_for_byte_both_ways() {
    let mut hosting = host(&[], "");
    let client = hosting.client();
    let payload = r#"{"big":12345678901234567890123,"9":1.10,"1":1E+2,"z":-0.0, "a" : "\u00e9\/é\ud83d\ude00\ud800","_meta":{"x/y":[]}}"#;
    for id in ["9007199254740993", "-1", r#""a \"b\" \u00e9""#] {
        let reply = client.post(raw_call(id, "mirror", payload)).text();
        assert_contains(&reply, &format!(r#""structuredContent":{payload}"#));
        assert_contains(&reply, &format!(r#""id":{id}"#));
    }

    let params = r#""params":{"future":1.50,"name":"request","_meta":{"x/y":1.0}}"#;
    let call = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call",{params}}}"#);
    assert_contains(text_of(&client.post(call).answer()), params);

    let error = r#""error":{"code":-5,"future":1.0,"message":"m","data":{"2":1,"1":2}}"#;
    let line = json!({"text": format!("{{\"jsonrpc\":\"2.0\",\"id\":$ID,{error}}}\n")});
    assert_contains(
        &client.post(raw_call("1", "raw", &line.to_string())).text(),
        error,
    );
}

#[test]
fn line_breaks_in_a_body_never_make_a_second_message() {
    let mut hosting = host(&[], "deny = ['create_item']");
    let mut client = hosting.client();
    let inner = raw_call("2", "create_item", "{}");
    let arguments = format!("{{\"text\":\"one\",\r\n\"more\":\n{inner}\r\n}}");
    let answer = client.post(raw_call("1", "echo", &arguments)).answer();
    assert_eq!(text_of(&answer), "one");
    assert_works(&mut client);
    assert_eq!(hosting.received("tools/call").len(), 2);
    let log = std::fs::read(hosting.scratch.path("received")).unwrap();
    assert!(!log.contains(&b'\r'), "some servers end a line at CR");
}

#[test]
fn messages_of_many_megabytes_pass() {
    let mut hosting = host(&[], "");
    let mut client = hosting.client();
    let text = "é0123456".repeat(400_000);
    assert!(client.text("echo", json!({"text": text})) == text);
    assert_eq!(
        client.text("big", json!({"bytes": 9_000_000})).len(),
        9_000_000
    );
}
