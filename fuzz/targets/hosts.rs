//! Input: an entry of `network` or `hosts`, or the rest of a path below `/r/`.

#![no_main]

#[path = "../../src/config/model/hosts.rs"]
mod hosts;
#[path = "../../src/config/model/target.rs"]
mod target;

use hosts::{HostPattern, NetworkEntry, SecretHost};

libfuzzer_sys::fuzz_target!(|input: &str| {
    let _ = input.parse::<SecretHost>();
    if let Ok(NetworkEntry {
        host: HostPattern::Exact(host),
        ..
    }) = input.parse()
    {
        assert_eq!(host.to_string().parse(), Ok(host));
    }
    let Ok(url) = format!("https://a.test/r/{input}").parse::<hyper::Uri>() else {
        return;
    };
    if target::covers_url(&["a.test/r/".parse().unwrap()], &url) {
        let mut path = url.path().to_owned();
        for _ in 0..6 {
            assert!(path.split(['/', '\\']).all(|segment| segment != ".."));
            path = percent_encoding::percent_decode_str(&path)
                .decode_utf8_lossy()
                .into();
        }
    }
});
