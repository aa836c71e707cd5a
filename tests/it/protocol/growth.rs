//! A reply that scrubbing would double stays within `limits.buffered_bytes`.

use serde_json::json;

use super::{Hosting, assert_works, host, memory};
use crate::support::Scratch;
use crate::support::upstream::Upstream;

const SECRET: &str = "Zq81Kx7w";
const REPLY_BYTES: usize = 60 << 20;
const BUDGET: usize = 64 << 20;

fn tables() -> String {
    format!("[secrets]\ntoken = {{ value = '{SECRET}' }}\n[limits]\nbuffered_bytes = {BUDGET}")
}

fn assert_refused_within_the_budget(mut hosting: Hosting) {
    let mut client = hosting.client();
    assert_works(&mut client);
    let before = memory(&hosting.serve, "VmHWM");
    let answer = client.call("big", json!({"bytes": REPLY_BYTES, "text": SECRET}));
    assert_eq!(answer["error"]["code"], -31004);
    let grown = (memory(&hosting.serve, "VmHWM") - before) << 10;
    assert!(grown < BUDGET * 3 / 2, "{} MiB", grown >> 20);
    assert_works(&mut client);
}

#[test]
fn from_a_stdio_server() {
    let toml = format!("env = {{ TOKEN = '${{secret:token}}' }}\n{}", tables());
    assert_refused_within_the_budget(host(&[], &toml));
}

fn from_a_remote_server(kind: &'static str, before: &'static str, after: &'static str) {
    let upstream = Upstream::start(move |upstream, request, peer| {
        if request.name() != "big" {
            return upstream.usual(request, peer);
        }
        let reply = request.text("FILLER").to_string();
        let (head, tail) = reply.split_once("FILLER").unwrap();
        let filler = SECRET.repeat(REPLY_BYTES / SECRET.len());
        let body = [before, head, &filler, tail, after].concat();
        peer.reply(200, &format!("content-type: {kind}\r\n"), &body);
    });
    let scratch = Scratch::new();
    scratch.attempt(&format!(
        "[servers.s]\nurl = '{}'\nheaders = {{ X-Token = '${{secret:token}}' }}\n\
         default = 'allow'\n{}",
        upstream.url(),
        tables()
    ));
    let serve = scratch.serve();
    assert_refused_within_the_budget(Hosting { serve, scratch });
}

#[test]
fn from_a_remote_server_as_json() {
    from_a_remote_server("application/json", "", "");
}

#[test]
fn from_a_remote_server_as_an_event() {
    from_a_remote_server("text/event-stream", "data: ", "\n\n");
}
