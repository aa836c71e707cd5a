//! The way of a request that the grant decides.

use std::sync::{Arc, Weak};

use super::decide::{Allowed, Ruling};
use super::era::{admit, translate};
use super::methods::task_id::{self, TaskId};
use super::methods::tasks::{Running, Task};
use super::permit::Permit;
use super::record::Record;
use super::refusal::{Denial, Refusal};
use super::reply::{explain, filter};
use super::request::{Request, Subject};
use super::restrict::Progress;
use super::state::State;
use crate::hosted::context::Context;
use crate::hosted::failure::{Cause, Fate};
use crate::hosted::relayed::scrub_response;
use crate::hosted::reply::Reply;
use crate::hosted::upstream::{self, Catalog, Connection, Sender};
use crate::wire::mcp_headers::Mirrored;
use crate::wire::{Era, Field, Message, Method, apps, rpc};

const MOST_ROUNDS: u32 = 100;

pub(super) async fn call(gate: &State, request: &Request) -> Result<Reply, Refusal> {
    let record = match Subject::of(&request.message) {
        Ok(subject) => gate.record(request, subject),
        Err(key) => {
            gate.connection_for(request).await?;
            return Err(Refusal::MissingParam(key));
        }
    };
    if let Some(progress) = gate.interrupted.take(&request.message) {
        *record.progress.lock() = progress;
    }
    let answered = rounds(gate, request, &record);
    let reply = answered
        .await
        .unwrap_or_else(|refusal| refusal.reply(&gate.context, request));
    record.close(reply.outcome, reply.len());
    Ok(reply)
}

/// The server's response, and where it came from.
struct Passed {
    response: Message,
    connection: Arc<Connection>,
    catalog: Option<Arc<Catalog>>,
}

/// A call has one round, unless a modern server wants input from a legacy client.
async fn rounds(gate: &State, request: &Request, record: &Record<'_>) -> Result<Reply, Refusal> {
    let mut message = gate.request_states.restore(&request.message)?;
    for _ in 0..MOST_ROUNDS {
        let passed =
            upstream::retry(|| pass(gate, request, record, &message), Refusal::failure).await?;
        let needs_input = admit::needs_input(&passed.response);
        if needs_input {
            admit::check_questions(&gate.grants.current(), passed.response.result())?;
        }
        if !needs_input || !translate::applies(request, &passed.connection) {
            return pass_back(gate, request, record, passed).await;
        }
        let next = translate::next_round(&gate.inbound, request, &passed.response);
        message = Box::pin(next).await?;
    }
    Err(Cause::EndlessInput(MOST_ROUNDS)
        .with(Fate::MayHaveRun)
        .into())
}

/// Validate, decide, ask, record, send.
async fn pass(
    gate: &State,
    request: &Request,
    record: &Record<'_>,
    message: &Message,
) -> Result<Passed, Refusal> {
    // No server is started for a call that the lease refuses.
    record.leased()?;
    let (connection, catalog) = validate(gate, request, record).await?;
    let allowed = authorize(gate, request, record, catalog.as_deref()).await?;
    let (recorded, reservation) = allowed.record(record).await?;
    let is_subscription = matches!(message.known(), Method::Subscribe | Method::Unsubscribe);
    let response = match &record.action.subject {
        Subject::Resource(uri) if is_subscription && translate::applies(request, &connection) => {
            Box::pin(subscribe_in_translation(gate, request, record, uri)).await?
        }
        _ => {
            let message = task_id::for_server(message.clone())?;
            let message = translate::request(recorded.grant(), request, &connection, message)?;
            let permit = Permit::recorded(recorded, message);
            let counts = reservation.counts();
            let mirrored = mirrored(record, catalog.as_deref());
            let sending = connection.request(permit, mirrored, Some(&request.origin));
            let response = reservation.spend(&request.origin, sending).await?;
            record.progress.lock().counted |= counts;
            response
        }
    };
    Ok(Passed {
        response,
        connection,
        catalog,
    })
}

async fn subscribe_in_translation(
    gate: &State,
    request: &Request,
    record: &Record<'_>,
    uri: &str,
) -> Result<Message, Refusal> {
    let message = &request.message;
    if message.known() == Method::Subscribe
        && let Some(refusal) = gate
            .follows
            .add(
                &gate.upstream,
                &gate.grants,
                uri,
                record.approver().is_some(),
            )
            .await?
    {
        return Ok(refusal);
    }
    Ok(rpc::parse(rpc::result(message.id(), b"{}"))?)
}

/// The connection that would take the call, and for a tool the catalog that it is decided on.
async fn validate(
    gate: &State,
    request: &Request,
    record: &Record<'_>,
) -> Result<(Arc<Connection>, Option<Arc<Catalog>>), Refusal> {
    let subject = &record.action.subject;
    // A server that is down is not started for a call that would be refused anyway.
    if gate.upstream.current().is_none() {
        refuse_outright(gate, record)?;
    }
    let connection = gate.connection_for(request).await?;
    let catalog = match subject {
        Subject::Tool(name) => match upstream::catalog(&connection, Some(name)).await {
            Ok(catalog) => Some(catalog),
            Err(failure) => return refuse_outright(gate, record).and(Err(failure.into())),
        },
        Subject::Resource(uri)
            if apps::is_page(uri) && request.message.known() == Method::ReadResource =>
        {
            upstream::catalog(&connection, Some(uri)).await.ok()
        }
        _ => None,
    };
    if let (Era::Modern, Some(headers)) = (request.era, &request.headers) {
        let checked = headers.check_custom(&request.message, mirrored(record, catalog.as_deref()));
        checked.map_err(Refusal::Header)?;
    }
    admit::check_answers(&gate.grants.current(), &request.message)?;
    Ok((connection, catalog))
}

fn refuse_outright(gate: &State, record: &Record<'_>) -> Result<(), Refusal> {
    let grant = gate.grants.current();
    if !grant.denies_outright(&record.action.subject) {
        return Ok(());
    }
    let verdict = grant.verdict(&record.action.subject, None);
    record.decided(&verdict);
    Err(Denial::NotGranted(gate.context.scrubber.scrub(verdict.rule)).into())
}

/// A question takes time, in which the grant, the server and its tools may change, so
/// after a yes the call starts over.
pub(super) async fn authorize<'a>(
    gate: &'a State,
    request: &Request,
    record: &Record<'_>,
    catalog: Option<&Catalog>,
) -> Result<Allowed<'a>, Refusal> {
    let asking = match gate.decider.decide(record, catalog).await? {
        Ruling::Allowed(allowed) => return Ok(allowed),
        Ruling::Ask(asking) => asking,
    };
    match gate.continuations.take(&request.message) {
        Some(by) => record.answered(by),
        None => Box::pin(gate.decider.ask(record, catalog, asking)).await?,
    }
    Err(Cause::Outdated.with(Fate::Retry).into())
}

fn mirrored<'a>(record: &Record<'_>, catalog: Option<&'a Catalog>) -> &'a [Mirrored] {
    match (&record.action.subject, catalog) {
        (Subject::Tool(name), Some(catalog)) => {
            catalog.get(name).map_or(&[], |entry| &entry.mirrored)
        }
        _ => &[],
    }
}

/// Filter, then scrub.
async fn pass_back(
    gate: &State,
    request: &Request,
    record: &Record<'_>,
    passed: Passed,
) -> Result<Reply, Refusal> {
    let Passed {
        mut response,
        connection,
        catalog,
    } = passed;
    let approver = record.approver();
    let (message, era, origin) = (&request.message, &request.era, &request.origin);
    let (grant, needs_input) = (gate.grants.current(), admit::needs_input(&response));
    if needs_input {
        response = gate.request_states.conceal(&gate.context, response)?;
    }
    if translate::applies(request, &connection) {
        response = translate::response(response)?;
    }
    let tasks = &gate.inbound.tasks;
    let has_task = connection.has_task(origin.key);
    let is_polled = message.known().is_about_tasks() && message.known() != Method::TaskResult;
    let from = Arc::<Connection>::downgrade(&connection) as Weak<dyn Sender>;
    response = tasks.for_client(&from, response, has_task || is_polled)?;
    let mut is_task = false;
    if let Subject::Tool(tool) = &record.action.subject
        && has_task
        && let Some(id) = rpc::task_id(&response)
    {
        let task = Task {
            id: TaskId::parse(&id),
            tool: tool.to_string(),
            catalog,
        };
        let running = Running {
            closing: record.defer(),
            connection,
            call: origin.key,
        };
        tasks.add(task, running);
        is_task = true;
    }
    let failed = response.error().exists() || response.field(Field::IsError).is_true();
    if failed && gate.upstream.is_built_in() {
        return Ok(Reply::built_in_error(&response, message.id(), *era));
    }
    let response = filter::granted(&grant, message, response, approver.is_some())?;
    let Context { owner, slug, .. } = &*gate.context;
    let faults = failed.then(|| owner.network_faults(slug, record.began));
    let response = explain::with_faults(response, &faults.unwrap_or_default());
    let response = scrub_response(&gate.context, response).await?;
    if needs_input && let progress @ Progress { counted: true, .. } = record.progress.lock().clone()
    {
        gate.interrupted.add(message, &response, progress);
    }
    match (approver, &record.action.subject) {
        (Some(by), _) if needs_input => gate.continuations.add(message, &response, by),
        (Some(_), Subject::Resource(uri)) if message.known() == Method::Subscribe => {
            gate.inbound.approved.lock().insert(uri.to_string());
        }
        _ => {}
    }
    Ok(Reply {
        is_task,
        ..Reply::relay(&response, message.id(), *era)
    })
}
