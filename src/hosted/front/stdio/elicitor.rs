//! Puts a question of our own to the person at the client, as an `elicitation/create` request.

use std::collections::HashMap;
use std::sync::OnceLock;

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::oneshot;

use super::member::Output;
use crate::scrub::Scrubbed;
use crate::wire::{Kind, Message, Method, rpc};

#[derive(Default)]
pub(crate) struct Elicitor {
    /// Set once the client has said that it shows forms.
    output: OnceLock<Output>,
    /// By the request's id. That is a string, and the ids of the servers' requests are numbers.
    open: Mutex<HashMap<String, oneshot::Sender<Message>>>,
}

impl Elicitor {
    pub(super) fn meet(&self, initialize: &Message, output: &Output) {
        let offered = initialize.params().get("capabilities").get("elicitation");
        // Without a mode, the capability means forms.
        if offered.is_object() && (offered.get("form").exists() || !offered.get("url").exists()) {
            let _ = self.output.set(output.clone());
        }
    }

    /// Whether the person says yes, or `None` if the client cannot ask. Dropping the future
    /// withdraws the question.
    pub(crate) async fn confirm(&self, text: Scrubbed<String>) -> Option<bool> {
        let output = self.output.get()?;
        let (reply, replied) = oneshot::channel();
        let id = format!("mcp-valet-{}", uuid::Uuid::new_v4());
        self.open.lock().insert(id.clone(), reply);
        let _open = OpenQuestion {
            elicitor: self,
            id: &id,
        };
        output.send(vec![question(&id, &text)]).await.ok()?;
        let response = replied.await.ok()?;
        let result = Some(response.result()).filter(|result| result.is_object())?;
        Some(result.get("action").is("accept") && result.get("content").get("allow").is_true())
    }

    /// Takes the message if it answers an open question.
    pub(super) fn accept(&self, message: &Message) -> bool {
        let id = message
            .id()
            .string()
            .filter(|_| message.kind() == Kind::Response);
        let reply = id.and_then(|id| self.open.lock().remove(&*id));
        reply.is_some_and(|reply| reply.send(message.clone()).is_ok())
    }
}

/// A request for a form with one switch, `allow`. Some clients accept an empty form unasked.
fn question(id: &str, text: &str) -> Bytes {
    let switch = json!({"type": "boolean", "title": "Allow", "default": false});
    let form = json!({"type": "object", "properties": {"allow": switch}, "required": ["allow"]});
    let params = json!({"message": text, "requestedSchema": form});
    let method = Method::Elicit.name();
    let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
    request.to_string().into()
}

struct OpenQuestion<'a> {
    elicitor: &'a Elicitor,
    id: &'a str,
}

impl Drop for OpenQuestion<'_> {
    fn drop(&mut self) {
        let Elicitor { output, open } = self.elicitor;
        if let (Some(_), Some(output)) = (open.lock().remove(self.id), output.get()) {
            let params = json!({"requestId": self.id, "reason": "it needs no answer any more"});
            let notice = rpc::notification(Method::Cancelled.name(), params.to_string().as_bytes());
            let _ = output.try_send(vec![notice]);
        }
    }
}
