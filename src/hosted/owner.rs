//! What hosting needs from whoever runs the attempt.

use std::sync::Arc;

use serde_json::value::RawValue;

use super::link::BoxFuture;
use crate::audit::Call;
use crate::config::Risk;

/// None of these may block. Every text is scrubbed.
pub(crate) trait Owner: Send + Sync {
    fn started(&self, slug: &str, answered: bool);

    fn called(&self, call: Call);

    /// For the operator. `text` completes "The server …" and may have several lines.
    fn notice(&self, slug: &str, text: &str);

    /// The future is dropped when the answer no longer matters.
    fn ask(&self, question: Question) -> BoxFuture<'static, Answer>;
}

pub(crate) struct Question {
    pub server: String,
    /// A tool's name, `resource:<uri>`, `prompt:<name>` or another method.
    pub tool: String,
    pub arguments: Box<RawValue>,
    pub rule: Arc<str>,
    pub risk: Risk,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answer {
    Yes { by: &'static str },
    No { by: &'static str },
    TimedOut,
    NobodyToAsk,
}
