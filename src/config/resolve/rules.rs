//! Checks what people write about tools: rules, profiles, groups and the host's deny list.

use std::collections::{BTreeMap, HashSet};

use super::scope::Scope;
use crate::config::file::{RuleKeys, RunnerLimit};
use crate::config::syntax::{Key, Problem, Table, nearest, suggest};
use crate::config::{Decision, Grant, Risk, Rules, Server, Target, is_slug};

impl Scope {
    pub(super) fn profiles(
        &mut self,
        profiles: Table<Table<RuleKeys>>,
        servers: &[Server],
    ) -> Result<BTreeMap<String, BTreeMap<String, Rules>>, Problem> {
        let slugs: HashSet<&str> = servers.iter().map(|server| server.slug.as_str()).collect();
        let mut all = BTreeMap::new();
        for (name, by_slug) in profiles.0 {
            let mut profile = BTreeMap::new();
            for (slug, keys) in by_slug.0 {
                let key = Key::top("profiles").child(&name).child(&slug);
                // A runner's profiles outlive any one attempt's registry.
                if !self.registry && !slugs.contains(slug.as_str()) {
                    let fix = suggest(&slug, servers.iter().map(|server| server.slug.as_str()));
                    self.warn(
                        &key,
                        format!("there is no such server under `servers`; {fix}"),
                    );
                }
                profile.insert(slug, self.rules(keys, &key)?);
            }
            all.insert(name, profile);
        }
        Ok(all)
    }

    pub(super) fn rules(&mut self, keys: RuleKeys, key: &Key) -> Result<Rules, Problem> {
        let rules = Rules {
            allow: keys.allow.unwrap_or_default(),
            confirm: keys.confirm.unwrap_or_default(),
            deny: keys.deny.unwrap_or_default(),
            default: keys.default.unwrap_or(Decision::Deny),
        };
        for (decision, list) in rules.lists() {
            for (index, rule) in list.iter().enumerate() {
                self.rule(rule, || key.child(decision.as_str()).item(index))?;
            }
        }
        let is_pattern = |rule: &String| {
            rule.contains(['*', '?'])
                || matches!(Target::of(rule), Target::Group(_) | Target::Risk(_))
        };
        for (decision, list) in [("confirm", &rules.confirm), ("deny", &rules.deny)] {
            if list.iter().any(|rule| rule == "*") && rules.allow.iter().any(is_pattern) {
                let message = format!(
                    "\"*\" here outranks every pattern in `allow`; for the other tools write default = \"{decision}\""
                );
                self.warn(&key.child(decision), message);
            }
        }
        Ok(rules)
    }

    /// A member that can match nothing would leave an operator-only tool with the agent.
    pub(super) fn check_groups(&mut self) -> Result<(), Problem> {
        for (name, group) in self.groups.clone() {
            for (index, tool) in group.tools.iter().enumerate() {
                let key = || Key::top("groups").child(&name).child("tools").item(index);
                if !matches!(Target::of(tool), Target::Name) {
                    return key().refuse(
                        "a group holds only tools' names and patterns; put this in a server's rules",
                    );
                }
                self.rule(tool, key)?;
            }
        }
        Ok(())
    }

    fn rule(&mut self, rule: &str, key: impl Fn() -> Key) -> Result<(), Problem> {
        match Target::of(rule) {
            Target::Group(name) if !self.groups.contains_key(name) => {
                let fix = suggest(name, self.groups.keys().map(String::as_str));
                key().refuse(format!("there is no group {name:?} under `groups`; {fix}"))
            }
            Target::Risk(class) if Risk::named(class).is_none() => key().refuse(format!(
                "unknown risk class; {}",
                suggest(class, Risk::ALL.map(Risk::as_str))
            )),
            // As written it would match nothing, which in `deny` lets the tool through.
            _ if rule.is_empty() || rule.trim() != rule => {
                key().refuse("a rule cannot be empty, or start or end with a space")
            }
            Target::Resource(name) | Target::Prompt(name)
                if name.is_empty() || name.trim() != name =>
            {
                key().refuse("write the name or pattern straight after the colon")
            }
            Target::Name if rule.contains([',', '|', '{']) => {
                self.warn(
                    &key(),
                    "a rule is one name or pattern, with no alternatives; list each apart",
                );
                Ok(())
            }
            Target::Name => {
                let prefix = rule.split_once(':').map(|(prefix, _)| prefix);
                let prefix = prefix.filter(|prefix| is_slug(prefix));
                if let Some(meant) = prefix.and_then(|prefix| nearest(prefix, Target::PREFIXES)) {
                    self.warn(
                        &key(),
                        format!("this is taken as a tool's name; did you mean `{meant}:`?"),
                    );
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

pub(in crate::config) fn runner_limit(limit: RunnerLimit, warnings: &mut Vec<Problem>) -> Grant {
    for (index, entry) in limit.tools.iter().enumerate() {
        let key = Key::top("runner_limit").child("tools").item(index);
        if entry.verbs.values().any(|&verb| verb != Decision::Deny) {
            let why = "this is a deny list: only its `deny` verbs count";
            warnings.push(key.child("verbs").problem(why));
        }
        if entry.resource_type.contains('*') {
            let why = "a type is not a pattern, so this denies nothing; write mcp:SLUG";
            warnings.push(key.child("resource_type").problem(why));
        }
    }
    Grant::new(limit.tools)
}
