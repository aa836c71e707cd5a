//! Where a URL leads.

use std::fmt;
use std::net::IpAddr;

use hyper::Uri;

#[derive(Debug, Clone)]
pub(crate) struct Address {
    /// In lower case, and without the brackets of an IPv6 address.
    pub host: String,
    pub port: u16,
    pub tls: bool,
}

impl Address {
    pub(crate) fn of(url: &Uri) -> Option<Self> {
        let (tls, usual_port) = match url.scheme_str()? {
            "https" => (true, 443),
            "http" => (false, 80),
            _ => return None,
        };
        let host = url.host().filter(|host| !host.is_empty())?;
        // `Uri::port` would take a port that is not a number for none at all.
        let host_and_port = url.authority()?.as_str().rsplit('@').next()?;
        let port = match host_and_port.strip_prefix(host)? {
            "" | ":" => usual_port,
            port => port.strip_prefix(':')?.parse().ok()?,
        };
        let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
        Some(Self { host, port, tls })
    }

    pub(super) fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ip() {
            Some(IpAddr::V6(_)) => write!(f, "[{}]:{}", self.host, self.port),
            _ => write!(f, "{}:{}", self.host, self.port),
        }
    }
}
