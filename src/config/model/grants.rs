//! The terms that grants and rules are written in.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(crate) enum Decision {
    Deny,
    Confirm,
    Allow,
}

impl Decision {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Deny => "deny",
            Self::Confirm => "confirm",
            Self::Allow => "allow",
        }
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(crate) enum Risk {
    Read,
    Write,
    Destructive,
    External,
}

impl Risk {
    pub(crate) const ALL: [Self; 4] = [Self::Write, Self::Read, Self::Destructive, Self::External];

    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|risk| risk.as_str() == name)
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Destructive => "destructive",
            Self::External => "external",
        }
    }
}

impl fmt::Display for Risk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Rules {
    pub allow: Vec<String>,
    pub confirm: Vec<String>,
    pub deny: Vec<String>,
    pub default: Decision,
}

impl Rules {
    pub(crate) fn lists(&self) -> [(Decision, &[String]); 3] {
        [
            (Decision::Allow, &self.allow),
            (Decision::Confirm, &self.confirm),
            (Decision::Deny, &self.deny),
        ]
    }

    pub(crate) fn written(&self) -> impl Iterator<Item = (Decision, &str)> {
        let lists = self.lists().into_iter();
        lists.flat_map(|(decision, list)| list.iter().map(move |rule| (decision, rule.as_str())))
    }
}

/// What one item of `allow`, `confirm` or `deny` is about.
#[derive(Clone, Copy)]
pub(crate) enum Target<'a> {
    Group(&'a str),
    Risk(&'a str),
    Resource(&'a str),
    Prompt(&'a str),
    Name,
}

impl<'a> Target<'a> {
    pub(in crate::config) const PREFIXES: [&'static str; 4] =
        ["group", "risk", "resource", "prompt"];

    pub(crate) fn of(rule: &'a str) -> Self {
        match rule.split_once(':') {
            Some(("group", name)) => Self::Group(name),
            Some(("risk", class)) => Self::Risk(class),
            Some(("resource", uri)) => Self::Resource(uri),
            Some(("prompt", name)) => Self::Prompt(name),
            _ => Self::Name,
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Group {
    /// What `plan` calls it.
    pub title: Option<String>,
    /// Names or patterns, of any server's tools.
    pub tools: Vec<String>,
    /// Their class, whatever their annotations say.
    pub risk: Option<Risk>,
    /// No agent gets them, whatever any rule says.
    #[serde(default)]
    pub operator_only: bool,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct GrantSnapshot {
    pub agent_id: Option<String>,
    pub contract_id: Option<String>,
    pub contract_state: Option<String>,
    pub dispatchable: bool,
    pub account_contract_root_grant: Option<Grant>,
    #[serde(default)]
    pub root_grant: Grant,
    #[serde(default)]
    pub agent_grant: Grant,
    #[serde(default)]
    pub persona_allow_list: Grant,
    #[serde(default)]
    pub resources: Vec<Resource>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Grant {
    #[serde(default, deserialize_with = "by_type")]
    entries: Vec<Entry>,
}

impl Grant {
    /// Sorts by type, keeping each type's order, so that a server finds its own without a scan.
    pub(in crate::config) fn new(mut entries: Vec<Entry>) -> Self {
        entries.sort_by(|a, b| a.resource_type.cmp(&b.resource_type));
        Self { entries }
    }

    pub(crate) fn of_type(&self, kind: &str) -> &[Entry] {
        let start = self
            .entries
            .partition_point(|entry| *entry.resource_type < *kind);
        let end = self
            .entries
            .partition_point(|entry| *entry.resource_type <= *kind);
        self.entries.get(start..end).unwrap_or_default()
    }
}

fn by_type<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Entry>, D::Error> {
    Vec::deserialize(deserializer).map(|entries| Grant::new(entries).entries)
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Entry {
    pub resource_type: String,
    pub selector: String,
    pub verbs: BTreeMap<String, Decision>,
}

#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Resource {
    pub resource_type: String,
    pub selector: String,
    pub resource_id: Option<String>,
    #[serde(default)]
    pub in_contract_scope: bool,
}
