//! One link of the chain, compiled for one server: which of its rules decides a name.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::hints::Hints;
use super::pattern::Pattern;
use crate::config::{Decision, Risk};

/// Something that decides, with what the evidence and the audit log say about it.
#[derive(Debug, Clone)]
pub(super) struct Rule {
    pub decision: Decision,
    pub words: Arc<str>,
    pub link: Option<&'static str>,
    /// The selector of the entry that it stands in, if any.
    pub selector: Option<Arc<str>>,
    /// That entry's place in its link.
    pub entry: usize,
}

impl Rule {
    /// A rule that belongs to no link.
    pub(super) fn fixed(decision: Decision, words: &str) -> Self {
        Self {
            decision,
            words: words.into(),
            link: None,
            selector: None,
            entry: 0,
        }
    }

    fn rank(&self) -> (Decision, usize) {
        (self.decision, self.entry)
    }
}

/// The lowest decision, the first on a tie.
pub(super) fn lowest<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> Option<&'a Rule> {
    rules.into_iter().min_by_key(|rule| rule.decision)
}

/// The tools of one group.
#[derive(Debug, Default)]
pub(super) struct Members {
    names: HashSet<String>,
    patterns: Vec<Pattern>,
}

impl Members {
    pub(super) fn new(tools: &[String]) -> Self {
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

#[derive(Debug)]
pub(super) enum Matcher {
    Name(Pattern),
    Group(Arc<Members>),
    Risk(Risk),
    /// The tools that leave out the hint for this class.
    DefaultRisk(Risk),
}

impl Matcher {
    pub(super) fn matches(&self, name: &str, hints: Hints) -> bool {
        match self {
            Self::Name(pattern) => pattern.matches(name),
            Self::Group(members) => members.contains(name),
            Self::Risk(class) => *class == hints.class(),
            Self::DefaultRisk(class) => hints.defaults_to(*class),
        }
    }

    fn matches_everything(&self) -> bool {
        matches!(self, Self::Name(pattern) if pattern.matches_everything())
    }
}

#[derive(Debug)]
pub(super) struct Link {
    /// By name, each in the order of its entries.
    exact: HashMap<String, Vec<Rule>>,
    /// Lowest first, so that the first match decides.
    patterns: Vec<(Matcher, Rule)>,
    fallback: Rule,
}

/// What a rule is written about.
pub(super) enum Verb<'a> {
    /// A name, which is also a pattern if it has wildcards.
    Name(&'a str),
    Class(Matcher),
}

impl Link {
    /// `rules` come in the order of their entries.
    pub(super) fn new<'a>(
        rules: impl IntoIterator<Item = (Verb<'a>, Rule)>,
        fallback: Rule,
    ) -> Self {
        let mut exact: HashMap<String, Vec<Rule>> = HashMap::new();
        let mut patterns = Vec::new();
        for (verb, rule) in rules {
            match verb {
                Verb::Name(verb) => {
                    let pattern = Pattern::new(verb);
                    if !pattern.is_literal() {
                        patterns.push((Matcher::Name(pattern), rule.clone()));
                    }
                    exact.entry(verb.to_owned()).or_default().push(rule);
                }
                Verb::Class(matcher) => patterns.push((matcher, rule)),
            }
        }
        patterns.sort_by_key(|(_, rule)| rule.rank());
        Self {
            exact,
            patterns,
            fallback,
        }
    }

    pub(super) fn decide(&self, name: &str, hints: Hints) -> &Rule {
        let exact = self.naming(name);
        // An exact verb silences the patterns of its own entry, and no others.
        let silenced = |rule: &Rule| exact.binary_search_by_key(&rule.entry, |r| r.entry).is_ok();
        let pattern = self
            .patterns
            .iter()
            .find(|(matcher, rule)| matcher.matches(name, hints) && !silenced(rule));
        exact
            .iter()
            .chain(pattern.map(|(_, rule)| rule))
            .min_by_key(|rule| rule.rank())
            .unwrap_or(&self.fallback)
    }

    /// The rules that give this very name.
    pub(super) fn naming(&self, name: &str) -> &[Rule] {
        self.exact.get(name).map_or(&[], Vec::as_slice)
    }

    pub(super) fn fallback(&self) -> &Rule {
        &self.fallback
    }

    /// Every verb as it is written, patterns included, in no order.
    pub(super) fn verbs(&self) -> impl Iterator<Item = &str> {
        self.exact.keys().map(String::as_str)
    }

    /// Whether a name that no rule spells out might get `floor` or better.
    pub(super) fn is_open(&self, floor: Decision) -> bool {
        let capped = self
            .patterns
            .iter()
            .any(|(matcher, rule)| rule.decision < floor && matcher.matches_everything());
        let mut rules = self
            .patterns
            .iter()
            .map(|(_, rule)| rule)
            .chain([&self.fallback]);
        !capped && rules.any(|rule| rule.decision >= floor)
    }
}
