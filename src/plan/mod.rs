//! Decides which servers an attempt gets, and each call to them. It does no I/O.

#![forbid(unsafe_code)]

mod chain;
mod groups;
mod hints;
mod hosting;
mod hosts;
mod link;
mod logins;
mod pattern;
mod policy;
mod restrict;
mod rules;
#[cfg(test)]
mod tests;
mod uri;

use std::collections::HashSet;
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

pub(crate) use chain::channel_allows;
use groups::Groups;
pub(crate) use hints::Hints;
pub(crate) use hosts::{HostRules, Route, WEB_PORTS, is_metadata};
pub(crate) use logins::PlannedLogin;
pub(crate) use pattern::Pattern;
pub(crate) use policy::{Policy, Verdict};
pub(crate) use restrict::{Block, Breach, BreachKind, Fit, explain, fit, loosely, values_at};

use crate::config::{Config, Decision, Granularity, Role, Server, Transport};

/// What an attempt gets, and why. Each list is in the order of the attempt file.
#[derive(Debug, Clone)]
pub struct Plan {
    granted: Vec<Granted>,
    withheld: Vec<Withheld>,
    /// The servers that are granted if the owner says yes.
    waiting: Vec<Granted>,
    logins: Vec<PlannedLogin>,
    egress_allow_list: Vec<String>,
}

/// The decision about a whole server.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct ServerDecision {
    pub server: String,
    pub decision: Decision,
    deciding_tool: Option<String>,
    deciding_link: Option<&'static str>,
    deciding_entry: Option<DecidingEntry>,
    pub reason: String,
}

#[derive(Debug, Clone, Serialize)]
struct DecidingEntry {
    resource_type: String,
    selector: String,
    decision: Decision,
}

/// A server that the agent may use. Only a plan makes one.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Granted {
    #[serde(flatten)]
    decided: ServerDecision,
    #[serde(rename = "runner_hosted")]
    hosted: bool,
    #[serde(skip)]
    server: Arc<Server>,
    #[serde(skip)]
    policy: Policy,
    #[serde(skip)]
    position: usize,
}

/// A server that the agent does not get. It derefs to the decision.
#[derive(Debug, Clone, Serialize)]
pub(crate) struct Withheld {
    #[serde(flatten)]
    decided: ServerDecision,
    #[serde(rename = "withheld_because")]
    pub because: Because,
    #[serde(skip)]
    position: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Because {
    Denied,
    OwnerDeclined,
    StdioForbidden,
    NoOwnerStep,
    /// Its registry row is not valid, and it would otherwise be granted or asked about.
    Malformed,
}

/// The outcome of asking the owner about a whole server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Consent {
    Yes,
    No,
    NobodyToAsk,
}

/// Decides which servers the attempt gets. It reads no secret and starts nothing.
pub fn plan(config: &Config) -> Plan {
    let groups = Arc::new(Groups::new(&config.groups));
    let (consented, declined) = (slugs(&config.consented), slugs(&config.declined));
    let mut plan = Plan {
        granted: Vec::new(),
        withheld: Vec::new(),
        waiting: Vec::new(),
        logins: logins::plan(config, &groups),
        egress_allow_list: config.egress_allow_list.clone(),
    };
    for (position, server) in config.servers.iter().enumerate() {
        let users = matches!(server.role, Role::User);
        let whole = users && config.granularity == Granularity::Server;
        let policy = Policy::new(config, server, &groups);
        let mut candidate = Granted {
            decided: decide(server, &policy, whole),
            hosted: !hosting::may_be_direct(config, server),
            server: Arc::new(server.clone()),
            policy,
            position,
        };
        let slug = server.slug.as_str();
        let earlier = match (consented.contains(slug), declined.contains(slug)) {
            (true, _) => Some(Consent::Yes),
            (false, true) => Some(Consent::No),
            (false, false) => None,
        };
        let forbidden =
            users && !config.stdio && matches!(server.transport, Transport::Stdio { .. });
        let malformed = config.malformed.contains_key(slug);
        let refused = whole && earlier.map_or(config.unattended, |said| said == Consent::No);
        match (candidate.decided.decision, earlier) {
            (Decision::Deny, _) => plan.withhold(candidate, Because::Denied),
            (decision, _) if malformed && !(decision == Decision::Confirm && refused) => {
                plan.withhold(candidate, Because::Malformed);
            }
            _ if forbidden => plan.withhold(candidate, Because::StdioForbidden),
            (Decision::Confirm, Some(consent)) => plan.settle(candidate, consent),
            (Decision::Confirm, None) if whole && config.unattended => {
                plan.settle(candidate, Consent::NobodyToAsk);
            }
            (Decision::Confirm, None) if whole => plan.waiting.push(candidate),
            (_, earlier) => {
                if let Some(consent) = earlier {
                    candidate.policy.set_answer(consent == Consent::Yes);
                }
                plan.granted.push(candidate);
            }
        }
    }
    plan
}

/// What is wrong with a registry row that this attempt would be granted, if there is such a one.
pub(crate) fn malformed_grant(config: &Config) -> Option<&str> {
    if config.malformed.is_empty() {
        return None;
    }
    let mut withheld = plan(config).withheld.into_iter();
    let row = withheld.find(|row| row.because == Because::Malformed)?;
    config.malformed.get(&row.server).map(String::as_str)
}

fn slugs(answers: &[String]) -> HashSet<&str> {
    answers
        .iter()
        .filter_map(|answer| answer.strip_prefix("mcp:"))
        .collect()
}

/// A server that is granted `whole` gets the worst of its tools' decisions, any other the best.
fn decide(server: &Server, policy: &Policy, whole: bool) -> ServerDecision {
    let (decision, witness) = if whole {
        let (tool, rule) = policy.worst();
        (rule.decision, Some((tool, rule)))
    } else {
        policy.best()
    };
    let by_call = !whole && decision != Decision::Deny && matches!(server.role, Role::User);
    let reason = match witness {
        Some((_, rule)) if by_call => format!("decided call by call; at best {}", rule.words),
        Some((tool, rule)) if tool != "*" && rule.link.is_some() => {
            format!("{}, for the tool {tool:?}", rule.words)
        }
        Some((_, rule)) => rule.words.to_string(),
        None if decision == Decision::Deny => "the rules leave nothing to use".into(),
        None => "decided call by call".into(),
    };
    let rule = witness.map(|(_, rule)| rule);
    ServerDecision {
        server: server.slug.clone(),
        decision,
        deciding_tool: witness.map(|(tool, _)| tool.to_owned()),
        deciding_link: rule.and_then(|rule| rule.link),
        deciding_entry: rule
            .and_then(|rule| rule.selector.as_deref())
            .map(|selector| DecidingEntry {
                resource_type: format!("mcp:{}", server.slug),
                selector: selector.to_owned(),
                decision,
            }),
        reason,
    }
}

impl Plan {
    pub(crate) fn granted(&self) -> &[Granted] {
        &self.granted
    }

    pub(crate) fn withheld(&self) -> &[Withheld] {
        &self.withheld
    }

    pub(crate) fn logins(&self) -> &[PlannedLogin] {
        &self.logins
    }

    pub(crate) fn lent(&self) -> impl Iterator<Item = &PlannedLogin> {
        self.logins.iter().filter(|login| login.lent)
    }

    /// The servers that wait for [`Plan::answer`].
    pub(crate) fn to_confirm(&self) -> Vec<&ServerDecision> {
        self.waiting.iter().map(Granted::decided).collect()
    }

    /// The record of the decisions, as `plan --json` prints it under `evidence`.
    pub fn evidence(&self) -> Value {
        let mut evidence = json!({
            "event": "mcp.config_assembled",
            "granted": self.granted,
            "withheld": self.withheld,
            "egress_allow_list": self.egress_allow_list,
        });
        if !self.logins.is_empty() {
            evidence["logins"] = json!(self.logins);
        }
        evidence
    }

    /// Settles one of [`Plan::to_confirm`]. Any other slug is left as it is.
    pub(crate) fn answer(&mut self, slug: &str, consent: Consent) {
        let is_it = |asked: &Granted| asked.server.slug == slug;
        if let Some(index) = self.waiting.iter().position(is_it) {
            let candidate = self.waiting.remove(index);
            self.settle(candidate, consent);
        }
    }

    fn settle(&mut self, mut candidate: Granted, consent: Consent) {
        match consent {
            Consent::Yes => {
                candidate.policy.set_answer(true);
                candidate.decided.reason.push_str("; the owner consented");
                let at = self
                    .granted
                    .partition_point(|other| other.position < candidate.position);
                self.granted.insert(at, candidate);
            }
            Consent::No => self.withhold(candidate, Because::OwnerDeclined),
            Consent::NobodyToAsk => self.withhold(candidate, Because::NoOwnerStep),
        }
    }

    fn withhold(&mut self, candidate: Granted, because: Because) {
        let Granted {
            mut decided,
            position,
            ..
        } = candidate;
        match because {
            Because::Denied => {}
            Because::Malformed => decided.reason.push_str("; but its row is not valid"),
            Because::OwnerDeclined => decided.reason.push_str("; the owner declined"),
            Because::NoOwnerStep => decided.reason.push_str("; there is nobody to ask"),
            Because::StdioForbidden => {
                decided.reason = "stdio = false forbids local servers".into()
            }
        }
        let at = self
            .withheld
            .partition_point(|other| other.position < position);
        self.withheld.insert(
            at,
            Withheld {
                decided,
                because,
                position,
            },
        );
    }
}

impl Granted {
    pub(crate) fn server(&self) -> &Server {
        &self.server
    }

    /// False for a server that the agent's CLI starts or calls by itself, unchecked.
    pub(crate) fn hosted(&self) -> bool {
        self.hosted
    }

    pub(crate) fn policy(&self) -> &Policy {
        &self.policy
    }

    pub(crate) fn decided(&self) -> &ServerDecision {
        &self.decided
    }
}

impl std::ops::Deref for Withheld {
    type Target = ServerDecision;

    fn deref(&self) -> &ServerDecision {
        &self.decided
    }
}
