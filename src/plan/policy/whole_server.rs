//! What a policy leaves of a server as a whole, before any call is known.

use super::{Consented, NO_RULES, Policy};
use crate::config::{Decision, Risk};
use crate::plan::hints::Hints;
use crate::plan::link::{Link, Rule};

impl Policy {
    /// False only when nothing of the server could be used.
    pub(crate) fn usable(&self) -> bool {
        self.reaches(match self.answer {
            Consented::No => Decision::Allow,
            Consented::Unasked | Consented::Yes(_) => Decision::Confirm,
        })
    }

    /// The lowest decision over the registered tools, and the tool that got it.
    pub(in crate::plan) fn worst(&self) -> (&str, &Rule) {
        let file = &self.file;
        let reserved = |tool| file.groups.reserved(tool);
        // A tool for operators is hidden from the agent, and costs it the server only if it is all there is.
        let nothing_else = file.registered.iter().all(|tool| reserved(tool).is_some());
        let decided = file.verbs().map(|tool| {
            let linked = file.linked(&self.grants, tool, Hints::of_class(Risk::Write));
            (
                tool,
                reserved(tool).filter(|_| nothing_else).unwrap_or(linked),
            )
        });
        decided
            .min_by_key(|(_, rule)| rule.decision)
            .unwrap_or(("*", &NO_RULES))
    }

    /// The best decision that anything might get, with a verb that gets it if there is one.
    pub(in crate::plan) fn best(&self) -> (Decision, Option<(&str, &Rule)>) {
        let best = [Decision::Allow, Decision::Confirm]
            .into_iter()
            .find(|&floor| self.reaches(floor))
            .unwrap_or(Decision::Deny);
        let mut written: Vec<&str> = self.links().flat_map(Link::verbs).collect();
        written.sort_unstable();
        let witness = self.file.verbs().chain(written).find_map(|verb| {
            Some((
                verb,
                self.outcomes(verb).find(|rule| rule.decision == best)?,
            ))
        });
        (best, witness)
    }

    /// Whether anything might get `floor` or better. Patterns of different links are taken to overlap.
    fn reaches(&self, floor: Decision) -> bool {
        let file = &self.file;
        if file.outright(&self.grants).is_some() {
            return false;
        }
        let tools = match self.links().find(|link| !link.is_open(floor)) {
            Some(closed) => closed.verbs().any(|name| {
                !name.contains('*') && self.outcomes(name).any(|rule| rule.decision >= floor)
            }),
            None => true,
        };
        tools
            || self
                .grants
                .ceiling
                .as_ref()
                .is_none_or(|rule| rule.decision >= floor)
                && file.rule_sets().all(|set| set.offers_others(floor))
    }

    /// What a tool of this name gets in each risk class, and without annotations.
    fn outcomes<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Rule> {
        let classes = Risk::ALL.map(Hints::of_class).into_iter();
        (classes.chain([Hints::default()]))
            .map(move |hints| self.file.tool(&self.grants, name, hints))
    }

    fn links(&self) -> impl Iterator<Item = &Link> {
        let chain = self.grants.chain.iter().flat_map(|chain| &chain.links);
        chain.chain(self.file.rule_sets().map(|set| &set.tools))
    }
}
