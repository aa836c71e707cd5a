//! The places in a message that name a task. Two servers may give their tasks the same id.

use crate::wire::{Json, Message, quote};

const RELATED: &str = "io.modelcontextprotocol/related-task";
const PLACES: [&[&str]; 5] = [
    &["params", "taskId"],
    &["params", "_meta", RELATED, "taskId"],
    &["result", "taskId"],
    &["result", "task", "taskId"],
    &["result", "_meta", RELATED, "taskId"],
];

/// `None` if no id changes.
pub(super) fn rename(message: &Message, new: impl Fn(&str) -> Option<String>) -> Option<Message> {
    let mut renamed = None;
    for path in PLACES {
        let part = match path[0] {
            "params" => message.params(),
            _ => message.result(),
        };
        let id = path[1..].iter().copied().fold(part, Json::get).string();
        if let Some(id) = id.and_then(|id| new(&id)) {
            let so_far = renamed.as_ref().unwrap_or(message);
            renamed = so_far.with(path, quote(&id).as_bytes()).ok();
        }
    }
    renamed
}
