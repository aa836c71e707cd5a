//! The names in `agent.protect`.

use serde::Deserialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(crate) enum Protect {
    /// Hides the usual credential stores.
    Credentials,
    /// Hides the sockets of services that act outside the confinement.
    Sockets,
    /// Makes read-only what later runs with secrets.
    Startup,
}

impl Protect {
    pub(crate) const ALL: [Self; 3] = [Self::Credentials, Self::Sockets, Self::Startup];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Credentials => "credentials",
            Self::Sockets => "sockets",
            Self::Startup => "startup",
        }
    }
}
