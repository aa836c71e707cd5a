//! One call's entries in the audit log.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

use super::refusal::Denial;
use super::request::Action;
use super::restrict::Progress;
use crate::audit::{Call, Outcome, Sent, parse_traceparent};
use crate::config::Decision;
use crate::hosted::context::Context;
use crate::hosted::owner::Owner;
use crate::plan::Verdict;

/// The ids by which events and records name the calls of an attempt.
#[derive(Clone, Default)]
pub(crate) struct CallIds(Arc<AtomicU64>);

/// The closing record is written when this is dropped, however that comes.
pub(super) struct Record<'a> {
    pub id: u64,
    pub action: Action<'a>,
    pub progress: Mutex<Progress>,
    /// Those that `audit_arguments` names.
    pub arguments: Option<Value>,
    context: &'a Context,
    pub began: Instant,
    facts: Mutex<Facts>,
}

struct Facts {
    verdict: Verdict,
    /// Who answered the question, if there was one.
    approver: Option<Arc<str>>,
    sent: bool,
    deferred: bool,
    outcome: Outcome,
    reply_bytes: usize,
}

impl<'a> Record<'a> {
    /// `verdict` stands in the log if the call ends before it is decided.
    pub(super) fn open(
        context: &'a Context,
        ids: &CallIds,
        action: Action<'a>,
        verdict: Verdict,
    ) -> Self {
        let facts = Facts {
            verdict,
            approver: None,
            sent: false,
            deferred: false,
            outcome: Outcome::Cancelled,
            reply_bytes: 0,
        };
        Self {
            id: ids.0.fetch_add(1, Relaxed) + 1,
            action,
            progress: Mutex::default(),
            arguments: None,
            context,
            began: Instant::now(),
            facts: Mutex::new(facts),
        }
    }

    pub(super) fn decided(&self, verdict: &Verdict) {
        self.facts.lock().verdict = verdict.clone();
    }

    /// Once the lease has ended, that decides the call, whatever the grant says.
    pub(super) fn leased(&self) -> Result<(), Denial> {
        if self.context.authority.lease_holds() {
            return Ok(());
        }
        self.denied("the lease has ended".into());
        Err(Denial::LeaseEnded)
    }

    pub(super) fn denied(&self, rule: Arc<str>) {
        let verdict = &mut self.facts.lock().verdict;
        verdict.decision = Decision::Deny;
        verdict.rule = rule;
    }

    pub(super) fn answered(&self, by: Arc<str>) {
        self.facts.lock().approver = Some(by);
    }

    /// A no ends the call, so while it goes on this is someone who said yes.
    pub(super) fn approver(&self) -> Option<Arc<str>> {
        self.facts.lock().approver.clone()
    }

    /// A call that someone approved is in the log's file before its server has it.
    pub(super) async fn sent(&self) -> Result<(), Denial> {
        let owner = &self.context.owner;
        if !std::mem::replace(&mut self.facts.lock().sent, true) {
            let receipt = owner.receipt();
            owner.sent(self.entry());
            if let Some(receipt) = receipt {
                return receipt.await.then_some(()).ok_or(Denial::Unrecorded);
            }
        }
        if self.approver().is_some() {
            owner.flushed().await;
        }
        Ok(())
    }

    pub(super) fn close(self, outcome: Outcome, reply_bytes: usize) {
        let mut facts = self.facts.lock();
        (facts.outcome, facts.reply_bytes) = (outcome, reply_bytes);
    }

    fn entry(&self) -> Sent {
        let facts = self.facts.lock();
        Sent {
            call: self.id,
            server: self.context.slug.clone(),
            method: self.action.method.clone(),
            tool: self.action.subject.label().into_owned(),
            decision: facts.verdict.decision.as_str(),
            rule: facts.verdict.rule.clone(),
            approver: facts.approver.as_deref().map(String::from),
            arguments: self.arguments.clone().map(Box::new),
        }
    }
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        if !self.facts.get_mut().deferred {
            drop(self.closing());
        }
    }
}

/// A closing record, which is written when this is dropped.
pub(super) struct Closing {
    owner: Arc<dyn Owner>,
    began: Instant,
    call: Option<Call>,
}

impl Closing {
    pub(super) fn set(&mut self, outcome: Outcome, reply_bytes: usize) {
        if let Some(call) = &mut self.call {
            (call.outcome, call.reply_bytes) = (outcome.as_str(), reply_bytes);
        }
    }
}

impl Drop for Closing {
    fn drop(&mut self) {
        if let Some(mut call) = self.call.take() {
            call.duration_ms = self.began.elapsed().as_micros() as f64 / 1000.0;
            self.owner.called(call);
        }
    }
}

impl Record<'_> {
    /// The call goes on as a task, whose end closes the record.
    pub(super) fn defer(&self) -> Closing {
        self.facts.lock().deferred = true;
        self.closing()
    }

    fn closing(&self) -> Closing {
        let Sent {
            call,
            server,
            method,
            tool,
            decision,
            rule,
            approver,
            arguments,
        } = self.entry();
        let facts = self.facts.lock();
        let traceparent = self.action.meta.get("traceparent").string();
        let call = Some(Call {
            call,
            server,
            method,
            tool,
            decision,
            rule,
            approver,
            arguments,
            outcome: facts.outcome.as_str(),
            request_bytes: self.action.request_bytes,
            reply_bytes: facts.reply_bytes,
            duration_ms: 0.0,
            traceparent: traceparent
                .filter(|text| parse_traceparent(text).is_some())
                .map(Box::from),
        });
        Closing {
            owner: self.context.owner.clone(),
            began: self.began,
            call,
        }
    }
}
