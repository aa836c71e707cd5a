//! A legacy client in front of a modern server. The call keeps its one verdict and its one record.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::admit;
use crate::hosted::failure::{Cause, Fate};
use crate::hosted::gate::grant::Grant;
use crate::hosted::gate::permit::Permit;
use crate::hosted::gate::refusal::Refusal;
use crate::hosted::gate::reply::inbound::Inbound;
use crate::hosted::gate::request::Request;
use crate::hosted::upstream::{Connection, Extensions, Handshake, Observer, Sender};
use crate::wire::era::{LOG_LEVEL_KEY, SERVER_KEY, meta};
use crate::wire::{Era, Invalid, Json, Message, rpc};

pub(in crate::hosted::gate) fn applies(request: &Request, connection: &Connection) -> bool {
    request.era == Era::Legacy && connection.era() == Era::Modern
}

/// `message` as the server reads it. What a session said once, a modern request says each time.
pub(in crate::hosted::gate) fn request(
    grant: &Grant,
    request: &Request,
    connection: &Connection,
    mut message: Message,
) -> Result<Message, Invalid> {
    if !applies(request, connection) {
        return Ok(message);
    }
    let declared = Json::new(request.capabilities.as_deref().unwrap_or(b"{}"));
    let shared = declared.retain(|key| matches!(key, b"elicitation" | b"sampling" | b"roots"));
    let shared = serde_json::from_slice(&shared).unwrap_or(json!({}));
    let mut meta = meta(
        Extensions::of(declared)
            .unwrap_or_default()
            .added_to(shared),
    );
    meta[LOG_LEVEL_KEY] = request.log_level.unwrap_or("info").into();
    for (key, value) in meta.as_object().into_iter().flatten() {
        message = message.with(&["params", "_meta", key], value.to_string().as_bytes())?;
    }
    admit::narrow(grant, &message)
}

/// What the server would have said to `initialize`, but for the version.
pub(in crate::hosted::gate) fn initialize_result(handshake: &Handshake, slug: &str) -> Vec<u8> {
    let found = handshake.response.result();
    let unnamed = json!({"name": slug, "version": "0"}).to_string();
    let named = Some(found.get("_meta").get(SERVER_KEY)).filter(|server| server.is_object());
    let result = found.retain(|key| key == b"instructions");
    let result =
        Json::new(&result).with(&["serverInfo"], named.map_or(unnamed.as_bytes(), Json::raw));
    let mut capabilities = handshake.capabilities().retain(|key| key != b"extensions");
    if let Some(extensions) = Extensions::of(handshake.capabilities()) {
        capabilities = Json::new(&capabilities)
            .with(&["extensions"], json!(extensions).to_string().as_bytes());
    }
    Json::new(&result).with(&["capabilities"], &capabilities)
}

/// The legacy era has only objects as structured output, and its clients reject anything else.
pub(in crate::hosted::gate) fn response(response: Message) -> Result<Message, Invalid> {
    let result = response.result();
    let (structured, tools) = (result.get("structuredContent"), result.get("tools").items());
    let is_odd = |tool: &Json<'_>| {
        let schema = tool.get("outputSchema");
        schema.exists() && !schema.get("type").is("object")
    };
    if !structured.raw().is_empty() && !structured.is_object() {
        response.with(
            &["result"],
            &result.retain(|key| key != b"structuredContent"),
        )
    } else if tools.iter().any(is_odd) {
        let tools = Vec::from_iter(tools.iter().map(|tool| {
            let odd = is_odd(tool);
            tool.retain(|key| !odd || key != b"outputSchema")
        }));
        response.with(
            &["result", "tools"],
            &Json::array(tools.iter().map(|tool| Json::new(tool))),
        )
    } else {
        Ok(response)
    }
}

/// Puts the server's input requests to the client one by one, and gives the request's next round.
pub(in crate::hosted::gate) async fn next_round(
    inbound: &Inbound,
    request: &Request,
    interim: &Message,
) -> Result<Message, Refusal> {
    let mut answers = b"{}".to_vec();
    for (key, question) in interim.result().get("inputRequests").members() {
        let answer = ask(inbound, request, question).await?;
        answers =
            Json::new(&answers).with(&[&String::from_utf8_lossy(&key)], answer.result().raw());
    }
    let mut next = request.message.clone();
    if answers == b"{}" {
        // The server only wants to be asked again later.
        tokio::time::sleep(Duration::from_millis(250)).await;
    } else {
        next = next.with(&["params", "inputResponses"], &answers)?;
    }
    let state = interim.result().get("requestState");
    if state.exists() {
        next = next.with(&["params", "requestState"], state.raw())?;
    }
    Ok(next)
}

async fn ask(inbound: &Inbound, request: &Request, question: Json<'_>) -> Result<Message, Refusal> {
    let method = question.get("method").string().unwrap_or_default();
    let params = Some(question.get("params")).filter(|params| params.is_object());
    let mut message =
        rpc::request(&method, &json!({}))?.with(&["params"], params.map_or(b"{}", Json::raw))?;
    // Only the legacy era names an elicitation, and its clients insist.
    if message.params().get("mode").is("url") && !message.params().get("elicitationId").exists() {
        let id = Value::from(uuid::Uuid::new_v4().to_string()).to_string();
        message = message.with(&["params", "elicitationId"], id.as_bytes())?;
    }
    let (reply, answer) = oneshot::channel();
    let waiting = Waiting(inbound, Arc::new(Answered(Mutex::new(Some(reply)))));
    inbound.message(waiting.sender(), message, &[request.origin.key]);
    let limit = Duration::from_secs(inbound.context.limits.call_max_seconds);
    match tokio::time::timeout(limit, answer).await {
        Ok(Ok(answer)) if answer.result().exists() => Ok(answer),
        Ok(_) => Err(Refusal::NoInput),
        Err(_) => Err(Cause::Overdue(limit).with(Fate::MayHaveRun).into()),
    }
}

/// Stands where the server's connection would, and takes the client's answer.
struct Answered(Mutex<Option<oneshot::Sender<Message>>>);

impl Sender for Answered {
    fn tell(&self, permit: Permit) {
        if let Some(reply) = self.0.lock().take() {
            let _ = reply.send(permit.message().clone());
        }
    }
}

/// Withdraws the question from the client if the call ends first.
struct Waiting<'a>(&'a Inbound, Arc<Answered>);

impl Waiting<'_> {
    fn sender(&self) -> Weak<dyn Sender> {
        Arc::<Answered>::downgrade(&self.1)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.closed(self.sender());
    }
}
