//! Why a request got no answer from its server.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::budget::Budget;
use crate::wire::Invalid;

/// Its words complete the sentence "The server …". They may quote the server, and are not scrubbed.
#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum Cause {
    #[error("was stopped because the attempt has ended")]
    Ended,
    #[error("was stopped because nothing of it is granted any more")]
    Revoked,
    #[error("dropped its session")]
    Moved,
    /// The server has turned the request away for lack of its session.
    #[error("dropped its session")]
    Expired,
    /// Time has passed since the verdict, or the grant has changed. The gate decides again.
    #[error("has a new grant")]
    Outdated,
    /// A transport's own error.
    #[error("{1}")]
    Transport(Class, Arc<dyn Error + Send + Sync>),
    #[error(
        "keeps crashing, so mcp-valet gave up after {restarts} restarts (limits.restarts) and will \
         not try again for {} s. Last time it {last}", pause.as_secs()
    )]
    CrashLoop {
        restarts: u32,
        pause: Duration,
        last: Box<Self>,
    },
    #[error("gave no answer within {} s of its start (startup_timeout_seconds)", .0.as_secs_f64())]
    SlowStart(Duration),
    #[error("gave no answer within {} s (call_timeout_seconds)", .0.as_secs_f64())]
    Quiet(Duration),
    #[error("did not finish within {} s (limits.call_max_seconds)", .0.as_secs())]
    Overdue(Duration),
    #[error("does not read its input, and {0}")]
    NotReading(Box<Self>),
    #[error("did not list its tools within {} s (call_timeout_seconds)", .0.as_secs_f64())]
    SlowListing(Duration),
    #[error("refused `{0}`: {1}")]
    Refused(&'static str, String),
    #[error("would not list its tools: {0}")]
    ListRefused(String),
    #[error("asked for input {0} times in one call")]
    EndlessInput(u32),
    #[error("answered many requests that were never made while it listed its tools")]
    StrayReplies,
    #[error("gave no response")]
    NoResponse,
    #[error("sent a reply that cannot be read: {0}")]
    Unreadable(Invalid),
    #[error("sent a reply that cannot be read: a secret was part of its envelope")]
    SecretInEnvelope,
    #[error("lists more tools than fit in limits.reply_bytes")]
    LongListing,
    #[error("sent a reply over the limit of {0} bytes (limits.reply_bytes)")]
    LongReply(usize),
    #[error("sent a reply that does not fit in {0}")]
    ReplyOverBudget(Budget),
    #[error("has subscriptions that do not fit in {0}")]
    SubscriptionsOverBudget(Budget),
    #[error("already has {0} calls in flight (limits.calls_in_flight)")]
    TooManyCalls(usize),
    #[error("already has {0} MCP sessions (limits.sessions)")]
    TooManySessions(usize),
    #[error("already has {0} subscriptions from this session (limits.calls_in_flight)")]
    TooManySubscriptions(usize),
    #[error("takes at most {0} resources in one subscription (limits.calls_in_flight)")]
    TooManyResources(usize),
}

/// What decides a failure's error code and its outcome in the audit log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    /// The server is not running, cannot be reached or refuses us.
    Down,
    Timeout,
    /// One of `limits` was reached.
    Limit,
    /// What came back cannot be passed on.
    BadReply,
}

impl Cause {
    pub(crate) fn class(&self) -> Class {
        use Cause::*;
        match self {
            Transport(class, _) => *class,
            Ended | Revoked | Moved | Expired | Outdated | CrashLoop { .. } | SlowStart(_) => {
                Class::Down
            }
            Quiet(_) | Overdue(_) | NotReading(_) | SlowListing(_) => Class::Timeout,
            Refused(..) | ListRefused(_) | EndlessInput(_) | StrayReplies | NoResponse
            | Unreadable(_) | SecretInEnvelope => Class::BadReply,
            LongListing
            | LongReply(_)
            | ReplyOverBudget(_)
            | SubscriptionsOverBudget(_)
            | TooManyCalls(_)
            | TooManySessions(_)
            | TooManySubscriptions(_)
            | TooManyResources(_) => Class::Limit,
        }
    }

    pub(crate) fn with(self, fate: Fate) -> Failure {
        Failure { cause: self, fate }
    }
}

/// What became of the request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    /// It did not run, and another try may work at once.
    Retry,
    NotRun,
    MayHaveRun,
}

#[derive(Debug, Clone)]
pub(crate) struct Failure {
    pub cause: Cause,
    pub fate: Fate,
}

impl Failure {
    /// The failure of a request that only prepared a call says nothing of the call itself.
    pub(crate) fn in_preparation(self) -> Self {
        match self.fate {
            Fate::MayHaveRun => self.cause.with(Fate::NotRun),
            _ => self,
        }
    }
}

impl From<Invalid> for Failure {
    fn from(invalid: Invalid) -> Self {
        Cause::Unreadable(invalid).with(Fate::MayHaveRun)
    }
}

/// The cause, and what the model should do about it.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let next = match (self.fate, self.cause.class()) {
            (Fate::MayHaveRun, Class::Limit) => "The call may have run. Ask for less at a time.",
            (Fate::MayHaveRun, _) => {
                "The call may have run: check its effect before you repeat it."
            }
            _ => "The call did not run. Try again later, or go on without this server.",
        };
        write!(f, "{}. {next}", self.cause)
    }
}
