//! Several MCP sessions on one process: ids, cancellation and the handshake.

use serde_json::json;

use super::{assert_works, hold, host, release};
use crate::support::{assert_contains, text_of};

#[test]
fn calls_with_one_id_and_one_token_each_get_their_own_answer_and_progress() {
    let mut hosting = host(&[], "");
    let (mut first, mut second, mut none) =
        (hosting.client(), hosting.client(), hosting.bare_client());
    let mut calls = Vec::new();
    for (key, client) in [
        ("a", &mut first.clone()),
        ("b", &mut first),
        ("c", &mut second),
        ("d", &mut none),
    ] {
        let params = json!({"name": "hold", "arguments": {"key": key, "text": key},
            "_meta": {"progressToken": 1}});
        let mut response = client.begin_as(json!(1), "tools/call", params).response();
        let progress = response.message()["params"].take();
        assert_eq!(
            (&progress["progressToken"], &progress["message"]),
            (&json!(1), &json!(key))
        );
        calls.push((key, response));
    }
    for (key, response) in calls.iter_mut().rev() {
        release(&mut second, key);
        let messages = response.messages();
        assert_eq!(messages.len(), 1, "{messages:?}");
        assert_eq!(
            (&messages[0]["id"], text_of(&messages[0])),
            (&json!(1), *key)
        );
    }
}

#[test]
fn many_clients_at_once_get_their_own_answers() {
    let mut hosting = host(&[], "");
    std::thread::scope(|scope| {
        for number in 0..16 {
            let mut client = hosting.client();
            scope.spawn(move || {
                for call in 0..50 {
                    let text = format!("{number}/{call}");
                    let tool = if call % 2 == 0 { "echo" } else { "progress" };
                    assert_eq!(client.text(tool, json!({"text": text})), text);
                }
            });
        }
    });
}

#[test]
fn a_cancel_reaches_the_server_under_its_id_and_ends_the_stream() {
    let mut hosting = host(&[], "");
    let mut client = hosting.client();
    let params = json!({"name": "hold", "_meta": {"progressToken": 1}});
    let mut response = client
        .begin_as(json!("mine"), "tools/call", params)
        .response();
    response.expect("notifications/progress");
    client.notify(
        "notifications/cancelled",
        json!({"requestId": "mine", "reason": "bored"}),
    );
    let cancel = hosting.wait_for(1, "notifications/cancelled").remove(0);
    assert_eq!(
        cancel["params"]["requestId"],
        hosting.calls("hold")[0]["id"]
    );
    assert_eq!(response.answer()["id"], "mine");
    assert_eq!(hosting.serve.event("call")["outcome"], "cancelled");
}

#[test]
fn a_cancel_for_an_unknown_finished_or_foreign_id_is_ignored() {
    let mut hosting = host(&[], "");
    let (mut owner, mut other) = (hosting.client(), hosting.client());
    assert_works(&mut owner);
    let finished = owner.last_id();
    let mut held = hold(&mut owner, "k");
    let theirs = hosting.calls("hold")[0]["id"].clone();
    for id in [
        json!(finished),
        json!(999),
        json!(owner.last_id().to_string()),
        json!(null),
    ] {
        owner.notify("notifications/cancelled", json!({"requestId": id}));
    }
    for id in [json!(owner.last_id()), theirs] {
        other.notify("notifications/cancelled", json!({"requestId": id}));
    }
    release(&mut other, "k");
    assert_eq!(text_of(&held.answer()), "k");
    assert!(hosting.received("notifications/cancelled").is_empty());
}

#[test]
fn the_server_sees_one_handshake_however_many_clients_make_one() {
    let mut hosting = host(&["--one-initialize"], "");
    let mut client = hosting.client();
    client.initialize(json!({}));
    assert_works(&mut client);
    assert_works(&mut hosting.client());
    assert_eq!(hosting.received("initialize").len(), 1);
    assert_eq!(hosting.received("notifications/initialized").len(), 1);
    assert_eq!(
        hosting.scratch.json_lines("received")[0]["method"],
        "initialize"
    );
}

#[test]
fn a_modern_client_is_made_to_fall_back_and_a_legacy_server_never_hears_of_it() {
    let mut hosting = host(&["--exit-on-discover"], "");
    let mut modern = hosting.bare_client().modern(json!({}));
    for method in ["server/discover", "tools/list"] {
        let answer = modern.request(method, json!({}));
        assert_contains(text_of(&answer), "protocol");
        let code = answer["error"]["code"].as_i64().unwrap();
        assert!(
            !(-32022..=-32020).contains(&code),
            "{code} marks a modern server"
        );
    }
    assert!(hosting.client().request("server/discover", json!({}))["error"].is_object());
    assert_works(&mut hosting.client());
    assert!(hosting.received("server/discover").is_empty());
    assert_eq!(hosting.received("initialize").len(), 1);
}

#[test]
fn delete_ends_one_session_and_404_means_that_the_call_never_ran() {
    let mut hosting = host(&[], "");
    let (mut ended, mut other) = (hosting.client(), hosting.client());
    let mut stream = ended.listen();
    let mut held = hold(&mut ended, "k");
    assert!((200..300).contains(&ended.send("DELETE /mcp", "").response().status));
    assert!(stream.messages().is_empty());
    assert!(held.answer()["error"].is_object());
    hosting.wait_for(1, "notifications/cancelled");

    for client in [&mut ended, &mut other.with("mcp-session-id", "made-up")] {
        assert_eq!(
            client.begin_call("get_item", json!({})).response().status,
            404
        );
        assert_eq!(client.send("GET /mcp", "").response().status, 404);
    }
    assert_works(&mut other);
    assert!(hosting.calls("get_item").is_empty());
}

#[test]
fn a_client_that_leaves_holds_nobody_up() {
    let mut hosting = host(&[], "");
    let mut client = hosting.client();
    drop(hold(&mut client, "k"));
    // Leaving while a long line is on its way to the server must not tear that line.
    for _ in 0..5 {
        drop(client.begin_call("echo", json!({"text": "x".repeat(300_000)})));
    }
    release(&mut client, "k");
    assert_works(&mut client);
    assert_eq!(hosting.calls("release").len(), 1);
}

#[test]
fn a_client_that_stops_reading_holds_nobody_up() {
    let mut hosting = host(&[], "[limits]\nslow_sender_seconds = 3");
    let (mut stalled, mut other) = (hosting.client(), hosting.client());
    let _stream = stalled.listen();
    let _reply = stalled
        .begin_call("big", json!({"bytes": 12_000_000}))
        .response();
    let flood = json!({"steps": 200, "text": "x".repeat(60_000)});
    let _progress = stalled.begin_call("progress", flood).response();
    assert_works(&mut other);
    // Its end is reported although the client has read none of it.
    (hosting.serve).wait("end of the call", |event| event["tool"] == "progress");
    assert_works(&mut other);
}
