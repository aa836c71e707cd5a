//! Servers that are odd, but work with an SDK's client.

use serde_json::{Value, json};

use super::{assert_works, hold, host, release};
use crate::support::upstream::Upstream;
use crate::support::{Scratch, assert_contains, text_of};

fn scratch_for(upstream: &Upstream) -> Scratch {
    let scratch = Scratch::new();
    scratch.attempt(&format!(
        "[servers.s]\nurl = '{}'\ndefault = 'allow'",
        upstream.url()
    ));
    scratch
}

#[test]
fn a_cursor_that_never_advances_or_never_ends_gives_the_tools_so_far() {
    for advances in [false, true] {
        let upstream = Upstream::start(move |upstream, request, peer| {
            let cursor = if advances {
                upstream.requests().len()
            } else {
                0
            };
            let page = json!({"tools": [{"name": "echo"}], "nextCursor": cursor.to_string()});
            match request.name() {
                "tools/list" => peer.json(200, &request.result(page)),
                _ => upstream.usual(request, peer),
            }
        });
        let scratch = scratch_for(&upstream);
        let mut serve = scratch.serve();
        let mut client = serve.client("s");
        assert_eq!(client.tools(), ["echo"]);
        assert_works(&mut client);
    }
}

#[test]
fn a_server_that_refuses_elicitation_modes_is_offered_plain_elicitation() {
    let upstream = Upstream::start(|upstream, request, peer| {
        let error = json!({"code": -32603, "message": "Unrecognized field \"form\""});
        match request.body["params"]["capabilities"]["elicitation"].get("form") {
            Some(_) => peer.json(
                200,
                &json!({"jsonrpc": "2.0", "id": request.body["id"], "error": error}),
            ),
            None => upstream.usual(request, peer),
        }
    });
    assert_works(&mut scratch_for(&upstream).serve().client("s"));
    assert_eq!(
        upstream.named("initialize")[1].body["params"]["capabilities"],
        json!({"elicitation": {}})
    );
}

#[test]
fn under_run_a_server_is_told_only_what_the_cli_can_do() {
    for (cli, told) in [("codex", "elicitation"), ("opencode", "roots")] {
        let scratch = Scratch::new();
        scratch.attempt(
            "[servers.s]\ncommand = '$FIXTURE'\nargs = ['--log', '$WORK/received']\ndefault = 'allow'\n\
             client_features = ['elicitation', 'sampling', 'roots']",
        );
        scratch
            .run(&["run", "--client", cli, "--", "true"])
            .expect_code(0);
        let opening = scratch.json_lines("received").remove(0);
        assert_eq!(
            Vec::from_iter(
                opening["params"]["capabilities"]
                    .as_object()
                    .unwrap()
                    .keys()
            ),
            [told]
        );
    }
}

#[test]
fn a_server_on_the_oldest_version_works() {
    let mut hosting = host(&["--version", "2024-10-07"], "");
    let mut client = hosting.bare_client();
    assert_eq!(
        client.initialize(json!({}))["protocolVersion"],
        "2024-10-07"
    );
    assert_works(&mut client);
}

#[test]
fn clients_hear_when_the_tools_differ_after_a_restart() {
    let mut hosting = host(&[], "");
    let mut client = hosting.client();
    client.text("add_tool", json!({"name": "passing", "quiet": true}));
    assert!(client.tools().contains(&"passing".into()));
    let mut stream = client.listen();
    client.error("crash", json!({}));
    stream.expect("notifications/tools/list_changed");
    assert!(!client.tools().contains(&"passing".into()));
}

#[test]
fn a_bare_request_names_its_client_to_a_modern_server() {
    let mut hosting = host(&["--era", "modern"], "");
    let mut client = hosting.bare_client().with("accept", "application/json");
    let request: Value = client.text("request", json!({})).parse().unwrap();
    assert_eq!(
        request["params"]["_meta"]["io.modelcontextprotocol/clientInfo"]["name"],
        "mcp-valet"
    );
}

#[test]
fn one_modern_client_cannot_cancel_the_call_of_another() {
    let mut hosting = host(&["--era", "modern"], "");
    let [mut one, other] = [(); 2].map(|()| hosting.bare_client().modern(json!({})));
    let mut held = hold(&mut one, "a");
    other.notify(
        "notifications/cancelled",
        json!({"requestId": one.last_id()}),
    );
    release(&mut one, "a");
    assert_eq!(text_of(&held.answer()), "a");
}

#[test]
fn a_tool_with_an_invalid_header_annotation_is_left_out_and_refused() {
    let header = |name: &str, kind: &str| json!({"type": kind, "x-mcp-header": name});
    let schemas = [
        json!({"a": header("A", "string"), "b": {"properties": {"c": header("C", "integer")}}}),
        json!({"x-mcp-header": {"type": "string", "default": {"x-mcp-header": 1}}}),
        json!({"a": header("", "string")}),
        json!({"a": header("a b", "string")}),
        json!({"a": header("A", "number")}),
        json!({"a": header("A", "string"), "b": header("a", "string")}),
        json!({"a": {"items": header("A", "string")}}),
        json!({"a": {"anyOf": [{"properties": {"b": header("B", "string")}}]}}),
    ];
    let tools = schemas.iter().enumerate().map(|(n, properties)| json!({"name": format!("t{n}"), "inputSchema": {"properties": properties}}));
    let list = json!({"tools": Value::from_iter(tools)});
    let upstream = Upstream::start(move |_, request, peer| match request.name() {
        "tools/list" => peer.json(200, &request.result(list.clone())),
        _ => peer.json(200, &request.result(json!({"capabilities": {"tools": {}}}))),
    });
    let scratch = Scratch::new();
    scratch.attempt(&format!(
        "[servers.s]\nurl = '{}'\ndefault = 'allow'\nprotocol = 'modern'",
        upstream.url()
    ));
    let mut serve = scratch.serve();
    let mut client = serve.bare_client("s").modern(json!({}));
    assert_eq!(client.tools(), ["t0", "t1"]);
    assert_contains(&client.refusal("t4", json!({})), "x-mcp-header");
    serve.wait_for_stderr("\"t2\"");
}

#[test]
fn a_request_state_that_holds_a_secret_survives_and_is_not_shown() {
    const SECRET: &str = "made-up-token-81Kx7w";
    let toml = format!("env = {{ T = '${{secret:t}}' }}\n[secrets]\nt = {{ value = '{SECRET}' }}");
    let mut hosting = host(&["--era", "modern"], &toml);
    let mut client = hosting.bare_client().modern(json!({}));
    let state = format!("signed:{SECRET}");
    let result = json!({"resultType": "input_required", "requestState": state});
    let text = format!("{{\"jsonrpc\":\"2.0\",\"id\":$ID,\"result\":{result}}}\n");
    let shown = client.call("raw", json!({"text": text}))["result"]["requestState"].take();
    assert!(!shown.as_str().unwrap().contains(SECRET));
    let again = client.request(
        "tools/call",
        json!({"name": "request", "requestState": shown}),
    );
    assert!(!again.to_string().contains(SECRET));
    assert_eq!(hosting.calls("request")[0]["params"]["requestState"], state);
}
