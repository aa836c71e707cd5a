//! The relay's limits, each with a refusal that names it.

use std::io::{copy, sink};
use std::sync::mpsc::channel;

use serde_json::json;

use super::world::{END, Prober, sealed};
use crate::support::{PATIENCE, assert_contains};

#[test]
fn connections_are_limited() {
    sealed(|world| {
        let (serve, mut prober) = world.serve("['api.test']", "[limits]\nconnections = 8");
        let kept = json!({"to": "api.test:443", "tls": "api.test", "keep": true});
        for _ in 0..8 {
            prober.call("open", kept.clone()).unwrap();
        }
        prober.open("api.test:443", Some("api.test")).unwrap_err();
        serve.wait_for_stderr("limits.connections");
    });
}

#[test]
fn connections_to_a_host_that_hangs_are_freed_when_the_program_gives_up() {
    sealed(|world| {
        let (arrived, arrivals) = channel();
        world.script(move |_, _| {
            arrived.send(()).unwrap();
            std::thread::sleep(PATIENCE);
        });
        let keys = "network = ['docs.test:9443', 'api.test:9080']\n[limits]\nconnections = 8";
        let (_serve, mut prober) = world.serve("['api.test', 'api.test:9443']", keys);
        // It is read in TLS, passed on unread, and read without TLS.
        for place in [
            "https://api.test:9443",
            "https://docs.test:9443",
            "http://api.test:9080",
        ] {
            for _ in 0..12 {
                prober.send("GET", &format!("{place}/"), "", "");
                arrivals.recv_timeout(PATIENCE).unwrap();
            }
            assert_contains(&prober.fetch("GET", "https://api.test/", ""), END);
        }
    });
}

#[test]
fn a_slow_sender_and_a_large_head_are_refused_by_name() {
    sealed(|world| {
        let limits = "[limits]\nslow_sender_seconds = 1\nheader_bytes = 9000";
        let (serve, mut prober) = world.serve("['api.test']", limits);
        let start = "PUT / HTTP/1.1\r\nHost: api.test\r\n";
        let of_size =
            |size: usize| format!("{start}X: {}\r\n\r\n", "x".repeat(size - start.len() - 7));
        for (request, status, why) in [
            (of_size(9000), "200", END),
            (of_size(9001), "431", "limits.header_bytes"),
            (start.into(), "408", "limits.slow_sender_seconds"),
            (
                format!("{start}Content-Length: 9\r\n\r\nhalf"),
                "408",
                "limits.slow_sender_seconds",
            ),
        ] {
            prober.open("api.test:443", Some("api.test")).unwrap();
            let reply = prober.say(request, why);
            assert!(reply.starts_with(&format!("HTTP/1.1 {status}")), "{reply}");
            assert_contains(&reply, why);
        }
        prober.open("silent.test:443", None).unwrap();
        serve.wait_for_stderr("silent.test:443: the program kept us waiting for 1 s");
    });
}

#[test]
fn unread_websocket_messages_stay_within_the_budget() {
    sealed(|world| {
        world.script(|_, stream| {
            let head =
                "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
            // A message of 12 MiB begins.
            let frame = [&[0x82, 127][..], &(12u64 << 20).to_be_bytes(), b"x"].concat();
            let _ = stream.write_all(&[head.as_bytes(), &frame].concat());
            let _ = copy(stream, &mut sink());
        });
        let keys = "[servers.t]\n$PROBER\n[limits]\nbuffered_bytes = 20_000_000\nreply_bytes = 1_000_000\nrequest_bytes = 1_000_000";
        let (mut serve, first) = world.serve("['api.test:9443']", keys);
        let mut probers = [first, Prober(serve.client("t"))];
        for prober in &mut probers {
            let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
            prober.send("GET", "https://api.test:9443/", upgrade, "");
            assert_contains(&prober.say("", "\r\n\r\n"), "101 Switching");
        }
        serve.wait_for_stderr("did not fit into the 20000000 bytes");
    });
}

#[test]
#[ignore = "slow; `.ci/run` runs it with the other soak tests"]
fn soak_names_are_limited_and_those_already_known_still_work() {
    sealed(|world| {
        let (serve, mut prober) = world.serve("['api.test']", "");
        let lookups = json!({"domain": "wild.test", "times": 60_001});
        assert_eq!(prober.call("lookup", lookups).unwrap(), "59999");
        serve.wait_for_stderr("has looked up 60000 names, and gets no more");
        assert_contains(&prober.fetch("GET", "https://api.test/", ""), END);
    });
}
