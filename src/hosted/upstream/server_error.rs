//! A failed start or listing, as the operator reads it.

use std::fmt;

use crate::hosted::context::Context;
use crate::hosted::failure::Cause;
use crate::scrub::Scrubbed;

/// For the operator: a cause, with the end of the server's stderr and advice. Its words complete
/// the sentence "The server …".
#[derive(Debug)]
pub(crate) struct ServerError {
    pub(super) cause: Cause,
    words: Scrubbed<String>,
}

impl ServerError {
    pub(crate) fn new(context: &Context, cause: Cause, stderr: &str, hint: Option<&str>) -> Self {
        let mut words = cause.to_string();
        if !stderr.trim().is_empty() {
            words.push_str("\nThe end of its stderr:");
            words.extend(stderr.trim().lines().flat_map(|line| ["\n  ", line]));
        }
        words.extend(hint.into_iter().flat_map(|hint| ["\nHint: ", hint]));
        Self {
            cause,
            words: context.scrubber.scrub(words),
        }
    }

    /// The attempt ended first.
    pub(crate) fn is_stop(&self) -> bool {
        matches!(self.cause, Cause::Ended)
    }

    pub(super) fn is_revocation(&self) -> bool {
        matches!(self.cause, Cause::Revoked)
    }
}

impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words)
    }
}
