//! What works directly works where mcp-valet reads HTTP, or the answer says why not.

use serde_json::json;

use super::world::{END, KEY, sealed};
use crate::support::assert_contains;

const HOSTS: &str = "['api.test', 'api.test:9443']";
const NETWORK: &str = "network = ['api.test:8080', 'api.test:9080']";

#[test]
fn loosely_written_requests_arrive() {
    sealed(|world| {
        let (_serve, mut prober) = world.serve(HOSTS, NETWORK);
        let many = String::from_iter((0..120).map(|n| format!("X-{n}: {n}\r\n")));
        for place in ["https://api.test", "http://api.test:8080"] {
            let url = format!("{place}/a<b>?q=stars:>5+\"x\"&y={{é}}");
            let headers = format!("X-Folded: one\r\n  two\r\n{many}");
            assert_contains(&prober.fetch("GET", &url, &headers), END);
            let line = "GET /a%3Cb%3E?q=stars:%3E5+%22x%22&y={%C3%A9} HTTP/1.1";
            assert_eq!(world.last_line(), line);
            assert_eq!(
                [world.last("x-folded"), world.last("x-119")],
                ["one two", "119"]
            );

            prober.send("GET", &format!("{place}/"), "", "");
            prober.call("finish", json!({})).unwrap();
            assert_contains(&prober.say("", END), END);

            let twice = "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n";
            let reply = prober.fetch("PUT", &format!("{place}/"), twice);
            assert_contains(&reply, "400 Bad Request");
            assert_contains(&reply, "one Content-Length");
        }
        assert_eq!(world.requests(), 4);
    });
}

#[test]
fn requests_sent_ahead_are_answered_in_order_also_after_a_refusal() {
    sealed(|world| {
        let (_serve, mut prober) = world.serve("['GET api.test']", "");
        let bearer = prober.bearer();
        let request = |method: &str, body: &str| {
            let length = body.len();
            format!(
                "{method} / HTTP/1.1\r\nHost: api.test\r\n{bearer}Content-Length: {length}\r\n\r\n{body}"
            )
        };
        prober.open("api.test:443", Some("api.test")).unwrap();
        let hidden = request("GET", "");
        let all = [
            request("POST", &hidden),
            request("GET", "ab"),
            request("HEAD", ""),
        ];
        let replies = prober.say(all.concat(), END);
        assert!(replies.starts_with("HTTP/1.1 403"), "{replies}");
        assert_contains(&replies, "request 1 of 2 bytes");
        assert_contains(&prober.say("", "\r\n\r\n"), "200 OK");
        assert_eq!(
            (world.requests(), world.last_line()),
            (2, "HEAD / HTTP/1.1".into())
        );
        assert_contains(&world.last("authorization"), KEY);
    });
}

#[test]
fn loosely_written_replies_arrive_and_others_are_explained() {
    sealed(|world| {
        world.script(|head, stream| {
            let many = |count| String::from_iter((0..count).map(|n| format!("X-{n}: {n}\r\n")));
            let headers = match head.line.split(' ').nth(1).unwrap() {
                "/many" => many(120),
                "/folded" => "X-Folded: one\r\n two\r\n".into(),
                "/endless" => many(1001),
                "/long" => format!("X: {}\r\n", "x".repeat(300 << 10)),
                _ => "no colon\r\n".into(),
            };
            let _ = write!(
                stream,
                "HTTP/1.1 200 OK\r\n{headers}Content-Length: 5\r\n\r\n{END}"
            );
        });
        let (_serve, mut prober) = world.serve(HOSTS, NETWORK);
        for place in ["https://api.test:9443", "http://api.test:9080"] {
            for (path, part) in [
                ("many", "x-119: 119"),
                ("folded", "x-folded: one two"),
                ("endless", "over 1000 headers"),
                ("long", "256 KiB"),
                ("bad", "is not HTTP/1.1"),
            ] {
                assert_contains(&prober.fetch("GET", &format!("{place}/{path}"), ""), part);
            }
        }
    });
}

#[test]
fn a_reply_that_ends_by_closing_is_whole_and_one_that_breaks_off_shows_it() {
    sealed(|world| {
        world.script(|head, stream| {
            let _ = stream.write_all(match head.line.contains("/whole") {
                // The key starts with this last letter.
                true => &b"HTTP/1.0 200 OK\r\n\r\nstatus: running"[..],
                false => b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nstatus\r\n",
            });
        });
        let (_serve, mut prober) = world.serve(HOSTS, "");
        let bearer = prober.bearer();
        let reply = prober.fetch("GET", "https://api.test:9443/whole", &bearer);
        assert!(reply.ends_with("g\r\n0\r\n\r\n"), "{reply}");
        prober.open("api.test:9443", Some("api.test")).unwrap();
        let reply = prober.say("GET /whole HTTP/1.0\r\nHost: api.test:9443\r\n\r\n", END);
        assert!(reply.ends_with("\r\n\r\nstatus: running"), "{reply}");
        let reply = prober.fetch("GET", "https://api.test:9443/cut", &bearer);
        assert!(
            reply.contains("chunked") && !reply.ends_with("0\r\n\r\n"),
            "{reply}"
        );
    });
}
