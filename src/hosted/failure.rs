//! Why a request got no answer from its server, in words that stand alone for a model.

use crate::audit::Outcome;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// The server is not running, cannot be reached or refuses us.
    Down,
    Timeout,
    /// One of `limits` was reached.
    Limit,
    /// What came back cannot be passed on.
    BadReply,
    /// The link was replaced before the request ran, so it can go to the new one.
    Moved,
}

#[derive(Debug, Clone)]
pub(super) struct Failure {
    pub cause: Cause,
    pub may_have_run: bool,
    /// Completes the sentence "The server …".
    pub what: String,
}

impl Failure {
    pub(super) fn before_running(cause: Cause, what: impl Into<String>) -> Self {
        Self {
            cause,
            may_have_run: false,
            what: what.into(),
        }
    }

    pub(super) fn after_sending(cause: Cause, what: impl Into<String>) -> Self {
        Self {
            cause,
            may_have_run: true,
            what: what.into(),
        }
    }

    pub(super) fn moved() -> Self {
        Self::before_running(Cause::Moved, "dropped its session")
    }

    /// The failure of a request that only prepared a call says nothing of the call itself.
    pub(super) fn in_preparation(self) -> Self {
        Self {
            may_have_run: false,
            ..self
        }
    }

    pub(super) fn code(&self) -> i32 {
        match self.cause {
            Cause::Down | Cause::Moved => code::SERVER_DOWN,
            Cause::Timeout => code::TIMEOUT,
            Cause::Limit => code::LIMIT,
            Cause::BadReply => code::BAD_REPLY,
        }
    }

    pub(super) fn outcome(&self) -> Outcome {
        match self.cause {
            Cause::Down | Cause::Moved => Outcome::ServerDown,
            Cause::Timeout => Outcome::Timeout,
            Cause::Limit | Cause::BadReply => Outcome::Error,
        }
    }

    pub(super) fn text(&self, slug: &str) -> String {
        let next = match (self.may_have_run, self.cause) {
            (true, Cause::Limit) => "The call may have run. Ask for less at a time.",
            (true, _) => "The call may have run: check its effect before you repeat it.",
            (false, _) => "The call did not run. Try again later, or go on without this server.",
        };
        format!("Error: the MCP server \"{slug}\" {}. {next}", self.what)
    }
}

/// JSON-RPC error codes. Ours are outside the range that JSON-RPC and MCP reserve.
pub(super) mod code {
    pub const PARSE: i32 = -32700;
    pub const INVALID_REQUEST: i32 = -32600;
    pub const NO_SUCH_METHOD: i32 = -32601;
    pub const INVALID_PARAMS: i32 = -32602;
    pub const INTERNAL: i32 = -32603;
    pub const HEADER_MISMATCH: i32 = -32020;
    pub const MISSING_CAPABILITY: i32 = -32021;
    pub const UNSUPPORTED_VERSION: i32 = -32022;
    pub const SERVER_DOWN: i32 = -31001;
    pub const TIMEOUT: i32 = -31002;
    pub const REFUSED: i32 = -31003;
    pub const LIMIT: i32 = -31004;
    pub const BAD_REPLY: i32 = -31005;
    pub const CANCELLED: i32 = -31006;
}
