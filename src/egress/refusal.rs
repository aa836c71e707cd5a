//! Why a connection or a request was refused, with what would allow it.

use hyper::StatusCode;

use crate::authority::Lapse;
use crate::config::Host;
use crate::plan::{WEB_PORTS, is_metadata};

/// Where a variant holds an entry of `network`, the ledger adds the line that would allow it.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("it is not in `network`")]
    NotListed(String),
    /// It comes with no advice, since whoever followed that would give those credentials away.
    #[error(
        "it is link-local or a metadata service, where a cloud hands out this machine's own \
         credentials"
    )]
    Metadata,
    #[error("no UDP leaves a program that has a `network`")]
    Datagram,
    #[error("it is not a host's name")]
    NotAName,
    #[error("a wildcard does not lead to a loopback, link-local or private address")]
    NotPublic(String),
    #[error("it speaks neither HTTP nor TLS, and only an entry with a port allows any TCP")]
    NotWeb(String),
    #[error("TLS's server name is not the host that was dialled")]
    ServerName,
    #[error("the Host header is not the host that was dialled")]
    HostHeader,
    #[error("a CONNECT request could lead to any host")]
    Connect,
    #[error("the placeholder of the secret {0:?} works only over HTTPS")]
    PlainHttp(String),
    #[error("the secret {0:?} cannot be used, since {1}")]
    Lapsed(String, Lapse),
    #[error(
        "the placeholder of the secret {0:?} was given to another program, and works only there"
    )]
    Foreign(String),
    /// With the query parameter that holds just the placeholder.
    #[error(
        "the placeholder of the secret {0:?} is in the URL, and works only in a header or as the \
         whole of the secret's `field`{fix}",
        fix = .1.as_ref().map(|name| format!("; if it belongs there, set field = {name:?}")).unwrap_or_default()
    )]
    InUrl(String, Option<String>),
    #[error(
        "the placeholder of the secret {0:?} is in a body of over {1} bytes, in which no `field` \
         is looked for (limits.request_bytes)"
    )]
    BodyTooLarge(String, usize),
    #[error("the placeholder of the secret {0:?} is in {1}, a header that is logged or echoed")]
    InEchoedHeader(String, String),
    #[error(
        "the `hosts` of the secret {secret:?} do not cover this request, so its placeholder is \
         refused; to allow it, add: hosts = [{entry:?}]"
    )]
    NotCovered { secret: String, entry: String },
    #[error("the value of the secret {0:?} has a character that no header can hold")]
    NotForAHeader(String),
    #[error("the secret {0:?} is never sent, so its placeholder does not work in a header")]
    NeverSent(String),
    #[error("it cannot be signed with the secret {0:?}: {1}")]
    Unsigned(String, String),
    #[error("its user and password are not those of the URL that it got for the secret {0:?}")]
    NotThePlaceholder(String),
    #[error("the runner has revoked its grant, or let its lease end")]
    Revoked,
    #[error("the owner has said no{}", sending(.secret))]
    Declined { secret: Option<String> },
    #[error(
        "the owner was to be asked, but no answer came{}; to allow it unasked, add {entry:?} to {}",
        sending(.secret),
        if .secret.is_some() { "that secret's `hosts`" } else { "`network`" }
    )]
    Unanswered {
        secret: Option<String>,
        entry: String,
    },
    #[error("the owner has been asked about {0} hosts of this program, and is asked about no more")]
    TooManyQuestions(usize),
    #[error("the program closed its connection while the request waited for the owner")]
    Left,
    #[error("the program has looked up {0} names, and gets no more")]
    TooManyNames(usize),
    #[error("the request is malformed: {0}")]
    Malformed(&'static str),
    #[error("the request's line and headers are over {0} bytes (limits.header_bytes)")]
    HeadTooLarge(usize),
    #[error("the program kept us waiting for {0} s (limits.slow_sender_seconds)")]
    Slow(u64),
    #[error("its body does not fit beside what else is buffered now (limits.buffered_bytes)")]
    OverBudget,
}

fn sending(secret: &Option<String>) -> String {
    let about = |name| format!(" about sending the secret {name:?} there");
    secret.as_ref().map(about).unwrap_or_default()
}

impl Refusal {
    pub(super) fn not_listed(host: &Host, entry: String) -> Self {
        match is_metadata(host) {
            true => Self::Metadata,
            false => Self::NotListed(entry),
        }
    }

    pub(super) fn status(&self) -> StatusCode {
        match self {
            Self::Malformed(_) => StatusCode::BAD_REQUEST,
            Self::Slow(_) => StatusCode::REQUEST_TIMEOUT,
            Self::BodyTooLarge(..) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::HeadTooLarge(_) => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            Self::OverBudget => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::FORBIDDEN,
        }
    }

    pub(super) fn secret(&self) -> Option<&str> {
        match self {
            Self::PlainHttp(secret)
            | Self::Foreign(secret)
            | Self::NeverSent(secret)
            | Self::Unsigned(secret, _)
            | Self::NotThePlaceholder(secret)
            | Self::Lapsed(secret, _)
            | Self::InUrl(secret, _)
            | Self::BodyTooLarge(secret, _)
            | Self::InEchoedHeader(secret, _)
            | Self::NotCovered { secret, .. }
            | Self::NotForAHeader(secret) => Some(secret),
            Self::Declined { secret } | Self::Unanswered { secret, .. } => secret.as_deref(),
            _ => None,
        }
    }
}

/// What a program has dialled.
#[derive(Debug, Clone)]
pub(crate) struct Destination {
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

    pub(super) fn not_listed(&self) -> Refusal {
        Refusal::not_listed(&self.host, self.entry())
    }

    /// The entry of a secret's `hosts` that covers all requests to it.
    pub(super) fn https_entry(&self) -> String {
        match self.port {
            443 => self.host.to_string(),
            _ => self.to_string(),
        }
    }
}

impl std::fmt::Display for Destination {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
