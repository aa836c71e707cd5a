//! Counts what one program reached or was refused, and tells the owner without flooding a log.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fmt::Display;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use super::refusal::{Destination, Refusal};
use crate::scrub::{Scrub, Scrubber};

/// For each decision, how many hosts are counted apart. The rest are counted as [`OTHERS`].
const MOST_ROWS: usize = 256;
const OTHERS: &str = "(others)";
const MOST_NOTICES: usize = 32;
/// How many of the latest faults are kept to explain a failed call.
const RECENT: usize = 4;

/// How often a program reached a host, or was refused it, since the last such record.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct NetworkUse {
    /// The server's slug. `None` for the agent.
    pub server: Option<String>,
    /// A name or an address.
    pub host: String,
    /// `None` if the name was refused, before any port was dialled.
    pub port: Option<u16>,
    /// `allow` or `deny`.
    pub decision: &'static str,
    /// The bound secret that the requests got, or were refused.
    pub secret: Option<String>,
    /// Requests where mcp-valet reads them, and otherwise connections or lookups.
    pub count: u64,
}

impl Scrub for NetworkUse {
    fn scrub(mut self, scrubber: &Scrubber) -> Self {
        self.host = self.host.scrub(scrubber);
        self
    }
}

/// Neither may block. The observer scrubs what it gets.
pub(crate) trait Observer: Send + Sync {
    fn used(&self, record: NetworkUse);
    fn notice(&self, text: &str);
    /// While this is false, no placeholder stands for its secret.
    fn lease_holds(&self) -> bool;
}

pub(super) struct Ledger {
    pub server: Option<String>,
    observer: Arc<dyn Observer>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What was allowed, and what was refused.
    rows: [BTreeMap<Row, Count>; 2],
    /// The places that the owner has been told of, each with the kind of refusal.
    told: HashSet<(String, Option<Discriminant<Refusal>>)>,
    recent: VecDeque<(Instant, String)>,
}

/// Host, port and secret.
type Row = (String, Option<u16>, Option<String>);

#[derive(Default)]
struct Count {
    total: u64,
    reported: u64,
}

impl Ledger {
    pub(super) fn new(server: Option<String>, observer: Arc<dyn Observer>) -> Self {
        Self {
            server,
            observer,
            state: Mutex::default(),
        }
    }

    pub(super) fn lease_holds(&self) -> bool {
        self.observer.lease_holds()
    }

    pub(super) fn allowed(&self, to: &Destination, secret: Option<&str>) {
        self.count(
            false,
            (to.host.to_string(), Some(to.port), secret.map(Into::into)),
        );
    }

    pub(super) fn refused(&self, to: &Destination, why: &Refusal) {
        let secret = why.secret().map(Into::into);
        self.count(true, (to.host.to_string(), Some(to.port), secret));
        self.tell(
            to.to_string(),
            Some(why),
            format!("was refused {to}: {why}"),
        );
    }

    pub(super) fn refused_name(&self, name: &str, why: &Refusal) {
        self.count(true, (name.into(), None, None));
        self.tell(name.into(), Some(why), format!("was refused {name}: {why}"));
    }

    /// Something allowed did not work. `fault` completes "The server …".
    pub(super) fn failed(&self, place: impl Display, fault: impl Display) {
        self.tell(place.to_string(), None, fault.to_string());
    }

    /// A record is written each time that a count has doubled, so a kill loses at most half.
    fn count(&self, denied: bool, mut row: Row) {
        let mut state = self.state.lock();
        let rows = &mut state.rows[usize::from(denied)];
        if rows.len() >= MOST_ROWS && !rows.contains_key(&row) {
            row = (OTHERS.into(), None, row.2);
        }
        let count = rows.entry(row.clone()).or_default();
        count.total += 1;
        if count.total.is_power_of_two() {
            self.report(denied, &row, count);
        }
    }

    fn report(&self, denied: bool, row: &Row, count: &mut Count) {
        let new = count.total - std::mem::replace(&mut count.reported, count.total);
        if new > 0 {
            self.observer.used(self.record(denied, row, new));
        }
    }

    fn record(&self, denied: bool, (host, port, secret): &Row, count: u64) -> NetworkUse {
        NetworkUse {
            server: self.server.clone(),
            host: host.clone(),
            port: *port,
            decision: if denied { "deny" } else { "allow" },
            secret: secret.clone(),
            count,
        }
    }

    fn tell(&self, place: String, why: Option<&Refusal>, text: String) {
        let text = match &self.server {
            Some(slug) => format!("the server {slug} {text}"),
            None => format!("the agent {text}"),
        };
        let mut state = self.state.lock();
        let key = (place, why.map(discriminant));
        if state.told.len() < MOST_NOTICES && state.told.insert(key) {
            self.observer.notice(&text);
            if state.told.len() == MOST_NOTICES {
                let more = "further refusals of this program are only in `mcp-valet audit`";
                self.observer.notice(more);
            }
        }
        state.recent.retain(|(_, earlier)| *earlier != text);
        state.recent.push_front((Instant::now(), text));
        state.recent.truncate(RECENT);
    }

    /// What has gone wrong since then, oldest first.
    pub(super) fn faults_since(&self, since: Instant) -> Vec<String> {
        let state = self.state.lock();
        let recent = state.recent.iter().rev().filter(|(at, _)| *at >= since);
        recent.map(|(_, text)| text.clone()).collect()
    }

    /// Reports what is not reported yet, and returns the whole counts.
    pub(super) fn settle(&self) -> Vec<NetworkUse> {
        let (mut state, mut totals) = (self.state.lock(), Vec::new());
        for (denied, rows) in [false, true].into_iter().zip(&mut state.rows) {
            for (row, count) in rows {
                self.report(denied, row, count);
                totals.push(self.record(denied, row, count.total));
            }
        }
        totals
    }
}
