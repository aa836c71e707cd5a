//! Why a connection or a request was refused, with what would allow it.

use crate::config::Host;
use crate::plan::WEB_PORTS;

#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum Refusal {
    #[error("it is not in `network`; to allow it, add it there: network = [\"{0}\"]")]
    NotListed(String),
    #[error("it is not a host's name")]
    NotAName,
    #[error(
        "a wildcard does not lead to a loopback, link-local or private address; to allow it, name \
         it: network = [\"{0}\"]"
    )]
    NotPublic(String),
    #[error("it speaks neither HTTP nor TLS; to allow any TCP, add the port: network = [\"{0}\"]")]
    NotWeb(String),
    #[error("TLS's server name is not the host that was dialled")]
    ServerName,
    #[error("the Host header is not the host that was dialled")]
    HostHeader,
    #[error("a CONNECT request could lead to any host")]
    Connect,
    #[error("the placeholder of the secret {0:?} works only over HTTPS")]
    PlainHttp(String),
    #[error("the secret {0:?} cannot be used until the runner renews its lease (lease_seconds)")]
    LeaseEnded(String),
    #[error(
        "the placeholder of the secret {0:?} was given to another program, and works only there"
    )]
    Foreign(String),
    #[error("the placeholder of the secret {0:?} is in the URL, and works only in a header")]
    InUrl(String),
    #[error("the placeholder of the secret {0:?} is in {1}, a header that is logged or echoed")]
    InEchoedHeader(String, String),
    #[error(
        "the `hosts` of the secret {secret:?} do not cover this request, so its placeholder is \
         refused; to allow it, add: hosts = [{entry:?}]"
    )]
    NotCovered { secret: String, entry: String },
    #[error("the value of the secret {0:?} has a character that no header can hold")]
    NotForAHeader(String),
}

impl Refusal {
    pub(super) fn secret(&self) -> Option<&str> {
        match self {
            Self::PlainHttp(secret)
            | Self::Foreign(secret)
            | Self::LeaseEnded(secret)
            | Self::InUrl(secret)
            | Self::InEchoedHeader(secret, _)
            | Self::NotCovered { secret, .. }
            | Self::NotForAHeader(secret) => Some(secret),
            _ => None,
        }
    }
}

/// What a program has dialled.
#[derive(Debug, Clone)]
pub(super) struct Destination {
    pub host: Host,
    pub port: u16,
}

impl Destination {
    /// The entry of `network` that allows it.
    pub(super) fn entry(&self) -> String {
        match WEB_PORTS.contains(&self.port) {
            true => self.host.to_string(),
            false => self.to_string(),
        }
    }
}

impl std::fmt::Display for Destination {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
