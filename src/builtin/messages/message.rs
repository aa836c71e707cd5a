//! A message as it is stored: one line of JSON, which `agentic-runner` reads and writes too.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The other reader refuses a field that it does not know, so none may be added.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Message {
    pub message_id: Uuid,
    pub sender_agent_id: Uuid,
    pub channel_id: Uuid,
    pub work_record_id: Uuid,
    pub kind: Kind,
    pub references: Vec<Reference>,
    pub size_bytes: usize,
    pub sent_at: DateTime<Utc>,
    pub recipient_agent_id: Option<Uuid>,
    pub recipient_role: Option<String>,
    pub verdict: Option<Verdict>,
    pub head_sha: Option<String>,
    pub body: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    #[default]
    Note,
    Request,
    Result,
    Handoff,
    Verdict,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    Block,
    Clear,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Reference {
    pub kind: ReferenceKind,
    pub value: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ReferenceKind {
    Branch,
    PullRequest,
    EvidenceEvent,
    WorkspacePath,
    Message,
}

/// Quotes inside strings are escaped, so this occurs only where a message starts.
const OPENING: &[u8] = br#"{"message_id":"#;

impl Message {
    pub(crate) fn to_line(&self) -> serde_json::Result<String> {
        crate::text::json_line(self)
    }

    /// The messages on a line, each with its place. There can be several, and pieces of others:
    /// a writer that does not mend the file appends straight after one that was killed.
    pub(super) fn on_line(line: &[u8]) -> Vec<(Self, std::ops::Range<usize>)> {
        if let Ok(message) = serde_json::from_slice(line) {
            return vec![(message, 0..line.len())];
        }
        let mut starts: Vec<_> = memchr::memmem::find_iter(line, OPENING).collect();
        starts.push(line.len());
        let pieces = starts.array_windows().map(|&[start, end]| start..end);
        let read = |place: std::ops::Range<usize>| {
            Some((serde_json::from_slice(&line[place.clone()]).ok()?, place))
        };
        pieces.filter_map(read).collect()
    }
}
