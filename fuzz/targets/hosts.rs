//! Input: an entry of `network` or `hosts`, or the rest of a path below `/r/`.

#![no_main]

#[path = "../../src/config/model/hosts.rs"]
mod config;
#[path = "../../src/plan/hosts.rs"]
mod plan;

use config::{HostPattern, NetworkEntry, SecretHost};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let _ = input.parse::<SecretHost>();
    if let Ok(NetworkEntry {
        host: HostPattern::Exact(host),
        ..
    }) = input.parse()
    {
        assert_eq!(host.to_string().parse(), Ok(host));
    }
    let mut path = format!("/r/{input}");
    let target = plan::Target {
        method: "GET",
        host: &"a.test".parse().unwrap(),
        port: 443,
        path: &path,
        overridden: false,
    };
    if target.is_covered_by(&"a.test/r/".parse().unwrap()) {
        for _ in 0..6 {
            assert!(path.split(['/', '\\']).all(|segment| segment != ".."));
            path = percent_encoding::percent_decode_str(&path)
                .decode_utf8_lossy()
                .into();
        }
    }
});
