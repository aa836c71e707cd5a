//! Hosts, and the entries of `network` and `hosts` that name them.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

/// A name in lower case and without its final dot, or an address.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Host {
    Name(String),
    Address(IpAddr),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum HostPattern {
    Exact(Host),
    /// `*.example.com`, held as `.example.com`.
    Under(String),
    Any,
}

/// An entry of `network`: `HOST[:PORT]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct NetworkEntry {
    pub host: HostPattern,
    pub port: Option<u16>,
}

/// An entry of a secret's `hosts`: `[METHOD ]HOST[:PORT][/PATH-PREFIX]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct SecretHost {
    pub method: Option<String>,
    pub host: HostPattern,
    pub port: u16,
    /// Empty, or longer than its first `/`.
    pub path: String,
}

/// How a secret signs requests.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(crate) enum Sign {
    /// It is a secret access key of AWS (Signature Version 4).
    Aws,
}

/// All that a program may reach, besides its secrets' hosts.
pub(crate) type Network = Vec<NetworkEntry>;

/// It does not quote the entry, in case a secret was put there.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum HostError {
    #[error("write the host without a scheme, as in api.example.com")]
    Scheme,
    #[error(
        "expected a name in ASCII, an address (IPv6 in brackets), *.domain or *, as in \
         api.example.com"
    )]
    Host,
    #[error("the port must be a number from 1 to 65535")]
    Port,
    #[error("`network` takes no path or range; a path can narrow a secret's `hosts`")]
    PathInNetwork,
    #[error("write one method in capitals and one space, as in GET api.example.com")]
    Method,
    #[error("a path is a plain prefix, with no *, ?, #, space, // or dot segment")]
    Path,
}

impl Host {
    /// `localhost` and 127.0.0.1 are one host: a program's connection does not tell them apart.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self == other || self.is_localhost() && other.is_localhost()
    }

    pub(crate) fn is_localhost(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost",
            Self::Address(address) => *address == Ipv4Addr::LOCALHOST,
        }
    }

    /// As a resolver or a certificate has it: an IPv6 address has no brackets.
    pub(crate) fn bare(&self) -> String {
        match self {
            Self::Name(name) => name.clone(),
            Self::Address(address) => address.to_string(),
        }
    }
}

impl FromStr for Host {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        if let Some(inside) = text.strip_prefix('[').and_then(|t| t.strip_suffix(']')) {
            let address = IpAddr::V6(inside.parse().or(Err(HostError::Host))?);
            return Ok(Self::Address(address.to_canonical()));
        }
        if let Ok(address) = text.parse::<Ipv4Addr>() {
            return Ok(Self::Address(address.into()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && (label.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        // Resolvers read `127.1` and `0x7f000001` as addresses.
        let last = name.rsplit('.').next().unwrap_or_default();
        let is_number = match last.strip_prefix("0x") {
            Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
            None => last.bytes().all(|byte| byte.is_ascii_digit()),
        };
        let is_name = name.len() <= 253 && name.split('.').all(is_label) && !is_number;
        is_name.then_some(Self::Name(name)).ok_or(HostError::Host)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
            _ => f.write_str(&self.bare()),
        }
    }
}

impl HostPattern {
    pub(crate) fn matches(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Exact(exact), _) => exact.is(host),
            (Self::Under(domain), Host::Name(name)) => name.ends_with(domain),
            (Self::Under(_), Host::Address(_)) => false,
            (Self::Any, _) => true,
        }
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(host) => host.fmt(f),
            Self::Under(domain) => write!(f, "*{domain}"),
            Self::Any => f.write_str("*"),
        }
    }
}

impl fmt::Display for SecretHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(method) = &self.method {
            write!(f, "{method} ")?;
        }
        match self.port {
            443 => write!(f, "{}{}", self.host, self.path),
            port => write!(f, "{}:{port}{}", self.host, self.path),
        }
    }
}

impl FromStr for HostPattern {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        match text.strip_prefix("*.").map(str::parse) {
            _ if text == "*" => Ok(Self::Any),
            Some(Ok(Host::Name(domain))) => Ok(Self::Under(format!(".{domain}"))),
            Some(_) => Err(HostError::Host),
            None => text.parse().map(Self::Exact),
        }
    }
}

/// Reads `HOST[:PORT]`, as an entry or a `Host` header has it.
pub(crate) fn host_and_port<H>(text: &str) -> Result<(H, Option<u16>), HostError>
where
    H: FromStr<Err = HostError>,
{
    let Some((host, port)) = text.rsplit_once(':').filter(|_| !text.ends_with(']')) else {
        return Ok((text.parse()?, None));
    };
    let host = host.parse()?;
    match port.parse() {
        Ok(number @ 1..) if !port.starts_with('+') => Ok((host, Some(number))),
        _ => Err(HostError::Port),
    }
}

impl FromStr for NetworkEntry {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        if text.contains("://") {
            return Err(HostError::Scheme);
        }
        if text.contains('/') {
            return Err(HostError::PathInNetwork);
        }
        host_and_port(text).map(|(host, port)| Self { host, port })
    }
}

impl SecretHost {
    /// All that goes to this port.
    pub(crate) fn whole(host: Host, port: u16) -> Self {
        Self {
            method: None,
            host: HostPattern::Exact(host),
            port,
            path: String::new(),
        }
    }
}

impl FromStr for SecretHost {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        if text.contains("://") {
            return Err(HostError::Scheme);
        }
        let (place, path) = text.split_at(text.find('/').unwrap_or(text.len()));
        let is_method =
            |word: &str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_uppercase());
        let (method, place) = match place.split_once(' ') {
            Some((method, place)) if is_method(method) => (Some(method.to_owned()), place),
            Some(_) => return Err(HostError::Method),
            None => (None, place),
        };
        let (host, port) = host_and_port(place)?;
        if path.contains(|c: char| "*?#\\ ".contains(c) || c.is_control())
            || path.contains("//")
            || path.split('/').any(|segment| matches!(segment, "." | ".."))
        {
            return Err(HostError::Path);
        }
        Ok(Self {
            method,
            host,
            port: port.unwrap_or(443),
            path: if path == "/" { "" } else { path }.to_owned(),
        })
    }
}
