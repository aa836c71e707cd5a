//! What hosting needs from whoever runs the attempt.

use std::pin::Pin;
use std::sync::Arc;

use serde_json::value::RawValue;

use crate::audit::{Call, Sent};
use crate::config::Risk;

pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// None of these may block. The owner scrubs records and notices; a question comes scrubbed.
pub(crate) trait Owner: Send + Sync {
    fn started(&self, slug: &str, answered: bool);

    /// A call goes to its server.
    fn sent(&self, sent: Sent);

    /// Ready once the records so far are in the audit log's file, or the disk has stalled.
    fn flushed(&self) -> BoxFuture<'static, ()>;

    /// Taken before `sent`, it says whether that record is in the file. `None` if a call may go
    /// to its server all the same.
    fn receipt(&self) -> Option<BoxFuture<'static, bool>> {
        None
    }

    /// Whole lines of a server's stderr.
    fn stderr(&self, _slug: &str, _text: String) {}

    /// A call has ended, sent or not.
    fn called(&self, call: Call);

    /// For the operator. `text` completes "The server …" and may have several lines.
    fn notice(&self, slug: &str, text: &str);

    /// What a server with its own network was refused, or could not reach, since then.
    fn network_faults(&self, _slug: &str, _since: tokio::time::Instant) -> Vec<String> {
        Vec::new()
    }

    /// The future is dropped when the answer no longer matters.
    fn ask(&self, question: Question) -> BoxFuture<'static, Answer>;
}

pub(crate) struct Question {
    pub call: u64,
    pub server: String,
    /// A tool's name, `resource:<uri>`, `prompt:<name>` or another method.
    pub tool: String,
    pub arguments: Box<RawValue>,
    pub rule: Arc<str>,
    pub risk: Risk,
    pub is_classed: bool,
    /// Set if a restriction raised the question, which `rule` then names.
    pub restricted: Option<Restricted>,
}

/// What a restriction asks about. Only a yes that was remembered for the same server, tool and
/// `digest` may answer; a remembered no of any scope may.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Restricted {
    /// Each argument that the tool's restrictions name, with its value as scrubbed JSON, or `None`
    /// if it is not given. Empty if they have only `max_calls`.
    pub values: Vec<(String, Option<String>)>,
    /// Of the values before scrubbing, and of what was wrong with them. It must not be shown.
    pub digest: String,
}

/// Its texts come scrubbed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Answer {
    Yes {
        by: Arc<str>,
    },
    No {
        by: Arc<str>,
        reason: Option<Arc<str>>,
    },
    TimedOut,
    NobodyToAsk,
}
