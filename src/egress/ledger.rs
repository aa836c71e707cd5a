//! Counts what one program reached or was refused, and tells the owner without flooding a log.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fmt::Display;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::Instant;

use super::binding::BoxFuture;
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
    fn scrub(self, scrubber: &Scrubber) -> Self {
        Self {
            server: self.server,
            host: self.host.scrub(scrubber),
            port: self.port,
            decision: self.decision,
            secret: self.secret,
            count: self.count,
        }
    }
}

/// May this program send this secret to this host? Without a secret: may it connect there?
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct HostQuestion {
    /// `None` for the agent.
    pub server: Option<String>,
    pub secret: Option<String>,
    /// What a lasting yes would add to the secret's `hosts`, or else to `network`.
    pub entry: String,
}

/// What the attempt file says of a program, as far as it changes the advice for a refusal.
pub(super) struct Advice {
    /// Its `network` has `*`, perhaps only by default. A line without that would take it away.
    pub has_wildcard: bool,
    /// The names of its bound secrets.
    pub secrets: Vec<String>,
}

impl Advice {
    /// The reason, with the line that would allow it.
    fn explain(&self, why: &Refusal) -> String {
        let (Refusal::NotListed(entry) | Refusal::NotPublic(entry) | Refusal::NotWeb(entry)) = why
        else {
            return why.to_string();
        };
        let wildcard = if self.has_wildcard { "\"*\", " } else { "" };
        let line = format!("network = [{wildcard}\"{entry}\"]");
        match (&self.secrets[..], why) {
            ([], _) | (_, Refusal::NotWeb(_)) => format!("{why}; to allow it, add it: {line}"),
            (secrets, _) => format!(
                "{why}; if it needs the secret {}, add it to that secret's `hosts`, and otherwise \
                 here: {line}",
                Vec::from_iter(secrets.iter().map(|name| format!("{name:?}"))).join(" or ")
            ),
        }
    }
}

/// None of these may block. The observer scrubs what it gets.
pub(crate) trait Observer: Send + Sync {
    fn used(&self, record: NetworkUse);
    fn notice(&self, text: &str);
    /// `None` if there is nobody to ask, or no answer comes in time.
    fn ask(&self, question: HostQuestion) -> BoxFuture<'static, Option<bool>>;
}

pub(super) struct Ledger {
    pub server: Option<String>,
    pub observer: Arc<dyn Observer>,
    advice: Advice,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// What was allowed, and what was refused.
    rows: [BTreeMap<Row, Count>; 2],
    /// The places that the owner has been told of, each with the kind of refusal.
    told: HashSet<(String, Option<Discriminant<Refusal>>)>,
    recent: VecDeque<(Instant, String)>,
    /// Where the program last went without a secret.
    last_plain: Option<(Instant, Destination)>,
}

/// Host, port and secret.
type Row = (String, Option<u16>, Option<String>);

#[derive(Default)]
struct Count {
    total: u64,
    reported: u64,
}

impl Ledger {
    pub(super) fn new(server: Option<String>, observer: Arc<dyn Observer>, advice: Advice) -> Self {
        Self {
            server,
            observer,
            advice,
            state: Mutex::default(),
        }
    }

    pub(super) fn explain(&self, why: &Refusal) -> String {
        self.advice.explain(why)
    }

    /// Where the program has gone without a secret since then, last.
    pub(super) fn plain_since(&self, since: Instant) -> Option<Destination> {
        let (at, to) = self.state.lock().last_plain.clone()?;
        (at >= since).then_some(to)
    }

    pub(super) fn allowed(&self, to: &Destination, secret: Option<&str>) {
        if secret.is_none() {
            self.state.lock().last_plain = Some((Instant::now(), to.clone()));
        }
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
            format!("was refused {to}: {}", self.explain(why)),
        );
    }

    pub(super) fn refused_name(&self, name: &str, why: &Refusal) {
        self.count(true, (name.into(), None, None));
        self.tell(
            name.into(),
            Some(why),
            format!("was refused {name}: {}", self.explain(why)),
        );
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_hint_suggests_allowing_a_metadata_service() {
        let hints = |host: &str| {
            let host = host.parse().unwrap();
            let why = Destination { host, port: 80 }.not_listed();
            [Vec::new(), vec!["api".into()]].map(|secrets| {
                let advice = Advice {
                    has_wildcard: true,
                    secrets,
                };
                advice.explain(&why)
            })
        };
        let services = "169.254.169.254 169.254.170.2 [::ffff:169.254.169.254] [fe80::1] \
                        [fd00:ec2::254] 100.100.100.200 168.63.129.16 Metadata.Google.Internal.";
        for hint in services.split_whitespace().flat_map(hints) {
            assert!(hint.contains("credentials"), "{hint}");
            assert!(
                !hint.contains("network") && !hint.contains("hosts"),
                "{hint}"
            );
        }
        for host in ["10.0.0.1", "[fd00::1]", "metadata.example.com"] {
            let line = format!("network = [\"*\", \"{host}\"]");
            assert!(
                hints(host).iter().all(|hint| hint.ends_with(&line)),
                "{host}"
            );
        }
    }
}
