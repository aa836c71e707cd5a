//! `valet-messages`: channels for the agents that share a work record.

mod arguments;
mod contract;
mod cursors;
mod journal;
mod message;
mod send;
mod store;

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use uuid::Uuid;

use self::arguments::{List, MarkConsumed, Pending};
pub(crate) use self::arguments::{Send as Draft, page_size};
pub(crate) use self::contract::{Contract, StoreError};
pub(crate) use self::message::Message;
pub(crate) use self::send::{Receipt, send};
pub(crate) use self::store::Store;
use super::server::{Server, ToolError, Tools, run};
use crate::authority::Authority;
use crate::config::{self, GrantSnapshot};
use crate::hosted::Responder;
use crate::plan::channel_allows;

/// `authority` is read on each call, so a new snapshot holds at once. `emit` gets whole `message`
/// and `wake` events.
pub(crate) fn messages(
    state_dir: &Path,
    config: &config::Messages,
    authority: Arc<Authority>,
    emit: impl Fn(Value) + Send + Sync + 'static,
) -> Arc<dyn Responder> {
    let store = Store::new(
        Contract::new(state_dir, config.contract_id),
        config.work_record_id,
    );
    Arc::new(Server(Messages {
        own: config.clone(),
        authority,
        store: Mutex::new(store),
        emit: Box::new(emit),
    }))
}

struct Messages {
    own: config::Messages,
    authority: Arc<Authority>,
    store: Mutex<Store>,
    emit: Box<dyn Fn(Value) + Send + Sync>,
}

impl Tools for Messages {
    const NAME: &str = "valet-messages";

    fn instructions(&self) -> String {
        format!(
            "Messages between the agents on this work record. You are agent {}, with the roles {}. \
             Read `pending_messages`, act, then `mark_consumed`.",
            self.own.agent_id,
            json!(self.own.roles)
        )
    }

    fn definitions(&self) -> Vec<Value> {
        arguments::definitions()
    }

    fn call(&self, tool: &str, arguments: Value) -> Option<Result<Value, ToolError>> {
        Some(match tool {
            "send_message" => run(arguments, |call| self.send(call)),
            "list_messages" => run(arguments, |call| self.list(call)),
            "pending_messages" => run(arguments, |call| self.pending(call)),
            "mark_consumed" => run(arguments, |call| self.mark_consumed(call)),
            _ => return None,
        })
    }
}

impl Messages {
    fn send(&self, call: arguments::Send) -> Result<Value, ToolError> {
        self.channels(Some(call.channel_id), "write")?;
        call.check()?;
        // Held until the events are out, so that they come in the order of the store.
        let mut store = self.store.lock();
        let Receipt { metadata, wake } = send(&mut store, self.own.agent_id, call)?;
        let mut event = metadata.clone();
        event["event"] = "message".into();
        (self.emit)(event);
        (self.emit)(wake);
        Ok(metadata)
    }

    fn list(&self, call: List) -> Result<Value, ToolError> {
        let channels = self.channels(call.channel_id, "read")?;
        let page = self
            .store
            .lock()
            .list(&channels, call.after, page_size(call.limit))?;
        let mut result = json!(page.ok_or_else(no_message)?);
        result["channels"] =
            json!({ "read": self.allowed("read"), "write": self.allowed("write") });
        Ok(result)
    }

    fn pending(&self, call: Pending) -> Result<Value, ToolError> {
        let (channels, own) = (self.channels(call.channel_id, "read")?, &self.own);
        let limit = page_size(call.limit);
        let mut store = self.store.lock();
        let page = store.pending(&channels, own.agent_id, &own.roles, limit)?;
        Ok(json!(page))
    }

    fn mark_consumed(&self, call: MarkConsumed) -> Result<Value, ToolError> {
        let channels = self.channels(call.channel_id, "read")?;
        let channel =
            self.store
                .lock()
                .mark_consumed(&channels, self.own.agent_id, call.message_id)?;
        Ok(json!({ "channel_id": channel.ok_or_else(no_message)?, "message_id": call.message_id }))
    }

    /// The channel that was asked for, or else all that `verb` is allowed on.
    fn channels(&self, asked: Option<Uuid>, verb: &str) -> Result<Vec<Uuid>, ToolError> {
        let allowed = self.allowed(verb);
        let Some(channel) = asked else {
            return Ok(allowed);
        };
        if allowed.contains(&channel) {
            return Ok(vec![channel]);
        }
        let others = json!(allowed);
        let why = format!("you may not {verb} channel {channel}; you may {verb} {others}");
        Err(ToolError::new("channel_denied", why))
    }

    fn allowed(&self, verb: &str) -> Vec<Uuid> {
        let snapshot = self.authority.snapshot();
        allowed(&self.own, snapshot.as_deref(), verb)
    }
}

/// What a runner needs in order to ask what is pending for this agent.
pub(crate) fn reader(own: &config::Messages, snapshot: Option<&GrantSnapshot>) -> Value {
    json!({
        "contract_id": own.contract_id,
        "work_record_id": own.work_record_id,
        "agent_id": own.agent_id,
        "roles": own.roles,
        "channels": allowed(own, snapshot, "read"),
    })
}

fn allowed(own: &config::Messages, snapshot: Option<&GrantSnapshot>, verb: &str) -> Vec<Uuid> {
    let mut channels = snapshot.map_or_else(
        || own.channels.clone(),
        |snapshot| {
            let rows = snapshot
                .resources
                .iter()
                .filter(|row| row.resource_type == "channel");
            let ids = rows.filter_map(|row| row.resource_id.as_ref()?.parse().ok());
            ids.filter(|&id| channel_allows(snapshot, id, verb))
                .collect()
        },
    );
    channels.sort_unstable();
    channels.dedup();
    channels
}

/// The same for a message that does not exist and for one that the agent may not read.
fn no_message() -> ToolError {
    ToolError::new(
        "message_not_found",
        "that message is in no channel that you may read, or not in the one that you named",
    )
}

impl From<StoreError> for ToolError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Sealed { .. } => {
                Self::new("sealed", format!("{error}; go on without them"))
            }
            StoreError::Io { .. } => Self::new("store_failed", error),
        }
    }
}
