//! `HTTPS_PROXY` and `NO_PROXY`.
//!
//! Only TLS goes through a proxy, in a CONNECT tunnel, so a proxy never sees a secret.
//! hyper-util's `Matcher` knows no ports in `NO_PROXY` and passes over a proxy that it cannot read,
//! and its `Tunnel` keeps the status of a refusal to itself.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::Request;
use hyper::client::conn::http1;
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;

use super::address::Address;
use super::error::DialError;
use super::tls::Stream;
use crate::config::is_loopback;
use crate::secret::Secret;

pub(super) struct Proxy {
    pub address: Address,
    /// The value of `Proxy-Authorization`.
    login: Option<Secret>,
}

impl Proxy {
    /// The proxy to use, if any. As in curl, a variable in lower case comes first.
    pub(super) fn for_server(
        server: &Address,
        env: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>, DialError> {
        let variable = |name: &str| {
            let values = [env(&name.to_ascii_lowercase()), env(name)];
            values
                .into_iter()
                .flatten()
                .find(|value| !value.trim().is_empty())
        };
        let exempt = |list: String| {
            list.split([',', ' '])
                .any(|entry| covers(entry.trim(), server))
        };
        if !server.tls || is_loopback(&server.host) || variable("NO_PROXY").is_some_and(exempt) {
            return Ok(None);
        }
        let parse = |url: String| Self::parse(url.trim()).ok_or(DialError::ProxyUrl);
        variable("HTTPS_PROXY").map(parse).transpose()
    }

    fn parse(url: &str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let (login, place) = rest
            .rsplit_once('@')
            .map_or((None, rest), |(l, p)| (Some(l), p));
        let login = login.map(|login| {
            let colon = if login.contains(':') { "" } else { ":" };
            let login = Vec::from_iter(percent_decode_str(login).chain(colon.bytes()));
            Secret::new(format!("Basic {}", BASE64_STANDARD.encode(login)))
        });
        let address = Address::of(&format!("{scheme}://{place}").parse().ok()?)?;
        Some(Self { address, login })
    }

    /// Turns a connection to the proxy into one to the server.
    pub(super) async fn tunnel(&self, io: Stream, server: &Address) -> Result<Stream, DialError> {
        let mut request = Request::connect(server.to_string()).header(HOST, server.to_string());
        if let Some(login) = &self.login {
            request = request.header(PROXY_AUTHORIZATION, login.expose());
        }
        let request = request.body(String::new());
        let request = request.map_err(|error| DialError::ProxyBroken(error.into()))?;
        let mut http = http1::Builder::new();
        let handshake = http.title_case_headers(true).handshake(TokioIo::new(io));
        let (mut sender, driver) = handshake.await.map_err(broken)?;
        let exchange = async {
            let response = sender.send_request(request).await.map_err(broken)?;
            match response.status().as_u16() {
                200..=299 => hyper::upgrade::on(response).await.map_err(broken),
                407 => Err(DialError::ProxyLogin),
                status => Err(DialError::ProxyRefused(status)),
            }
        };
        let driver = async { driver.with_upgrades().await.map_err(broken) };
        let (tunnel, ()) = tokio::try_join!(exchange, driver)?;
        Ok(Box::new(TokioIo::new(tunnel)))
    }
}

fn broken(error: hyper::Error) -> DialError {
    match error.is_parse() {
        true => DialError::ProxyNotHttp,
        false => DialError::ProxyBroken(error.into()),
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

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(url: &str, env: &[(&str, &str)]) -> Result<Option<String>, DialError> {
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
        assert_eq!(with("http://u:p@[::1]:8/").unwrap(), Some("[::1]:8".into()));
        assert_eq!(with("https://proxy").unwrap(), Some("proxy:443".into()));
        assert_eq!(with("").unwrap(), Some("b:1".into()));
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
}
