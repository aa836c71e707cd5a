//! Why a command ended early, and the exit status that goes with it.

use std::fmt::Display;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Failure {
    pub status: u8,
    /// Empty when there is nothing more to say.
    pub message: String,
}

impl Failure {
    /// The command could not do its job: status 1.
    pub(crate) fn failed(message: impl Display) -> Self {
        let message = message.to_string();
        Self { status: 1, message }
    }

    /// Bad usage or a bad attempt file: status 2.
    pub(crate) fn usage(message: impl Display) -> Self {
        Self::failed(message).with_status(2)
    }

    pub(crate) fn silent(status: u8) -> Self {
        Self::failed("").with_status(status)
    }

    pub(crate) fn with_status(self, status: u8) -> Self {
        Self { status, ..self }
    }
}
