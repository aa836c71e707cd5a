//! Keeps a flood out of the log. Records that the agent can cause without a call being sent are
//! listed until they have used their share of the limit, and from then on only counted.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use chrono::Utc;
use serde_json::json;

use super::record::{Call, Entry, Sent, line};
use crate::scrub::Scrubbed;

const SHARES_IN_LIMIT: u64 = 32;
const SMALLEST_SHARE: u64 = 2 << 10;
const LARGEST_SHARE: u64 = 256 << 10;

/// Each method takes a record, and returns what to write in its place, if anything.
#[derive(Default)]
pub(super) struct Unlisted {
    /// The bytes that are left of the share.
    room: u64,
    in_flight: BTreeSet<u64>,
    /// The servers whose latest start failed.
    down: HashSet<String>,
    counts: BTreeMap<&'static str, u64>,
}

impl Unlisted {
    pub(super) fn new(max_bytes: u64) -> Self {
        Self {
            room: (max_bytes / SHARES_IN_LIMIT).clamp(SMALLEST_SHARE, LARGEST_SHARE),
            ..Self::default()
        }
    }

    pub(super) fn sent(&mut self, sent: Scrubbed<Sent>) -> Entry {
        self.in_flight.insert(sent.call);
        Entry::Sent(Utc::now(), sent)
    }

    pub(super) fn call(&mut self, call: Scrubbed<Call>) -> Option<Entry> {
        if self.in_flight.remove(&call.call) {
            return Some(Entry::Call(Utc::now(), call));
        }
        let listed = self.list_or_count(call.outcome, line("call", &call));
        listed.map(Entry::Line)
    }

    /// A request to a server that is down may start it again, so repeated failures can flood.
    pub(super) fn start(&mut self, slug: &str, started: bool, line: String) -> Option<String> {
        if started {
            self.down.remove(slug);
        } else if !self.down.insert(slug.to_owned()) {
            return self.list_or_count("failed_start", line);
        }
        Some(line)
    }

    /// The count is written each time that it has doubled: a killed attempt leaves at least half
    /// of it, and no flood makes more than a few lines.
    fn list_or_count(&mut self, kind: &'static str, line: String) -> Option<String> {
        if let Some(left) = self.room.checked_sub(line.len() as u64) {
            self.room = left;
            return Some(line);
        }
        *self.counts.entry(kind).or_default() += 1;
        self.total().is_power_of_two().then(|| self.count())
    }

    /// The count at the end, unless it is written already.
    pub(super) fn last_count(&self) -> Option<String> {
        (self.total().count_ones() > 1).then(|| self.count())
    }

    fn total(&self) -> u64 {
        self.counts.values().sum()
    }

    fn count(&self) -> String {
        line(
            "unlisted",
            json!({ "total": self.total(), "counts": self.counts }),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeated_failures_to_start_are_counted_and_every_change_is_listed() {
        let mut unlisted = Unlisted::new(65536);
        let line = "x".repeat(1024);
        let mut listed = |started| unlisted.start("s", started, line.clone()) == Some(line.clone());
        assert_eq!((0..100).filter(|_| listed(false)).count(), 3);
        assert!(listed(true) && listed(false) && !listed(false));
        assert!(
            unlisted
                .last_count()
                .unwrap()
                .contains(r#"{"failed_start":98}"#)
        );
    }
}
