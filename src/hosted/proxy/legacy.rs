//! The legacy requests that leave state behind, which a server's clients share and its restarts lose.

use super::caller::Caller;
use super::clients::Clients;
use super::session::{Level, Session};
use crate::audit::Outcome;
use crate::hosted::context::Context;
use crate::hosted::failure::{Cause, Failure, Fate};
use crate::hosted::gate::{Gate, Request};
use crate::hosted::reply::Reply;
use crate::wire::{Method, quote};

pub(super) async fn serve(
    context: &Context,
    gate: &Gate,
    clients: &Clients,
    caller: &Caller,
) -> Result<Reply, Failure> {
    match caller.message().known() {
        Method::Initialize => initialize(gate, clients, caller).await,
        Method::SetLevel => set_level(gate, clients, caller).await,
        Method::Subscribe => subscribe(context, gate, caller).await,
        Method::Unsubscribe => Ok(unsubscribe(gate, clients, caller).await),
        _ => Ok(gate.serve(&caller.request).await),
    }
}

async fn initialize(gate: &Gate, clients: &Clients, caller: &Caller) -> Result<Reply, Failure> {
    let mut reply = gate.serve(&caller.request).await;
    if reply.outcome == Outcome::Ok {
        let session = Session::new(caller.message().params().get("capabilities"));
        clients
            .add_session(&session)
            .map_err(|cause| cause.with(Fate::NotRun))?;
        reply.session = Some(session.id.clone());
    }
    Ok(reply)
}

/// The server logs for the most verbose session, and each session's level is applied here.
async fn set_level(gate: &Gate, clients: &Clients, caller: &Caller) -> Result<Reply, Failure> {
    let mut message = caller.message().clone();
    if let Some(level) = Level::parse(message.params().get("level")) {
        if let Some(session) = &caller.session {
            *session.level.lock() = Some(level);
        }
        let least = clients.level().map_or(level, |others| others.min(level));
        message = message.with(&["params", "level"], quote(least.name()).as_bytes())?;
    }
    Ok(gate
        .serve(&Request {
            message,
            ..caller.request.clone()
        })
        .await)
}

async fn subscribe(context: &Context, gate: &Gate, caller: &Caller) -> Result<Reply, Failure> {
    let uri = caller.message().params().get("uri").string();
    let Some((session, uri)) = caller.session.as_ref().zip(uri) else {
        return Ok(gate.serve(&caller.request).await);
    };
    let (limit, mut lease) = (context.limits.calls_in_flight, context.budget.lease());
    if session.subscriptions.lock().len() >= limit {
        return Err(Cause::TooManySubscriptions(limit).with(Fate::NotRun));
    }
    if !lease.grow_to(uri.len()) {
        return Err(Cause::SubscriptionsOverBudget(context.budget.clone()).with(Fate::NotRun));
    }
    let reply = gate.serve(&caller.request).await;
    if reply.outcome == Outcome::Ok {
        session.subscriptions.lock().insert(uri.into(), lease);
    }
    Ok(reply)
}

async fn unsubscribe(gate: &Gate, clients: &Clients, caller: &Caller) -> Reply {
    let uri = caller
        .message()
        .params()
        .get("uri")
        .string()
        .unwrap_or_default();
    let held =
        (caller.session.as_ref()).and_then(|session| session.subscriptions.lock().remove(&*uri));
    match held {
        _ if clients.subscribed().contains(&*uri) => Reply::result(caller.message().id(), "{}"),
        Some(_) => gate.unsubscribe(&caller.request).await,
        None => gate.serve(&caller.request).await,
    }
}
