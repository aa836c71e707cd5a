//! The links that a person writes: a server's own rules, and the chosen profile's.

use super::groups::Groups;
use super::hints::Hints;
use super::link::{Link, Matcher, Rule, Verb, lowest};
use super::pattern::Pattern;
use super::uri;
use crate::config::{Decision, Risk, Rules, Target};

const RESOURCE: &str = "resource:";
const PROMPT: &str = "prompt:";

#[derive(Debug)]
pub(super) struct RuleSet {
    /// Kept apart from `others`, so that a tool named like a resource gains nothing by it.
    pub tools: Link,
    /// Resources and prompts, by their prefixed names.
    pub others: Link,
    /// The rules that hold a resource back, folded to catch its other spellings.
    restraints: Vec<(Pattern, Rule)>,
    /// Set when the rules tell one URI from another.
    evasive_uri: Option<Rule>,
    /// The rules that are meant for particular tools.
    aimed: Vec<(String, Matcher, Rule)>,
    pub allows_destructive: bool,
    pub mentions_risk: bool,
    /// Something is allowed other than by its name.
    pub allows_unnamed: bool,
}

impl RuleSet {
    pub(super) fn new(link: &'static str, rules: &Rules, slug: &str, groups: &Groups) -> Self {
        let rule = |decision, words: String| Rule {
            decision,
            words: format!("{link}: {words}").into(),
            link: Some(link),
            selector: Some(slug.into()),
            entry: 0,
        };
        let (mut tools, mut others) = (Vec::new(), Vec::new());
        let (mut restraints, mut aimed) = (Vec::new(), Vec::new());
        let (mut selective, mut mentions_risk, mut allows_destructive) = (false, false, false);
        let mut allows_unnamed = rules.default == Decision::Allow;
        let allows_write =
            (rules.written()).any(|written| written == (Decision::Allow, "risk:write"));
        for (decision, text) in rules.written() {
            let rule = rule(decision, format!("{decision} {text:?}"));
            let allows = decision == Decision::Allow;
            let target = Target::of(text);
            match target {
                Target::Group(name) => {
                    let group = || Matcher::Group(groups.members(name));
                    tools.push((Verb::Class(group()), rule.clone()));
                    aimed.push((text.to_owned(), group(), rule.clone()));
                    allows_unnamed |= allows;
                }
                Target::Risk(class) => {
                    let class = Risk::named(class);
                    tools.extend(class.map(|c| (Verb::Class(Matcher::Risk(c)), rule.clone())));
                    if let Some(class @ (Risk::Destructive | Risk::External)) = class
                        && !allows
                        && !allows_write
                    {
                        let words = format!("{}, as the tool leaves out that hint", rule.words);
                        let rule = Rule {
                            words: words.into(),
                            ..rule.clone()
                        };
                        tools.push((Verb::Class(Matcher::DefaultRisk(class)), rule));
                    }
                    mentions_risk = true;
                    allows_destructive |= allows && class == Some(Risk::Destructive);
                }
                Target::Name => {
                    let pattern = Pattern::new(text);
                    allows_unnamed |= allows && !pattern.is_literal();
                    tools.push((Verb::Name(text), rule.clone()));
                    if !pattern.matches_everything() {
                        aimed.push((text.to_owned(), Matcher::Name(pattern), rule.clone()));
                    }
                }
                Target::Resource(_) | Target::Prompt(_) => {}
            }
            if matches!(target, Target::Group(_) | Target::Risk(_)) {
                continue;
            }
            if may_match(text, RESOURCE) {
                selective |= !matches!(text.trim_end_matches('*'), "" | RESOURCE);
                if !allows {
                    let (prefix, uri) = match target {
                        Target::Resource(uri) => (RESOURCE, uri),
                        _ => ("", text),
                    };
                    for pattern in uri::patterns(uri) {
                        restraints
                            .push((Pattern::new(&format!("{prefix}{pattern}")), rule.clone()));
                    }
                }
            }
            if may_match(text, RESOURCE) || may_match(text, PROMPT) {
                others.push((Verb::Name(text), rule));
            }
        }
        let default = rule(rules.default, format!("default {}", rules.default));
        let evasive = "the URI has dot segments, control characters or nested encoding";
        Self {
            tools: Link::new(tools, default.clone()),
            others: Link::new(others, default),
            restraints,
            evasive_uri: selective.then(|| rule(Decision::Deny, evasive.into())),
            aimed,
            allows_destructive,
            mentions_risk,
            allows_unnamed,
        }
    }

    pub(super) fn prompt(&self, name: &str) -> &Rule {
        self.others
            .decide(&format!("{PROMPT}{name}"), Hints::default())
    }

    pub(super) fn resource(&self, uri: &str) -> &Rule {
        let name = format!("{RESOURCE}{uri}");
        let as_written = self.others.decide(&name, Hints::default());
        let settled =
            as_written.decision == Decision::Deny || !self.others.naming(&name).is_empty();
        let Some(evasive) = self.evasive_uri.as_ref().filter(|_| !settled) else {
            return as_written;
        };
        let Some(mut readings) = uri::readings(uri) else {
            return evasive;
        };
        readings
            .iter_mut()
            .for_each(|reading| reading.insert_str(0, RESOURCE));
        let restraints = self
            .restraints
            .iter()
            .filter(|(pattern, _)| readings.iter().any(|reading| pattern.matches(reading)))
            .map(|(_, rule)| rule);
        lowest([as_written].into_iter().chain(restraints)).unwrap_or(as_written)
    }

    /// Whether some resource or prompt might get `floor` or better.
    pub(super) fn offers_others(&self, floor: Decision) -> bool {
        self.others.is_open(floor)
            || self.others.verbs().any(|name| {
                !name.contains('*') && self.others.decide(name, Hints::default()).decision >= floor
            })
    }

    /// The words of each rule that is meant for particular tools and fits none of these.
    pub(super) fn unmatched<'a>(&'a self, tools: &'a [&str]) -> impl Iterator<Item = String> {
        self.aimed
            .iter()
            .filter(|(text, matcher, _)| {
                !tools
                    .iter()
                    .any(|tool| tool == text || matcher.matches(tool, Hints::default()))
            })
            .map(|(_, _, rule)| rule.words.to_string())
    }
}

/// Whether `pattern` could match a name that starts with `prefix`.
fn may_match(pattern: &str, prefix: &str) -> bool {
    pattern.starts_with(prefix)
        || pattern
            .split_once(['*', '?', '['])
            .is_some_and(|(literal, _)| prefix.starts_with(literal))
}
