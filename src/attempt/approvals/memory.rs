//! The answers that were meant to last, and which later questions each of them settles.

use std::collections::{BTreeMap, BTreeSet};

use super::answer::Answer;
use crate::attempt::{Confirm, Remember};
use crate::plan::loosely;
use crate::text::sha256;
use crate::wire::Json;

/// What an answer can be remembered by.
pub(super) struct Topic {
    pub server: String,
    pub tool: Option<String>,
    risk: Option<String>,
    /// A tool that lacks annotations counts as a write, and may yet do anything.
    is_classed: bool,
    /// The asker remembers answers about hosts, and no yes to tools may hand a key to one.
    is_host: bool,
    /// Stands for what a restriction objected to, if one raised the question.
    objection: Option<String>,
    /// A restriction asked, and named the values that an answer is about. `max_calls` alone names none.
    names_values: bool,
    /// Each argument's digest. `None` if the arguments are not an object.
    arguments: Option<BTreeMap<String, String>>,
}

/// The questions that one answer settles.
#[derive(PartialEq)]
enum Scope {
    Values {
        server: String,
        tool: String,
        objection: Option<String>,
        values: Values,
    },
    Tool(String, String),
    Risk(String, String),
    Server(String),
    All,
}

#[derive(PartialEq)]
enum Values {
    /// These arguments and no others.
    Exactly(BTreeMap<String, String>),
    /// `None` stands for an argument that is not given.
    Named(BTreeMap<String, Option<String>>),
}

#[derive(Default)]
pub(super) struct Memory(Vec<(Scope, Answer)>);

impl Topic {
    pub(super) fn of(question: &Confirm, objection: Option<String>, is_classed: bool) -> Self {
        let arguments = question.arguments.as_ref();
        let arguments = arguments.map(|arguments| Json::new(arguments.get().as_bytes()));
        let digests = |arguments: Json<'_>| {
            let members = arguments.members();
            let digests: BTreeMap<_, _> = members
                .iter()
                .map(|(name, value)| (String::from_utf8_lossy(name).into(), sha256(value.raw())))
                .collect();
            // Scrubbing can make two names one.
            (arguments.is_object() && digests.len() == members.len()).then_some(digests)
        };
        let restricted = question.restricted.as_ref();
        Self {
            names_values: restricted.is_some_and(|values| !values.is_empty()),
            server: question.server.clone(),
            tool: question.tool.clone(),
            risk: question.risk.clone(),
            is_classed,
            is_host: question.host.is_some(),
            objection,
            arguments: arguments.and_then(digests),
        }
    }

    fn scope(&self, remember: Remember, answer: &Answer) -> Option<Scope> {
        let server = self.server.clone();
        Some(match remember {
            Remember::Values => self.with_values(self.values(&answer.names)?)?,
            Remember::Tool => Scope::Tool(server, self.tool.clone()?),
            Remember::Risk if answer.allow && !self.is_classed => {
                Scope::Tool(server, self.tool.clone()?)
            }
            Remember::Risk => Scope::Risk(server, self.risk.clone()?),
            Remember::Server => Scope::Server(server),
            Remember::All => Scope::All,
        })
    }

    fn with_values(&self, values: Values) -> Option<Scope> {
        Some(Scope::Values {
            server: self.server.clone(),
            tool: self.tool.clone()?,
            objection: self.objection.clone(),
            values,
        })
    }

    fn values(&self, names: &[String]) -> Option<Values> {
        let arguments = self.arguments.as_ref()?;
        if names.is_empty() && !self.names_values {
            return Some(Values::Exactly(arguments.clone()));
        }
        let named = |name: &String| (name.clone(), arguments.get(name).cloned());
        Some(Values::Named(names.iter().map(named).collect()))
    }

    fn has(&self, values: &Values) -> bool {
        let Some(arguments) = &self.arguments else {
            return false;
        };
        match values {
            Values::Exactly(exactly) => arguments == exactly,
            Values::Named(named) => {
                let folded: BTreeSet<_> = named.keys().map(|name| loosely(name)).collect();
                let is_twin = |name| !named.contains_key(name) && folded.contains(&loosely(name));
                let same = |(name, value): (_, &Option<_>)| arguments.get(name) == value.as_ref();
                named.iter().all(same) && !arguments.keys().any(|name: &String| is_twin(name))
            }
        }
    }
}

impl Scope {
    /// Its rank, narrowest first, if it covers the topic.
    fn covers(&self, topic: &Topic, allow: bool) -> Option<u8> {
        let is = |server: &String, own: &String, theirs: &Option<String>| {
            *server == topic.server && Some(own) == theirs.as_ref()
        };
        let (rank, covers) = match self {
            _ if allow && topic.is_host => return None,
            Self::Values {
                server,
                tool,
                objection,
                values,
            } => {
                let same = is(server, tool, &topic.tool) && *objection == topic.objection;
                (0, same && topic.has(values))
            }
            // A yes to a tool or more was not given with these values in view.
            _ if allow && topic.objection.is_some() => return None,
            Self::Tool(server, tool) => (1, is(server, tool, &topic.tool)),
            Self::Risk(server, risk) => (
                2,
                is(server, risk, &topic.risk) && (topic.is_classed || !allow),
            ),
            Self::Server(server) => (3, *server == topic.server),
            Self::All => (4, true),
        };
        covers.then_some(rank)
    }
}

impl Memory {
    /// Says whether there was anything to keep.
    pub(super) fn keep(&mut self, topic: &Topic, answer: &Answer) -> bool {
        let Some(asked) = answer.remember.filter(|_| !topic.is_host) else {
            return false;
        };
        // What is saved at a restriction's question is its values, and nothing about the tool.
        let asked = match answer.save && topic.objection.is_some() {
            true => Remember::Values,
            false => asked,
        };
        // Whoever says "this tool" to a restriction's question means that same question too.
        let is_wide = answer.allow && topic.objection.is_some() && asked != Remember::Values;
        let also = topic.with_values(Values::Named(BTreeMap::new()));
        let scopes = [also.filter(|_| is_wide), topic.scope(asked, answer)];
        let mut kept = false;
        for scope in scopes.into_iter().flatten() {
            self.0.retain(|(known, _)| *known != scope);
            let reason = answer.reason.clone();
            let answer = Answer {
                reason,
                ..Answer::new(answer.allow)
            };
            self.0.push((scope, answer));
            kept = true;
        }
        kept
    }

    /// The narrowest answer that covers the topic, and of two as narrow the no.
    pub(super) fn recall(&self, topic: &Topic) -> Option<&Answer> {
        let covering = self.0.iter().filter_map(|(scope, answer)| {
            Some(((scope.covers(topic, answer.allow)?, answer.allow), answer))
        });
        covering.min_by_key(|(rank, _)| *rank).map(|found| found.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topic(arguments: &str, objection: Option<&str>) -> Topic {
        let restricted = objection.map_or("null".into(), |repo| format!(r#"{{"repo":"{repo}"}}"#));
        let question = format!(
            r#"{{"id":1,"server":"s","tool":"t","arguments":{arguments},"rule":"","risk":"write","restricted":{restricted}}}"#
        );
        let question = serde_json::from_str(&question).unwrap();
        Topic::of(&question, objection.map(String::from), true)
    }

    fn after(topic: &Topic, allow: bool, remember: Remember, names: &[&str]) -> Memory {
        let mut memory = Memory::default();
        let answer = Answer {
            remember: Some(remember),
            names: names.iter().map(|name| name.to_string()).collect(),
            ..Answer::new(allow)
        };
        assert!(memory.keep(topic, &answer));
        memory
    }

    #[test]
    fn no_yes_of_any_scope_answers_a_restriction_about_other_values() {
        use Remember::*;
        for scope in [Values, Tool, Risk, Server, All] {
            for first in [None, Some("api")] {
                let memory = after(&topic("{}", first), true, scope, &[]);
                assert_eq!(memory.recall(&topic("{}", Some("prod"))), None);
                let again = memory.recall(&topic(r#"{"title":1}"#, Some("api")));
                assert_eq!(again.is_some(), first.is_some(), "{scope:?}");
            }
        }
        let memory = after(&topic("{}", None), false, Tool, &[]);
        let recalled = memory.recall(&topic("{}", Some("prod")));
        assert_eq!(recalled, Some(&Answer::new(false)));
    }

    #[test]
    fn named_values_must_be_the_same_and_have_no_twin() {
        let first = topic(r#"{"repos":"api","n":5,"title":"a"}"#, None);
        let memory = after(&first, true, Remember::Values, &["repos", "n"]);
        let allows = |arguments: &str| memory.recall(&topic(arguments, None)).is_some();
        assert!(allows(r#"{"title":"b", "n": 5, "repos":"api"}"#));
        for other in [
            r#"{"repos":"web","n":5}"#,
            r#"{"repos":"api","n":"5"}"#,
            r#"{"repos":["api"],"n":5}"#,
            r#"{"repos":"api"}"#,
            r#"{"repos":"api","n":5,"Repos":"web"}"#,
            r#"{"repos":"api","n":5,"repos ":"web"}"#,
            r#"{"repos":"api","n":5,"repo\u017f":"web"}"#,
            r#"{"repos":"api","n":5,"repos\u0000x":"web"}"#,
            r#""{\"repos\":\"api\",\"n\":5}""#,
        ] {
            assert!(!allows(other), "{other}");
        }
    }

    #[test]
    fn without_names_every_argument_counts() {
        let select = r#"{"sql":"select 1"}"#;
        let memory = after(&topic(select, None), true, Remember::Values, &[]);
        let allows = |arguments: &str| memory.recall(&topic(arguments, None)).is_some();
        assert!(allows(select));
        assert!(!allows(r#"{"sql":"delete from t"}"#) && !allows(r#"{"sql":"select 1","x":1}"#));
    }
}
