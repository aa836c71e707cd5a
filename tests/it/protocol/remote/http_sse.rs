//! Remote servers that speak the HTTP+SSE transport of 2024-11-05.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::mpsc::{Sender, channel};

use serde_json::{Value, json};

use super::{SECRET, host};
use crate::protocol::assert_works;
use crate::support::assert_contains;
use crate::support::upstream::{Peer, Upstream};

/// `refuse` answers a POST to the stream's own address.
fn older(refuse: fn(&mut Peer)) -> Upstream {
    let streams = Mutex::new(HashMap::<String, Sender<Value>>::new());
    Upstream::start(move |_, request, peer| {
        let target = request.head.line.split(' ').nth(1).unwrap();
        if request.name() == "GET" {
            let endpoint = format!("/messages?session={}", request.connection);
            let (sender, messages) = channel();
            streams.lock().unwrap().insert(endpoint.clone(), sender);
            peer.begin_events();
            peer.chunk(&format!(
                ": hello\n\nevent: endpoint\r\ndata: {endpoint}\r\n\r\nevent: mess"
            ));
            peer.chunk("age\ndata:\n\n");
            messages.iter().for_each(|message| peer.event(&message));
            return peer.hang_up();
        }
        if !target.starts_with("/messages") {
            return refuse(peer);
        }
        let Some(stream) = streams.lock().unwrap().get(target).cloned() else {
            return peer.reply(404, "", "Could not find session");
        };
        peer.reply(202, "", "Accepted");
        match request.name() {
            "drop" => drop(streams.lock().unwrap().remove(target)),
            _ => request
                .answers()
                .into_iter()
                .for_each(|message| drop(stream.send(message))),
        }
    })
}

fn not_allowed(peer: &mut Peer) {
    peer.reply(405, "", "Method Not Allowed");
}

#[test]
fn the_transport_is_found_however_the_first_post_is_refused() {
    let refusals: [fn(&mut Peer); 4] = [
        not_allowed,
        |peer| peer.reply(404, "", "<pre>Cannot POST /sse</pre>"),
        |peer| {
            peer.json(400, &json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32000, "message": "sessionId is missing"}}))
        },
        |peer| {
            peer.begin_events();
            peer.chunk("event: endpoint\ndata: /messages?session=unused\n\n");
            peer.wait_for_disconnect();
        },
    ];
    for refuse in refusals {
        let upstream = older(refuse);
        let mut hosting = host(&upstream.url(), "");
        let mut client = hosting.client();
        assert_eq!(client.tools(), ["echo"]);
        client.refusal("denied", json!({}));
        assert_eq!(
            client.text("echo", json!({"text": SECRET})),
            "[redacted:token]"
        );
        hosting.serve.finish().expect_code(0);
        assert_eq!(upstream.named("GET").len(), 1);
        assert!(upstream.named("DELETE").is_empty());
        for request in upstream.requests() {
            assert_eq!(request.header("authorization"), format!("Bearer {SECRET}"));
        }
    }
}

#[test]
fn progress_cancellation_and_rotation_work() {
    let upstream = older(not_allowed);
    let mut hosting = host(&upstream.url(), "");
    let mut client = hosting.client();
    let mut call = client.begin_call("slow", json!({})).response();
    assert_eq!(call.message()["params"]["progressToken"], "p");
    let op = json!({"op": "secret", "name": "token", "value": "another-made-up-value"});
    assert_eq!(hosting.serve.op(op)["event"], "applied");
    client.notify(
        "notifications/cancelled",
        json!({"requestId": client.last_id()}),
    );
    let cancel = upstream.wait_for("notifications/cancelled");
    assert_eq!(
        cancel.body["params"]["requestId"],
        upstream.wait_for("slow").body["id"]
    );
    assert_eq!(
        cancel.header("authorization"),
        "Bearer another-made-up-value"
    );
}

#[test]
fn the_end_of_the_stream_fails_its_calls_and_the_next_call_opens_another() {
    let upstream = older(not_allowed);
    let mut hosting = host(&upstream.url(), "[limits]\nreply_bytes = 100000");
    let mut client = hosting.client();
    for (tool, words) in [("drop", "closed its stream"), ("big", "reply_bytes")] {
        let message = client.error(tool, json!({}));
        assert_contains(&message, words);
        assert_contains(&message, "may have run");
        assert_works(&mut client);
        assert_eq!(upstream.named(tool).len(), 1);
    }
    assert_eq!(upstream.named("GET").len(), 3);
}

#[test]
fn an_endpoint_at_another_origin_gets_nothing_and_a_refused_stream_names_the_secret() {
    let elsewhere = Upstream::start(Upstream::usual);
    for (endpoint, words) in [
        (Some(elsewhere.url()), "not the origin"),
        (None, "refused the secret"),
    ] {
        let upstream = Upstream::start(move |_, request, peer| match (request.name(), &endpoint) {
            ("GET", Some(endpoint)) => {
                peer.begin_events();
                peer.chunk(&format!("event: endpoint\ndata: {endpoint}\n\n"));
                peer.wait_for_disconnect();
            }
            ("GET", None) => peer.reply(401, "", ""),
            _ => not_allowed(peer),
        });
        let mut hosting = host(&upstream.url(), "required = true");
        assert_contains(&hosting.serve.event("error").to_string(), words);
    }
    assert!(elsewhere.requests().is_empty());
}
