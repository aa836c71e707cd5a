//! Decide, ask, record: the one way to leave for a call, and for a request of one of the agent's logins.
//!
//! Only [`Decider::decide`] makes an [`Allowed`], and only writing its audit record turns that into
//! a [`Recorded`], which is what a `Permit` is made from.

use std::sync::Arc;

use super::confirm::{self, Asking};
use super::grant::{Grant, Grants, passes};
use super::record::{CallIds, Record};
use super::refusal::{Denial, Refusal};
use super::request::Action;
use super::restrict::{self, Reservation, Tally};
use crate::config::Decision;
use crate::hosted::context::Context;
use crate::hosted::upstream::Catalog;
use crate::plan::BreachKind;

/// What deciding needs of one server or login.
pub(super) struct Decider {
    context: Arc<Context>,
    grants: Arc<Grants>,
    tally: Tally,
    call_ids: CallIds,
}

pub(super) enum Ruling<'a> {
    Allowed(Allowed<'a>),
    /// The owner must say yes first, and then it is decided again.
    Ask(Asking),
}

/// The proof that the grant lets an action pass, or that the owner has approved it.
pub(super) struct Allowed<'a> {
    grant: Grant,
    reservation: Reservation<'a>,
}

/// The proof that an allowed action is in the audit log.
pub(super) struct Recorded(Grant);

impl Decider {
    pub(super) fn new(context: Arc<Context>, grants: Arc<Grants>, call_ids: CallIds) -> Self {
        Self {
            context,
            grants,
            tally: Tally::default(),
            call_ids,
        }
    }

    pub(super) fn open<'a>(&'a self, action: Action<'a>) -> Record<'a> {
        let verdict = self.grants.current().verdict(&action.subject, None);
        Record::open(&self.context, &self.call_ids, action, verdict)
    }

    /// Takes the verdict from the current grant, and lowers it by the restrictions.
    pub(super) async fn decide(
        &self,
        record: &Record<'_>,
        catalog: Option<&Catalog>,
    ) -> Result<Ruling<'_>, Denial> {
        let Action {
            subject, arguments, ..
        } = &record.action;
        let grant = self.grants.current();
        let verdict = grant.verdict(subject, catalog);
        let blocks = match verdict.decision {
            Decision::Deny => Vec::new(),
            _ => grant.restrictions(subject, catalog),
        };
        let mut breaches = restrict::breaches(&blocks, &record.action).await;
        record.leased()?;
        let progress = record.progress.lock().clone();
        let uncounted = if progress.counted { &[] } else { &blocks[..] };
        let reservation = self.tally.reserve(uncounted, &mut breaches, |breaches| {
            // A yes covers only what its question showed, and other calls may have used up `max_calls` since.
            let is_excused = breaches.iter().all(|it| progress.excused.contains(it));
            let lowered = grant.policy.lowered(verdict.clone(), breaches);
            passes(&lowered, is_excused && record.approver().is_some())
        });
        let verdict = grant.policy.lowered(verdict, &breaches);
        record.decided(&verdict);
        if let Some(reservation) = reservation {
            return Ok(Ruling::Allowed(Allowed { grant, reservation }));
        }
        let rule = self.context.scrubber.scrub(verdict.rule.clone());
        let is_used_up = breaches.iter().any(|it| it.kind == BreachKind::MaxCalls);
        let denial = match verdict.decision {
            _ if is_used_up => Denial::UsedUp(rule),
            _ if !breaches.is_empty() => Denial::Restricted(rule),
            Decision::Deny => Denial::NotGranted(rule),
            _ => Denial::NobodyToAsk(rule),
        };
        if verdict.decision == Decision::Deny {
            return Err(denial);
        }
        let scrubber = &self.context.scrubber;
        Ok(Ruling::Ask(Asking {
            restricted: restrict::asked_about(&blocks, &breaches, *arguments, scrubber),
            if_unattended: denial,
            verdict,
            breaches,
        }))
    }

    /// `Ok` if the action should be decided again: the owner said yes, or a new grant no longer asks.
    pub(super) async fn ask(
        &self,
        record: &Record<'_>,
        catalog: Option<&Catalog>,
        asking: Asking,
    ) -> Result<(), Refusal> {
        confirm::ask(&self.context, &self.grants, record, catalog, asking).await
    }
}

impl<'a> Allowed<'a> {
    /// Writes the record that says that the action goes out.
    pub(super) async fn record(
        self,
        record: &Record<'_>,
    ) -> Result<(Recorded, Reservation<'a>), Denial> {
        record.sent().await?;
        Ok((Recorded(self.grant), self.reservation))
    }
}

impl Recorded {
    pub(super) fn grant(&self) -> &Grant {
        &self.0
    }
}
