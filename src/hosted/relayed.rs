//! The one place where a server's message is scrubbed for a client.

use std::ops::Deref;
use std::sync::Arc;

use super::context::{Context, offload};
use super::failure::{Cause, Failure, Fate};
use crate::wire::Message;

/// A server's message in which every secret has been replaced. Only [`scrub`] makes one.
pub(crate) struct Relayed(Message);

impl Deref for Relayed {
    type Target = Message;

    fn deref(&self) -> &Message {
        &self.0
    }
}

pub(super) async fn scrub_response(
    context: &Arc<Context>,
    response: Message,
) -> Result<Relayed, Failure> {
    let context = context.clone();
    let scrubbed = offload(response.bytes().len(), move || scrub(&context, response)).await;
    scrubbed.map_err(|cause| cause.with(Fate::MayHaveRun))
}

pub(super) fn scrub(context: &Context, message: Message) -> Result<Relayed, Cause> {
    let Context {
        scrubber,
        budget,
        limits,
        ..
    } = context;
    let over_budget = || Cause::ReplyOverBudget(budget.clone());
    let most = budget.room().saturating_add(message.bytes().len());
    let scrubbed = scrubber.json_within(message.bytes().clone(), most);
    let bytes = scrubbed.ok_or_else(over_budget)?.into_inner();
    if std::ptr::eq(&bytes[..], &message.bytes()[..]) {
        return Ok(Relayed(message));
    }
    // The copy takes the original's share of the budget.
    drop(message);
    let held = budget.hold(bytes).ok_or_else(over_budget)?;
    let parsed = Message::from_server(held, limits.nesting);
    parsed.map(Relayed).map_err(|_| Cause::SecretInEnvelope)
}
