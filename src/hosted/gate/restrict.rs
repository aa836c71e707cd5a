//! Holds a call to its restrictions, and counts the calls that `max_calls` limits.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::request::Action;
use crate::files::follow_links;
use crate::hosted::context::offload;
use crate::hosted::failure::{Failure, Fate};
use crate::hosted::origin::Origin;
use crate::hosted::owner::Restricted;
use crate::plan::{Block, Breach, BreachKind, values_at};
use crate::scrub::Scrubber;
use crate::text::sha256;
use crate::wire::Json;

/// By block, the calls that were sent or are on their way. It outlasts restarts and grants.
#[derive(Default)]
pub(super) struct Tally(Mutex<HashMap<Arc<str>, u64>>);

/// What a call keeps when it is decided again, or goes on after its server asked for input.
#[derive(Clone, Default)]
pub(super) struct Progress {
    /// The breaches that the owner said yes to.
    pub excused: Vec<Breach>,
    /// An earlier round of it has been counted.
    pub counted: bool,
}

/// A call's places in the tally. They are given back unless the call may have reached its server.
pub(super) struct Reservation<'a> {
    tally: &'a Tally,
    blocks: Vec<Arc<str>>,
    /// Set while the upstream has the call.
    handed_over: Option<&'a Origin>,
}

/// What the action's arguments break of these blocks.
pub(super) async fn breaches(blocks: &[Arc<Block>], action: &Action<'_>) -> Vec<Breach> {
    if blocks.is_empty() {
        return Vec::new();
    }
    let blocks = blocks.to_vec();
    let arguments = action.source.slice_ref(action.arguments.raw());
    offload(arguments.len(), move || {
        let arguments = Json::new(&arguments);
        let each = blocks.iter();
        Vec::from_iter(each.flat_map(|block| block.breaches(arguments, &follow_links)))
    })
    .await
}

impl Tally {
    /// Adds each `max_calls` that is used up to `breaches`, and counts the call if it still
    /// `passes`. That is one step, so calls that race cannot take the same place, and a refused one
    /// holds none even for a moment.
    pub(super) fn reserve(
        &self,
        blocks: &[Arc<Block>],
        breaches: &mut Vec<Breach>,
        passes: impl FnOnce(&[Breach]) -> bool,
    ) -> Option<Reservation<'_>> {
        let mut tally = self.0.lock();
        for block in blocks {
            breaches.extend(block.spent(tally.get(&block.name).copied().unwrap_or(0)));
        }
        if !passes(breaches) {
            return None;
        }
        for block in blocks {
            *tally.entry(block.name.clone()).or_default() += 1;
        }
        Some(Reservation {
            tally: self,
            blocks: blocks.iter().map(|block| block.name.clone()).collect(),
            handed_over: None,
        })
    }
}

impl<'a> Reservation<'a> {
    pub(super) fn counts(&self) -> bool {
        !self.blocks.is_empty()
    }

    /// The call has left.
    pub(super) fn keep(mut self) {
        self.blocks.clear();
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

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        if self.counts() && self.handed_over.is_none_or(Origin::was_withdrawn_unsent) {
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
    arguments: Json<'_>,
    scrubber: &Scrubber,
) -> Option<Restricted> {
    if breaches.is_empty() {
        return None;
    }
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
