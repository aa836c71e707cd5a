//! The lines of the log.

use std::time::{SystemTime, UNIX_EPOCH};

use chrono::{DateTime, SecondsFormat};
use serde::{Serialize, Serializer};

/// Raised only if a field changes its meaning. New events and fields need no new version.
pub(crate) const VERSION: u64 = 1;

/// The agent chooses a call's names, and must not fill the log with one of them.
const LONGEST_NAME: usize = 1024;

/// One call. Its texts must be scrubbed already.
#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct CallRecord<'a> {
    pub server: &'a str,
    #[serde(serialize_with = "clipped")]
    pub method: &'a str,
    #[serde(serialize_with = "clipped")]
    pub tool: &'a str,
    pub decision: &'static str,
    pub rule: &'a str,
    pub approver: Option<&'a str>,
    pub outcome: Outcome,
    pub request_bytes: usize,
    pub reply_bytes: usize,
    pub duration_ms: f64,
}

fn clipped<S: Serializer>(name: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&name[..name.floor_char_boundary(LONGEST_NAME)])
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

impl Serialize for Outcome {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// Makes lines. The date is formatted once a second, since that would cost as much as the rest.
#[derive(Default)]
pub(super) struct Stamper {
    second: u64,
    date: String,
}

impl Stamper {
    /// Appends `{"at":…,"event":…}` with the members of `fields`, which must be an object.
    pub(super) fn line(&mut self, out: &mut Vec<u8>, event: &str, fields: &impl Serialize) {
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
        for piece in [
            br#"{"at":""#,
            self.date.as_bytes(),
            &millis,
            br#"Z","event":"#,
        ] {
            out.extend_from_slice(piece);
        }
        // Writing to memory cannot fail.
        let _ = serde_json::to_writer(&mut *out, event);
        let brace = out.len();
        let _ = serde_json::to_writer(&mut *out, fields);
        if let [first @ b'{', b'"', .., b'}'] = &mut out[brace..] {
            *first = b',';
        } else {
            out.truncate(brace);
            out.push(b'}');
        }
        out.push(b'\n');
    }
}
