//! Sends a message, for an agent or for the runner.

use chrono::{SubsecRound, Utc};
use serde_json::{Value, json};
use uuid::Uuid;

use super::arguments::Send;
use super::contract::StoreError;
use super::message::Message;
use super::store::Store;

/// What is told of a message once it is stored.
pub(crate) struct Receipt {
    /// Every field but the body.
    pub metadata: Value,
    /// The whole `wake` event.
    pub wake: Value,
}

pub(crate) fn send(store: &mut Store, sender: Uuid, call: Send) -> Result<Receipt, StoreError> {
    let mut message = Message {
        message_id: Uuid::new_v4(),
        sender_agent_id: sender,
        channel_id: call.channel_id,
        work_record_id: store.work_record,
        kind: call.kind,
        references: call.references,
        size_bytes: call.body.len(),
        sent_at: Utc::now().trunc_subsecs(6),
        recipient_agent_id: call.recipient_agent_id,
        recipient_role: call.recipient_role,
        verdict: call.verdict,
        head_sha: call.head_sha,
        body: call.body,
    };
    let depth = store.append(&mut message)?;

    let mut metadata = json!(message);
    metadata
        .as_object_mut()
        .map(|fields| fields.shift_remove("body"));
    let wake = wake(&message, depth);
    Ok(Receipt { metadata, wake })
}

/// The signal's receiver has strings for all of these, and takes no null.
fn wake(message: &Message, depth: usize) -> Value {
    let or_empty = |value: Value| if value.is_null() { "".into() } else { value };
    json!({
        "event": "wake",
        "workflow_id": format!("pull_request.{}", message.work_record_id),
        "signal": "channel.messages_pending",
        "payload": {
            "work_record_id": message.work_record_id,
            "agent_id": message.sender_agent_id,
            "channel_id": message.channel_id,
            "count": depth,
            "kind": message.kind,
            "message_id": message.message_id,
            "recipient_agent_id": or_empty(json!(message.recipient_agent_id)),
            "recipient_role": or_empty(json!(message.recipient_role)),
            "verdict": or_empty(json!(message.verdict)),
            "head_sha": or_empty(json!(message.head_sha)),
        },
    })
}
