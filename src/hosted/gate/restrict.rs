//! Holds a call to its restrictions, and counts the calls that `max_calls` limits.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::grant::{Grant, passes};
use super::request::{Request, Subject};
use crate::config::Decision;
use crate::files::follow_links;
use crate::hosted::context::offload;
use crate::hosted::failure::{Failure, Fate};
use crate::hosted::origin::Origin;
use crate::hosted::owner::Restricted;
use crate::hosted::upstream::Catalog;
use crate::plan::{Block, Breach, BreachKind, Verdict, values_at};
use crate::scrub::Scrubber;
use crate::text::sha256;
use crate::wire::{Field, Json, Message};

/// By block, the calls that were sent or are on their way. It outlasts restarts and grants.
#[derive(Default)]
pub(super) struct Tally(Mutex<HashMap<Arc<str>, u64>>);

/// What a call keeps when it is decided again, or goes on after its server asked for input.
#[derive(Clone, Default)]
pub(super) struct Standing {
    /// The breaches that the owner said yes to.
    pub excused: Vec<Breach>,
    /// An earlier round of it has been counted.
    pub counted: bool,
}

/// One decision about one call, with the restrictions applied.
pub(super) struct Judged<'a> {
    pub verdict: Verdict,
    /// Empty unless a restriction had its part in the verdict.
    pub breaches: Vec<Breach>,
    /// Set if the call passes. Taken with the decision, so that calls that race cannot take the
    /// same, and a refused one holds none even for a moment.
    pub places: Option<Places<'a>>,
    pub blocks: Vec<Arc<Block>>,
}

/// A call's places in the tally. They are given back unless the call may have reached its server.
pub(super) struct Places<'a> {
    tally: &'a Tally,
    blocks: Vec<Arc<str>>,
    /// Set while the upstream has the call.
    handed_over: Option<&'a Origin>,
}

impl Tally {
    pub(super) async fn judge(
        &self,
        grant: &Grant,
        (request, subject): (&Request, &Subject<'_>),
        catalog: Option<&Catalog>,
        standing: &Standing,
        approved: bool,
    ) -> Judged<'_> {
        let verdict = grant.verdict(subject, catalog);
        let blocks = match subject {
            Subject::Tool(name) if verdict.decision != Decision::Deny => {
                let entry = catalog.and_then(|catalog| catalog.get(name));
                let hints = entry.map(|entry| entry.hints).unwrap_or_default();
                grant.policy.restrictions(name, hints)
            }
            _ => Vec::new(),
        };
        let mut breaches: Vec<Breach> = Vec::new();
        if !blocks.is_empty() {
            let (message, all) = (request.message.clone(), blocks.clone());
            breaches = offload(message.bytes().len(), move || {
                let arguments = message.field(Field::Arguments);
                let each = all.iter();
                Vec::from_iter(each.flat_map(|block| block.breaches(arguments, &follow_links)))
            })
            .await;
        }
        let uncounted = || blocks.iter().filter(|_| !standing.counted);
        let mut tally = self.0.lock();
        for block in uncounted() {
            breaches.extend(block.spent(tally.get(&block.name).copied().unwrap_or(0)));
        }
        let verdict = grant.policy.lowered(verdict, &breaches);
        // A yes covers only what its question showed, and other calls may have used up `max_calls` since.
        let is_excused = (breaches.iter()).all(|breach| standing.excused.contains(breach));
        let mut places = None;
        if passes(&verdict, approved && is_excused) {
            for block in uncounted() {
                *tally.entry(block.name.clone()).or_default() += 1;
            }
            places = Some(Places {
                tally: self,
                blocks: uncounted().map(|block| block.name.clone()).collect(),
                handed_over: None,
            });
        }
        drop(tally);
        Judged {
            verdict,
            breaches,
            places,
            blocks,
        }
    }
}

impl<'a> Places<'a> {
    pub(super) fn are_taken(&self) -> bool {
        !self.blocks.is_empty()
    }

    /// Holds the places while `sending` runs, and for good if the call may have left.
    pub(super) async fn spend<T>(
        mut self,
        origin: &'a Origin,
        sending: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        self.handed_over = Some(origin);
        let result = sending.await;
        match &result {
            Err(failure) if failure.fate != Fate::MayHaveRun => self.handed_over = None,
            _ => self.blocks.clear(),
        }
        result
    }
}

impl Drop for Places<'_> {
    fn drop(&mut self) {
        if self.are_taken() && self.handed_over.is_none_or(Origin::was_withdrawn_unsent) {
            let mut tally = self.tally.0.lock();
            for block in &self.blocks {
                tally.entry(block.clone()).and_modify(|sent| *sent -= 1);
            }
        }
    }
}

/// What the owner is asked about, if a restriction raised the question.
pub(super) fn asked_about(
    blocks: &[Arc<Block>],
    breaches: &[Breach],
    request: &Message,
    scrubber: &Scrubber,
) -> Option<Restricted> {
    if breaches.is_empty() {
        return None;
    }
    let arguments = request.field(Field::Arguments);
    let mut digested = crate::plan::explain(breaches).into_bytes();
    // No one value stands for an argument that servers could read differently.
    if (breaches.iter()).any(|breach| breach.kind == BreachKind::Unclear) {
        digested.extend(arguments.raw());
    }
    let mut values: Vec<(String, Option<String>)> = Vec::new();
    for condition in blocks.iter().flat_map(|block| &block.written.args) {
        let name = &condition.name;
        if values.iter().any(|(own, _)| own == name) {
            continue;
        }
        let value = match values_at(arguments, name) {
            Ok(found) => joined(&found),
            Err(_) => Some(UNCLEAR.into()),
        };
        digested.push(0);
        digested.extend(value.iter().flatten());
        let shown = value.map(|value| scrubber.json(Bytes::from(value)));
        let shown = shown.map(|shown| String::from_utf8_lossy(&shown).into_owned());
        values.push((name.clone(), shown));
    }
    Some(Restricted {
        values,
        digest: sha256(&digested),
    })
}

/// Stands, as JSON, for an argument that servers could read differently.
pub(super) const UNCLEAR: &str = "\"[ambiguous]\"";

/// The one value as JSON, or a list of the several. `None` if none is given.
pub(super) fn joined(found: &[Option<Json<'_>>]) -> Option<Vec<u8>> {
    match found {
        [only] => only.map(|only| only.raw().to_vec()),
        _ if found.iter().all(Option::is_none) => None,
        _ => Some(Json::array(
            found
                .iter()
                .map(|value| value.unwrap_or(Json::new(b"null"))),
        )),
    }
}
