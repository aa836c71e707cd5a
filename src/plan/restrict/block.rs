//! One `restrict` block, compiled: the tools that it covers, and what a call breaks of it.

use std::sync::Arc;

use super::arguments::{Unclear, values_at};
use super::value::{Links, Tester};
use crate::config::{Condition, Decision, Restriction, Risk, Target, Test};
use crate::plan::groups::Groups;
use crate::plan::hints::Hints;
use crate::plan::link::Matcher;
use crate::plan::pattern::Pattern;
use crate::wire::Json;

#[derive(Debug)]
pub(crate) struct Block {
    /// Such as `restrict[0]`. No two of a server's blocks have the same.
    pub name: Arc<str>,
    pub written: Restriction,
    /// One list for each of `written.tools`.
    matchers: Vec<Vec<Matcher>>,
    /// One for each of `written.args`.
    testers: Vec<Tester>,
}

/// One thing that a call does not keep to. It holds nothing that the agent wrote.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Breach {
    pub block: Arc<str>,
    pub decision: Decision,
    /// Such as `repo must be "api"`.
    pub words: String,
    pub kind: BreachKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BreachKind {
    Value,
    Unclear,
    MaxCalls,
}

impl Block {
    pub(in crate::plan) fn new(name: String, written: &Restriction, groups: &Groups) -> Self {
        let matchers = |text: &String| match Target::of(text) {
            Target::Group(name) => vec![Matcher::Group(groups.members(name))],
            // A tool cannot slip out by leaving out a hint.
            Target::Risk(class) => (Risk::named(class).into_iter())
                .flat_map(|class| [Matcher::Risk(class), Matcher::DefaultRisk(class)])
                .collect(),
            _ => vec![Matcher::Name(Pattern::new(text))],
        };
        let testers = written.args.iter().map(|arg| Tester::new(&arg.test));
        Self {
            name: name.into(),
            matchers: written.tools.iter().map(matchers).collect(),
            testers: testers.collect(),
            written: written.clone(),
        }
    }

    /// The entries of `tools` that this tool falls under.
    pub(in crate::plan) fn entries_for(&self, tool: &str, hints: Hints) -> Vec<&str> {
        let entries = self.written.tools.iter().zip(&self.matchers);
        let fitting = entries.filter(|(text, matchers)| {
            *text == tool || matchers.iter().any(|matcher| matcher.matches(tool, hints))
        });
        fitting.map(|(text, _)| text.as_str()).collect()
    }

    /// What these arguments break of `args`.
    pub(crate) fn breaches(&self, arguments: Json<'_>, links: Links<'_>) -> Vec<Breach> {
        let conditions = self.written.args.iter().zip(&self.testers);
        let breaches = conditions.filter_map(|(condition, tester)| {
            let Condition { name, test, .. } = condition;
            let may_lack = condition.optional || matches!(test, Test::Absent);
            let passes = |value: &Option<Json<'_>>| {
                value.map_or(may_lack, |value| tester.passes(value, links))
            };
            let (kind, words) = match (values_at(arguments, name), test) {
                (Ok(values), _) if values.iter().all(passes) => return None,
                (Ok(_), _) => (BreachKind::Value, "must".into()),
                (Err(Unclear::Respelt), Test::Absent) => {
                    (BreachKind::Unclear, "must, however it is spelt,".into())
                }
                (Err(unclear), _) => (BreachKind::Unclear, format!("{unclear}, and")),
            };
            Some(self.breach(kind, format!("{name} {words} be {}", condition.wanted())))
        });
        breaches.collect()
    }

    /// What one more call breaks, after `sent` of them.
    pub(crate) fn spent(&self, sent: u64) -> Option<Breach> {
        let most = self.written.max_calls.filter(|most| sent >= *most)?;
        let words = format!("max_calls = {most} is used up for this attempt");
        Some(self.breach(BreachKind::MaxCalls, words))
    }

    /// All that it asks of a call, such as `restrict[0]: repo must be "api"; max_calls = 5`.
    pub(crate) fn describe(&self) -> String {
        let args = self.written.args.iter();
        let args = args.map(|arg| format!("{} must be {}", arg.name, arg.wanted()));
        let most = (self.written.max_calls).map(|most| format!("max_calls = {most}"));
        format!(
            "{}: {}",
            self.name,
            Vec::from_iter(args.chain(most)).join("; ")
        )
    }

    fn breach(&self, kind: BreachKind, words: String) -> Breach {
        Breach {
            block: self.name.clone(),
            decision: self.written.otherwise,
            words,
            kind,
        }
    }
}

/// Such as `restrict[0]: owner must be "acme"; repo must be "api"`.
pub(crate) fn explain(breaches: &[Breach]) -> String {
    let blocks = breaches.chunk_by(|a, b| a.block == b.block).map(|own| {
        let words = Vec::from_iter(own.iter().map(|breach| breach.words.as_str()));
        format!("{}: {}", own[0].block, words.join("; "))
    });
    Vec::from_iter(blocks).join("; ")
}
