//! Which requests get the value, and what comes back.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::world::{END, KEY, Prober, hex, sealed};
use crate::support::assert_contains;

fn get(path: &str, headers: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: api.test\r\n{headers}\r\n")
}

#[test]
fn the_value_goes_into_headers_and_no_echo_comes_back() {
    sealed(|world| {
        let hosts = "['api.test', 'localhost:8443', '127.0.0.2:8443']";
        let (_serve, mut prober) = world.serve(hosts, "network = []");
        let (token, bearer) = (prober.env("TOKEN"), prober.bearer());
        assert!(token.starts_with("ghp_") && token.len() == KEY.len() && token != KEY);
        for place in [
            "api.test",
            "localhost:8443",
            "127.0.0.1:8443",
            "127.0.0.2:8443",
        ] {
            let more = format!("{bearer}X-Api-Key: {token},{token}\r\nAccept-Encoding: br\r\n");
            let reply = prober.fetch("GET", &format!("https://{place}/"), &more);
            assert_eq!(world.last("authorization"), format!("Bearer {KEY}"));
            assert_eq!(world.last("x-api-key"), format!("{KEY},{KEY}"));
            assert_eq!(world.last("accept-encoding"), "identity");
            assert_contains(&reply, &format!("x-echo: Bearer {token}"));
            assert!(reply.ends_with(&format!("{token}{END}")), "{reply}");
            assert!(!reply.to_lowercase().contains("r3alk3y"), "{reply}");
        }
        let basic = |password: &str| BASE64_STANDARD.encode(format!("git:{password}"));
        let header = format!("Authorization: Basic {}\r\n", basic(&token));
        let reply = prober.fetch("GET", "https://api.test/redirect", &header);
        assert_eq!(world.last("authorization"), format!("Basic {}", basic(KEY)));
        assert!(!reply.contains(&basic(KEY)[12..24]), "{reply}");

        let reply = prober.fetch("GET", "https://api.test/gzip", &bearer);
        assert_contains(&reply, "502 Bad Gateway");
        assert_contains(&reply, "cannot be scrubbed");
    });
}

#[test]
fn a_placeholder_that_its_entry_does_not_cover_gets_a_403_that_says_so() {
    sealed(|world| {
        let hosts = "['GET api.test/repos/acme/']";
        let (serve, mut prober) = world.serve(
            hosts,
            "network = ['api.test', 'docs.test', 'docs.test:8080']",
        );
        let (token, bearer) = (prober.env("TOKEN"), prober.bearer());
        let (agent, other) = (
            format!("User-Agent: {token}\r\n"),
            format!("{bearer}X-HTTP-Method-Override: DELETE\r\n"),
        );
        let in_url = format!("https://api.test/repos/acme/?key={token}");
        for (method, url, headers, why) in [
            (
                "POST",
                "https://api.test/repos/acme/x",
                &bearer,
                "POST api.test/repos/acme/x",
            ),
            (
                "GET",
                "https://api.test/repos/acme-x/",
                &bearer,
                "do not cover",
            ),
            (
                "GET",
                "https://api.test/repos/acme/../x",
                &bearer,
                "do not cover",
            ),
            (
                "GET",
                "https://api.test/repos/acme/%2e%2E%2fx",
                &bearer,
                "do not cover",
            ),
            (
                "GET",
                "https://api.test/repos/acme/x?_method=PUT",
                &bearer,
                "do not cover",
            ),
            (
                "GET",
                "https://api.test/repos/acme/x",
                &other,
                "do not cover",
            ),
            (
                "GET",
                "https://api.test/repos/acme/x",
                &agent,
                "logged or echoed",
            ),
            ("GET", &in_url, &String::new(), "in the URL"),
            (
                "GET",
                "http://api.test/repos/acme/x",
                &bearer,
                "only over HTTPS",
            ),
            ("GET", "http://docs.test:8080/", &bearer, "only over HTTPS"),
        ] {
            let reply = prober.fetch(method, url, headers);
            assert_contains(&reply, "403 Forbidden");
            assert_contains(&reply, why);
        }
        for query in [
            "a=1;_METHOD=x",
            ".method=PUT",
            "method=delete",
            "%24httpMethod=POST",
        ] {
            let url = format!("https://api.test/repos/acme/x?{query}");
            assert_contains(&prober.fetch("GET", &url, &bearer), "do not cover");
        }
        for rest in ["x?_method=PUT", "%2e%2e/x"] {
            let url = format!("https://api.test/repos/acme/{rest}");
            assert_contains(
                &prober.fetch("GET", &url, &bearer),
                r#"hosts = [\"api.test\"]"#,
            );
        }
        assert_eq!(world.requests(), 0);
        serve.wait_for_stderr("hosts = [\"POST api.test/repos/acme/x\"]");

        prober.fetch(
            "GET",
            "https://api.test/repos/%61cme/x?a=../b&method=card",
            &bearer,
        );
        assert_contains(&world.last("authorization"), KEY);
        assert_contains(&prober.fetch("POST", "https://api.test/other", ""), "200");
        // Toward a host without a secret TLS is not opened: the mock's own authority is seen.
        let direct = json!({"to": "docs.test:443", "tls": "docs.test", "trust": world.scratch.path("ca.pem")});
        prober.call("open", direct).unwrap();
        prober.fetch("GET", "https://docs.test/", &bearer);
        assert_eq!(world.last("authorization"), format!("Bearer {token}"));
    });
}

#[test]
fn connections_are_kept_and_bodies_pass_unchanged() {
    sealed(|world| {
        let (_serve, mut prober) = world.serve("['api.test']", "");
        let (token, bearer) = (prober.env("TOKEN"), prober.bearer());
        prober.open("api.test:443", Some("api.test")).unwrap();
        assert_contains(&prober.say(get("/", &bearer), END), "request 1 of 0 bytes");
        let (piece, times) = (token.repeat(1024), 400);
        let size = piece.len() * times;
        let head = format!(
            "PUT / HTTP/1.1\r\nHost: api.test\r\n{bearer}Expect: 100-continue\r\nContent-Length: {size}\r\n\r\n"
        );
        assert_contains(&prober.say(head, "\r\n\r\n"), "100 Continue");
        prober
            .call("write", json!({"bytes": hex(piece), "times": times}))
            .unwrap();
        assert_contains(&prober.say("", END), &format!("request 2 of {size} bytes"));
        let long = format!("X-Long: {}\r\n", "x".repeat(200 << 10));
        assert_contains(&prober.say(get("/", &long), END), "limits.header_bytes");
        assert_eq!(world.requests(), 2);
    });
}

#[test]
fn events_and_websocket_messages_arrive_as_they_come_and_scrubbed() {
    sealed(|world| {
        let (mut serve, mut prober) = world.serve("['api.test']", "[servers.t]\n$PROBER");
        let bearer = prober.bearer();
        prober.open("api.test:443", Some("api.test")).unwrap();
        let mut stream = prober.say(
            get("/events", &format!("{bearer}TE: trailers\r\n")),
            "g\n\n",
        );
        Prober(serve.client("t")).fetch("GET", "https://api.test/seen", "");
        stream += &prober.say("", "0\r\n\r\n");
        // A random placeholder's end may look like the start of a secret, and then comes in the next chunk.
        let chunks = stream.split_once("\r\n\r\n").unwrap().1.split("\r\n");
        let body = String::from_iter(chunks.skip(1).step_by(2));
        assert!(!body.contains("R3al"), "{stream}");
        assert!(
            body.contains(&prober.env("TOKEN")) && body.contains(END),
            "{stream}"
        );
        assert!(!stream.contains("R3al"), "{stream}");

        let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Extensions: permessage-deflate\r\n";
        let reply = prober.say(get("/socket", &format!("{bearer}{upgrade}")), "!g");
        assert_contains(&reply, "101 Switching");
        assert_contains(&reply, "\r\n\r\n\u{81}\u{31}Bearer [redacted:api]***");
        assert_eq!(world.last("sec-websocket-extensions"), "");
        assert_eq!(prober.say(b"\x81\x82\0\0\0\0hi", "hi"), "\u{81}\u{2}hi");
    });
}

#[test]
fn a_program_that_cannot_use_our_certificate_is_explained() {
    sealed(|world| {
        let (serve, mut prober) = world.serve("['api.test', 'docs.test']", "");
        let own_roots =
            json!({"to": "api.test:443", "tls": "api.test", "trust": world.scratch.path("ca.pem")});
        prober.call("open", own_roots).unwrap_err();
        serve.wait_for_stderr("the server s rejected mcp-valet's certificate for api.test:443");
        prober
            .call(
                "open",
                json!({"to": "docs.test:443", "tls": "docs.test", "alpn": "h2"}),
            )
            .unwrap_err();
        serve.wait_for_stderr("does not offer HTTP/1.1 to docs.test:443");
    });
}
