//! A legacy client in front of a modern-only server.

use serde_json::{Value, json};

use super::{Hosting, assert_works, hold, host};
use crate::support::client::LEGACY;
use crate::support::{assert_contains, text_of, wait_until};

const META: &str = "io.modelcontextprotocol/";

fn modern(toml: &str) -> Hosting {
    host(&["--era", "modern"], toml)
}

#[test]
fn the_handshake_comes_from_discovery_and_each_request_carries_the_session() {
    let mut hosting = modern("deny = ['create_item']");
    let mut client = hosting.bare_client();
    let opened = client.initialize(json!({"elicitation": {}, "roots": {}, "tasks": {}}));
    assert_eq!(opened["protocolVersion"], LEGACY);
    assert_eq!(opened["serverInfo"]["name"], "fixture");
    assert_eq!(opened["instructions"], "A server for tests.");
    assert_eq!(client.request("ping", json!({}))["result"], json!({}));
    assert_eq!(
        client.request("logging/setLevel", json!({"level": "error"}))["result"],
        json!({})
    );
    assert!(!client.tools().contains(&"create_item".into()));
    client.refusal("create_item", json!({}));

    let request: Value = client.text("request", json!({})).parse().unwrap();
    let meta = |key| &request["params"]["_meta"][format!("{META}{key}")];
    assert_eq!(*meta("clientCapabilities"), json!({"elicitation": {}}));
    assert_eq!(meta("logLevel"), "error");
    assert!(hosting.received("ping").is_empty());
}

#[test]
fn a_call_that_needs_input_has_one_approval_and_one_record_across_a_restart() {
    let mut hosting = modern("confirm = ['elicit'] # attended");
    let mut client = hosting.client_with(json!({"elicitation": {}}));
    let call = client.begin_call("elicit", json!({"text": "Who?"}));
    let id = hosting.serve.event("confirm")["id"].take();
    hosting
        .serve
        .op(json!({"op": "answer", "id": id, "allow": true}));
    let mut stream = call.response();
    let question = stream.expect("elicitation/create");
    assert_eq!(question["params"]["message"], "Who?");
    client.error("crash", json!({}));
    client.respond(&question, json!({"action": "decline"}));
    assert_contains(text_of(&stream.answer()), "decline");
    assert_eq!(
        hosting.calls("elicit")[1]["params"]["requestState"],
        "asked"
    );

    let events = hosting.serve.finish().stdout;
    let count = |kind| {
        events
            .lines()
            .filter(|line| line.contains(kind) && line.contains(r#""tool":"elicit""#))
            .count()
    };
    assert_eq!(
        [count(r#""event":"confirm""#), count(r#""event":"call""#)],
        [1, 1]
    );
}

#[test]
fn input_that_the_client_or_the_grant_lacks_fails_the_call() {
    let mut hosting = modern("");
    assert_contains(&hosting.client().error("elicit", json!({})), "needs input");
    let mut client = hosting.client_with(json!({"sampling": {}}));
    assert_contains(&client.error("sample", json!({})), "client_features");
}

#[test]
fn a_cancel_reaches_the_server_or_withdraws_the_question() {
    let mut hosting = modern("");
    let mut client = hosting.client_with(json!({"elicitation": {}}));
    let mut standing = client.listen();
    let mut held = hold(&mut client, "a");
    client.notify(
        "notifications/cancelled",
        json!({"requestId": client.last_id()}),
    );
    assert_eq!(held.answer()["error"]["code"], -31006);
    hosting.wait_for(1, "notifications/cancelled");

    let mut asking = client.begin_call("elicit", json!({})).response();
    let question = asking.expect("elicitation/create");
    client.notify(
        "notifications/cancelled",
        json!({"requestId": client.last_id()}),
    );
    assert_eq!(
        asking.expect("notifications/cancelled")["params"]["requestId"],
        question["id"]
    );
    client.text("add_tool", json!({"name": "new"}));
    standing.expect("notifications/tools/list_changed");
}

#[test]
fn a_subscription_is_decided_and_follows_the_server_through_a_restart() {
    let mut hosting = modern("deny = ['resource:fixture://private']");
    let mut client = hosting.client();
    let mut stream = client.listen();
    let refused = client.request("resources/subscribe", json!({"uri": "fixture://private"}));
    assert_eq!(refused["error"]["code"], -31003);
    let uri = json!({"uri": "fixture://public"});
    assert_eq!(
        client.request("resources/subscribe", uri.clone())["result"],
        json!({})
    );
    for listens in [1, 2] {
        wait_until("it is subscribed", || {
            let all = hosting.received("subscriptions/listen");
            all.iter()
                .filter(|listen| listen.to_string().contains("fixture://public"))
                .count()
                == listens
        });
        client.text("touch", uri.clone());
        assert_eq!(
            stream.expect("notifications/resources/updated")["params"]["uri"],
            uri["uri"]
        );
        if listens == 1 {
            client.error("crash", json!({}));
        }
    }
    client.request("resources/unsubscribe", uri);
    hosting.wait_for(1, "notifications/cancelled");
    assert_works(&mut client);
}
