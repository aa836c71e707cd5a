//! Which keys make one version of an attempt file weaker than another.
//!
//! It compares the files as they are written. Any change of a key counts unless [`Kind::of`] knows
//! better, so a key that is missing from there costs a question and no protection.

use serde_json::{Map, Value, json};

/// Keys whose values neither allow nor run anything.
const HARMLESS: &str = "$schema ask_on_terminal call_timeout_seconds confirm_timeout_seconds \
    context labels lazy limits port protocol refresh_seconds required startup_timeout_seconds \
    title unattended value";

/// What a change of a key's value means.
enum Kind {
    Harmless,
    /// A table with the names of servers, secrets or logins. One that is gone allows nothing.
    Named,
    /// Each entry allows something.
    Opens,
    /// The same, but without the key everything is allowed.
    Bounds,
    /// Each entry forbids something. The list holds while the key is left out.
    Closes(&'static [&'static str]),
    Confirm,
    /// The values from the strictest on, and the one that holds while the key is left out.
    Ranked(&'static [&'static str], &'static str),
    Other,
}

impl Kind {
    fn of(path: &[&str]) -> Self {
        match path {
            ["servers" | "secrets" | "logins" | "attachments"] => Self::Named,
            // These are names that the user chose, and no keys of ours.
            [_, _] if !matches!(path[0], "agent" | "defaults" | "runner_limit") => Self::Other,
            ["profiles", _, _] | [.., "env" | "headers" | "parameters", _] => Self::Other,
            [.., key] if HARMLESS.split_whitespace().any(|it| it == *key) => Self::Harmless,
            [
                ..,
                "allow" | "consented" | "pass_env" | "ports" | "read" | "reveal",
            ] => Self::Opens,
            [.., "network" | "hosts"] => Self::Bounds,
            [.., "deny" | "declined" | "hide" | "restrict"] => Self::Closes(&[]),
            ["agent", "protect"] => Self::Closes(&["credentials", "sockets", "startup"]),
            [.., "confirm"] => Self::Confirm,
            [.., "default" | "other_hosts"] => Self::Ranked(&["deny", "confirm", "allow"], "deny"),
            ["agent", "isolation"] => Self::Ranked(&["require", "auto", "none"], "auto"),
            _ => Self::Other,
        }
    }
}

/// The dotted name of each key through which `now` may allow or run what `then` did not.
pub(super) fn keys(then: &str, now: &str) -> Vec<String> {
    let (Some(then), Some(now)) = (parse(then), parse(now)) else {
        return vec!["its syntax".into()];
    };
    let mut found = Vec::new();
    compare(&[], &then, &now, &mut found);
    found.into_iter().map(|(key, _)| key).collect()
}

/// As `key = value`, the keys with which a file opens files, variables, logins or hosts to programs.
pub(super) fn opened(text: &str) -> Vec<String> {
    let mut found = Vec::new();
    compare(
        &[],
        &json!({}),
        &parse(text).unwrap_or_default(),
        &mut found,
    );
    found.retain(|(key, _)| {
        let ends = [".read", "agent.reveal", "agent.pass_env", "agent.protect"];
        let starts = ["logins.", "defaults."];
        ends.iter().any(|end| key.ends_with(end)) || starts.iter().any(|it| key.starts_with(it))
    });
    let line = |(key, value)| format!("{key} = {value}");
    found.into_iter().map(line).collect()
}

fn parse(text: &str) -> Option<Value> {
    let json = || jsonc_parser::parse_to_serde_value(text, &Default::default()).ok();
    toml::from_str(text).ok().or_else(json)
}

/// `then` and `now` are the tables at `path`, or null.
fn compare(path: &[&str], then: &Value, now: &Value, found: &mut Vec<(String, Value)>) {
    let empty = Map::new();
    let [old, new] = [then, now].map(|table| table.as_object().unwrap_or(&empty));
    let is_named = matches!(Kind::of(path), Kind::Named);
    let gone = old
        .keys()
        .filter(|key| !is_named && !new.contains_key(*key));
    for key in new.keys().chain(gone) {
        let path = [path, &[key]].concat();
        let (old, new) = (&then[key], &now[key]);
        let is_table = |value: &Value| value.is_object() || value.is_null();
        let is_weaker = match Kind::of(&path) {
            _ if old == new => false,
            Kind::Harmless => false,
            Kind::Opens => gains(old, new),
            // A secret that is given `hosts` may be given to the agent from then on.
            Kind::Bounds if old.is_null() && key == "hosts" => true,
            // A program with a bound secret reaches only public addresses until it has a `network`.
            Kind::Bounds if old.is_null() => {
                !entries(new).is_empty() && now.to_string().contains("${secret")
            }
            Kind::Bounds => new.is_null() || gains(old, new),
            Kind::Closes(usual) => {
                let usual = json!(usual);
                let [old, new] = [old, new].map(|it| if it.is_null() { &usual } else { it });
                gains(new, old)
            }
            Kind::Confirm => confirms_more_or_less(then, now),
            Kind::Ranked(order, usual) => {
                let rank = |value: &Value| {
                    let value = value.as_str().unwrap_or(usual);
                    order.iter().position(|known| *known == value)
                };
                rank(new) > rank(old)
            }
            // An empty table may be all that switches something on.
            _ if old.is_null() && *new == json!({}) => {
                matches!(path[..], ["logins" | "attachments", _])
            }
            _ if is_table(old) && is_table(new) => {
                compare(&path, old, new, found);
                false
            }
            Kind::Named | Kind::Other => true,
        };
        if is_weaker {
            found.push((path.join("."), new.clone()));
        }
    }
}

/// A single value stands for a list of one.
fn entries(list: &Value) -> &[Value] {
    match list {
        Value::Null => &[],
        Value::Array(entries) => entries,
        single => std::slice::from_ref(single),
    }
}

fn gains(old: &Value, new: &Value) -> bool {
    entries(new).iter().any(|it| !entries(old).contains(it))
}

/// A rule in `confirm` is weaker than `deny` and stricter than `allow`. `then` and `now` hold all
/// of a server's rules.
fn confirms_more_or_less(then: &Value, now: &Value) -> bool {
    let lists = |rules: &Value, keys: [&str; 2], rule: &Value| {
        keys.iter().any(|key| entries(&rules[key]).contains(rule))
    };
    let denied_some = !entries(&then["deny"]).is_empty()
        || then["default"].as_str().is_none_or(|it| it == "deny");
    let lifts = |rule| denied_some && !lists(then, ["confirm", "allow"], rule);
    let allows_some = !entries(&now["allow"]).is_empty() || now["default"] == "allow";
    let is_dropped = |rule| allows_some && !lists(now, ["confirm", "deny"], rule);
    entries(&now["confirm"]).iter().any(lifts) || entries(&then["confirm"]).iter().any(is_dropped)
}
