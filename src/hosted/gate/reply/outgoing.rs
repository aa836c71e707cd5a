//! The one place where a server's message is scrubbed for a client.

use std::sync::Arc;

use crate::hosted::context::{Context, offload};
use crate::hosted::failure::{Cause, Failure, Fate};
use crate::scrub::Scrubbed;
use crate::wire::Message;

pub(in crate::hosted::gate) async fn scrub_response(
    context: &Arc<Context>,
    response: Message,
) -> Result<Scrubbed<Message>, Failure> {
    let context = context.clone();
    let scrubbed = offload(response.bytes().len(), move || scrub(&context, response)).await;
    scrubbed.map_err(|cause| cause.with(Fate::MayHaveRun))
}

pub(in crate::hosted::gate) fn scrub(
    context: &Context,
    message: Message,
) -> Result<Scrubbed<Message>, Cause> {
    let Context {
        scrubber,
        budget,
        limits,
        ..
    } = context;
    let over_budget = || Cause::ReplyOverBudget(budget.clone());
    let most = budget.room().saturating_add(message.bytes().len());
    let scrubbed = scrubber.json_within(message.bytes().clone(), most);
    scrubbed.ok_or_else(over_budget)?.try_map(|bytes| {
        if std::ptr::eq(&bytes[..], &message.bytes()[..]) {
            return Ok(message);
        }
        // The copy takes the original's share of the budget.
        drop(message);
        let held = budget.hold(bytes).ok_or_else(over_budget)?;
        Message::from_server(held, limits.nesting).map_err(|_| Cause::SecretInEnvelope)
    })
}
