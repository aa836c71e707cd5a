//! The attempt's groups: a tool's risk class, and the tools that no agent gets.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::link::{Members, Rule};
use crate::config::{Decision, Group, Risk};

#[derive(Debug, Default, Clone)]
pub(super) struct Groups {
    by_name: BTreeMap<String, Arc<Members>>,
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
        all
    }

    /// The groups as they are for one server, which has these classes of its own.
    pub(super) fn with(self: &Arc<Self>, own: &[(Risk, Vec<String>)]) -> Arc<Self> {
        let mut all = self.clone();
        for (risk, tools) in own {
            let class = (Arc::new(Members::new(tools)), *risk);
            Arc::make_mut(&mut all).classes.push(class);
        }
        all
    }

    pub(super) fn members(&self, name: &str) -> Arc<Members> {
        self.by_name.get(name).cloned().unwrap_or_default()
    }

    /// The class that the file gives a tool: the gravest, if it gives several.
    pub(super) fn class(&self, tool: &str) -> Option<Risk> {
        let found = (self.classes.iter()).filter(|(members, _)| members.contains(tool));
        found.map(|&(_, risk)| risk).min_by_key(|risk| match risk {
            Risk::Destructive => 0,
            Risk::External => 1,
            Risk::Write => 2,
            Risk::Read => 3,
        })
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
