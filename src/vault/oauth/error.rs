//! Why there is no token.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;

use crate::files::LoadError;
use crate::net;

/// Its words complete the sentence "The server …". They may quote a server, and are not scrubbed.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum Error {
    #[error("wants a login. Its owner must run `{0}`, outside the agent")]
    LoginNeeded(String),
    #[error("wants the scope \"{0}\". To grant it, its owner must run `{1}`, outside the agent")]
    StepUp(String, String),
    #[error("wants the scope \"{0}\", which the client's token lacks; see `oauth.scopes`")]
    ClientLacksScope(String),
    #[error("refused the token that its authorization server has just issued")]
    TokenRefused,
    #[error(transparent)]
    Server(Box<net::Error>),
    #[error("uses OAuth, and {0} {1}")]
    Net(String, Box<net::Error>),
    #[error("uses OAuth, and {0} gave no answer within {1} s")]
    Late(String, u64),
    #[error("uses OAuth, and the answer of {0} cannot be used: {1}")]
    Unusable(String, Unusable),
    #[error("uses OAuth, and {url} refused with HTTP {status}{}", said.as_ref().map_or(String::new(), |said| format!(": {said}")))]
    Refused {
        url: String,
        status: StatusCode,
        /// Such as `invalid_grant`.
        code: Option<String>,
        said: Option<String>,
        retry_after: Option<Duration>,
    },
    #[error("names the address {0:?} for OAuth, which mcp-valet does not use: {1}")]
    Unsafe(String, Unsafe),
    #[error("has no OAuth metadata at {}. If it takes a fixed key, send that in `headers` and remove `oauth`", .0.join(" or "))]
    NoMetadata(Vec<String>),
    #[error(
        "asks for tokens for {0:?}, which is not its `url`. If that address is right, make it the `url`, or set `oauth.resource` to it"
    )]
    OtherResource(String),
    #[error(
        "names the authorization server {expected:?}, whose metadata is that of {found:?}. If the \
         provider is known for that, set `oauth.issuer = {found:?}`"
    )]
    OtherIssuer { expected: String, found: String },
    #[error(
        "has moved from the authorization server {old:?} to {new:?}, and `oauth.client_id` belongs \
         to the first. If you expect that, run `mcp-valet logout {slug}` and try again"
    )]
    Moved {
        old: String,
        new: String,
        slug: String,
    },
    #[error(
        "has an authorization server that does not offer a login with PKCE (S256), which MCP requires"
    )]
    NoPkce,
    #[error(
        "has an authorization server that lists no PKCE method, and MCP requires S256. If it supports \
         that all the same, as Entra and Cognito do, set `oauth.assume_pkce = true`"
    )]
    PkceNotListed,
    #[error(
        "does not let clients register themselves. Register one there, with the redirect URI http://localhost:PORT/callback, and set `oauth.client_id` and `oauth.redirect_port`"
    )]
    NoRegistration,
    #[error("was not signed in to: this address is not the redirect of this login")]
    OtherState,
    #[error("was not signed in to: the redirect does not come from {0:?}, by its `iss`")]
    OtherSender(String),
    #[error("refused the login: {0}")]
    Denied(String),
    #[error("keeps its login in {path}, which {1}", path = .0.display())]
    Store(PathBuf, Arc<LoadError>),
    #[error("needs a new token, and mcp-valet could not run itself to get one: {0}")]
    Refresher(Arc<std::io::Error>),
    /// Another process's error, and the pause that its server asked for.
    #[error("{0}")]
    Relayed(String, Option<Duration>),
    #[error("{0}. {1}")]
    WithAdvice(Box<Self>, String),
    #[error("cannot be signed in to: the system gave no random bytes")]
    NoRandom,
}

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum Unusable {
    #[error("it is larger than 1 MiB")]
    TooLarge,
    #[error("it redirects too often")]
    Redirects,
    /// The parser's own words could quote a token.
    #[error("it is not JSON with the members that OAuth requires")]
    Shape,
    #[error("its token is not a bearer token that fits in a header")]
    NotBearer,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unsafe {
    #[error("it is not an https:// URL without a user name")]
    NotHttps,
    #[error("it leads to this machine or a private network, and the server is not there")]
    Private,
}

/// A word in a provider's refusal, and the key that the owner can answer it with.
const ADVICE: [(&str, &str); 4] = [
    (
        "redirect",
        "If the provider wants another redirect URI, set `oauth.redirect_host` (\"localhost\" or \"127.0.0.1\") or `oauth.redirect_port`",
    ),
    ("invalid_target", RESOURCE_ADVICE),
    ("resource", RESOURCE_ADVICE),
    (
        "invalid_scope",
        "Set `oauth.scopes` to scopes that the provider knows",
    ),
];
const RESOURCE_ADVICE: &str = "If the provider refuses the `resource` parameter, set `oauth.resource = false`, or to the value that it wants";

impl Error {
    /// Names the key that could mend a provider's refusal of a login, if there is one.
    pub(super) fn with_advice(self) -> Self {
        let said = match &self {
            Self::Refused {
                said: Some(said), ..
            }
            | Self::Denied(said) => said.to_lowercase(),
            _ => return self,
        };
        // "The resource owner denied the request" is about a person.
        let said = said.replace("resource owner", "");
        match ADVICE.iter().find(|(word, _)| said.contains(word)) {
            Some((_, advice)) => Self::WithAdvice(self.into(), (*advice).into()),
            None => self,
        }
    }

    pub(super) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Refused { retry_after, .. } | Self::Relayed(_, retry_after) => *retry_after,
            Self::WithAdvice(error, _) => error.retry_after(),
            _ => None,
        }
    }

    pub(super) fn code(&self) -> Option<&str> {
        match self {
            Self::Refused { code, .. } => code.as_deref(),
            _ => None,
        }
    }
}
