//! The lines of the log.

use std::borrow::Cow;
use std::sync::Arc;

use chrono::{DateTime, SecondsFormat, Utc};
use serde::Serialize;
use serde_json::Value;

use crate::scrub::{Scrub, Scrubbed, Scrubber};

/// Raised only if a field changes its meaning. New events and fields need no new version.
pub(crate) const VERSION: u64 = 1;

/// What the first record of each of an attempt's files says about it.
pub(crate) struct Heading {
    pub attempt: String,
    /// An object.
    pub about: Scrubbed<Value>,
}

#[cfg(test)]
impl Default for Heading {
    fn default() -> Self {
        Self {
            attempt: "attempt".into(),
            about: Scrubber::default().scrub(serde_json::json!({})),
        }
    }
}

/// Why an attempt ended.
#[derive(Debug, Clone, Copy, Default, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ending {
    /// By the program that holds the `Attempt`, for a reason that it did not give.
    #[default]
    Stopped,
    AgentExited,
    StdinClosed,
    StdoutClosed,
    Signal,
    /// The `error` record before says how.
    Failed,
}

/// A call's audit record. It has no result, and only the arguments that the owner chose.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Call {
    /// The call's id, unique within the attempt.
    pub call: u64,
    /// The server's slug.
    pub server: Arc<str>,
    /// The JSON-RPC method, such as `tools/call`.
    pub method: Cow<'static, str>,
    /// The tool, prompt or resource.
    pub tool: String,
    /// `allow`, `confirm` or `deny`.
    pub decision: &'static str,
    /// The rule that decided.
    pub rule: Arc<str>,
    /// Who answered, if anyone was asked.
    pub approver: Option<String>,
    /// The values of those in the server's `audit_arguments`, by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Box<Value>>,
    /// How it ended, such as `ok` or `refused`.
    pub outcome: &'static str,
    /// The size of the request.
    pub request_bytes: usize,
    /// The size of the reply.
    pub reply_bytes: usize,
    /// From request to reply, any wait for approval included.
    pub duration_ms: f64,
    /// The W3C trace context in the request's `_meta`, if it is well formed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traceparent: Option<Box<str>>,
}

/// The trace's id and the parent span's.
pub(crate) fn parse_traceparent(text: &str) -> Option<([u8; 16], [u8; 8])> {
    let is_hex = text
        .bytes()
        .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'));
    let [version, trace, span, flags] = text.splitn(5, '-').collect::<Vec<_>>()[..] else {
        return None;
    };
    let lengths = [version, trace, span, flags].map(str::len);
    let (trace, span) = (
        u128::from_str_radix(trace, 16).ok()?,
        u64::from_str_radix(span, 16).ok()?,
    );
    (is_hex && lengths == [2, 32, 16, 2] && version != "ff" && trace != 0 && span != 0)
        .then(|| (trace.to_be_bytes(), span.to_be_bytes()))
}

/// A call that goes to its server. Its fields are those of the [`Call`] that will close it.
#[derive(Debug, Serialize)]
pub(crate) struct Sent {
    pub call: u64,
    pub server: Arc<str>,
    pub method: Cow<'static, str>,
    pub tool: String,
    pub decision: &'static str,
    pub rule: Arc<str>,
    pub approver: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Box<Value>>,
}

impl Scrub for Call {
    fn scrub(self, scrubber: &Scrubber) -> Self {
        Self {
            call: self.call,
            server: self.server,
            method: scrub_method(self.method, scrubber),
            tool: scrubber.excerpt(self.tool.as_bytes()),
            decision: self.decision,
            rule: self.rule.scrub(scrubber),
            approver: self.approver.scrub(scrubber),
            arguments: self.arguments.scrub(scrubber),
            outcome: self.outcome,
            request_bytes: self.request_bytes,
            reply_bytes: self.reply_bytes,
            duration_ms: self.duration_ms,
            traceparent: (self.traceparent).map(|text| scrubber.text(text.as_bytes()).into()),
        }
    }
}

impl Scrub for Sent {
    fn scrub(self, scrubber: &Scrubber) -> Self {
        Self {
            call: self.call,
            server: self.server,
            method: scrub_method(self.method, scrubber),
            tool: scrubber.excerpt(self.tool.as_bytes()),
            decision: self.decision,
            rule: self.rule.scrub(scrubber),
            approver: self.approver.scrub(scrubber),
            arguments: self.arguments.scrub(scrubber),
        }
    }
}

/// A borrowed method is a constant of this program. The agent chooses any other.
fn scrub_method(method: Cow<'static, str>, scrubber: &Scrubber) -> Cow<'static, str> {
    match method {
        Cow::Borrowed(_) => method,
        Cow::Owned(name) => scrubber.excerpt(name.as_bytes()).into(),
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    Ok,
    ToolError,
    Error,
    Refused,
    Declined,
    Cancelled,
    Timeout,
    ServerDown,
}

impl Outcome {
    pub(crate) const ALL: [Self; 8] = [
        Self::Ok,
        Self::ToolError,
        Self::Error,
        Self::Refused,
        Self::Declined,
        Self::Cancelled,
        Self::Timeout,
        Self::ServerDown,
    ];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::ToolError => "tool_error",
            Self::Error => "error",
            Self::Refused => "refused",
            Self::Declined => "declined",
            Self::Cancelled => "cancelled",
            Self::Timeout => "timeout",
            Self::ServerDown => "server_down",
        }
    }
}

/// A record that waits for the writer's thread. The two that every call has become lines there.
pub(super) enum Entry {
    Line(String),
    Sent(DateTime<Utc>, Scrubbed<Sent>),
    Call(DateTime<Utc>, Scrubbed<Call>),
}

impl Entry {
    /// Roughly the memory that it holds.
    pub(super) fn weight(&self) -> usize {
        let texts = |method: &str, tool: &str, arguments: &Option<Box<Value>>| {
            let arguments = arguments.as_ref().map_or(0, |it| it.to_string().len());
            method.len() + tool.len() + arguments
        };
        size_of::<Self>()
            + match self {
                Self::Line(line) => line.len(),
                Self::Sent(_, it) => texts(&it.method, &it.tool, &it.arguments) + it.rule.len(),
                Self::Call(_, it) => texts(&it.method, &it.tool, &it.arguments) + it.rule.len(),
            }
    }

    pub(super) fn into_line(self) -> String {
        match self {
            Self::Line(line) => line,
            Self::Sent(at, sent) => line_at(at, "sent", sent),
            Self::Call(at, call) => line_at(at, "call", call),
        }
    }
}

/// One line of the log: `at`, `event` and the members of `fields`, which is an object.
pub(super) fn line(event: &str, fields: impl Serialize) -> String {
    line_at(Utc::now(), event, fields)
}

fn line_at(at: DateTime<Utc>, event: &str, fields: impl Serialize) -> String {
    #[derive(Serialize)]
    struct Line<'a, T> {
        at: String,
        event: &'a str,
        #[serde(flatten)]
        fields: T,
    }
    let at = at.to_rfc3339_opts(SecondsFormat::Millis, true);
    crate::text::json_line(&Line { at, event, fields }).unwrap_or_default()
}
