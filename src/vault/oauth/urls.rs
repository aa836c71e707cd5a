//! Which addresses OAuth may use, and where its metadata is.

use std::net::IpAddr;

use url::{Host, Url};

use super::error::{Error, Unsafe};

/// How far from this machine a host is.
#[derive(PartialEq, PartialOrd)]
enum Reach {
    Loopback,
    Private,
    /// Also any name: only TLS is spoken to it, and a private host has no certificate for it.
    Public,
}

fn reach(url: &Url) -> Reach {
    let ip = match url.host() {
        Some(Host::Ipv4(ip)) => IpAddr::from(ip),
        Some(Host::Ipv6(ip)) => ip.to_canonical(),
        Some(Host::Domain("localhost" | "localhost.")) => return Reach::Loopback,
        _ => return Reach::Public,
    };
    match ip {
        _ if ip.is_loopback() || ip.is_unspecified() => Reach::Loopback,
        IpAddr::V4(ip) if ip.is_private() || ip.is_link_local() => Reach::Private,
        IpAddr::V6(ip) if ip.is_unique_local() || ip.is_unicast_link_local() => Reach::Private,
        _ => Reach::Public,
    }
}

/// An address that `server` named. It gets credentials or goes to a browser, so it is https, and
/// no nearer to us than the server is. Plain http stays on loopback or on the server's own host.
pub(super) fn checked(text: &str, server: &Url) -> Result<Url, Error> {
    let refuse = |why| Error::Unsafe(text.into(), why);
    let url = Url::parse(text).map_err(|_| refuse(Unsafe::NotHttps))?;
    let plain_is_fine =
        reach(&url) == Reach::Loopback || server.scheme() == "http" && url.host() == server.host();
    let secure = url.scheme() == "https" || url.scheme() == "http" && plain_is_fine;
    if !secure || !url.username().is_empty() || url.password().is_some() {
        Err(refuse(Unsafe::NotHttps))
    } else if reach(&url) < reach(server) {
        Err(refuse(Unsafe::Private))
    } else {
        Ok(url)
    }
}

fn path(url: &Url) -> &str {
    url.path().trim_end_matches('/')
}

pub(super) fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

/// Without the query, which may hold a secret.
pub(super) fn canonical(url: &Url) -> String {
    origin(url) + if url.path() == "/" { "" } else { url.path() }
}

/// Whether a token for `resource` is meant for `server`.
pub(super) fn covers(resource: &str, server: &Url) -> bool {
    Url::parse(resource).is_ok_and(|resource| {
        let below = path(server).strip_prefix(path(&resource));
        resource.origin() == server.origin()
            && below.is_some_and(|below| below.is_empty() || below.starts_with('/'))
    })
}

/// `https://host` and `https://host/` have the same well-known address, and servers mix them up.
pub(super) fn same_issuer(one: &str, other: &str) -> bool {
    let with_slash = |short: &str, long: &str| {
        long.strip_suffix('/') == Some(short) && short.matches('/').count() == 2
    };
    one == other || with_slash(one, other) || with_slash(other, one)
}

/// Whether a redirect's `iss` names this issuer. Entra's metadata for all tenants has `{tenantid}`
/// where a redirect has the tenant.
pub(super) fn is_sender(issuer: &str, iss: &str) -> bool {
    let Some((before, after)) = issuer.split_once("/{tenantid}/") else {
        return iss == issuer;
    };
    let rest = iss
        .strip_prefix(before)
        .and_then(|rest| rest.strip_prefix('/'));
    rest.and_then(|rest| rest.split_once('/'))
        .is_some_and(|(_, rest)| rest == after)
}

/// In the order in which they must be tried.
pub(super) fn of_resource_metadata(server: &Url) -> Vec<String> {
    let root = origin(server) + "/.well-known/oauth-protected-resource";
    let mut all = vec![root.clone() + path(server), root];
    all.dedup();
    all
}

/// In the order in which they must be tried.
pub(super) fn of_issuer_metadata(issuer: &Url) -> Vec<String> {
    let (origin, path) = (origin(issuer), path(issuer));
    let mut all = vec![
        format!("{origin}/.well-known/oauth-authorization-server{path}"),
        format!("{origin}/.well-known/openid-configuration{path}"),
        format!("{origin}{path}/.well-known/openid-configuration"),
    ];
    all.dedup();
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_cannot_point_at_a_plain_or_a_nearer_address() {
        use Unsafe::*;
        let (public, local) = ("https://mcp.example/mcp", "http://127.0.0.1:1/mcp");
        for (server, named, expected) in [
            (public, "https://auth.example/x", None),
            (public, "http://mcp.example/x", Some(NotHttps)),
            (public, "https://user@auth.example/", Some(NotHttps)),
            (public, "javascript:alert(1)", Some(NotHttps)),
            (public, "file:///etc/passwd", Some(NotHttps)),
            (public, "--flag", Some(NotHttps)),
            (public, "http://localhost:1/", Some(Private)),
            (public, "https://0x7f.1/", Some(Private)),
            (public, "https://[::ffff:10.0.0.1]/", Some(Private)),
            (public, "https://169.254.0.1/", Some(Private)),
            (public, "https://[fd00::1]/", Some(Private)),
            (local, "http://localhost:2/", None),
            (local, "https://auth.example/", None),
            (local, "http://10.0.0.1/", Some(NotHttps)),
            ("https://10.0.0.1/", "https://10.0.0.2/", None),
            ("http://inner/mcp", "http://inner:8080/", None),
            ("http://inner/mcp", "http://other/", Some(NotHttps)),
        ] {
            let why = match checked(named, &server.parse().unwrap()) {
                Err(Error::Unsafe(_, why)) => Some(why),
                _ => None,
            };
            assert_eq!(why, expected, "{named} from {server}");
        }
    }

    #[test]
    fn a_resource_covers_what_is_below_it_in_its_origin() {
        let server = "https://h.example/a/mcp?q=1".parse().unwrap();
        for resource in [
            "https://H.example",
            "https://h.example:443/a/",
            "https://h.example/a/mcp/",
        ] {
            assert!(covers(resource, &server), "{resource}");
        }
        for resource in [
            "https://h.example/a/m",
            "https://h.example:1/",
            "http://h.example/",
            "a",
        ] {
            assert!(!covers(resource, &server), "{resource}");
        }
    }

    #[test]
    fn issuers_may_differ_only_in_the_slash_of_an_empty_path() {
        assert!(same_issuer("https://h", "https://h/"));
        assert!(!same_issuer("https://h/t", "https://h/t/"));
        assert!(!same_issuer("https://h", "https://H"));
    }
}
