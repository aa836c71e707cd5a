//! Requests about a task. They follow the call that started it, and have no record of their own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::task_id::{self, TaskId};
use super::tasks::Task;
use crate::audit::Outcome;
use crate::hosted::gate::call;
use crate::hosted::gate::era::admit;
use crate::hosted::gate::grant::Grant;
use crate::hosted::gate::permit::{Exemption, Permit};
use crate::hosted::gate::refusal::{Denial, Refusal};
use crate::hosted::gate::request::Request;
use crate::hosted::gate::state::State;
use crate::hosted::reply::Reply;
use crate::hosted::upstream::{self, Connection};
use crate::wire::rpc::{self, code};
use crate::wire::{Json, Message, Method};

pub(in crate::hosted::gate) async fn poll(
    gate: &State,
    request: &Request,
) -> Result<Reply, Refusal> {
    let tasks = &gate.inbound.tasks;
    let method = request.message.known();
    let asked = request.message.params().get("taskId").string();
    let asked = asked.map(|id| TaskId::parse(&id));
    let Some(task) = asked.as_ref().and_then(|id| tasks.find(id)) else {
        return match asked {
            Some(id) if tasks.is_reissued(&id) => Err(Refusal::TaskGone),
            _ => call::call(gate, request).await,
        };
    };
    let is_first = AtomicBool::new(true);
    let attempt = || send(gate, request, &task, is_first.swap(false, Relaxed));
    let response = upstream::retry(attempt, Refusal::failure).await?;
    if method == Method::GetTask && rpc::error_code(&response) == code::INVALID_PARAMS {
        // The server has lost it.
        tasks.conclude(&task.id, Outcome::Error, true, 0);
    } else if method != Method::TaskResult {
        tasks.observe(response.result());
        admit::check_questions(&gate.grants.current(), response.result())?;
    }
    let reply = gate.reply(request, response).await?;
    if method == Method::TaskResult {
        tasks.conclude(&task.id, reply.outcome, true, reply.len());
    }
    Ok(reply)
}

async fn send(
    gate: &State,
    request: &Request,
    task: &Task,
    is_first: bool,
) -> Result<Message, Refusal> {
    let tasks = &gate.inbound.tasks;
    let grant = gate.grants.current();
    let why = Exemption::Task {
        grant: &grant,
        tool: &task.tool,
        catalog: task.catalog.as_deref(),
    };
    let permit = Permit::exempt(why, task_id::for_server(request.message.clone())?);
    let permit = permit.ok_or_else(|| denial(gate, &grant, task))?;
    let current = gate.connection_for(request).await?;
    admit::check_answers(&grant, &request.message)?;
    let own = tasks.connection(&task.id).filter(|_| is_first);
    // A server may keep its tasks through a restart, so without its own connection we try the current one.
    let is_anothers = || own.is_none() && tasks.is_reissued(&task.id);
    let connection = own.as_ref().unwrap_or(&current);
    if is_anothers() {
        tasks.conclude(&task.id, Outcome::Error, true, 0);
        return Err(Refusal::TaskGone);
    }
    let origin = Some(&request.origin);
    let response = connection.request(permit, &[], origin).await?;
    if is_anothers() {
        return Err(Refusal::TaskGone);
    }
    let holds_task = request.message.known() != Method::TaskResult;
    Ok(tasks.for_client_of(task.id.generation, response, holds_task)?)
}

fn denial(gate: &State, grant: &Grant, task: &Task) -> Denial {
    match task.denial(grant) {
        Some(rule) => Denial::NotGranted(gate.context.scrubber.scrub(rule)),
        None => Denial::LeaseEnded,
    }
}

pub(in crate::hosted::gate) async fn list(
    gate: &State,
    request: &Request,
) -> Result<Reply, Refusal> {
    let tasks = &gate.inbound.tasks;
    let (response, connection) =
        upstream::retry(|| send_list(gate, request), Refusal::failure).await?;
    let mut response = tasks.for_client_in_list(&connection, response)?;
    if response.result().is_object() {
        let grant = gate.grants.current();
        let listed = response.result().get("tasks").items().into_iter();
        let shown = Json::array(listed.filter(|task| tasks.is_visible(&grant, task.get("taskId"))));
        response = response.with(&["result", "tasks"], &shown)?;
    }
    gate.reply(request, response).await
}

async fn send_list(gate: &State, request: &Request) -> Result<(Message, Arc<Connection>), Refusal> {
    let grant = gate.grants.current();
    let permit = Permit::exempt(Exemption::TaskList(&grant), request.message.clone());
    let permit = permit.ok_or(Denial::LeaseEnded)?;
    let connection = gate.connection_for(request).await?;
    admit::check_answers(&grant, &request.message)?;
    let origin = Some(&request.origin);
    Ok((connection.request(permit, &[], origin).await?, connection))
}
