//! Checks what people write about tools: rules, groups and the host's deny list.

use super::scope::Scope;
use crate::config::file::{RuleKeys, RunnerLimit};
use crate::config::syntax::{Key, Problem, Segment, Table, nearest, suggest};
use crate::config::{Decision, Grant, Risk, Rules, Target, is_slug};
use crate::wire::quote;

impl Scope {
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
            let key = Key::top("groups").child(&name).child("tools");
            self.members(&group.tools, "a group", &key)?;
        }
        Ok(())
    }

    /// A server's `risk`. `key` is that of the server.
    pub(super) fn classes(
        &mut self,
        table: Table<Vec<String>>,
        key: &Key,
    ) -> Result<Vec<(Risk, Vec<String>)>, Problem> {
        let mut classes = Vec::new();
        for (name, tools) in table.0 {
            let key = key.child("risk").child(&name);
            let class = class(&name, &key)?;
            self.members(&tools, "a class", &key)?;
            classes.push((class, tools));
        }
        Ok(classes)
    }

    fn members(&mut self, tools: &[String], holder: &str, key: &Key) -> Result<(), Problem> {
        for (index, tool) in tools.iter().enumerate() {
            if !matches!(Target::of(tool), Target::Name) {
                return key.item(index).refuse(format!(
                    "{holder} holds only tools' names and patterns; put this in a server's rules"
                ));
            }
            self.rule(tool, || key.item(index))?;
        }
        Ok(())
    }

    pub(super) fn rule(&mut self, rule: &str, key: impl Fn() -> Key) -> Result<(), Problem> {
        match Target::of(rule) {
            Target::Group(name) if !self.groups.contains_key(name) => {
                let fix = suggest(name, self.groups.keys().map(String::as_str));
                key().refuse(format!("there is no group {name:?} under `groups`; {fix}"))
            }
            Target::Risk(name) => class(name, &key()).map(drop),
            // As written it would match nothing, which in `deny` lets the tool through.
            _ if rule.is_empty() || rule.trim() != rule => {
                key().refuse("a rule cannot be empty, or start or end with a space")
            }
            Target::Resource(name) | Target::Prompt(name)
                if name.is_empty() || name.trim() != name =>
            {
                key().refuse("write the name or pattern straight after the colon")
            }
            Target::Name if rule.contains('(') && rule.ends_with(')') => {
                let key = key();
                self.warn(&key, block_for(rule, &key));
                Ok(())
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

fn class(name: &str, key: &Key) -> Result<Risk, Problem> {
    Risk::named(name).ok_or_else(|| {
        let fix = suggest(name, Risk::ALL.map(Risk::as_str));
        key.problem(format!("unknown risk class; {fix}"))
    })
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

/// The warning for a rule such as `create_issue(repo=prod)`, with the block that says what was meant.
fn block_for(rule: &str, key: &Key) -> String {
    let (tool, inside) = rule
        .trim_end_matches(')')
        .split_once('(')
        .unwrap_or((rule, ""));
    let (owner, list) = key.0.split_at(key.0.len().saturating_sub(2));
    let list = match list.first() {
        Some(Segment::Name(list)) => list.as_str(),
        _ => "",
    };
    let args = inside.split(',').map(|pair| {
        let (name, value) = pair.split_once(['=', ':']).unwrap_or(("ARGUMENT", pair));
        let (name, value) = (name.trim(), value.trim());
        let text = quote(value.trim_matches(['"', '\'']));
        let value = match value {
            // A restriction lists what passes, and these lists name what must not.
            _ if list != "allow" => "[THE VALUES THAT MAY PASS]".to_owned(),
            "true" | "false" => value.to_owned(),
            _ if value.parse::<i64>().is_ok() => value.to_owned(),
            _ if value.contains(['*', '?']) => format!("{{ pattern = {text} }}"),
            _ => text,
        };
        match is_slug(name) {
            true => format!("{name} = {value}"),
            false => format!("{} = {value}", quote(name)),
        }
    });
    let block = match owner {
        [Segment::Name(top), Segment::Name(_), ..] if top != "groups" => {
            format!("[[{}.restrict]]", Key(owner.to_vec()))
        }
        _ => "a `restrict` block".to_owned(),
    };
    let (tool, args) = (quote(tool.trim()), Vec::from_iter(args).join(", "));
    let otherwise = match list {
        "confirm" => ", otherwise = \"confirm\"",
        _ => "",
    };
    format!(
        "a rule sees no arguments, so this matches nothing; allow {tool} and add {block} with \
         tools = [{tool}], args = {{ {args} }}{otherwise}"
    )
}
