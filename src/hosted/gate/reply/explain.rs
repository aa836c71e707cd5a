//! Tells the model why a call failed, where the server knows only that a connection did.

use crate::wire::{Json, Message, quote};

/// Adds `faults` to an error's message or to an error result's content, before it is scrubbed.
pub(in crate::hosted::gate) fn with_faults(response: Message, faults: &[String]) -> Message {
    if faults.is_empty() {
        return response;
    }
    let note = format!(
        "mcp-valet: during this call {}",
        faults.join("\nmcp-valet: ")
    );
    let explained = match response.error().get("message").string() {
        Some(message) => {
            let message = quote(&format!("{message}\n{note}"));
            response.with(&["error", "message"], message.as_bytes())
        }
        None if response.error().exists() => return response,
        None => {
            let block = format!(r#"{{"type":"text","text":{}}}"#, quote(&note));
            let mut blocks = response.result().get("content").items();
            blocks.push(Json::new(block.as_bytes()));
            response.with(&["result", "content"], &Json::array(blocks))
        }
    };
    explained.unwrap_or(response)
}
