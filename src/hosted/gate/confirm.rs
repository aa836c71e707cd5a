//! Asks the owner about a call.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::value::RawValue;

use super::grant::{Grant, Grants};
use super::record::Record;
use super::refusal::{Denial, Refusal};
use crate::config::Decision;
use crate::hosted::context::Context;
use crate::hosted::owner::{Answer, Question, Restricted};
use crate::hosted::upstream::Catalog;
use crate::plan::{Breach, Verdict};
use crate::text::sha256;
use crate::wire::{Field, Json, Message};

/// A verdict of `confirm`, with what its question needs.
pub(super) struct Asking {
    pub verdict: Verdict,
    /// Empty unless a restriction raised the question.
    pub breaches: Vec<Breach>,
    pub restricted: Option<Restricted>,
    /// What the agent hears if there is nobody to ask.
    pub if_unattended: Denial,
}

pub(super) async fn ask(
    context: &Context,
    grants: &Grants,
    record: &Record<'_>,
    catalog: Option<&Catalog>,
    asking: Asking,
) -> Result<(), Refusal> {
    let Asking {
        verdict,
        breaches,
        restricted,
        if_unattended,
    } = asking;
    let subject = &record.action.subject;
    let shown = record.action.arguments;
    let shown = if shown.exists() { shown.raw() } else { b"{}" };
    let shown = context.scrubber.json(Bytes::copy_from_slice(shown));
    let arguments = RawValue::from_string(String::from_utf8_lossy(&shown).into());
    let question = Question {
        call: record.id,
        server: context.slug.to_string(),
        tool: context.scrubber.text(subject.label().as_bytes()),
        arguments: arguments.map_err(|_| Denial::Unshowable)?,
        rule: verdict.rule.clone(),
        risk: verdict.risk,
        is_classed: verdict.is_classed,
        restricted,
    };
    let moot = async {
        let mut grant = grants.current();
        let asks = |grant: &Grant| {
            let verdict = grant
                .policy
                .lowered(grant.verdict(subject, catalog), &breaches);
            verdict.decision == Decision::Confirm
        };
        while asks(&grant) {
            grant.ended.cancelled().await;
            grant = grants.current();
        }
    };
    let left = async {
        match record.action.left {
            Some(left) => left.cancelled().await,
            None => std::future::pending().await,
        }
    };
    let answer = tokio::select! {
        biased;
        // Nobody would see the result, so the owner is not kept waiting.
        () = left => return Err(Refusal::Abandoned),
        () = moot => return Ok(()),
        answer = context.owner.ask(question) => answer,
    };
    if let Answer::Yes { by } | Answer::No { by, .. } = &answer {
        record.answered(by.clone());
    }
    match answer {
        Answer::Yes { .. } => {
            record.progress.lock().excused.extend_from_slice(&breaches);
            Ok(())
        }
        Answer::No { reason, .. } => Err(reason.map_or(Denial::Declined, Denial::Because).into()),
        Answer::TimedOut => Err(Denial::Unanswered.into()),
        Answer::NobodyToAsk => Err(if_unattended.into()),
    }
}

/// Calls that a modern server has interrupted for input. Each may be sent once more, with the same
/// arguments and the server's state, and keeps what it had: by default, who approved it.
#[derive(Default)]
pub(super) struct Continuations<T = Arc<str>>(Mutex<VecDeque<(String, T)>>);

impl<T> Continuations<T> {
    pub(super) fn add(&self, request: &Message, response: &Message, by: T) {
        let mut open = self.0.lock();
        open.truncate(63);
        open.push_front((digest(request, response.field(Field::RequestState)), by));
    }

    /// What was kept for the call that this request continues.
    pub(super) fn take(&self, request: &Message) -> Option<T> {
        let state = request.field(Field::RequestState);
        if !state.exists() && !request.field(Field::InputResponses).exists() {
            return None;
        }
        let digest = digest(request, state);
        let mut open = self.0.lock();
        let place = open.iter().position(|(own, _)| *own == digest)?;
        open.remove(place).map(|(_, by)| by)
    }
}

fn digest(request: &Message, state: Json<'_>) -> String {
    let [name, uri, arguments] =
        ["name", "uri", "arguments"].map(|key| request.params().get(key).raw());
    let method = request.method_json().raw();
    let state = state.string().unwrap_or_default();
    sha256(&[method, name, uri, arguments, state.as_bytes()].join(&b'\n'))
}
