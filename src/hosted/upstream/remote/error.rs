//! What can go wrong with a remote server.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;

use crate::hosted::budget::Budget;
use crate::hosted::failure::{Cause, Class, Failure, Fate};
use crate::net;
use crate::vault::oauth;

const CHECK_URL: &str = ". Check that `url` is its MCP endpoint";

/// Its words complete the sentence "The server …". They may quote the server, and are not scrubbed.
#[derive(Debug)]
pub(super) enum Error {
    CredentialsInUrl,
    HeaderName(String),
    HeaderValue(String),
    TooManyHeaders,
    Net(net::Error),
    /// The server does not know the session, so nothing ran.
    Expired,
    Unauthorized {
        status: StatusCode,
        secrets: Vec<String>,
        said: Option<String>,
    },
    OAuth(oauth::Error),
    /// The server with this slug has no `oauth` key, and should.
    WantsOAuth(Arc<str>),
    Redirect {
        status: StatusCode,
        location: Option<String>,
    },
    /// An HTTP+SSE server wants its messages at another origin.
    ForeignEndpoint(Option<String>),
    /// A POST was answered with the beginning of an HTTP+SSE stream.
    EndpointEvent,
    Status {
        status: StatusCode,
        said: Option<String>,
        retry_after: Option<String>,
    },
    NoResponse {
        status: StatusCode,
        media_type: Option<String>,
        said: Option<String>,
    },
    OnlyAccepted,
    StreamClosed,
    TooLong,
    Skipped,
    OverBudget(Budget),
    Late(Duration),
    Congested,
    /// A message that has no answer did not arrive.
    Lost(Box<Self>),
}

impl Error {
    fn may_have_run(&self) -> bool {
        match self {
            Self::CredentialsInUrl
            | Self::HeaderName(_)
            | Self::HeaderValue(_)
            | Self::TooManyHeaders
            | Self::Expired
            | Self::OAuth(_)
            | Self::WantsOAuth(_)
            | Self::ForeignEndpoint(_)
            | Self::Unauthorized { .. } => false,
            Self::Net(error) => error.may_have_arrived(),
            // 302 and 303 are how a server points to the result of what it has done.
            Self::Redirect { status, .. } => !matches!(status.as_u16(), 301 | 307 | 308),
            Self::Status { status, .. } => !status.is_client_error(),
            _ => true,
        }
    }

    pub(super) fn failure(self) -> Failure {
        let class = match self {
            Self::NoResponse { .. }
            | Self::OnlyAccepted
            | Self::Net(net::Error::Encoding(_) | net::Error::Gzip(_)) => Class::BadReply,
            Self::TooLong | Self::OverBudget(_) => Class::Limit,
            _ => Class::Down,
        };
        let fate = if self.may_have_run() {
            Fate::MayHaveRun
        } else {
            Fate::NotRun
        };
        Cause::Transport(class, Arc::new(self)).with(fate)
    }
}

impl std::error::Error for Error {}

impl From<net::Error> for Error {
    fn from(error: net::Error) -> Self {
        Self::Net(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CredentialsInUrl => {
                f.write_str("has credentials in its `url`: put them in `headers`")
            }
            Self::HeaderName(name) => {
                write!(
                    f,
                    "cannot be sent the header {name:?}: remove it from `headers`"
                )
            }
            Self::HeaderValue(name) => write!(
                f,
                "cannot be sent the header {name:?}: its value holds a line break or another \
                 control character"
            ),
            Self::TooManyHeaders => f.write_str("has too many `headers`"),
            Self::Net(error) => error.fmt(f),
            Self::OAuth(error) => error.fmt(f),
            Self::WantsOAuth(slug) => write!(
                f,
                "wants a login (HTTP 401). Its owner must set `oauth = true` and run `mcp-valet login {slug}`, or send a key in `headers`"
            ),
            Self::Expired => f.write_str("dropped its session"),
            Self::Unauthorized {
                status,
                secrets,
                said,
            } => {
                let names = secrets.join("\", \"");
                match secrets.len() {
                    0 => f.write_str("wants credentials, and its `headers` hold no secret"),
                    1 => write!(f, "refused the secret \"{names}\""),
                    _ => write!(f, "refused one of the secrets \"{names}\""),
                }?;
                write!(f, " (HTTP {status})")?;
                said.iter().try_for_each(|said| write!(f, ": {said}"))
            }
            Self::Redirect { status, location } => write!(
                f,
                "redirects to {} (HTTP {status}). Only a 307 or 308 within the origin and the secret's \
                 `hosts` is followed, since the secret goes along: if that address is right, make it the `url`",
                location.as_deref().unwrap_or("another address")
            ),
            Self::ForeignEndpoint(endpoint) => write!(
                f,
                "wants its messages at {}, which is not the origin of `url` or not in the secret's \
                 `hosts`, and so gets no secret. Correct the address that the server is set to announce",
                endpoint.as_deref().unwrap_or("an address")
            ),
            Self::EndpointEvent => {
                f.write_str("began an HTTP+SSE stream, but offers none to a GET")
            }
            Self::Status {
                status,
                said,
                retry_after,
            } => {
                write!(f, "answered HTTP {status}")?;
                said.iter().try_for_each(|said| write!(f, ": {said}"))?;
                match (status.as_u16(), retry_after) {
                    (404 | 405, _) => f.write_str(CHECK_URL),
                    (_, Some(after)) => write!(f, " (Retry-After: {after})"),
                    (_, None) => Ok(()),
                }
            }
            Self::NoResponse {
                status,
                media_type,
                said,
            } => {
                let kind = media_type.as_deref().unwrap_or("no content type");
                write!(
                    f,
                    "answered HTTP {status} ({kind}) with no JSON-RPC response to the request"
                )?;
                match said {
                    Some(said) => write!(f, ": {said}"),
                    None => f.write_str(CHECK_URL),
                }
            }
            Self::OnlyAccepted => {
                f.write_str("answered HTTP 202 Accepted, and has no stream for its response")
            }
            Self::StreamClosed => f.write_str("closed its stream before it answered"),
            Self::TooLong => f.write_str("sent a message over limits.reply_bytes"),
            Self::Skipped => write!(f, "{}; it was skipped", Self::TooLong),
            Self::OverBudget(budget) => write!(f, "sent a reply that does not fit in {budget}"),
            Self::Late(time) => write!(f, "did not answer within {} s", time.as_secs()),
            Self::Congested => {
                f.write_str("has too many messages on their way (limits.calls_in_flight)")
            }
            Self::Lost(why) => write!(f, "{why}, so a notification or a response to it was lost"),
        }
    }
}
