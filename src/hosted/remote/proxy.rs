//! `HTTPS_PROXY` and `NO_PROXY`.
//!
//! Only TLS goes through a proxy, in a CONNECT tunnel, so a proxy never sees a secret.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::dial::{Address, Io};
use crate::secret::Secret;

const HEAD_BYTES: usize = 16 << 10;

#[derive(Debug)]
pub(super) struct Proxy {
    pub address: Address,
    /// `user:password` in base64.
    login: Option<Secret>,
}

impl Proxy {
    /// The proxy to use, if any. As in curl, a variable in lower case comes first.
    pub(super) fn for_server(
        server: &Address,
        env: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, &'static str> {
        let variable = |name: &str| {
            let values = [env(&name.to_ascii_lowercase()), env(name)];
            values
                .into_iter()
                .flatten()
                .find(|value| !value.trim().is_empty())
        };
        let loopback = server.host == "localhost" || server.ip().is_some_and(|ip| ip.is_loopback());
        let exempt = |list: String| {
            list.split([',', ' '])
                .any(|entry| covers(entry.trim(), server))
        };
        if !server.tls || loopback || variable("NO_PROXY").is_some_and(exempt) {
            return Ok(None);
        }
        // The value is not quoted, since it may hold a password.
        let unusable = "HTTPS_PROXY is not of the form http[s]://[user:password@]host:port";
        let parse = |url: String| Self::parse(url.trim()).ok_or(unusable);
        variable("HTTPS_PROXY").map(parse).transpose()
    }

    fn parse(url: &str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let (login, place) = rest
            .rsplit_once('@')
            .map_or((None, rest), |(l, p)| (Some(l), p));
        let login = login.map(|login| {
            let colon = if login.contains(':') { "" } else { ":" };
            Secret::new(BASE64_STANDARD.encode(percent_decode(&format!("{login}{colon}"))))
        });
        let address = Address::of(&format!("{scheme}://{place}").parse().ok()?)?;
        Some(Self { address, login })
    }

    /// Turns a connection to the proxy into one to the server.
    pub(super) async fn tunnel(&self, io: &mut impl Io, server: &Address) -> Result<(), String> {
        let mut request = format!("CONNECT {server} HTTP/1.1\r\nHost: {server}\r\n");
        if let Some(login) = &self.login {
            request.extend(["Proxy-Authorization: Basic ", login.expose(), "\r\n"]);
        }
        request.push_str("\r\n");
        let broken = |error| format!("the proxy broke off ({error})");
        io.write_all(request.as_bytes()).await.map_err(broken)?;
        io.flush().await.map_err(broken)?;

        // Byte by byte, so that nothing of the tunnel is read.
        let mut head = Vec::new();
        while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") && head.len() < HEAD_BYTES {
            head.push(io.read_u8().await.map_err(broken)?);
        }
        let whole = head.starts_with(b"HTTP/1.") && head.len() < HEAD_BYTES;
        let status = head.get(9..12).filter(|_| whole);
        match status.and_then(|digits| str::from_utf8(digits).ok()?.parse::<u16>().ok()) {
            Some(200..=299) => Ok(()),
            Some(407) => Err("the proxy wants another user and password (HTTP 407)".into()),
            Some(status) => Err(format!("the proxy refused the tunnel (HTTP {status})")),
            None => Err("the proxy does not speak HTTP".into()),
        }
    }
}

/// Whether an entry of `NO_PROXY` covers the server: `*`, an address, a network, or a domain with
/// those under it, perhaps with a port.
fn covers(entry: &str, server: &Address) -> bool {
    if let Some((network, bits)) = entry.split_once('/') {
        return match (network.parse(), bits.parse(), server.ip()) {
            (Ok(network), Ok(bits), Some(ip)) => within(ip, network, bits),
            _ => false,
        };
    }
    let host = match entry.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
            if port.parse() != Ok(server.port) {
                return false;
            }
            host
        }
        _ => entry,
    };
    if host == "*" {
        return true;
    }
    if let Some(ip) = server.ip() {
        return host.trim_matches(['[', ']']).parse() == Ok(ip);
    }
    let domain = host
        .trim_start_matches('*')
        .trim_matches('.')
        .to_ascii_lowercase();
    let rest = server.host.trim_end_matches('.').strip_suffix(&domain);
    !domain.is_empty() && rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

fn within(ip: IpAddr, network: IpAddr, bits: u32) -> bool {
    match (ip, network) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= bits,
        (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros() >= bits,
        _ => false,
    }
}

fn percent_decode(text: &str) -> Vec<u8> {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for piece in pieces {
        let digits = piece
            .get(..2)
            .filter(|digits| digits.bytes().all(|b| b.is_ascii_hexdigit()));
        let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
        bytes.push(byte.unwrap_or(b'%'));
        bytes.extend(piece.bytes().skip(if byte.is_some() { 2 } else { 0 }));
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(url: &str, env: &[(&str, &str)]) -> Result<Option<String>, &'static str> {
        let server = Address::of(&url.parse().unwrap()).unwrap();
        let env = |name: &str| {
            env.iter()
                .find(|(key, _)| *key == name)
                .map(|(_, v)| v.to_string())
        };
        Ok(Proxy::for_server(&server, env)?.map(|proxy| proxy.address.to_string()))
    }

    #[test]
    fn no_proxy_takes_the_usual_forms() {
        for (url, list, direct) in [
            ("https://a.example", "", false),
            ("https://a.example", "*", true),
            ("https://a.example", "x, A.Example ,y", true),
            ("https://b.a.example.", "a.example", true),
            ("https://b.a.example", ".a.example", true),
            ("https://b.a.example", "*.a.example", true),
            ("https://ba.example", "a.example,,.", false),
            ("https://a.example", "a.example:443", true),
            ("https://a.example:8443", "a.example:443", false),
            ("https://192.0.2.7", "192.0.2.7", true),
            ("https://192.0.2.7", "2.7", false),
            ("https://192.0.2.7", "192.0.2.0/29", true),
            ("https://192.0.2.8", "192.0.2.0/29,::/0", false),
            ("https://[2001:db8::1]", "2001:db8:0::1", true),
            ("https://[2001:db8::1]", "[2001:db8::1]:443", true),
            ("https://[2001:db8::1]", "2001:db8::/32", true),
            ("https://localhost", "", true),
            ("https://[::1]", "", true),
            ("http://a.example", "", true),
        ] {
            let proxy = chosen(url, &[("HTTPS_PROXY", "proxy:3128"), ("NO_PROXY", list)]);
            assert_eq!(proxy.unwrap().is_none(), direct, "{url} with {list}");
        }
    }

    #[test]
    fn a_proxy_that_cannot_be_used_is_an_error_not_a_direct_connection() {
        let with = |value| {
            chosen(
                "https://a.example",
                &[("https_proxy", value), ("HTTPS_PROXY", "b:1")],
            )
        };
        assert_eq!(with("http://u:p@[::1]:8/"), Ok(Some("[::1]:8".into())));
        assert_eq!(with("https://proxy"), Ok(Some("proxy:443".into())));
        assert_eq!(with(""), Ok(Some("b:1".into())));
        for value in [
            "socks5://proxy:1080",
            "http://",
            "proxy:port",
            "proxy:99999",
            "a b",
        ] {
            assert!(with(value).is_err(), "{value}");
        }
    }

    #[test]
    fn a_login_is_percent_decoded() {
        assert_eq!(
            percent_decode("a%40b:%zz%+1%é%4"),
            "a@b:%zz%+1%é%4".as_bytes()
        );
    }
}
