//! The change to an attempt file that would allow from now on what a question asks about.

use std::fmt;

use crate::attempt::Confirm;
use crate::config::Decimal;
use crate::text::harmless_json;
use crate::wire::{Json, quote};

/// Every key, item and value here is TOML text. A table is the keys that lead to it.
pub(crate) enum Permanent {
    /// One more item in a list, as for a host or a whole server.
    Listed {
        table: Vec<String>,
        key: &'static str,
        item: String,
    },
    /// With `args`, the tool is allowed only for those values.
    Tool {
        table: Vec<String>,
        tool: String,
        args: Vec<(String, String)>,
    },
    /// Values that a server's `restrict` block asked about.
    Values {
        table: Vec<String>,
        block: usize,
        tool: String,
        args: Vec<(String, String)>,
    },
}

impl Permanent {
    /// With `names`, only for the values that those arguments have now. The error says why no
    /// lines would do.
    pub(crate) fn of(question: &Confirm, names: &[String]) -> Result<Self, String> {
        let Confirm { server, rule, .. } = question;
        let listed = |table: &[&str], key, item: &str| Self::Listed {
            table: table.iter().map(|name| toml_key(name)).collect(),
            key,
            item: string(item),
        };
        let tool = match (&question.host, &question.secret, &question.tool) {
            (Some(host), Some(secret), _) => {
                return Ok(listed(&["secrets", secret], "hosts", host));
            }
            (Some(host), None, _) => return Ok(listed(&["agent"], "network", host)),
            (None, _, None) => return Ok(listed(&[], "consented", &format!("mcp:{server}"))),
            (None, _, Some(tool)) => tool,
        };
        let table = match server.strip_prefix("login:") {
            Some(_) if !names.is_empty() => {
                return Err("A login's rules name requests, and no arguments.".into());
            }
            Some(login) => vec!["logins".into(), toml_key(login)],
            None => vec!["servers".into(), toml_key(server)],
        };
        if let Some(restricted) = &question.restricted {
            if restricted.is_empty() {
                return Err(format!(
                    "Raise `max_calls` in the block of this rule: {rule}"
                ));
            }
            if !names.is_empty() {
                return Err("This rule says which values count, so name none.".into());
            }
            let block = only_block(rule).ok_or_else(|| {
                format!("Let these values pass in each block of this rule: {rule}")
            })?;
            let values = restricted.iter().map(|(name, value)| {
                (
                    name,
                    value
                        .as_ref()
                        .map(|value| Json::new(value.get().as_bytes())),
                )
            });
            let args = args(values)?;
            return Ok(Self::Values {
                table,
                block,
                tool: only(tool)?,
                args,
            });
        }
        if !rule.starts_with("rules:") && !rule.starts_with("destructiveHint") {
            return Err(format!(
                "The server's own rules did not ask. Change the rule that did: {rule}"
            ));
        }
        let tool = only(tool)?;
        let given = question.arguments.as_ref().map_or("", |raw| raw.get());
        let value = |name: &String| Some(Json::new(given.as_bytes()).get(name));
        let args = args(names.iter().map(|name| (name, value(name))))?;
        Ok(Self::Tool { table, tool, args })
    }
}

/// The lines, for a person to add.
impl fmt::Display for Permanent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Listed { table, key, item } if table.is_empty() => {
                write!(f, "# At the top of the file, add:\n{key} = [{item}]")
            }
            Self::Listed { table, key, item } => {
                let table = table.join(".");
                write!(f, "# In [{table}], add this to `{key}`:\n{key} = [{item}]")
            }
            Self::Tool { table, tool, args } => {
                let table = table.join(".");
                write!(
                    f,
                    "# In [{table}], add this to `allow`, and take it out of `confirm`:\n\
                     allow = [{tool}]"
                )?;
                match args.is_empty() {
                    true => Ok(()),
                    false => write!(f, "\n\n[[{table}.restrict]]\n{}", block_of(tool, args)),
                }
            }
            Self::Values { table, args, .. } => write!(
                f,
                "# In the [[{}.restrict]] block of this rule, let these pass too,\n\
                 # or raise `max_calls` if that is used up:\n{}",
                table.join("."),
                args_line(args)
            ),
        }
    }
}

/// The keys of a `restrict` block that asks about every other value.
pub(super) fn block_of(tool: &str, args: &[(String, String)]) -> String {
    format!(
        "tools = [{tool}]\n{}\notherwise = \"confirm\"",
        args_line(args)
    )
}

fn args_line(args: &[(String, String)]) -> String {
    let pairs = Vec::from_iter(args.iter().map(|(key, value)| format!("{key} = {value}")));
    format!("args = {{ {} }}", pairs.join(", "))
}

/// The number of the server's own block that this rule names, if it names no other.
fn only_block(rule: &str) -> Option<usize> {
    let (number, rest) = rule.strip_prefix("restrict[")?.split_once(']')?;
    number.parse().ok().filter(|_| !rest.contains("restrict["))
}

/// The rule for this name and no other. The agent chooses the name, and could choose `*`.
fn only(name: &str) -> Result<String, &'static str> {
    let is_class = name.starts_with("group:") || name.starts_with("risk:");
    match is_class || name.contains(['*', '?', '[']) {
        true => Err("No rule can name this alone."),
        false => Ok(string(name)),
    }
}

/// Leaving out a value that no rule compares would allow more than was asked for.
fn args<'a>(
    values: impl Iterator<Item = (&'a String, Option<Json<'a>>)>,
) -> Result<Vec<(String, String)>, String> {
    let pair = |(name, value): (&String, Option<Json<'_>>)| {
        let key = toml_key(name);
        match value.map_or(Some("{ absent = true }".into()), equal_to) {
            Some(value) => Ok((key, value)),
            None => Err(format!("No rule compares such a value as that of {key}.")),
        }
    };
    values.map(pair).collect()
}

fn equal_to(value: Json<'_>) -> Option<String> {
    match value.items().as_slice() {
        [] => scalar(value),
        items => {
            let items: Option<Vec<_>> = items.iter().copied().map(scalar).collect();
            Some(format!("[{}]", items?.join(", ")))
        }
    }
}

fn scalar(value: Json<'_>) -> Option<String> {
    if let Some(text) = value.string() {
        return Some(string(&text));
    }
    let written = str::from_utf8(value.raw()).ok()?;
    let is_exact = value.is_number() && Decimal::new(written).fits_toml();
    (is_exact || matches!(written, "true" | "false")).then(|| written.to_owned())
}

fn toml_key(name: &str) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    match !name.is_empty() && name.chars().all(is_bare) {
        true => name.to_owned(),
        false => string(name),
    }
}

fn string(text: &str) -> String {
    harmless_json(&quote(text))
}
