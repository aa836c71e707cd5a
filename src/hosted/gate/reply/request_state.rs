//! A `requestState` must come back to its server unchanged. One that holds a secret stays here, and
//! the client gets a handle in its place.

use std::collections::VecDeque;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::hosted::context::Context;
use crate::hosted::failure::{Cause, Failure, Fate};
use crate::wire::{Invalid, Message, quote};

const PREFIX: &str = "mcp-valet-state-";

/// Each handle and its state, as JSON. Newest first.
#[derive(Default)]
pub(in crate::hosted::gate) struct RequestStates(Mutex<VecDeque<(String, Bytes)>>);

impl RequestStates {
    pub(in crate::hosted::gate) fn conceal(
        &self,
        context: &Context,
        response: Message,
    ) -> Result<Message, Failure> {
        let state = Bytes::copy_from_slice(response.result().get("requestState").raw());
        let scrubbed = context.scrubber.json_within(state.clone(), state.len());
        if scrubbed.is_some_and(|scrubbed| *scrubbed == state) {
            return Ok(response);
        }
        let over_budget = || Cause::ReplyOverBudget(context.budget.clone()).with(Fate::MayHaveRun);
        let state = context.budget.hold(state).ok_or_else(over_budget)?;
        let handle = format!("{PREFIX}{}", uuid::Uuid::new_v4().simple());
        let response = response.with(&["result", "requestState"], quote(&handle).as_bytes())?;
        let mut states = self.0.lock();
        states.push_front((handle, state));
        states.truncate(context.limits.calls_in_flight);
        Ok(response)
    }

    pub(in crate::hosted::gate) fn restore(&self, request: &Message) -> Result<Message, Invalid> {
        let states = self.0.lock();
        let given = || request.params().get("requestState");
        match states.iter().find(|(handle, _)| given().is(handle)) {
            Some((_, state)) => request.with(&["params", "requestState"], state),
            None => Ok(request.clone()),
        }
    }
}
