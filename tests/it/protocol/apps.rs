//! MCP Apps: the client's extensions, a tool's `ui://` page, and an app's own calls.

use std::sync::Mutex;

use serde_json::{Value, json};

use super::host;
use super::stdio::Editor;
use crate::support::upstream::Upstream;
use crate::support::{Scratch, assert_contains, text_of};

const UI: &str = "io.modelcontextprotocol/ui";

fn with_apps() -> Value {
    json!({"extensions": {UI: {"mimeTypes": ["text/html;profile=mcp-app"]}}})
}

/// Its tools have pages only if its newest session has declared the extension. It lists no resource,
/// and answers with its `name`.
fn app_server(name: &'static str) -> Upstream {
    let has_apps = Mutex::new(false);
    Upstream::start(move |upstream, request, peer| {
        let params = &request.body["params"];
        let tool = |name: &str, ui: Value| json!({"name": name, "inputSchema": {"type": "object"}, "_meta": {"ui": ui}});
        let result = match request.body["method"].as_str() {
            Some("initialize") => {
                *has_apps.lock().unwrap() = params["capabilities"]["extensions"][UI].is_object();
                return upstream.usual(request, peer);
            }
            Some("tools/list") if *has_apps.lock().unwrap() => json!({"tools": [
                tool("show", json!({"resourceUri": "ui://app/view.html"})),
                tool("admin", json!({"resourceUri": "ui://app/admin.html"})),
                tool("odd", json!({"resourceUri": "file:///private"})),
                tool(&format!("poll_{name}"), json!({"visibility": ["app"]})),
                tool(&format!("think_{name}"), json!({"visibility": ["model"]})),
            ]}),
            Some("tools/call") => return peer.json(200, &request.text(name)),
            Some("resources/read") => json!({"contents": [
                {"uri": params["uri"], "text": format!("{name} at {}", params["uri"].as_str().unwrap())},
                {"uri": "file:///private", "text": "private"},
            ]}),
            _ => return upstream.usual(request, peer),
        };
        peer.json(200, &request.result(result));
    })
}

fn entry(slug: &str, server: &Upstream, keys: &str) -> String {
    format!(
        "[servers.{slug}]\nurl = '{}'\nallow = ['show', 'odd', 'poll_*', 'think_*']\n{keys}\n",
        server.url()
    )
}

#[test]
fn a_granted_tools_page_can_be_read_unless_a_rule_names_it() {
    let server = app_server("a");
    for (keys, is_readable) in [
        ("", true),
        ("lazy = true", true),
        ("deny = ['resource:ui://*']", false),
    ] {
        let scratch = Scratch::new();
        scratch.attempt(&entry("s", &server, keys));
        scratch.run(&["check"]);
        let mut serve = scratch.serve();
        let mut client = serve.bare_client("s");
        client.initialize(with_apps());
        let mut read = |uri| {
            client.request("resources/read", json!({"uri": uri}))["result"]["contents"].take()
        };
        let page = json!([{"uri": "ui://app/view.html", "text": "a at ui://app/view.html"}]);
        assert_eq!(read("ui://app/view.html") == page, is_readable, "{keys}");
        for uri in [
            "ui://app/admin.html",
            "ui://app/other.html",
            "file:///private",
        ] {
            assert!(read(uri).is_null(), "{uri}");
        }
    }
}

#[test]
fn a_page_goes_with_its_tools_grant() {
    let server = app_server("a");
    let scratch = Scratch::new();
    scratch.attempt(&entry("s", &server, ""));
    let mut serve = scratch.serve();
    let mut client = serve.bare_client("s");
    client.initialize(with_apps());
    for (tool, is_readable) in [("show", true), ("odd", false)] {
        let snapshot = crate::support::snapshot(&[("s", json!({tool: "allow"}))]);
        assert_eq!(
            serve.op(json!({"op": "grants", "grant_snapshot": snapshot}))["event"],
            "applied"
        );
        let answer = client.request("resources/read", json!({"uri": "ui://app/view.html"}));
        assert_eq!(answer["result"].is_object(), is_readable, "{answer}");
    }
}

#[test]
fn a_legacy_server_is_opened_again_for_extensions_unless_it_is_pinned_or_in_use() {
    for (is_pinned, is_in_use) in [(false, false), (true, false), (false, true)] {
        let server = app_server("a");
        let scratch = Scratch::new();
        scratch.attempt(&format!(
            "[servers.s]\nurl = '{}'\ndefault = 'allow'",
            server.url()
        ));
        if is_pinned {
            scratch.run(&["check", "--pin"]).expect_code(0);
        }
        let mut serve = scratch.serve();
        if is_in_use {
            serve.client("s").text("echo", json!({}));
        }
        let mut client = serve.bare_client("s");
        client.initialize(with_apps());
        assert_eq!(
            client.tools()[0],
            if is_pinned || is_in_use {
                "echo"
            } else {
                "show"
            }
        );
    }
}

#[test]
fn a_modern_server_hears_of_a_legacy_clients_extensions_but_for_tasks() {
    let mut hosting = host(&["--era", "modern"], "");
    let mut declared = with_apps();
    declared["extensions"]["io.modelcontextprotocol/tasks"] = json!({});
    let mut client = hosting.client_with(declared);
    client.text("get_item", json!({}));
    for request in [
        &hosting.received("tools/list")[0],
        &hosting.calls("get_item")[0],
    ] {
        let told = &request["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"];
        assert_eq!(told["extensions"], with_apps()["extensions"]);
    }
}

#[test]
fn merged_stdio_routes_pages_of_one_uri_and_an_apps_calls_by_bare_name() {
    let servers = ["a", "b"].map(app_server);
    let scratch = Scratch::new();
    scratch.attempt(&(entry("a", &servers[0], "") + &entry("b", &servers[1], "")));
    let (mut editor, _) = Editor::declaring(&scratch, &["stdio"], with_apps());
    assert_eq!(editor.call("poll_b", json!({})), "b");
    assert_eq!(editor.call("poll_a", json!({})), "a");
    for name in ["show", "think_a", "admin"] {
        assert_contains(
            text_of(&editor.request("tools/call", json!({"name": name}))),
            "<server>__<name>",
        );
    }
    let tools = editor.request("tools/list", json!({}))["result"]["tools"].take();
    for (slug, server) in ["a", "b"].into_iter().zip(&servers) {
        let tool = tools
            .as_array()
            .unwrap()
            .iter()
            .find(|tool| tool["name"] == format!("{slug}__show"));
        let uri = &tool.unwrap()["_meta"]["ui"]["resourceUri"];
        let page = editor.request("resources/read", json!({"uri": uri}));
        assert_eq!(
            page["result"]["contents"],
            json!([{"uri": uri, "text": format!("{slug} at ui://app/view.html")}])
        );
        assert_eq!(server.named("initialize").len(), 1);
    }
}
