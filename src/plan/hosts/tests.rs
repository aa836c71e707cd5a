use std::net::Ipv6Addr;

use percent_encoding::percent_decode_str;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::config::HttpsRequest;

fn rules(network: &[&str], hosts: &[&str]) -> HostRules {
    let network = Vec::from_iter(network.iter().map(|entry| entry.parse().unwrap()));
    let hosts = Vec::from_iter(hosts.iter().map(|entry| entry.parse().unwrap()));
    HostRules::new(&network, hosts.iter())
}

fn covers(entry: &str, method: &str, path: &str) -> bool {
    let (method, host) = (method.parse().unwrap(), "a.test".parse().unwrap());
    let url = path.parse().unwrap();
    HttpsRequest::new(&method, &host, 443, &url, &Default::default())
        .is_covered_by(&entry.parse().unwrap())
}

#[test]
fn an_entry_allows_its_host_and_ports_and_no_other() {
    for (entry, host, port, allowed) in [
        ("a.test", "A.Test.", 80, true),
        ("a.test", "a.test", 443, true),
        ("a.test", "a.test", 22, false),
        ("a.test", "b.a.test", 443, false),
        ("a.test:22", "a.test", 22, true),
        ("a.test:22", "a.test", 443, false),
        ("*.a.test", "c.b.a.test", 443, true),
        ("*.a.test", "a.test", 443, false),
        ("*.a.test", "ba.test", 443, false),
        ("*", "192.0.2.1", 443, true),
        ("*", "localhost", 443, false),
        ("*:5432", "a.test", 5432, true),
        ("*", "a.test", 5432, false),
        ("localhost:5432", "127.0.0.1", 5432, true),
        ("localhost:5432", "127.0.0.2", 5432, false),
        ("10.0.0.1", "[::ffff:10.0.0.1]", 443, true),
        ("[2001:db8::1]:22", "[2001:db8:0::1]", 22, true),
    ] {
        let route = rules(&[entry], &[]).route(&host.parse().unwrap(), port);
        assert_eq!(route.is_some(), allowed, "{entry} for {host}:{port}");
    }
    let route = |port| rules(&[], &["GET a.test/x"]).route(&"a.test".parse().unwrap(), port);
    assert!(route(443).is_some_and(|route| route.has_secret && !route.any_tcp));
    assert_eq!(route(80), None);
}

#[test]
fn only_an_exact_entry_leads_to_an_address_that_is_not_public() {
    let name = "b.a.test".parse().unwrap();
    let route = |entries| rules(entries, &[]).route(&name, 443).unwrap();
    let (wild, exact) = (route(&["*.a.test"]), route(&["*", "b.a.test"]));
    let private = "0.0.0.0 10.1.2.3 100.100.100.200 127.0.0.53 169.254.169.254 172.31.0.1 \
                   192.168.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00:ec2::254 \
                   ff02::1 ::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1::";
    for address in private.split_whitespace().map(|text| text.parse().unwrap()) {
        assert!(!wild.admits(address) && exact.admits(address), "{address}");
        assert!(!rules(&["*"], &[]).knows(&Host::Address(address)));
    }
    // Clash and sing-box give names such addresses. A program cannot dial one by itself.
    let fake = "198.19.0.7".parse().unwrap();
    assert!(wild.admits(fake) && !rules(&["*"], &[]).knows(&Host::Address(fake)));
    for address in [
        "192.0.2.1",
        "172.32.0.1",
        "2001:db8::1",
        "64:ff9b::192.0.2.1",
    ] {
        assert!(wild.admits(address.parse().unwrap()), "{address}");
    }
}

#[test]
fn a_path_is_judged_as_any_api_could_read_it() {
    for path in [
        "/r/acme",
        "/r/acme/",
        "/r/%61cme/x",
        "/r/acme/a%2Fb",
        "/r/acme/main...dev",
        "/r/acme/pkg/...",
        "/r/acme/50%25up",
        "/r/acme/caf%E9",
        "/r/acme/two%0Alines",
        "/r/acme/x?method=GET&next=%2Fy%3F_method%3DPUT",
    ] {
        assert!(covers("GET a.test/r/acme", "GET", path), "{path}");
        assert!(!covers("GET a.test/r/acme", "POST", path));
    }
    let outside = r"/r/acme2 /r/ACME //r/acme /r/acme%2Fx /r/acme/.. /r/acme/%2e%2e/x /r/acme/..%2fx
                    /r/acme/%252e%252e/x /r/acme/..;/x /r/acme/x\..\..\y /r/acme/..%20/x
                    /r/acme/%c0%ae%c0%ae/x /r/acme/.%09./x /r/acme/%u002e%u002e/x *";
    for path in outside.split_whitespace() {
        assert!(!covers("a.test/r/acme", "GET", path), "{path}");
        assert!(covers("a.test", "GET", path) && covers("a.test/", "GET", path));
    }
    assert!(covers("GET a.test", "HEAD", "/") && !covers("HEAD a.test", "GET", "/"));
    assert!(!covers("a.test/r/acme/", "GET", "/r/acme"));
    assert!(covers(
        "a.test/p/acme%2Fapi/",
        "GET",
        "/p/acme%2fapi/issues"
    ));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(13), failure_persistence: None,
        ..ProptestConfig::default()
    })]

    /// The URL Standard's reading is the reference, before and after a decoding.
    #[test]
    fn a_covered_path_stays_under_its_prefix(rest in r"(/|\\|\.|\.\.|%2e|%2F|%5c|%25|2e|;|x|%09){0,8}") {
        let path = format!("/r/acme/{rest}");
        if covers("a.test/r/acme/", "GET", &path) {
            for path in [path.clone(), percent_decode_str(&path).decode_utf8_lossy().into()] {
                let url = url::Url::parse(&format!("https://a.test{path}")).unwrap();
                prop_assert!(url.path().starts_with("/r/acme/"), "{url}");
            }
        }
    }

    #[test]
    fn an_entry_is_refused_or_means_what_a_url_would(text in r"(GET |\*|\.|a|B|0|7|x|:|\[|\]|/|-|@|é){0,9}") {
        let _ = text.parse::<SecretHost>();
        if let Ok(NetworkEntry { host: HostPattern::Exact(host), port }) = text.parse() {
            let url = url::Url::parse(&format!("http://{text}")).unwrap();
            prop_assert_eq!(url.host_str().unwrap().trim_end_matches('.'), host.to_string());
            prop_assert_eq!((url.port(), host.to_string().parse()), (port, Ok(host)));
        }
    }

    #[test]
    fn an_address_is_as_public_inside_ipv6(bits: u32) {
        let address = Ipv4Addr::from_bits(bits);
        let translated = Ipv6Addr::from_bits(0x64_ff9b << 96 | u128::from(bits));
        let public = is_public(address.into());
        prop_assert!(!(public && (address.is_private() || address.is_loopback() || address.is_link_local())));
        prop_assert_eq!([translated, address.to_ipv6_mapped()].map(|it| is_public(it.into())), [public; 2]);
    }
}
