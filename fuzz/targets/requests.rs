//! Input: a kind, a URL, a line end and a body. What follows the part of a request that was classed
//! must not change its names, and its question must be JSON.

#![no_main]

#[path = "../../src/logins/class/mod.rs"]
mod class;
#[path = "../../src/wire/mod.rs"]
mod wire;

use class::{Api, Request, classify};

const KINDS: [(Api, &str); 4] = [
    (Api::Forge { git: true }, "application/json"),
    (
        Api::Forge { git: true },
        "application/x-git-receive-pack-request",
    ),
    (Api::Npm { base: "" }, "application/json"),
    (
        Api::Aws {
            service: "sts",
            is_s3: false,
        },
        "application/x-www-form-urlencoded",
    ),
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some(end @ 1..) = memchr::memchr(b'\n', input) else {
        return;
    };
    let (api, media_type) = KINDS[usize::from(input[0]) % KINDS.len()];
    let request = hyper::Request::post(&input[1..end]).header("content-type", media_type);
    let Ok((head, ())) = request.body(()).map(hyper::Request::into_parts) else {
        return;
    };
    let names = |body, body_is_whole| {
        let request = Request {
            host: "example.com",
            head: &head,
            overridden: false,
            body,
            body_is_whole,
        };
        let names = classify(api, request).ok()?.names;
        assert!(!names.is_empty());
        for named in &names {
            serde_json::from_str::<serde::de::IgnoredAny>(&named.arguments).unwrap();
        }
        Some(Vec::from_iter(
            names.into_iter().map(|it| (it.name, it.is_read)),
        ))
    };
    let body = &input[end + 1..];
    let whole = names(body, true);
    if let Some(early) = names(&body[..body.len() / 2], false) {
        assert_eq!(Some(early), whole);
    }
});
