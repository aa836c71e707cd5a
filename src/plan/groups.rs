//! The attempt's groups: a tool's risk class, and the tools that no agent gets.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::link::{Members, Rule};
use crate::config::{Decision, Group, Risk};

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
}
