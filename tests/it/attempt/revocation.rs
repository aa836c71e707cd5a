//! Once a revocation is `applied`, no process of the server is left or started, and nothing unsent
//! is sent.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};

use super::{TOKEN, is_running, reached, snapshot};
use crate::support::http::Response;
use crate::support::upstream::Upstream;
use crate::support::{Client, Scratch, Serve, assert_contains, text_of, wait_until};

const SECOND: &str = "second-made-up-token";

struct Attempt {
    serve: Serve,
    client: Client,
    scratch: Scratch,
}

impl Attempt {
    fn start(scratch: Scratch, transport: &str, config: Value) -> Self {
        let row = json!({"slug": "s", "transport": transport, "credential_reference": "KEY", "config": config});
        scratch.attempt_json(
            &json!({"servers": [row], "secrets": {"KEY": {"value": TOKEN}},
            "granularity": "tool", "grant_snapshot": snapshot(&[("s", json!({"*": "allow"}))])}),
        );
        let mut serve = Serve::start(&mut scratch.command(&["serve", "-c", "valet.json"]));
        let client = serve.client("s");
        Self {
            serve,
            client,
            scratch,
        }
    }

    /// A server that adds its token to the file `starts`, exits while `broken` exists, and reads
    /// nothing unless `go` exists.
    fn stdio() -> Self {
        let scratch = Scratch::new();
        scratch.write("go", "");
        let script = "echo $KEY >> $WORK/starts; \
            exec $FIXTURE --log $WORK/log --exit-while $WORK/broken --hold-start $WORK/go";
        let config = json!({"command": "sh", "args": ["-c", script]});
        Self::start(scratch, "stdio", config)
    }

    fn remote(upstream: &Upstream) -> Self {
        let config = json!({"url": upstream.url()});
        Self::start(Scratch::new(), "streamable_http", config)
    }

    fn starts(&self) -> Vec<String> {
        let starts = fs::read_to_string(self.scratch.path("starts")).unwrap();
        starts.lines().map(str::to_owned).collect()
    }

    #[track_caller]
    fn grant(&mut self, verbs: Value) {
        (self.serve).send(json!({"op": "grants", "grant_snapshot": snapshot(&[("s", verbs)])}));
        let reply = (self.serve).wait("answer to `grants`", |event| event["op"] == "grants");
        assert_eq!(reply["event"], "applied", "{reply}");
    }

    #[track_caller]
    fn revoke(&mut self) {
        self.grant(json!({"*": "deny"}));
        let marker = self.scratch.expand("$WORK/log");
        assert!(!is_running(&marker), "a process is left after `applied`");
    }

    fn begin_rotation(&mut self) {
        (self.serve).send(json!({"op": "secret", "name": "KEY", "value": SECOND}));
    }

    #[track_caller]
    fn end_rotation(&mut self) -> Value {
        (self.serve).wait("answer to `secret`", |event| event["op"] == "secret")
    }

    #[track_caller]
    fn rotate(&mut self) {
        self.begin_rotation();
        assert_eq!(self.end_rotation()["event"], "applied");
    }

    /// Leaves these calls queued for a process that reads no more until the file `listen` exists.
    fn queue<const N: usize>(&mut self, tools: [&str; N]) -> (Response, [Response; N]) {
        let Self { client, .. } = self;
        client.text("deafen", json!({"file": self.scratch.path("listen")}));
        // A response begins once its call is known to be slow, so this one has filled the pipe.
        let filler = client.begin_call("echo", json!({"text": "x".repeat(2_000_000)}));
        let filler = filler.response();
        let calls = tools.map(|tool| client.begin_call(tool, json!({})));
        (filler, calls.map(|call| call.response()))
    }

    /// A new grant starts one process, with the rotated secret, after those `before`.
    #[track_caller]
    fn assert_comes_back(&mut self, before: &[String]) {
        assert!(self.client.tools().is_empty());
        assert_eq!(self.starts(), before, "it was started while revoked");
        self.grant(json!({"*": "allow"}));
        self.client.text("get_item", json!({}));
        assert_eq!(self.starts()[before.len()..], [SECOND]);
    }
}

#[test]
fn it_ends_a_replaced_process_that_has_calls_in_flight() {
    let mut attempt = Attempt::stdio();
    let held = attempt.client.begin_call("hold", json!({}));
    attempt.client.text("held", json!({"count": 1}));
    attempt.rotate();
    attempt.revoke();
    assert_contains(text_of(&held.response().answer()), "may have run");
    attempt.assert_comes_back(&[TOKEN, SECOND].map(String::from));
}

#[test]
fn it_withdraws_the_calls_that_are_queued_for_a_replaced_process() {
    let mut attempt = Attempt::stdio();
    let (_filler, [mut queued]) = attempt.queue(["create_item"]);
    attempt.rotate();
    attempt.revoke();
    attempt.scratch.write("listen", "");
    assert_contains(text_of(&queued.answer()), "did not run");
    attempt.assert_comes_back(&[TOKEN, SECOND].map(String::from));
    assert!(!reached(&attempt.scratch).contains(&"create_item".into()));
}

#[test]
fn a_grant_that_denies_one_tool_withdraws_only_its_queued_call() {
    for rotated in [false, true] {
        let mut attempt = Attempt::stdio();
        let (_filler, mut queued) = attempt.queue(["create_item", "get_item"]);
        if rotated {
            attempt.rotate();
        }
        attempt.grant(json!({"echo": "allow", "get_item": "allow"}));
        attempt.scratch.write("listen", "");
        let [denied, allowed] = queued.each_mut().map(Response::answer);
        assert!(!reached(&attempt.scratch).contains(&"create_item".into()));
        assert_contains(text_of(&denied), "did not run");
        assert_eq!(text_of(&allowed), "get_item");
    }
}

#[test]
fn it_does_not_wait_for_a_slow_rotation_and_ends_both_processes() {
    let mut attempt = Attempt::stdio();
    fs::remove_file(attempt.scratch.path("go")).unwrap();
    attempt.begin_rotation();
    wait_until("the second process runs", || attempt.starts().len() == 2);
    attempt.revoke();
    let rotation = attempt.end_rotation().to_string();
    assert!(!rotation.contains("startup_timeout"), "{rotation}");
    attempt.scratch.write("go", "");
    attempt.assert_comes_back(&[TOKEN, SECOND].map(String::from));
}

#[test]
fn it_ends_a_crash_loop() {
    let mut attempt = Attempt::stdio();
    let broken = attempt.scratch.write("broken", "");
    attempt.client.error("crash", json!({}));
    wait_until("a restart has failed", || attempt.starts().len() >= 3);
    attempt.revoke();
    let starts = attempt.starts();
    fs::remove_file(broken).unwrap();
    attempt.rotate();
    attempt.assert_comes_back(&starts);
}

/// What a remote server has received, but for cancellations, which nothing waits for.
fn received(upstream: &Upstream) -> Vec<String> {
    let requests = upstream.requests();
    let names = requests.iter().map(|request| request.name().to_owned());
    (names.filter(|name| name != "notifications/cancelled")).collect()
}

#[test]
fn it_closes_a_remote_servers_streams_and_its_session() {
    let upstream = Upstream::start(|upstream, request, peer| match request.name() {
        "GET" | "hold" => {
            peer.begin_events();
            peer.wait_for_disconnect();
        }
        _ => upstream.usual(request, peer),
    });
    let mut attempt = Attempt::remote(&upstream);
    let held = attempt.client.begin_call("hold", json!({}));
    let streams = ["GET", "hold"].map(|name| upstream.wait_for(name));
    attempt.rotate();
    attempt.revoke();
    let before = received(&upstream);
    assert_contains(text_of(&held.response().answer()), "may have run");
    for stream in &streams {
        upstream.wait_for_close(stream);
    }
    assert!(attempt.client.tools().is_empty());
    assert_eq!(received(&upstream), before, "sent after `applied`");

    attempt.grant(json!({"*": "allow"}));
    attempt.client.text("echo", json!({}));
    assert_eq!(
        upstream.wait_for("echo").header("authorization"),
        format!("Bearer {SECOND}")
    );
}

#[test]
fn it_ends_a_remote_servers_handshake_and_the_call_that_waits_for_it() {
    let released = Arc::new(AtomicBool::new(false));
    let go = released.clone();
    let upstream = Upstream::start(move |upstream, request, peer| match request.name() {
        // The session has expired, so the call waits for a new one.
        "echo" if request.header("mcp-session-id") == "s1" => peer.reply(404, "", ""),
        "initialize" if upstream.named("initialize").len() == 2 => {
            wait_until("the test goes on", || go.load(Relaxed));
            upstream.usual(request, peer);
        }
        _ => upstream.usual(request, peer),
    });
    let mut attempt = Attempt::remote(&upstream);
    upstream.wait_for("GET");
    let call = attempt.client.begin_call("echo", json!({}));
    wait_until("it is reopened", || upstream.named("initialize").len() == 2);
    attempt.revoke();
    let before = received(&upstream);
    released.store(true, Relaxed);
    assert_contains(text_of(&call.response().answer()), "did not run");
    assert!(attempt.client.tools().is_empty());
    assert_eq!(received(&upstream), before, "sent after `applied`");
}
