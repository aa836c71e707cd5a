//! A modern subscription. It leaves out what is not granted, and follows the server through restarts.

use std::time::Duration;

use super::task_id;
use crate::audit::Outcome;
use crate::hosted::failure::{Cause, Fate};
use crate::hosted::gate::call::authorize;
use crate::hosted::gate::permit::{Exemption, Permit};
use crate::hosted::gate::refusal::Refusal;
use crate::hosted::gate::request::{Request, Subject};
use crate::hosted::gate::state::State;
use crate::hosted::relayed::scrub_response;
use crate::hosted::reply::Reply;
use crate::hosted::upstream;
use crate::wire::Json;

const RESOURCES: [&str; 3] = ["params", "notifications", "resourceSubscriptions"];
/// A remote server is reopened without a back-off of its own.
const REOPEN_AFTER: Duration = Duration::from_millis(50);

pub(in crate::hosted::gate) async fn listen(
    gate: &State,
    request: &Request,
) -> Result<Reply, Refusal> {
    let Request {
        message, origin, ..
    } = request;
    let mut connection = gate.connection_for(request).await?;
    let asked = RESOURCES
        .iter()
        .fold(message.json(), |json, key| json.get(key));
    let mut resources = authorize_each(gate, request, asked.items()).await?;
    let end = loop {
        let grant = gate.grants.current();
        resources.retain(|(uri, approved)| {
            uri.string()
                .is_some_and(|uri| grant.may_read(&uri, *approved))
        });
        let mut message = match asked.exists() {
            true => message.with(
                &RESOURCES,
                &Json::array(resources.iter().map(|(uri, _)| *uri)),
            )?,
            false => message.clone(),
        };
        if let tasks @ [_, ..] = &message.params().get("notifications").get("taskIds").items()[..] {
            let visible = Json::array(
                tasks
                    .iter()
                    .copied()
                    .filter(|id| gate.inbound.tasks.is_visible(&grant, *id)),
            );
            message = message.with(&["params", "notifications", "taskIds"], &visible)?;
        }
        let is_approved = &|uri: &str| {
            let mut approved = resources.iter().filter(|(_, approved)| *approved);
            approved.any(|(own, _)| own.string().as_deref() == Some(uri))
        };
        let why = Exemption::Subscription {
            grant: &grant,
            is_approved,
        };
        let permit = Permit::exempt(why, task_id::for_server(message)?);
        let permit = permit.ok_or(Refusal::MissingParam("notifications"))?;
        match connection.request(permit, &[], Some(origin)).await {
            Ok(end) => break end,
            Err(failure) if failure.fate == Fate::Retry => {}
            Err(failure) if connection.is_open() => return Err(failure.into()),
            Err(_) => tokio::time::sleep(REOPEN_AFTER).await,
        }
        connection = gate.connection_for(request).await?;
    };
    let end = scrub_response(&gate.context, end).await?;
    Ok(Reply::end_of_subscription(&end, message.id()))
}

/// Decides and records each resource like a call. Gives those that passed, and whether the owner
/// approved them.
async fn authorize_each<'a>(
    gate: &State,
    request: &Request,
    asked: Vec<Json<'a>>,
) -> Result<Vec<(Json<'a>, bool)>, Refusal> {
    let limit = gate.context.limits.calls_in_flight;
    if asked.len() > limit {
        return Err(Cause::TooManyResources(limit).with(Fate::NotRun).into());
    }
    let mut passed = Vec::new();
    for item in asked {
        let Some(uri) = item.string() else { continue };
        let record = gate.record(request, Subject::Resource(uri));
        let outcome =
            match upstream::retry(|| authorize(gate, request, &record, None), Refusal::failure)
                .await
            {
                Ok(allowed) => {
                    allowed.record(&record).await?;
                    passed.push((item, record.approver().is_some()));
                    Outcome::Ok
                }
                Err(Refusal::Denied(denial)) => denial.outcome(),
                Err(other) => return Err(other),
            };
        record.close(outcome, 0);
    }
    Ok(passed)
}
