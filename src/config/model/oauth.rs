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
