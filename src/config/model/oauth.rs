//! How mcp-valet signs in to a remote server.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct OAuth {
    pub grant: OAuthGrant,
    pub client_id: Option<String>,
    /// The name of the secret.
    pub client_secret: Option<String>,
    pub client_metadata_url: Option<String>,
    /// `None` leaves them to the server.
    pub scopes: Option<Vec<String>>,
    pub redirect_port: Option<u16>,
    pub redirect_host: RedirectHost,
    /// Accepted in the metadata, beside the authorization server's own address.
    pub issuer: Option<String>,
    pub resource: OAuthResource,
    pub assume_pkce: bool,
    /// For the authorization request.
    pub parameters: Vec<(String, String)>,
}

/// The `resource` parameter of RFC 8707.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum OAuthResource {
    /// The one that the server's metadata names.
    Discovered,
    Fixed(String),
    Omitted,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) enum RedirectHost {
    #[default]
    #[serde(rename = "localhost")]
    Localhost,
    #[serde(rename = "127.0.0.1")]
    Ipv4,
}

impl RedirectHost {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Localhost => "localhost",
            Self::Ipv4 => "127.0.0.1",
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(crate) enum OAuthGrant {
    #[default]
    AuthorizationCode,
    ClientCredentials,
}

/// RFC 6749, 3.3.
pub(crate) fn is_scope(text: &str) -> bool {
    !text.is_empty()
        && (text.bytes()).all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte))
}
