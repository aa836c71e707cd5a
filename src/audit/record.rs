//! The lines of the log.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use chrono::{DateTime, SecondsFormat};
use serde::Serialize;
use serde_json::Value;

/// Raised only if a field changes its meaning. New events and fields need no new version.
pub(crate) const VERSION: u64 = 1;

/// A call's audit record. It has no arguments and no result.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Call {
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
    /// How it ended, such as `ok` or `refused`.
    pub outcome: &'static str,
    /// The size of the request.
    pub request_bytes: usize,
    /// The size of the reply.
    pub reply_bytes: usize,
    /// From request to reply, any wait for approval included.
    pub duration_ms: f64,
}

/// The members of a line, each written with a comma before it.
pub(super) trait Fields {
    fn write(&self, out: &mut Vec<u8>);
}

/// By hand, because serde spends as long escaping the keys as a call spends in the gate.
impl Fields for Call {
    fn write(&self, out: &mut Vec<u8>) {
        text(out, r#","server":"#, &self.server);
        text(out, r#","method":"#, &self.method);
        text(out, r#","tool":"#, &self.tool);
        text(out, r#","decision":"#, self.decision);
        text(out, r#","rule":"#, &self.rule);
        member(out, r#","approver":"#, &self.approver);
        text(out, r#","outcome":"#, self.outcome);
        member(out, r#","request_bytes":"#, self.request_bytes);
        member(out, r#","reply_bytes":"#, self.reply_bytes);
        member(out, r#","duration_ms":"#, self.duration_ms);
    }
}

impl Fields for Value {
    fn write(&self, out: &mut Vec<u8>) {
        for (key, value) in self.as_object().into_iter().flatten() {
            member(out, ",", key);
            member(out, ":", value);
        }
    }
}

/// As [`member`], and quicker where nothing needs an escape.
#[inline(always)]
fn text(out: &mut Vec<u8>, before: &str, value: &str) {
    let special = |byte| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    if value.bytes().fold(false, |any, byte| any | special(byte)) {
        return member(out, before, value);
    }
    out.extend_from_slice(before.as_bytes());
    out.push(b'"');
    out.extend_from_slice(value.as_bytes());
    out.push(b'"');
}

fn member(out: &mut Vec<u8>, before: &str, value: impl Serialize) {
    out.extend_from_slice(before.as_bytes());
    // Writing to memory cannot fail.
    let _ = serde_json::to_writer(out, &value);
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

/// Makes lines. The date is formatted once a second, since that would cost as much as the rest.
#[derive(Default)]
pub(super) struct Stamper {
    second: u64,
    date: String,
}

impl Stamper {
    /// Appends `{"at":…,"event":…}` with the members of `fields`.
    pub(super) fn line(&mut self, out: &mut Vec<u8>, event: &str, fields: &impl Fields) {
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        if now.as_secs() != self.second || self.date.is_empty() {
            self.second = now.as_secs();
            let time = DateTime::from_timestamp(self.second as i64, 0).unwrap_or_default();
            self.date = time
                .to_rfc3339_opts(SecondsFormat::Secs, true)
                .replace('Z', ".");
        }
        let millis = [100, 10, 1].map(|unit| b'0' + (now.subsec_millis() / unit % 10) as u8);
        for piece in [br#"{"at":""#, self.date.as_bytes(), &millis] {
            out.extend_from_slice(piece);
        }
        text(out, r#"Z","event":"#, event);
        fields.write(out);
        out.push(b'}');
        out.push(b'\n');
    }
}
