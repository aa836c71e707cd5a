//! The attempt's groups: a tool's risk class, and the tools that no agent gets.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::link::Rule;
use super::pattern::Pattern;
use crate::config::{Decision, Group, Risk};

/// The tools of one group.
#[derive(Debug, Default)]
pub(super) struct Members {
    names: HashSet<String>,
    patterns: Vec<Pattern>,
}

impl Members {
    fn new(tools: &[String]) -> Self {
        let patterns = tools.iter().map(|tool| Pattern::new(tool));
        Self {
            names: tools.iter().cloned().collect(),
            patterns: patterns.filter(|pattern| !pattern.is_literal()).collect(),
        }
    }

    pub(super) fn contains(&self, tool: &str) -> bool {
        self.names.contains(tool) || self.patterns.iter().any(|pattern| pattern.matches(tool))
    }
}

#[derive(Debug, Default)]
pub(super) struct Groups {
    by_name: BTreeMap<String, Arc<Members>>,
    /// The gravest class first: it is the one that a tool in several groups gets.
    classes: Vec<(Arc<Members>, Risk)>,
    operator_only: Vec<(Arc<Members>, Rule)>,
}

impl Groups {
    pub(super) fn new(groups: &BTreeMap<String, Group>) -> Self {
        let mut all = Self::default();
        for (name, group) in groups {
            let members = Arc::new(Members::new(&group.tools));
            all.classes
                .extend(group.risk.map(|risk| (members.clone(), risk)));
            if group.operator_only {
                let rule = Rule::fixed(Decision::Deny, &format!("group {name:?} is operator_only"));
                all.operator_only.push((members.clone(), rule));
            }
            all.by_name.insert(name.clone(), members);
        }
        all.classes.sort_by_key(|(_, risk)| match risk {
            Risk::Destructive => 0,
            Risk::External => 1,
            Risk::Write => 2,
            Risk::Read => 3,
        });
        all
    }

    pub(super) fn members(&self, name: &str) -> Arc<Members> {
        self.by_name.get(name).cloned().unwrap_or_default()
    }

    /// The class that the file gives a tool.
    pub(super) fn class(&self, tool: &str) -> Option<Risk> {
        let found = self
            .classes
            .iter()
            .find(|(members, _)| members.contains(tool));
        found.map(|&(_, risk)| risk)
    }

    /// The refusal of a tool that is for operators only.
    pub(super) fn reserved(&self, tool: &str) -> Option<&Rule> {
        let found = self
            .operator_only
            .iter()
            .find(|(members, _)| members.contains(tool));
        found.map(|(_, rule)| rule)
    }

    pub(super) fn reserves_any(&self) -> bool {
        !self.operator_only.is_empty()
    }
}
