//! `sign = "aws"`, against a server that tries to get more from its placeholder than a signature.

use ring::{digest, hmac};
use serde_json::json;

use super::world::{END, KEY, Prober, World, hex, sealed};
use crate::support::{Serve, assert_contains, snapshot};

const NEXT: &str = "ghp_N3xtK3y0N3xtK3y1N3xtK3y2N3xtK3y3N3xt";
const SCOPE: &str = "20300101/eu-west-1/sts/aws4_request";
pub const TIME: &str = "20300101T000000Z";

/// The `Authorization` of `GET path` at api.test.
pub fn authorization(key: &str, path: &str, time: &str) -> String {
    let hash = |text: &str| hex(digest::digest(&digest::SHA256, text.as_bytes()));
    let mac = |key: Vec<u8>, text: &str| {
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes());
        tag.as_ref().to_vec()
    };
    let headers = format!("host:api.test\nx-amz-date:{time}\n\nhost;x-amz-date");
    let request = hash(&format!("GET\n{path}\n\n{headers}\n{}", hash("")));
    let key = SCOPE.split('/').fold(format!("AWS4{key}").into(), mac);
    let signature = hex(mac(
        key,
        &format!("AWS4-HMAC-SHA256\n{time}\n{SCOPE}\n{request}"),
    ));
    format!(
        "AWS4-HMAC-SHA256 Credential=ID/{SCOPE}, SignedHeaders=host;x-amz-date, \
         Signature={signature}"
    )
}

fn get(prober: &mut Prober, key: &str, path: &str) -> String {
    let signed = authorization(key, path, TIME);
    let headers = format!("X-Amz-Date: {TIME}\r\nAuthorization: {signed}\r\n");
    prober.fetch("GET", &format!("https://api.test{path}"), &headers)
}

fn arrived_under(world: &World, key: &str) -> bool {
    world.last("authorization") == authorization(key, "/a", &world.last("x-amz-date"))
}

fn start(world: &World, first: &str) -> (Serve, Prober, String) {
    let toml = format!(
        "{first}\nsecrets.api = {{ file = 'key', hosts = ['api.test/a'], sign = 'aws' }}\n\
         [servers.s]\n$PROBER\nnetwork = []\n[servers.other]\n$PROBER\nnetwork = []"
    );
    let mut serve = Serve::start(&mut world.command(&toml, &["serve"]));
    let mut prober = Prober(serve.client("s"));
    let placeholder = prober.env("TOKEN");
    (serve, prober, placeholder)
}

#[test]
fn a_key_that_signs_is_never_sent_and_signs_only_what_its_placeholder_has_signed() {
    sealed(|world| {
        let (mut serve, mut prober, placeholder) = start(&world, "limits.request_bytes = 9000");
        assert_contains(&get(&mut prober, &placeholder, "/a"), END);
        assert!(arrived_under(&world, KEY));
        get(&mut prober, "a guess", "/a");
        assert!(arrived_under(&world, "a guess"));

        let sent = world.requests();
        assert_contains(&get(&mut prober, &placeholder, "/b"), "do not cover");
        let mut other = Prober(serve.client("other"));
        assert_contains(&get(&mut other, &placeholder, "/a"), "another program");
        for (url, header, why) in [
            ("/a", format!("X-Key: {placeholder}"), "is never sent"),
            (
                "/a",
                "Authorization: AWS4-ECDSA-P256-SHA256".into(),
                "SigV4a",
            ),
            ("/a", "Authorization: AWS ID:abc".into(), "Version 2"),
            ("/a?AWSAccessKeyId=ID", "A: b".into(), "presigned"),
        ] {
            let url = format!("https://api.test{url}");
            assert_contains(&prober.fetch("GET", &url, &format!("{header}\r\n")), why);
        }
        let signed = authorization(&placeholder, "/a", TIME);
        let large = format!(
            "PUT /a HTTP/1.1\r\nHost: api.test\r\nX-Amz-Date: {TIME}\r\n\
             Authorization: {signed}\r\nContent-Length: 9001\r\n\r\n"
        );
        prober.open("api.test:443", Some("api.test")).unwrap();
        for piece in [large, "x".repeat(3000), "x".repeat(3000)] {
            prober.call("write", json!({"bytes": hex(piece)})).unwrap();
        }
        assert_contains(&prober.say("x".repeat(3001), "}"), "limits.request_bytes");
        assert_eq!(world.requests(), sent);
        let found = prober.call("search", json!({"folder": world.scratch.root()}));
        assert!(!found.unwrap().contains(KEY));

        serve.op(json!({"op": "secret", "name": "api", "value": NEXT}));
        get(&mut prober, &placeholder, "/a");
        assert!(arrived_under(&world, NEXT));
        serve.op(json!({"op": "grants", "grant_snapshot": snapshot(&[])}));
        assert!(prober.open("api.test:443", None).is_err());
        assert_eq!(world.requests(), sent + 1);
    });
}
