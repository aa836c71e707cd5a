//! Why a command ended early, and the exit status that goes with it.

use std::fmt::{self, Display};
use std::process::ExitCode;

use super::output;

#[derive(Debug)]
pub(super) struct Failure {
    status: u8,
    message: Option<String>,
}

impl Failure {
    /// The command could not do its job: status 1.
    pub(super) fn failed(message: impl Display) -> Self {
        Self {
            status: 1,
            message: Some(message.to_string()),
        }
    }

    /// Bad usage or a bad attempt file: status 2.
    pub(super) fn usage(message: impl Display) -> Self {
        Self {
            status: 2,
            message: Some(message.to_string()),
        }
    }

    /// Ends with this status, when there is nothing more to say.
    pub(super) fn silent(status: u8) -> Self {
        Self {
            status,
            message: None,
        }
    }

    pub(super) fn with_status(self, status: u8) -> Self {
        Self { status, ..self }
    }

    pub(super) fn report(self) -> ExitCode {
        if let Some(message) = &self.message {
            output::error(message);
        }
        ExitCode::from(self.status)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.message.as_deref().unwrap_or_default())
    }
}
