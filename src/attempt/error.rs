//! What went wrong, with a code that programs can rely on.

use std::fmt::Display;

use serde::Serialize;

use crate::scrub::{Scrub, Scrubber};
use crate::vault::{Cause, Unavailable};

/// A failed start, operation or refresh. The codes are listed in `docs/runners.md`.
#[derive(Debug, Clone, Serialize, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Error {
    /// Stable, such as `secret_unresolved`.
    pub code: &'static str,
    /// For people: the cause, the place and the fix.
    pub message: String,
    /// The server concerned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// The name of the secret concerned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    /// For `secret_unresolved`: `not_in_manifest` or `not_installed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'static str>,
    /// The attempt has ended because of it.
    pub fatal: bool,
}

impl Error {
    pub(crate) fn new(code: &'static str, message: impl Display) -> Self {
        Self {
            code,
            message: message.to_string(),
            server: None,
            reference: None,
            reason: None,
            fatal: false,
        }
    }

    pub(super) fn of_server(self, slug: &str) -> Self {
        Self {
            server: Some(slug.to_owned()),
            ..self
        }
    }

    pub(super) fn of_secret(self, name: &str) -> Self {
        Self {
            reference: Some(name.to_owned()),
            ..self
        }
    }

    pub(crate) fn fatal(self) -> Self {
        Self {
            fatal: true,
            ..self
        }
    }
}

impl From<Unavailable> for Error {
    fn from(error: Unavailable) -> Self {
        let reason = Some(match error.cause {
            Cause::NotInManifest => "not_in_manifest",
            _ => "not_installed",
        });
        Self {
            reason,
            ..Self::new("secret_unresolved", &error).of_secret(&error.name)
        }
    }
}

impl Scrub for Error {
    fn scrub(self, scrubber: &Scrubber) -> Self {
        Self {
            code: self.code,
            message: self.message.scrub(scrubber),
            server: self.server,
            reference: self.reference.scrub(scrubber),
            reason: self.reason,
            fatal: self.fatal,
        }
    }
}
