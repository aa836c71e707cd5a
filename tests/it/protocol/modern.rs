//! The 2026-07-28 era.

use serde_json::{Value, json};

use super::{Hosting, assert_works, hold, host};
use crate::support::client::MODERN;
use crate::support::{Client, assert_contains, text_of};

const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";

fn modern(toml: &str) -> (Hosting, Client) {
    let mut hosting = host(&["--era", "modern"], toml);
    let client = hosting.bare_client().modern(json!({}));
    (hosting, client)
}

#[test]
fn auto_goes_modern_only_when_initialize_is_refused() {
    let (hosting, mut client) = modern("");
    let found = client.request("server/discover", json!({}))["result"].take();
    assert_eq!(found["supportedVersions"], json!([MODERN]));
    assert_eq!(found["instructions"], "A server for tests.");
    assert_works(&mut client);
    assert_eq!(
        hosting.scratch.json_lines("received")[0]["method"],
        "initialize"
    );

    assert_works(&mut host(&["--era", "dual"], "").client());
    let mut dual = host(&["--era", "dual"], "protocol = 'modern'");
    assert_works(&mut dual.bare_client().modern(json!({})));
    assert!(dual.received("initialize").is_empty());
}

#[test]
fn a_legacy_request_without_a_session_is_told_which_versions_there_are() {
    let (mut hosting, _) = modern("");
    let mut client = hosting
        .bare_client()
        .with("mcp-protocol-version", "2025-11-25");
    let answer = client.request("tools/list", json!({}));
    assert_contains(text_of(&answer), "Send `initialize` first");
    assert_eq!(answer["error"]["data"]["supported"], json!([MODERN]));
}

#[test]
fn headers_and_body_must_agree() {
    let (hosting, client) = modern("");
    let good = client
        .with("mcp-method", "tools/call")
        .with("mcp-name", "get_item");
    let call = |meta: Value| {
        json!({"jsonrpc": "2.0", "id": 5, "method": "tools/call",
            "params": {"name": "get_item", "_meta": meta}})
    };
    let whole = json!({VERSION: MODERN, CAPABILITIES: {}});
    let future = json!({VERSION: "2099-01-01", CAPABILITIES: {}});
    for (client, meta, code) in [
        (good.without("mcp-method"), &whole, -32020),
        (good.with("mcp-method", "ping"), &whole, -32020),
        (good.without("mcp-name"), &whole, -32020),
        (good.with("mcp-name", "echo"), &whole, -32020),
        (good.with("mcp-name", "=?base64?ZWNobw==?="), &whole, -32020),
        (good.without("mcp-protocol-version"), &whole, -32020),
        (good.clone(), &future, -32020),
        (
            good.with("mcp-protocol-version", "2099-01-01"),
            &future,
            -32022,
        ),
        (good.clone(), &json!({VERSION: MODERN}), -32602),
        (good.clone(), &json!({CAPABILITIES: {}}), -32602),
    ] {
        let mut response = client.post(call(meta.clone()));
        let answer = response.answer();
        assert_eq!(
            (response.status, &answer["error"]["code"]),
            (400, &json!(code)),
            "{answer}"
        );
        assert_eq!(answer["id"], 5);
    }
    assert!(hosting.calls("get_item").is_empty());
    let encoded = good.with("mcp-name", "=?base64?Z2V0X2l0ZW0=?=");
    assert_eq!(text_of(&encoded.post(call(whole)).answer()), "get_item");
}

#[test]
fn there_are_no_sessions_and_an_unknown_method_gets_404() {
    let (_hosting, mut client) = modern("");
    for request in ["GET /mcp", "DELETE /mcp"] {
        assert_eq!(client.send(request, "").response().status, 405);
    }
    let response = client
        .with("mcp-session-id", "old")
        .begin_call("echo", json!({}))
        .response();
    assert_eq!(
        (response.status, response.head.header("mcp-session-id")),
        (200, None)
    );
    for method in [
        "no/such",
        "initialize",
        "resources/subscribe",
        "logging/setLevel",
    ] {
        let mut response = client.begin(method, json!({})).response();
        assert_eq!(
            (response.status, &response.answer()["error"]["code"]),
            (404, &json!(-32601))
        );
    }
}

#[test]
fn the_gate_holds_and_its_answers_are_of_this_era() {
    let (hosting, mut client) = modern("deny = ['create_item', 'resource:fixture://private']");
    let refused = client.call("create_item", json!({}))["result"].take();
    assert_eq!(
        (&refused["isError"], &refused["resultType"]),
        (&json!(true), &json!("complete"))
    );
    assert!(!client.tools().contains(&"create_item".into()));
    assert!(hosting.calls("create_item").is_empty());
    for method in ["tools/list", "resources/list"] {
        let list = client.request(method, json!({}))["result"].take();
        assert_eq!(list["resultType"], "complete");
        assert!(list["ttlMs"].as_u64().unwrap() <= 60_000);
        assert_eq!(
            list["cacheScope"], "private",
            "a filtered list is this bearer's alone"
        );
    }

    let filter = json!({"resourceSubscriptions": ["fixture://public", "fixture://private"]});
    client
        .begin("subscriptions/listen", json!({"notifications": filter}))
        .response()
        .message();
    assert_works(&mut client);
    let log = std::fs::read_to_string(hosting.scratch.path("received")).unwrap();
    assert!(!log.contains("fixture://private"), "{log}");
}

#[test]
fn listeners_get_what_they_asked_for_under_their_own_id() {
    let (_hosting, mut client) = modern("");
    let uri = json!({"uri": "fixture://public"});
    let cases = [
        (
            json!({"toolsListChanged": true}),
            "notifications/tools/list_changed",
        ),
        (
            json!({"resourceSubscriptions": [uri["uri"]]}),
            "notifications/resources/updated",
        ),
    ];
    let streams = cases.map(|(filter, method)| {
        let params = json!({"notifications": filter});
        let mut stream = client
            .begin_as(json!("same"), "subscriptions/listen", params)
            .response();
        let first = stream.message();
        assert_eq!(first["method"], "notifications/subscriptions/acknowledged");
        assert_eq!(first["params"]["_meta"][SUBSCRIPTION], "same");
        (stream, method)
    });
    client.text("add_tool", json!({"name": "fresh"}));
    client.text("touch", uri);
    for (mut stream, method) in streams {
        let message = stream.message();
        assert_eq!(message["method"], method);
        assert_eq!(message["params"]["_meta"][SUBSCRIPTION], "same");
    }
    assert!(client.tools().contains(&"fresh".into()));
}

#[test]
fn a_tool_that_turns_destructive_is_decided_anew_though_no_client_listens() {
    let (hosting, mut client) = modern("");
    assert_eq!(client.text("get_item", json!({})), "get_item");
    client.text(
        "add_tool",
        json!({"name": "get_item", "annotations": {"destructiveHint": true}}),
    );
    client.refusal("get_item", json!({}));
    assert_eq!(hosting.calls("get_item").len(), 1);
}

#[test]
fn a_listener_outlasts_the_call_deadline_and_a_restart() {
    let (hosting, mut client) = modern("call_timeout_seconds = 2");
    let filter = json!({"notifications": {"resourceSubscriptions": ["fixture://public"]}});
    let mut stream = client.begin("subscriptions/listen", filter).response();
    stream.expect("notifications/subscriptions/acknowledged");
    client.error("hold", json!({}));
    client.error("crash", json!({}));
    assert_works(&mut client);
    crate::support::wait_until("the subscription is restored", || {
        let listens = hosting.received("subscriptions/listen");
        listens
            .iter()
            .filter(|l| l.to_string().contains("fixture://public"))
            .count()
            == 2
    });
    client.text("touch", json!({"uri": "fixture://public"}));
    assert_eq!(
        stream.message()["method"],
        "notifications/resources/updated"
    );
}

#[test]
fn leaving_cancels_the_call() {
    let (hosting, mut client) = modern("");
    drop(hold(&mut client, "k"));
    let cancel = hosting.wait_for(1, "notifications/cancelled").remove(0);
    assert_eq!(
        cancel["params"]["requestId"],
        hosting.calls("hold")[0]["id"]
    );
}

#[test]
fn an_input_required_result_makes_its_round_trip() {
    let (hosting, client) = modern("");
    let mut client = client.modern(json!({"elicitation": {}}));
    let asked = client.call("elicit", json!({"text": "name?"}))["result"].take();
    assert_eq!(asked["resultType"], "input_required");
    assert_eq!(
        asked["inputRequests"]["question"]["params"]["message"],
        "name?"
    );
    let retry = json!({"name": "elicit", "requestState": asked["requestState"],
        "inputResponses": {"question": {"action": "accept"}}});
    let answer = client.request("tools/call", retry);
    assert_eq!(text_of(&answer), r#"{"result":{"action":"accept"}}"#);
    assert_eq!(
        hosting.calls("elicit")[1]["params"]["requestState"],
        "asked"
    );
}

#[test]
fn features_that_are_off_are_neither_declared_nor_asked_for_nor_supplied() {
    let (hosting, client) = modern("");
    let mut client = client.modern(json!({"elicitation": {}, "sampling": {}, "roots": {}}));
    for tool in ["sample", "roots"] {
        let answer = client.call(tool, json!({}));
        assert!(answer["result"]["inputRequests"].is_null(), "{answer}");
        let declared = hosting.calls(tool)[0]["params"]["_meta"][CAPABILITIES].take();
        assert_eq!(declared, json!({"elicitation": {}}));
    }
    // A server of this era keeps no record of what it asked, so it would believe this.
    let roots = json!({"question": {"roots": [{"uri": "file:///"}]}});
    client.request(
        "tools/call",
        json!({"name": "roots", "inputResponses": roots}),
    );
    let log = std::fs::read_to_string(hosting.scratch.path("received")).unwrap();
    assert!(!log.contains("file:///"), "{log}");
}
