//! Echoes, ranges and compression, and placeholders of keys whose clients read a part.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::world::{END, KEY, sealed};
use crate::support::assert_contains;

fn body(reply: &str) -> &str {
    reply.split_once("\r\n\r\n").unwrap().1
}

#[test]
fn an_echoed_login_can_be_sent_back_also_after_a_rotation_to_another_length() {
    sealed(|world| {
        let (mut serve, mut prober) = world.serve("['api.test']", "");
        let basic = |password: &str| {
            format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("git:{password}"))
            )
        };
        let own = basic(&prober.env("TOKEN"));
        for value in [KEY, "a-Much-Sh0rter-K3y"] {
            serve.op(json!({"op": "secret", "name": "api", "value": value}));
            let reply = prober.fetch(
                "GET",
                "https://api.test/",
                &format!("Authorization: {own}\r\n"),
            );
            assert_eq!(world.last("authorization"), basic(value));
            assert_eq!(body(&reply), format!("request 1 of 0 bytes: {own}{END}"));
            assert_contains(&reply, &format!("x-echo: {own}\r\n"));
            assert_contains(
                &reply,
                &format!("content-length: {}\r\n", body(&reply).len()),
            );
        }
    });
}

#[test]
fn a_range_is_as_directly_but_gives_no_piece_of_the_key() {
    sealed(|world| {
        let padding = "0123456789".repeat(300);
        let file = format!("{padding}{KEY}{padding}");
        let total = file.len();
        world.script(move |head, stream| {
            let range = &head.header("range").unwrap()["bytes=".len()..];
            let (first, last) = match range.split_once('-').unwrap() {
                ("", count) => (total.saturating_sub(count.parse().unwrap()), total),
                (first, last) => (first.parse().unwrap(), last.parse().unwrap_or(total)),
            };
            let last = last.min(total - 1);
            let part = &file[first..=last];
            let _ = write!(
                stream,
                "HTTP/1.1 206 Partial\r\nContent-Range: bytes {first}-{last}/{total}\r\nContent-Length: {}\r\n\r\n{part}",
                part.len()
            );
        });
        let (_serve, mut prober) = world.serve("['api.test:9443']", "");
        let token = prober.env("TOKEN");
        let bearer = prober.bearer();
        let mut get = |range: &str, more: &str| {
            prober.fetch(
                "GET",
                "https://api.test:9443/",
                &format!("Range: bytes={range}\r\n{more}"),
            )
        };
        for more in ["", &bearer] {
            for (range, span, part) in [
                ("2-4", "2-4", "234"),
                ("6037-", "6037-6039", "789"),
                ("-2", "6038-6039", "89"),
            ] {
                let reply = get(range, more);
                assert_contains(&reply, &format!("content-range: bytes {span}/{total}\r\n"));
                assert_eq!(body(&reply), part);
            }
        }
        assert_contains(&get("6040-", &bearer), "416 Range Not Satisfiable");
        let pieces = (3000..3040).step_by(8);
        let pieces = pieces.map(|at| body(&get(&format!("{at}-{}", at + 7), &bearer)).to_owned());
        assert_eq!(String::from_iter(pieces), token);
    });
}

#[test]
fn without_a_placeholder_a_reply_may_be_compressed() {
    sealed(|world| {
        let (_serve, mut prober) = world.serve("['api.test']", "");
        let reply = prober.fetch("GET", "https://api.test/gzip", "Accept-Encoding: gzip\r\n");
        assert_eq!(world.last("accept-encoding"), "gzip");
        assert_contains(&reply, "content-encoding: gzip");
        assert_contains(&reply, END);
    });
}

#[test]
fn a_placeholder_keeps_the_part_of_a_key_that_is_not_secret() {
    sealed(|world| {
        let payload = BASE64_STANDARD
            .encode(r#"{"iat":1.5,"region_url":"https://de.sentry.test","org":"acme"}"#);
        for (front, secret, back) in [
            ("", "0f1e2d3c4b5a69788796a5b4c3d2e1f0", "-us16"),
            ("", "279a2e9d-83b3-c416-7e2d-f721593e42a0", ":fx"),
            (
                &*format!("sntrys_{payload}_"),
                "NzJkYzA3Nz/yZTRjNGE2N+JlOWM0MjRmYjA2OGI4NDg",
                "",
            ),
        ] {
            let key = format!("{front}{secret}{back}");
            world.scratch.write("key", &key);
            let (_serve, mut prober) = world.serve("['api.test']", "");
            let token = prober.env("TOKEN");
            assert!(token.starts_with(front) && token.ends_with(back), "{token}");
            assert!(
                token.len() == key.len() && !token.contains(&secret[..8]),
                "{token}"
            );
            let bearer = prober.bearer();
            let reply = prober.fetch("GET", "https://api.test/", &bearer);
            assert_eq!(world.last("authorization"), format!("Bearer {key}"));
            assert_contains(body(&reply), &token);
        }
    });
}
