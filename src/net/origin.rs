//! Where a server may send a request that carries its credentials.

use hyper::Uri;
use url::Url;

/// `reference` as seen from `base`, if it has the same origin or only turns to HTTPS on the usual
/// ports.
pub(crate) fn within_origin(base: &Uri, reference: &str) -> Option<Uri> {
    let base = Url::parse(&base.to_string()).ok()?;
    let next = base.join(reference).ok()?;
    let upgrades = (base.scheme(), next.scheme()) == ("http", "https");
    let stays = (next.scheme() == base.scheme() || upgrades && base.port().is_none())
        && (next.host(), next.port()) == (base.host(), base.port())
        && (next.username(), next.password()) == ("", None);
    stays.then(|| next.as_str().parse().ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_scheme_host_and_port_will_do() {
        let next =
            |base: &str, to| within_origin(&base.parse().unwrap(), to).map(|u| u.to_string());
        let base = "https://a.example/x/mcp?k=1";
        for (to, whole) in [
            ("/mcp/", "https://a.example/mcp/"),
            ("post?s=2#f", "https://a.example/x/post?s=2"),
            ("https://A.example:443/b c", "https://a.example/b%20c"),
        ] {
            assert_eq!(next(base, to).unwrap(), whole);
        }
        for to in [
            "//b.example/",
            "\\\\b.example/",
            "http://a.example/",
            "https://a.example:8443/",
            "https://x.a.example/",
            "https://a.example@b.example/",
            "https://me@a.example/",
            "blob:https://a.example/",
        ] {
            assert_eq!(next(base, to), None, "{to}");
        }
        assert!(next("http://a.example/", "https://a.example/").is_some());
        assert!(next("http://a.example:81/", "https://a.example:81/").is_none());
    }
}
