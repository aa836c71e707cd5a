//! Requests about a task. They follow the call that started it, and have no record of their own.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::audit::Outcome;
use crate::hosted::gate::call;
use crate::hosted::gate::era::admit;
use crate::hosted::gate::refusal::{Denial, Refusal};
use crate::hosted::gate::request::Request;
use crate::hosted::gate::state::State;
use crate::hosted::reply::Reply;
use crate::hosted::upstream;
use crate::wire::rpc::{self, code};
use crate::wire::{Json, Message};

pub(in crate::hosted::gate) async fn poll(
    gate: &State,
    request: &Request,
) -> Result<Reply, Refusal> {
    let (message, tasks) = (&request.message, &gate.inbound.tasks);
    let id = message.params().get("taskId");
    if !message.is("tasks/list") && tasks.denial(&gate.grants.current(), id).is_none() {
        return call::call(gate, request).await;
    }
    let is_first = AtomicBool::new(true);
    let attempt = || send(gate, request, is_first.swap(false, Relaxed));
    let mut response = upstream::retry(attempt, Refusal::failure).await?;
    let grant = gate.grants.current();
    if message.is("tasks/list") && response.result().is_object() {
        let listed = response.result().get("tasks").items().into_iter();
        let shown = Json::array(listed.filter(|task| tasks.is_visible(&grant, task.get("taskId"))));
        response = response.with(&["result", "tasks"], &shown)?;
    } else if message.is("tasks/get") && rpc::error_code(&response) == code::INVALID_PARAMS {
        // The server has lost it.
        tasks.conclude(id, Outcome::Error, true, 0);
    } else if !message.is("tasks/result") {
        tasks.observe(response.result());
        admit::check_questions(&grant, response.result())?;
    }
    let reply = gate.reply(request, response).await?;
    if message.is("tasks/result") {
        tasks.conclude(id, reply.outcome, true, reply.len());
    }
    Ok(reply)
}

async fn send(gate: &State, request: &Request, is_first: bool) -> Result<Message, Refusal> {
    let (message, origin, tasks) = (&request.message, &request.origin, &gate.inbound.tasks);
    let (id, grant) = (message.params().get("taskId"), gate.grants.current());
    if let Some(rule) = tasks
        .denial(&grant, id)
        .flatten()
        .filter(|_| !message.is("tasks/cancel"))
    {
        return Err(Denial::NotGranted(rule).into());
    }
    if !gate.context.authority.lease_holds() && !message.is("tasks/cancel") {
        return Err(Denial::LeaseEnded.into());
    }
    let current = gate.connection_for(request).await?;
    admit::check_answers(&grant, message)?;
    let connection = tasks.connection(id).filter(|_| is_first).unwrap_or(current);
    Ok(connection
        .request(grant.permit(message.clone()), &[], Some(origin))
        .await?)
}
