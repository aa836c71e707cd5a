//! The tools' arguments, their limits and their descriptions.

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use uuid::Uuid;

use super::message::{Kind, Reference, Verdict};
use crate::builtin::server::{Effect, ToolError, definition, text};
use crate::config::ROLE_CHARS;

const BODY_CHARS: usize = 65_536;
const MOST_REFERENCES: usize = 32;
const REFERENCE_CHARS: usize = 512;
const HEAD_CHARS: usize = 64;
const USUAL_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1000;

/// Unknown arguments are refused: a misspelt addressee would otherwise send to everyone.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Send {
    pub channel_id: Uuid,
    pub body: String,
    #[serde(default)]
    pub kind: Kind,
    #[serde(default)]
    pub references: Vec<Reference>,
    #[serde(default, deserialize_with = "unless_empty")]
    pub recipient_agent_id: Option<Uuid>,
    #[serde(default, deserialize_with = "unless_empty")]
    pub recipient_role: Option<String>,
    #[serde(default, deserialize_with = "unless_empty")]
    pub verdict: Option<Verdict>,
    #[serde(default, deserialize_with = "unless_empty")]
    pub head_sha: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct List {
    #[serde(default, deserialize_with = "unless_empty")]
    pub channel_id: Option<Uuid>,
    #[serde(default, deserialize_with = "unless_empty")]
    pub after: Option<Uuid>,
    pub limit: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Pending {
    #[serde(default, deserialize_with = "unless_empty")]
    pub channel_id: Option<Uuid>,
    pub limit: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct MarkConsumed {
    pub message_id: Uuid,
    #[serde(default, deserialize_with = "unless_empty")]
    pub channel_id: Option<Uuid>,
}

/// An empty string means absent, as it does in a `wake` payload.
fn unless_empty<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = Some(String::deserialize(deserializer)?).filter(|text| !text.is_empty());
    text.map(|text| T::deserialize(Value::String(text)))
        .transpose()
        .map_err(D::Error::custom)
}

impl Send {
    /// From the arguments of `send_message`, within its limits.
    pub(crate) fn read(arguments: Value) -> Result<Self, ToolError> {
        let call: Self = serde_path_to_error::deserialize(arguments).map_err(ToolError::invalid)?;
        call.check().map(|()| call)
    }

    pub(super) fn check(&self) -> Result<(), ToolError> {
        ToolError::if_longer("body", &self.body, BODY_CHARS)?;
        let role = self.recipient_role.as_deref().unwrap_or_default();
        ToolError::if_longer("recipient_role", role, ROLE_CHARS)?;
        ToolError::if_longer(
            "head_sha",
            self.head_sha.as_deref().unwrap_or_default(),
            HEAD_CHARS,
        )?;
        if self.references.len() > MOST_REFERENCES {
            let why = format!("a message has at most {MOST_REFERENCES} `references`");
            return Err(ToolError::new("too_large", why));
        }
        for (at, Reference { value, .. }) in self.references.iter().enumerate() {
            let name = format!("references[{at}].value");
            ToolError::if_longer(&name, value, REFERENCE_CHARS)?;
            if value.is_empty() {
                return Err(ToolError::invalid(format!("`{name}` is empty")));
            }
        }
        if (self.kind == Kind::Verdict) != self.verdict.is_some() {
            let why =
                "the kind `verdict` needs `verdict` (block or clear), and no other kind has one";
            return Err(ToolError::invalid(why));
        }
        Ok(())
    }
}

pub(crate) fn page_size(limit: Option<usize>) -> usize {
    limit.unwrap_or(USUAL_PAGE).clamp(1, LARGEST_PAGE)
}

pub(super) fn definitions() -> Vec<Value> {
    let id = |about: &str| json!({ "type": "string", "description": format!("A UUID. {about}") });
    let one_of = |names: &[&str]| json!({ "type": "string", "enum": names });
    let channel = id("Without it, all channels that you may read.");
    let limit = json!({ "type": "integer", "minimum": 1, "maximum": LARGEST_PAGE });
    let reference = json!({
        "type": "object",
        "properties": {
            "kind": one_of(&["branch", "pull_request", "evidence_event", "workspace_path", "message"]),
            "value": text(REFERENCE_CHARS),
        },
        "required": ["kind", "value"],
        "additionalProperties": false,
    });
    vec![
        definition(
            "send_message",
            Effect::Adds,
            "Send a message to the other agents on this work record. With no recipient it is for \
             everyone in the channel, but a `result` goes to the sender of the message that it \
             references. The kind is `note` unless you say otherwise; `verdict` needs a verdict.",
            json!({
                "channel_id": id("`list_messages` names the channels."),
                "body": text(BODY_CHARS),
                "kind": one_of(&["note", "request", "result", "handoff", "verdict"]),
                "references": { "type": "array", "items": reference, "maxItems": MOST_REFERENCES },
                "recipient_agent_id": id("The agent that it is for."),
                "recipient_role": text(ROLE_CHARS),
                "verdict": one_of(&["block", "clear"]),
                "head_sha": text(HEAD_CHARS),
            }),
            &["channel_id", "body"],
        ),
        definition(
            "list_messages",
            Effect::Reads,
            "List messages, oldest first, and the channels that you may use. If `remaining` is \
             not 0, ask again with `after`.",
            json!({ "channel_id": channel, "after": id("The last message that you have."), "limit": limit }),
            &[],
        ),
        definition(
            "pending_messages",
            Effect::Reads,
            "List the messages for you that you have not marked consumed, oldest first.",
            json!({ "channel_id": channel, "limit": limit }),
            &[],
        ),
        definition(
            "mark_consumed",
            Effect::Adds,
            "Mark a message, and all before it in its channel, as dealt with by you.",
            json!({ "message_id": id("The newest one that you have dealt with."), "channel_id": channel }),
            &["message_id"],
        ),
    ]
}
