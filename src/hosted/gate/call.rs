//! The way of a request that the grant decides.

use std::sync::Arc;

use super::confirm;
use super::era::{admit, translate};
use super::grant::Grant;
use super::methods::tasks::{Running, Task};
use super::record::Record;
use super::refusal::{Denial, Refusal};
use super::reply::{explain, filter, outgoing};
use super::request::{Request, Subject};
use super::restrict::{self, Judged, Places, Standing};
use super::state::State;
use crate::config::Decision;
use crate::hosted::context::Context;
use crate::hosted::failure::{Cause, Fate};
use crate::hosted::reply::Reply;
use crate::hosted::upstream::{self, Catalog, Connection};
use crate::plan::BreachKind;
use crate::wire::mcp_headers::Mirrored;
use crate::wire::{Era, Field, Message, rpc};

const MOST_ROUNDS: u32 = 100;

pub(super) async fn call(gate: &State, request: &Request) -> Result<Reply, Refusal> {
    let record = match Subject::of(&request.message) {
        Ok(subject) => gate.record(request, subject),
        Err(key) => {
            gate.connection_for(request).await?;
            return Err(Refusal::MissingParam(key));
        }
    };
    if let Some(standing) = gate.standings.take(&request.message) {
        *record.standing.lock() = standing;
    }
    let answered = rounds(gate, &record);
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
async fn rounds(gate: &State, record: &Record<'_>) -> Result<Reply, Refusal> {
    let mut message = gate.request_states.restore(&record.request.message)?;
    for _ in 0..MOST_ROUNDS {
        let passed = upstream::retry(|| pass(gate, record, &message), Refusal::failure).await?;
        let needs_input = admit::needs_input(&passed.response);
        if needs_input {
            admit::check_questions(&gate.grants.current(), passed.response.result())?;
        }
        if !needs_input || !translate::applies(record.request, &passed.connection) {
            return pass_back(gate, record, passed).await;
        }
        message = translate::next_round(&gate.inbound, record.request, &passed.response).await?;
    }
    Err(Cause::EndlessInput(MOST_ROUNDS)
        .with(Fate::MayHaveRun)
        .into())
}

/// Validate, decide, ask, record, send.
async fn pass(gate: &State, record: &Record<'_>, message: &Message) -> Result<Passed, Refusal> {
    // No server is started for a call that the lease refuses.
    record.leased()?;
    let (connection, catalog) = validate(gate, record).await?;
    let (grant, places) = authorize(gate, record, catalog.as_deref()).await?;
    record.sent().await?;
    let Record {
        request, subject, ..
    } = record;
    let response = match subject {
        Subject::Resource(uri)
            if translate::applies(request, &connection)
                && message.method().ends_with("subscribe") =>
        {
            subscribe_in_translation(gate, record, uri).await?
        }
        _ => {
            let permit = grant.permit(translate::request(
                &grant,
                request,
                &connection,
                message.clone(),
            )?);
            let (origin, counts) = (&request.origin, places.are_taken());
            let mirrored = mirrored(record, catalog.as_deref());
            let sending = connection.request(permit, mirrored, Some(origin));
            let response = places.spend(origin, sending).await?;
            record.standing.lock().counted |= counts;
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
    record: &Record<'_>,
    uri: &str,
) -> Result<Message, Refusal> {
    let message = &record.request.message;
    if message.is("resources/subscribe")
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
    record: &Record<'_>,
) -> Result<(Arc<Connection>, Option<Arc<Catalog>>), Refusal> {
    let Record {
        request, subject, ..
    } = record;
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
    if !grant.denies_outright(&record.subject) {
        return Ok(());
    }
    let verdict = grant.verdict(&record.subject, None);
    record.decided(&verdict);
    Err(Denial::NotGranted(verdict.rule).into())
}

/// The grant that lets the call pass. A question takes time, in which the grant, the server and its
/// tools may change, so after a yes the call starts over.
pub(super) async fn authorize<'a>(
    gate: &'a State,
    record: &Record<'_>,
    catalog: Option<&Catalog>,
) -> Result<(Grant, Places<'a>), Refusal> {
    let (grant, call) = (gate.grants.current(), (record.request, &record.subject));
    let standing = record.standing.lock().clone();
    let approved = record.approver().is_some();
    let Judged {
        verdict,
        breaches,
        places,
        blocks,
    } = gate
        .tally
        .judge(&grant, call, catalog, &standing, approved)
        .await;
    record.leased()?;
    record.decided(&verdict);
    if let Some(places) = places {
        return Ok((grant, places));
    }
    let denial = |rule| match breaches.as_slice() {
        [] => Denial::NotGranted(rule),
        all if all.iter().any(|breach| breach.kind == BreachKind::MaxCalls) => Denial::UsedUp(rule),
        _ => Denial::Restricted(rule),
    };
    if verdict.decision == Decision::Deny {
        return Err(denial(verdict.rule).into());
    }
    let (message, context) = (&record.request.message, &gate.context);
    if let Some(by) = gate.continuations.take(message) {
        record.answered(by);
    } else {
        let about = restrict::asked_about(&blocks, &breaches, message, &context.scrubber);
        let about = (breaches.as_slice(), about);
        match confirm::ask(context, &gate.grants, record, verdict, catalog, about).await {
            Err(Refusal::Denied(Denial::NobodyToAsk(rule))) if !breaches.is_empty() => {
                return Err(denial(rule).into());
            }
            asked => asked?,
        }
    }
    Err(Cause::Outdated.with(Fate::Retry).into())
}

fn mirrored<'a>(record: &Record<'_>, catalog: Option<&'a Catalog>) -> &'a [Mirrored] {
    match (&record.subject, catalog) {
        (Subject::Tool(name), Some(catalog)) => {
            catalog.get(name).map_or(&[], |entry| &entry.mirrored)
        }
        _ => &[],
    }
}

/// Filter, then scrub.
async fn pass_back(gate: &State, record: &Record<'_>, passed: Passed) -> Result<Reply, Refusal> {
    let Passed {
        mut response,
        connection,
        catalog,
    } = passed;
    let (request, approver) = (record.request, record.approver());
    let (message, era, origin) = (&request.message, &request.era, &request.origin);
    let (grant, needs_input) = (gate.grants.current(), admit::needs_input(&response));
    if needs_input {
        response = gate.request_states.conceal(&gate.context, response)?;
    }
    if translate::applies(record.request, &connection) {
        response = translate::response(response)?;
    }
    let mut is_task = false;
    if let Subject::Tool(tool) = &record.subject
        && connection.has_task(origin.key)
        && let Some(id) = rpc::task_id(&response)
    {
        let running = Some(Running {
            closing: record.defer(),
            connection,
            call: origin.key,
        });
        gate.inbound.tasks.add(Task {
            id,
            tool: tool.to_string(),
            catalog,
            running,
        });
        is_task = true;
    }
    let failed = response.error().exists() || response.field(Field::IsError).is_true();
    if failed && gate.upstream.is_built_in() {
        return Ok(Reply::built_in_error(response, message.id(), *era));
    }
    let response = filter::granted(&grant, message, response, approver.is_some())?;
    let Context { owner, slug, .. } = &*gate.context;
    let faults = failed.then(|| owner.network_faults(slug, record.began));
    let response = explain::with_faults(response, &faults.unwrap_or_default());
    let response = outgoing::scrub_response(&gate.context, response).await?;
    if needs_input && let standing @ Standing { counted: true, .. } = record.standing.lock().clone()
    {
        gate.standings.add(message, &response, standing);
    }
    match (approver, &record.subject) {
        (Some(by), _) if needs_input => gate.continuations.add(message, &response, by),
        (Some(_), Subject::Resource(uri)) if message.is("resources/subscribe") => {
            gate.inbound.approved.lock().insert(uri.to_string());
        }
        _ => {}
    }
    Ok(Reply {
        is_task,
        ..Reply::relay(response, message.id(), *era)
    })
}
