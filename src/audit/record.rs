//! The lines of the log.

use std::time::{SystemTime, UNIX_EPOCH};

use chrono::{DateTime, SecondsFormat};
use serde::Serialize;
use serde_json::Value;

/// Raised only if a field changes its meaning. New events and fields need no new version.
pub(crate) const VERSION: u64 = 1;

/// The agent chooses a call's names, and must not fill the log with one of them.
const LONGEST_NAME: usize = 1024;

/// One call. Its texts must be scrubbed already.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CallRecord<'a> {
    pub server: &'a str,
    pub method: &'a str,
    pub tool: &'a str,
    pub decision: &'static str,
    pub rule: &'a str,
    pub approver: Option<&'a str>,
    pub outcome: Outcome,
    pub request_bytes: usize,
    pub reply_bytes: usize,
    pub duration_ms: f64,
}

/// The members of a line, each written with a comma before it.
pub(super) trait Fields {
    fn write(&self, out: &mut Vec<u8>);
}

/// By hand, because serde spends as long escaping the keys as a call spends in the gate.
impl Fields for CallRecord<'_> {
    fn write(&self, out: &mut Vec<u8>) {
        member(out, r#","server":"#, self.server);
        member(out, r#","method":"#, clipped(self.method));
        member(out, r#","tool":"#, clipped(self.tool));
        member(out, r#","decision":"#, self.decision);
        member(out, r#","rule":"#, self.rule);
        member(out, r#","approver":"#, self.approver);
        member(out, r#","outcome":"#, self.outcome.as_str());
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

fn member(out: &mut Vec<u8>, before: &str, value: impl Serialize) {
    out.extend_from_slice(before.as_bytes());
    // Writing to memory cannot fail.
    let _ = serde_json::to_writer(out, &value);
}

fn clipped(name: &str) -> &str {
    &name[..name.floor_char_boundary(LONGEST_NAME)]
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
        member(out, r#"Z","event":"#, event);
        fields.write(out);
        out.push(b'}');
        out.push(b'\n');
    }
}
