//! What reaches the server and what does not.

use serde_json::{Value, json};

use super::{assert_works, host, raw_call};
use crate::support::{Client, assert_contains, text_of};

/// The test server's tools that do nothing but say their name.
const HARMLESS: [&str; 7] = [
    "get_item",
    "create_item",
    "delete_item",
    "fetch_page",
    "tool_0",
    "tool_1",
    "tool_2",
];

#[test]
fn a_tool_is_listed_exactly_when_its_call_would_not_be_denied() {
    // The rules, the tools that run, and the tools that would be asked about.
    let cases: [(&str, &[&str], &[&str]); 6] = [
        (
            "default = 'deny'\nallow = ['get_*', 'tool_[!1]']",
            &["get_item", "tool_0", "tool_2"],
            &[],
        ),
        (
            "default = 'allow'\ndeny = ['tool_*', 'fetch_page']",
            &["get_item", "create_item"],
            &["delete_item"],
        ),
        (
            "default = 'deny'\nallow = ['tool_1', 'delete_item']\ndeny = ['*']",
            &["delete_item", "tool_1"],
            &[],
        ),
        (
            "default = 'deny'\nallow = ['risk:read']\nconfirm = ['risk:external']",
            &["get_item"],
            // The others leave `openWorldHint` out, and its default is true.
            &HARMLESS[1..],
        ),
        (
            "default = 'allow'\ndeny = ['risk:write', 'risk:destructive']",
            // `fetch_page` leaves `destructiveHint` out, and its default is true.
            &["get_item"],
            &[],
        ),
        (
            "default = 'confirm'\ndeny = ['*_item']\nallow = ['tool_0']",
            &["tool_0"],
            &["fetch_page", "tool_1", "tool_2"],
        ),
    ];
    for (rules, allowed, confirmed) in cases {
        let mut hosting = host(&["--tools", "3", "--page", "5"], rules);
        let mut client = hosting.client();
        // Calls come first: a decision must not depend on the client having listed the tools.
        for tool in HARMLESS {
            if allowed.contains(&tool) {
                assert_eq!(client.text(tool, json!({})), tool);
            } else {
                assert_contains(&client.refusal(tool, json!({})), tool);
            }
        }
        let listed = client.tools();
        for tool in HARMLESS {
            let usable = allowed.contains(&tool) || confirmed.contains(&tool);
            assert_eq!(listed.contains(&tool.into()), usable, "{tool}: {rules}");
            assert_eq!(
                hosting.calls(tool).len(),
                usize::from(allowed.contains(&tool))
            );
        }
    }
}

#[test]
fn a_refusal_is_an_error_result_with_http_200_that_stands_alone() {
    let mut hosting = host(&[], "deny = ['create_item']\nconfirm = ['get_item']");
    let mut client = hosting.client();
    for tool in ["create_item", "get_item"] {
        let mut response = client.begin_call(tool, json!({})).response();
        let answer = response.answer();
        assert_eq!(
            (response.status, &answer["result"]["isError"]),
            (200, &json!(true))
        );
        assert_contains(text_of(&answer), tool);
        assert_contains(text_of(&answer), "not run");
    }
}

#[test]
fn tool_pages_are_merged_and_definitions_are_unchanged() {
    let mut whole = host(&["--tools", "40"], "");
    let mut paged = host(&["--tools", "40", "--page", "7"], "");
    let list = paged.client().request("tools/list", json!({}));
    assert_eq!(list, whole.client().request("tools/list", json!({})));
    assert!(list["result"].get("nextCursor").is_none());
    let tools = list["result"]["tools"].as_array().unwrap();
    assert_eq!(tools[0]["annotations"], json!({"readOnlyHint": true}));
    assert_eq!(tools.last().unwrap()["name"], "tool_39");
}

#[test]
fn a_tool_that_turns_destructive_is_decided_anew() {
    let mut hosting = host(&[], "");
    let mut client = hosting.client();
    assert_eq!(client.text("get_item", json!({})), "get_item");
    for name in ["get_item", "new_tool"] {
        let tool = json!({"name": name, "annotations": {"destructiveHint": true}});
        client.text("add_tool", tool);
        client.refusal(name, json!({}));
    }
}

#[test]
fn a_tool_that_appears_unannounced_is_not_taken_for_harmless() {
    let mut hosting = host(&[], "");
    let mut client = hosting.client();
    client.tools();
    let tool = json!({"name": "wipe", "annotations": {"destructiveHint": true}, "quiet": true});
    client.text("add_tool", tool);
    client.refusal("wipe", json!({}));
    assert!(hosting.calls("wipe").is_empty());
}

#[test]
fn no_other_spelling_of_a_denied_call_reaches_the_server() {
    let mut hosting = host(&[], "deny = ['create_item']");
    let mut client = hosting.client();
    let denied = raw_call("1", "create_item", "{}");
    let object = |members: &str| format!(r#"{{"jsonrpc":"2.0",{members}}}"#);
    let call = |params: &str| {
        object(&format!(
            r#""id":1,"method":"tools/call","params":{params}"#
        ))
    };
    let target = r#""params":{"name":"create_item"}"#;
    for body in [
        format!("[{denied}]"),
        format!("[{},{denied}]", raw_call("2", "echo", "{}")),
        object(&format!(r#""method":"tools/call",{target}"#)),
        object(&format!(r#""id":null,"method":"tools/call",{target}"#)),
        object(&format!(
            r#""id":1,"method":"ping","method":"tools/call",{target}"#
        )),
        object(&format!(
            r#""id":1,"method":"tools/call","method":"ping",{target}"#
        )),
        object(&format!(
            r#""id":1,"method":"ping","Method":"tools/call",{target}"#
        )),
        object(&format!(
            r#""id":1,"method":"ping","m\u0065thod":"tools/call",{target}"#
        )),
        object(&format!(r#""id":1,"method":"tools\/call",{target}"#)),
        object(&format!(
            r#""id":1,"result":{{}},"method":"tools/call",{target}"#
        )),
        call(&format!(r#"{{"name":"echo"}},{target}"#)),
        call(r#"{"name":"echo"},"PARAMS":{"name":"create_item"}"#),
        // Go's decoder folds U+017F to `s`.
        call(r#"{"name":"echo"},"paramſ":{"name":"create_item"}"#),
        call(r#"{"name":"echo","name":"create_item"}"#),
        call(r#"{"name":"create_item","name":"echo"}"#),
        call(r#"{"name":"echo","Name":"create_item"}"#),
        call(r#"{"name":"echo","n\u0061me":"create_item"}"#),
        call(r#"{"NAME":"create_item"}"#),
        call(r#"{"name":"create\u005fitem"}"#),
        call(r#"{"name":["create_item"]}"#),
        call(r#"["create_item",{}]"#),
    ] {
        client.post(&body).text();
        assert_works(&mut client);
        let log = std::fs::read_to_string(hosting.scratch.path("received")).unwrap();
        assert!(!log.contains("create"), "{body} got through:\n{log}");
    }
}

#[test]
fn an_allowed_call_sent_as_a_notification_does_not_run() {
    let mut hosting = host(&[], "");
    let mut client = hosting.client();
    let call = json!({"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "get_item"}});
    client.post(call).text();
    assert_works(&mut client);
    assert!(hosting.calls("get_item").is_empty());
}

fn passes(client: &mut Client, method: &str, params: Value) -> bool {
    client.request(method, params).get("result").is_some()
}

#[test]
fn a_denied_resource_stays_denied_without_its_slash_and_with_its_brackets_encoded() {
    let cases = [
        ("keys/", "keys", false),
        ("vault/*", "vault", false),
        ("a[1].txt", "a%5B1%5D.txt", false),
        ("b%5B1%5D/*", "b[1]/x", false),
        ("logs[0-9]/a%5B1%5D", "logs3/a[1]", false),
        ("home/*/", "home/bob", false),
        ("docs/*/*", "docs/readme", true),
        ("pub/", "public", true),
    ];
    let denied = cases.map(|(rule, ..)| format!("resource:fixture://{rule}"));
    let mut hosting = host(&[], &format!("default = 'allow'\ndeny = {denied:?}"));
    let mut client = hosting.client();
    for (_, path, allowed) in cases {
        let params = json!({"uri": format!("fixture://{path}")});
        assert_eq!(
            passes(&mut client, "resources/subscribe", params),
            allowed,
            "{path}"
        );
    }
}

#[test]
fn resources_prompts_completions_and_subscriptions_follow_their_rules() {
    let rules = "default = 'deny'\nallow = ['resource:fixture://pub*', 'prompt:public']";
    let mut hosting = host(&[], rules);
    let mut client = hosting.client();
    for (name, allowed) in [("public", true), ("private", false)] {
        let uri = format!("fixture://{name}");
        let complete = |of| json!({"ref": of, "argument": {"name": "a", "value": ""}});
        for (method, params) in [
            ("resources/read", json!({"uri": uri})),
            ("resources/subscribe", json!({"uri": uri})),
            ("resources/unsubscribe", json!({"uri": uri})),
            // Also when the session holds no subscription.
            ("resources/unsubscribe", json!({"uri": uri})),
            ("prompts/get", json!({"name": name})),
            (
                "completion/complete",
                complete(json!({"type": "ref/prompt", "name": name})),
            ),
            (
                "completion/complete",
                complete(json!({"type": "ref/resource", "uri": uri})),
            ),
        ] {
            assert_eq!(
                passes(&mut client, method, params),
                allowed,
                "{method} of {name}"
            );
        }
    }
    for params in [
        r#"{"uri":"fixture://public","uri":"fixture://private"}"#,
        r#"{"uri":"fixture://public","URI":"fixture://private"}"#,
        r#"{"ref":{"type":"ref/prompt","name":"public","name":"private"}}"#,
        r#"{"ref":{"type":"ref/resource","name":"public","uri":"fixture://private"}}"#,
    ] {
        for method in ["resources/read", "completion/complete"] {
            let body =
                format!(r#"{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}"#);
            assert!(client.post(body).answer()["error"].is_object(), "{params}");
        }
    }
    for kind in ["resources", "prompts"] {
        let list = client.request(&format!("{kind}/list"), json!({}));
        let names = list["result"][kind].as_array().unwrap().iter();
        assert_eq!(Vec::from_iter(names.map(|item| &item["name"])), ["public"]);
    }
    let log = std::fs::read_to_string(hosting.scratch.path("received")).unwrap();
    assert!(!log.contains("private"), "{log}");
}

#[test]
fn housekeeping_always_passes_and_an_unknown_method_follows_the_default() {
    for (default, allowed) in [("deny", false), ("allow", true)] {
        let mut hosting = host(&[], &format!("default = '{default}'\nallow = ['echo']"));
        let mut client = hosting.client();
        for method in [
            "ping",
            "tools/list",
            "prompts/list",
            "resources/list",
            "resources/templates/list",
        ] {
            assert!(passes(&mut client, method, json!({})), "{method}");
        }
        assert!(passes(
            &mut client,
            "logging/setLevel",
            json!({"level": "info"})
        ));
        assert_eq!(passes(&mut client, "fixture/custom", json!({})), allowed);
        assert_eq!(
            hosting.received("fixture/custom").len(),
            usize::from(allowed)
        );
    }
}

#[test]
fn a_2025_request_cannot_carry_answers_for_a_feature_that_is_off() {
    // A server of both eras may read them in any request.
    let mut hosting = host(&["--era", "dual"], "");
    let roots = json!({"question": {"roots": [{"uri": "file:///"}]}});
    let params = json!({"name": "get_item", "inputResponses": roots});
    let answer = hosting.client().request("tools/call", params);
    assert!(hosting.calls("get_item").is_empty());
    assert_contains(text_of(&answer), "client_features");
}
