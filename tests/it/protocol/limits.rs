//! Each key of `limits` that bounds an endpoint: past it the refusal names it, and the next call works.

use std::process::Command;

use serde_json::json;

use super::{Hosting, assert_works, hold, host, raw_call, release};
use crate::support::http::Connection;
use crate::support::{BINARY, Client, Scratch, Serve, assert_contains, text_of, wait_until};

fn limited(limit: &str) -> Hosting {
    host(&[], &format!("[limits]\n{limit}"))
}

#[test]
fn request_bytes() {
    let mut hosting = limited("request_bytes = 2000");
    let mut client = hosting.client();
    let sized = |size: usize| format!("{:size$}", raw_call("1", "echo", "{}"));
    assert_eq!(client.post(sized(2000)).status, 200);

    let mut chunked = Connection::open(&client.address);
    let head = client.head("POST /mcp", 0);
    chunked.write(head.replace("content-length: 0", "transfer-encoding: chunked"));
    chunked.write(format!("7d1\r\n{}\r\n", sized(2001)));
    for mut response in [client.post(sized(2001)), chunked.response()] {
        assert_eq!(response.status, 413);
        assert_contains(&response.text(), "request_bytes");
    }
    assert_works(&mut client);
}

#[test]
fn reply_bytes() {
    let mut hosting = limited("reply_bytes = 100000");
    let mut client = hosting.client();
    let mut bystander = hold(&mut client, "k");
    assert_contains(
        &client.error("big", json!({"bytes": 3_000_000})),
        "reply_bytes",
    );
    // The TypeScript SDK writes the id last, after whatever ids the result holds.
    let other = &hosting.calls("hold")[0]["id"];
    let filler = "x".repeat(300_000);
    let line = format!(r#"{{"result":{{"id":{other},"x":"{filler}"}},"jsonrpc":"2.0","id":$ID}}"#);
    assert_contains(
        &client.error("raw", json!({"text": line + "\n"})),
        "reply_bytes",
    );
    assert_eq!(client.text("big", json!({"bytes": 99_000})).len(), 99_000);
    release(&mut client, "k");
    assert_eq!(text_of(&bystander.answer()), "k");
}

#[test]
fn nesting() {
    let mut hosting = host(&[], "");
    let mut client = hosting.client();
    let nested = |depth| format!("{{\"a\":{}{}}}", "[".repeat(depth), "]".repeat(depth));
    let reply = client.post(raw_call("1", "mirror", &nested(500))).text();
    assert_contains(&reply, &nested(500));
    for depth in [512, 200_000] {
        let mut response = client.post(raw_call("1", "mirror", &nested(depth)));
        assert_eq!(response.status, 400);
        assert_contains(&response.text(), "nesting");
    }
    let brackets = "[".repeat(1000);
    assert_eq!(client.text("echo", json!({"text": brackets})), brackets);
}

#[test]
fn header_bytes() {
    let mut hosting = limited("header_bytes = 10000");
    let mut client = hosting.client();
    assert_works(&mut client.with("x-filler", &"x".repeat(9000)));
    let mut response = client.with("x-filler", &"x".repeat(11_000)).post("{}");
    assert_eq!(response.status, 431);
    assert_contains(&response.text(), "header_bytes");
    assert_works(&mut client);
}

#[test]
fn connections() {
    let mut hosting = limited("connections = 4");
    let mut client = hosting.bare_client();
    let mut held = Vec::from_iter((0..4).map(|_| hold(&mut client, "k")));
    let mut response = client.begin_call("echo", json!({})).response();
    assert_contains(&response.text(), "connections");
    held.clear();
    wait_until("there is room again", || {
        client.begin_call("echo", json!({})).response().status == 200
    });
}

#[test]
fn callers_without_the_bearer_cannot_crowd_out_the_agent() {
    let mut hosting = limited("connections = 4");
    let mut client = hosting.client();
    let mut held = hold(&mut client, "k");
    let stranger = client.with("authorization", "Bearer wrong");
    let _crowd = Vec::from_iter((0..150).map(|number| {
        let mut connection = Connection::open(&client.address);
        match number % 3 {
            0 => {}
            1 => connection.write("POST /mcp HTTP/1.1\r\nhost: loc"),
            _ => connection.write(stranger.head("POST /mcp", 1000)),
        }
        connection
    }));
    release(&mut client, "k");
    assert_eq!(text_of(&held.answer()), "k");
}

fn ping(client: &Client) -> String {
    let body = r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#;
    client.head("POST /mcp", body.len()) + body
}

/// As Node's `fetch` makes them.
#[test]
fn parallel_connections_that_all_open_before_any_sends_are_served() {
    let mut hosting = limited("connections = 201");
    let mut client = hosting.bare_client();
    let mut connections = Vec::from_iter((0..200).map(|_| Connection::open(&client.address)));
    // Once a later connection is answered, all of them have been accepted.
    assert_works(&mut client);
    for connection in &mut connections {
        connection.write(ping(&client));
    }
    let responses = Vec::from_iter(connections.into_iter().filter_map(Connection::try_response));
    assert_eq!(responses.iter().filter(|r| r.status == 200).count(), 200);
}

/// An attempt under a hard limit of 128 descriptors.
fn short_of_descriptors() -> Hosting {
    let scratch = Scratch::new();
    scratch.attempt("unattended = true\n[servers.s]\ncommand = '$FIXTURE'\ndefault = 'allow'");
    let plain = scratch.command(&[]);
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", r#"ulimit -n 128 && exec "$0" serve"#, BINARY])
        .current_dir(scratch.work())
        .env_clear()
        .envs(plain.get_envs().filter_map(|(k, v)| Some((k, v?))));
    let serve = Serve::start(&mut command);
    Hosting { serve, scratch }
}

#[test]
fn running_out_of_descriptors_is_a_refusal_that_says_so() {
    let mut hosting = short_of_descriptors();
    let mut client = hosting.bare_client();
    assert_works(&mut client);
    let (served, refused): (Vec<_>, Vec<_>) = (0..140)
        .map(|_| {
            let mut connection = Connection::open(&client.address);
            connection.write(ping(&client));
            connection.response()
        })
        .partition(|response| response.status == 200);
    assert!(served.len() > 64 && refused.len() > 12, "{}", served.len());
    for mut response in refused {
        assert_eq!(response.status, 503);
        let answer = response.answer();
        assert_eq!(answer["error"]["code"], -31004);
        assert_contains(text_of(&answer), "out of file descriptors");
    }
    assert_works(&mut client);
    drop(served);
    wait_until("there is room again", || {
        client
            .clone()
            .begin_call("echo", json!({}))
            .response()
            .status
            == 200
    });
}

#[test]
fn callers_without_the_bearer_cannot_use_up_the_descriptors() {
    let mut hosting = short_of_descriptors();
    let mut client = hosting.bare_client();
    let _crowd = Vec::from_iter((0..200).map(|number| {
        let mut connection = Connection::open(&client.address);
        if number % 2 == 0 {
            connection.write("POST /mcp HTTP/1.1\r\nhost: loc");
        }
        connection
    }));
    // More than the crowd has left free.
    let _held = Vec::from_iter((0..70).map(|_| hold(&mut client, "k")));
    assert_works(&mut client);
}

#[test]
fn calls_in_flight() {
    let mut hosting = limited("calls_in_flight = 2");
    let mut client = hosting.client();
    let _first = hold(&mut client, "k");
    let mut second = hold(&mut client, "k");
    let id = client.last_id();
    let refused = client.call("get_item", json!({}));
    assert_contains(text_of(&refused), "calls_in_flight");
    client.notify("notifications/cancelled", json!({"requestId": id}));
    second.answer();
    assert_works(&mut client);
    assert!(hosting.calls("get_item").is_empty());
}

#[test]
fn subscriptions_count_as_buffered_while_they_are_held() {
    let mut hosting =
        limited("request_bytes = 400000\nreply_bytes = 400000\nbuffered_bytes = 1000000");
    let mut client = hosting.client();
    let long = |n: usize| json!({"uri": format!("a://{n}/{}", "x".repeat(100_000))});
    let held = (0..20)
        .take_while(|n| client.request("resources/subscribe", long(*n))["error"].is_null())
        .count();
    assert!((1..10).contains(&held), "{held}");
    assert_contains(
        text_of(&client.request("resources/subscribe", long(held))),
        "buffered_bytes",
    );
    client.send("DELETE /mcp", "").response();
    let mut next = hosting.client();
    wait_until("there is room again", || {
        next.request("resources/subscribe", long(held))["error"].is_null()
    });
}

#[test]
fn one_listener_names_no_more_resources_than_calls_in_flight() {
    let mut hosting = host(&["--era", "modern"], "[limits]\ncalls_in_flight = 2");
    let mut client = hosting.bare_client().modern(json!({}));
    let params = json!({"notifications": {"resourceSubscriptions": ["a://1", "a://2", "a://3"]}});
    let mut response = client.begin("subscriptions/listen", params).response();
    assert!(!response.is_sse());
    assert_contains(text_of(&response.answer()), "calls_in_flight");
}

#[test]
fn sessions() {
    let mut hosting = limited("sessions = 2");
    let (mut first, second) = (hosting.client(), hosting.client());
    let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}});
    let refused = hosting.bare_client().request("initialize", params);
    assert_contains(text_of(&refused), "sessions");
    assert_works(&mut first);
    second.send("DELETE /mcp", "").response();
    assert_works(&mut hosting.client());
}

#[test]
fn buffered_bytes() {
    let mut hosting =
        limited("request_bytes = 400000\nreply_bytes = 400000\nbuffered_bytes = 1000000");
    let mut client = hosting.client();
    let body = raw_call(
        "1",
        "echo",
        &json!({"text": "x".repeat(390_000)}).to_string(),
    );
    let unfinished = [(); 2].map(|()| {
        let mut connection = Connection::open(&client.address);
        connection.write(client.head("POST /mcp", body.len()) + &body[..body.len() - 1]);
        connection
    });
    wait_until("the limit is met", || {
        client.post(&body).text().contains("buffered_bytes")
    });
    assert_works(&mut client);
    drop(unfinished);
    wait_until("there is room again", || {
        client.post(&body).text().len() > 390_000
    });
    // What has been delivered no longer counts.
    for _ in 0..5 {
        assert!(client.post(&body).text().len() > 390_000);
    }
}

#[test]
fn slow_sender_seconds() {
    let mut hosting = limited("slow_sender_seconds = 2");
    let mut client = hosting.bare_client();
    let mut held = hold(&mut client, "k");
    let [mut silent, mut half_head, mut half_body] =
        [(); 3].map(|()| Connection::open(&client.address));
    let ping = ping(&client);
    let used = |mut connection: Connection| {
        connection.write(&ping);
        let response = connection.response();
        assert_eq!(response.status, 200);
        response.into_connection()
    };
    let [idle, mut half_next_head] = [(); 2].map(|()| used(Connection::open(&client.address)));
    half_next_head.write("POST /mcp HTTP/1.1\r\n");
    half_head.write("POST /mcp HTTP/1.1\r\n");
    half_body.write(client.head("POST /mcp", 100) + "{");
    let mut response = half_body.response();
    assert_eq!(response.status, 408);
    assert_contains(&response.text(), "slow_sender_seconds");
    assert!(silent.is_closed() && half_head.is_closed() && half_next_head.is_closed());
    used(idle);
    // A client that is waiting for its answer is not a slow sender.
    release(&mut client, "k");
    assert_eq!(text_of(&held.answer()), "k");
}
