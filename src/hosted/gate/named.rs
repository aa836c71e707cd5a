//! The gate for requests that are not MCP, such as those of the agent's logins. Each comes as one
//! or more names with a risk, and is decided, asked about and recorded as a tool call is.

use std::sync::Arc;

use bytes::Bytes;

use super::decide::{Decider, Ruling};
use super::grant::{Grants, passes};
use super::record::{CallIds, Closing, Record};
use super::refusal::{Denial, Refusal, shortened};
use super::request::{Action, Subject};
use crate::audit::Outcome;
use crate::hosted::context::Context;
use crate::plan::{Hints, Policy};
use crate::wire::Json;

/// One thing that a request does.
pub(crate) struct Named {
    /// What rules match, and the `tool` of its question and record.
    pub name: String,
    pub hints: Hints,
    /// A valid JSON object, which a question shows.
    pub arguments: Bytes,
}

pub(crate) struct RequestGate {
    context: Arc<Context>,
    grants: Arc<Grants>,
    decider: Decider,
}

/// Leave to send one request. Dropping it writes the closing records.
pub(crate) struct Pass {
    grants: Arc<Grants>,
    parts: Vec<Part>,
}

struct Part {
    subject: Subject<'static>,
    is_approved: bool,
    closing: Closing,
}

impl RequestGate {
    pub(in crate::hosted) fn new(context: Arc<Context>, policy: &Policy, ids: CallIds) -> Self {
        let grants = Arc::new(Grants::without_server(&context, policy));
        Self {
            decider: Decider::new(context.clone(), grants.clone(), ids),
            context,
            grants,
        }
    }

    /// The request passes only if all of its names do, and nobody is asked if one is denied. The
    /// error is for the program to print. `method` says in the records what kind of request it is.
    pub(crate) async fn decide(
        &self,
        method: &'static str,
        names: &[Named],
        request_bytes: usize,
    ) -> Result<Pass, String> {
        if names.is_empty() {
            return Err("mcp-valet cannot tell what this request does. It was not sent.".into());
        }
        let open = |named| self.decider.open(action(method, named, request_bytes));
        let records = Vec::from_iter(names.iter().map(open));
        if let Err((place, denial)) = self.clear(&records).await {
            let outcome = denial.outcome();
            records.into_iter().for_each(|it| it.close(outcome, 0));
            return Err(self.words(&names[place], &denial));
        }
        let parts = names.iter().zip(&records).map(|(named, record)| Part {
            subject: Subject::Named(named.name.clone().into(), named.hints),
            is_approved: record.approver().is_some(),
            closing: record.defer(),
        });
        Ok(Pass {
            grants: self.grants.clone(),
            parts: parts.collect(),
        })
    }

    /// Records a request that no rule may let pass, and returns the words for the program.
    pub(crate) fn refuse(&self, method: &'static str, named: &Named, why: &str) -> String {
        let record = self.decider.open(action(method, named, 0));
        record.denied(why.into());
        record.close(Outcome::Refused, 0);
        let why = self.context.scrubber.scrub(Arc::from(why));
        self.words(named, &Denial::NotGranted(why))
    }

    /// The error has the place of the record that was refused.
    async fn clear(&self, records: &[Record<'_>]) -> Result<(), (usize, Denial)> {
        loop {
            let mut allowed = Vec::new();
            let mut question = None;
            for (place, record) in records.iter().enumerate() {
                let ruling = self.decider.decide(record, None).await;
                match ruling.map_err(|denial| (place, denial))? {
                    Ruling::Allowed(one) => allowed.push(one),
                    Ruling::Ask(asking) => question = question.or(Some((place, asking))),
                }
            }
            if let Some((place, asking)) = question {
                drop(allowed);
                match self.decider.ask(&records[place], None, asking).await {
                    Ok(()) => continue,
                    Err(Refusal::Denied(denial)) => return Err((place, denial)),
                    Err(_) => return Err((place, Denial::Unanswered)),
                }
            }
            let mut recorded = Vec::new();
            for (place, (one, record)) in allowed.into_iter().zip(records).enumerate() {
                recorded.push(one.record(record).await.map_err(|denial| (place, denial))?);
            }
            // The disk may have taken long enough for a new grant to come.
            if recorded.iter().all(|(it, _)| it.grant().is_current()) {
                recorded.into_iter().for_each(|(_, places)| places.keep());
                return Ok(());
            }
        }
    }

    fn words(&self, named: &Named, denial: &Denial) -> String {
        let name = shortened(&named.name);
        format!("mcp-valet: \"{name}\" on {} {denial}", self.context.slug)
    }
}

fn action<'a>(method: &'static str, named: &'a Named, request_bytes: usize) -> Action<'a> {
    Action {
        subject: Subject::Named(named.name.as_str().into(), named.hints),
        method: method.into(),
        source: &named.arguments,
        arguments: Json::new(&named.arguments),
        meta: Json::default(),
        request_bytes,
        left: None,
    }
}

impl Pass {
    /// Without this, the request is recorded as cancelled.
    pub(crate) fn close(mut self, outcome: Outcome, reply_bytes: usize) {
        for part in &mut self.parts {
            part.closing.set(outcome, reply_bytes);
        }
    }

    /// Ready once the lease has ended, or a new grant would not let the request pass.
    pub(crate) async fn revoked(&self) {
        loop {
            let grant = self.grants.current();
            let holds = |part: &Part| passes(&grant.verdict(&part.subject, None), part.is_approved);
            if !grant.is_leased || !self.parts.iter().all(holds) {
                return;
            }
            grant.ended.cancelled().await;
        }
    }
}
