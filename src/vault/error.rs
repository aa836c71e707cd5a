//! Why a secret has no value.

use std::io;

use super::dotenv::DotenvError;
use super::store::StoreError;
use crate::process::{Exit, SpawnError};

#[derive(Debug, thiserror::Error)]
#[error("the secret {name:?} is not available: {cause}{stderr}")]
pub(crate) struct Unavailable {
    pub name: String,
    pub cause: Cause,
    /// The scrubbed end of a command's stderr, on new lines.
    pub stderr: String,
}

/// A leading `String` names the source, such as "the file x".
#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error("it is not listed in credential_references")]
    NotInManifest,
    #[error("a reference into credentials_dir must be a plain file name")]
    NotAFileName,
    #[error("add it under [secrets], or set credentials_dir")]
    NoSource,
    #[error("it goes into a header, so it must be printable ASCII without spaces")]
    NotForAHeader,
    #[error("the variable {0} is not set; export it first")]
    Unset(String),
    #[error("nothing is stored as {0}; store it with `mcp-valet secret set {0}`")]
    NotStored(String),
    #[error(transparent)]
    Store(StoreError),
    #[error("{0} {1}")]
    Dotenv(String, DotenvError),
    #[error("{0} cannot be read: {1}")]
    Unreadable(String, io::Error),
    #[error("{0} gave no value within {1} s")]
    TimedOut(String, u64),
    #[error("{0} ended with {1}")]
    Failed(String, Exit),
    #[error("{0} {1}")]
    Invalid(String, InvalidValue),
    #[error(transparent)]
    Spawn(SpawnError),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidValue {
    #[error("is larger than 1 MiB")]
    TooLarge,
    #[error("is empty")]
    Empty,
    #[error("is not UTF-8 text without NUL bytes; store it as UTF-8, or in base64")]
    NotText,
}

impl Cause {
    pub(super) fn of(self, name: &str) -> Unavailable {
        Unavailable {
            name: name.to_owned(),
            cause: self,
            stderr: String::new(),
        }
    }
}
