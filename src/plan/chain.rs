//! The links that a control plane and a host supply: the grant snapshot and `runner_limit`.

use std::sync::Arc;

use uuid::Uuid;

use super::link::{Link, Rule, Verb};
use super::pattern::Pattern;
use crate::config::{Decision, Entry, Grant, GrantSnapshot};

/// What a snapshot says about one server.
#[derive(Debug)]
pub(super) struct Chain {
    /// A refusal that no link can lift.
    pub barred: Option<Rule>,
    pub links: Vec<Link>,
}

impl Chain {
    pub(super) fn new(snapshot: &GrantSnapshot, slug: &str) -> Self {
        let kind = format!("mcp:{slug}");
        let links = grants(snapshot).map(|(link, grant)| {
            let fallback = Rule {
                link: Some(link),
                ..Rule::fixed(Decision::Deny, &format!("{link}: no entry grants it"))
            };
            let rules = rules(link, grant, &kind, slug);
            Link::new(rules.map(|(verb, rule)| (Verb::Name(verb), rule)), fallback)
        });
        Self {
            barred: barred(snapshot, &kind, slug).map(|why| Rule::fixed(Decision::Deny, &why)),
            links: links.collect(),
        }
    }

    /// Whether the root, the agent's grant or the persona gives this very name. The optional
    /// link has no say, or adding it could widen a decision.
    pub(super) fn names(&self, tool: &str) -> bool {
        let mut always_there = self.links.iter().rev().take(3);
        always_there.any(|link| !link.naming(tool).is_empty())
    }
}

/// The host's deny list, for one server.
#[derive(Debug, Default)]
pub(super) struct Limit(Vec<(String, Pattern, Rule)>);

impl Limit {
    pub(super) fn new(limit: &Grant, slug: &str) -> Self {
        let denials = rules("runner_limit", limit, &format!("mcp:{slug}"), slug)
            .filter(|(_, rule)| rule.decision == Decision::Deny)
            .map(|(verb, rule)| (verb.to_owned(), Pattern::new(verb), rule))
            .collect();
        Self(denials)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn denies(&self, tool: &str) -> Option<&Rule> {
        let mut denials = self.0.iter();
        let found = denials.find(|(verb, pattern, _)| verb == tool || pattern.matches(tool));
        found.map(|(_, _, rule)| rule)
    }

    pub(super) fn denies_everything(&self) -> Option<&Rule> {
        let found = self
            .0
            .iter()
            .find(|(_, pattern, _)| pattern.matches_everything());
        found.map(|(_, _, rule)| rule)
    }
}

/// Whether the snapshot allows `verb` (`read` or `write`) on a channel. Nobody is asked about a
/// message, so `confirm` is a no.
pub(crate) fn channel_allows(snapshot: &GrantSnapshot, channel: Uuid, verb: &str) -> bool {
    const KIND: &str = "channel";
    let is_channel = |id: &str| Uuid::parse_str(id).is_ok_and(|id| id == channel);
    let mut rows = snapshot.resources.iter();
    let row = rows.find(|row| {
        row.resource_type == KIND && row.resource_id.as_deref().is_some_and(is_channel)
    });
    row.is_some_and(|row| {
        barred(snapshot, KIND, &row.selector).is_none()
            && grants(snapshot).all(|(_, grant)| {
                let entries = applying(grant, KIND, &row.selector);
                entries.filter_map(|entry| entry.verbs.get(verb)).min() == Some(&Decision::Allow)
            })
    })
}

fn grants(snapshot: &GrantSnapshot) -> impl Iterator<Item = (&'static str, &Grant)> {
    let account = snapshot.account_contract_root_grant.as_ref();
    account
        .map(|grant| ("account_contract", grant))
        .into_iter()
        .chain([
            ("root", &snapshot.root_grant),
            ("agent", &snapshot.agent_grant),
            ("persona", &snapshot.persona_allow_list),
        ])
}

fn barred(snapshot: &GrantSnapshot, kind: &str, identifier: &str) -> Option<String> {
    if !snapshot.dispatchable {
        return Some(match &snapshot.contract_state {
            Some(state) => format!("the contract is not dispatchable; its state is {state:?}"),
            None => "the contract is not dispatchable".into(),
        });
    }
    let in_scope = snapshot.resources.iter().any(|row| {
        row.in_contract_scope
            && row.resource_type == kind
            && Pattern::new(&row.selector).matches(identifier)
    });
    (!in_scope).then(|| "not in the contract's scope".into())
}

fn applying<'a>(grant: &'a Grant, kind: &str, identifier: &str) -> impl Iterator<Item = &'a Entry> {
    let entries = grant.of_type(kind).iter();
    entries.filter(move |entry| Pattern::new(&entry.selector).matches(identifier))
}

fn rules<'a>(
    link: &'static str,
    grant: &'a Grant,
    kind: &str,
    slug: &str,
) -> impl Iterator<Item = (&'a str, Rule)> {
    applying(grant, kind, slug)
        .enumerate()
        .flat_map(move |(index, entry)| {
            let selector: Arc<str> = entry.selector.as_str().into();
            entry.verbs.iter().map(move |(verb, &decision)| {
                let rule = Rule {
                    decision,
                    words: format!("{link}: {decision} {verb:?}").into(),
                    link: Some(link),
                    selector: Some(selector.clone()),
                    entry: index,
                };
                (verb.as_str(), rule)
            })
        })
}
