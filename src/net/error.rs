//! Why a request got no response.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{error, fmt, iter};

use super::address::Address;

/// Its words complete the sentence "The server …".
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum Error {
    #[error("has a `url` that is not of the form https://host[:port]/path")]
    Url,
    #[error("cannot be reached at {0}: {1}")]
    Unreachable(Address, DialError),
    #[error("cannot be reached at {0} through the proxy {1} of HTTPS_PROXY: {2}")]
    UnreachableByProxy(Address, Address, DialError),
    #[error("closed the connection at once")]
    ClosedAtOnce,
    #[error("was not sent the request")]
    Recalled,
    #[error("broke off the exchange ({0})")]
    Broken(RootCause),
    #[error("redirects in a loop")]
    RedirectLoop,
    #[error("compressed its reply with {0} unasked. mcp-valet reads only gzip")]
    Encoding(&'static str),
    #[error("compressed its reply with gzip, and it is damaged ({0})")]
    Gzip(RootCause),
}

impl Error {
    /// Whether the name had no address that the caller would have us dial.
    pub(crate) fn is_unadmitted(&self) -> bool {
        matches!(
            self,
            Self::Unreachable(_, DialError::Unadmitted)
                | Self::UnreachableByProxy(_, _, DialError::Unadmitted)
        )
    }

    /// Whether the server may have the request.
    pub(crate) fn may_have_arrived(&self) -> bool {
        matches!(self, Self::Broken(_) | Self::Encoding(_) | Self::Gzip(_))
    }
}

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum DialError {
    #[error("{0}")]
    Tcp(RootCause),
    #[error("it has no address that may be dialled")]
    Unadmitted,
    #[error("no connection within {} s", .0.as_secs())]
    Late(Duration),
    /// The value is not quoted, since it may hold a password.
    #[error("HTTPS_PROXY is not of the form http[s]://[user:password@]host:port")]
    ProxyUrl,
    #[error("the proxy wants another user and password (HTTP 407)")]
    ProxyLogin,
    #[error("the proxy refused the tunnel (HTTP {0})")]
    ProxyRefused(u16),
    #[error("the proxy does not speak HTTP")]
    ProxyNotHttp,
    #[error("the proxy broke off ({0})")]
    ProxyBroken(RootCause),
    #[error("`ca_file` {path} cannot be used: {1}", path = .0.display())]
    CaFile(PathBuf, RootCause),
    #[error("`ca_file` {} cannot be used: it holds no PEM certificate", .0.display())]
    CaFileEmpty(PathBuf),
    #[error("this host trusts no certificate authority. Install ca-certificates or set `ca_file`")]
    NoRoots,
    #[error("TLS failed ({0})")]
    Tls(RootCause),
    #[error("TLS failed ({0}). If a private CA signed it, set `ca_file` to that CA's certificate")]
    UnknownIssuer(RootCause),
    #[error(
        "TLS failed (it shows an authority's certificate as its own). If it is self-signed, set \
         `ca_file` to that very certificate"
    )]
    SelfSigned,
    #[error("TLS failed ({0}). It may be a port for plain http://")]
    NotTls(RootCause),
}

/// A library's error, shown by its innermost source: the layers around that say only "error".
#[derive(Debug, Clone)]
pub(crate) struct RootCause(Arc<dyn error::Error + Send + Sync>);

impl<E: error::Error + Send + Sync + 'static> From<E> for RootCause {
    fn from(error: E) -> Self {
        Self(Arc::new(error))
    }
}

impl fmt::Display for RootCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let outer: &dyn error::Error = &*self.0;
        let sources = iter::successors(outer.source(), |error| error.source());
        write!(f, "{}", sources.last().unwrap_or(outer))
    }
}
