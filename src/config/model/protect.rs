//! The names in `agent.protect`.

use serde::Deserialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(crate) enum Protect {
    /// Gives each program a home of its own, and limits what it writes.
    Credentials,
    /// Hides the sockets of services that act outside the confinement.
    Sockets,
    /// As `credentials`, and makes read-only what later runs with secrets.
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
