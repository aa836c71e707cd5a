//! The lines of an attempt file that would allow a call from now on.

use serde_json::Value;

use super::page;
use crate::attempt::Confirm;
use crate::text::harmless_json;
use crate::wire::quote;

/// With `names`, only for the values that those arguments have now.
pub(super) fn lines(question: &Confirm, names: &[String]) -> String {
    let Confirm { server, rule, .. } = question;
    let Some(tool) = &question.tool else {
        return format!("# At the top of the file, add:\nconsented = [\"mcp:{server}\"]");
    };
    if let Some(restricted) = &question.restricted {
        let block = format!("In the [[servers.{server}.restrict]] block of this rule");
        if restricted.is_empty() {
            return format!("# {block}, raise `max_calls`.");
        }
        let values = restricted
            .iter()
            .map(|(name, value)| (name, value.as_ref().map(|value| value.get().as_bytes())));
        return format!(
            "# {block}, let these pass too,\n# or raise `max_calls` if that is used up:\n{}",
            args(values)
        );
    }
    if !rule.starts_with("rules:") && !rule.starts_with("destructiveHint") {
        return format!("# The server's own rules did not ask. Change the rule that did: {rule}");
    }
    let Some(tool) = only(tool) else {
        return "# No rule can name this alone.".into();
    };
    let mut lines = format!(
        "# In [servers.{server}], add this to `allow`, and take it out of `confirm`:\n\
         allow = [{tool}]"
    );
    if !names.is_empty() {
        let arguments = page::arguments(question);
        let values = names
            .iter()
            .map(|name| (name, Some(arguments.get(name).raw())));
        lines += &format!(
            "\n\n[[servers.{server}.restrict]]\ntools = [{tool}]\n{}\notherwise = \"confirm\"",
            args(values)
        );
    }
    lines
}

/// The rule for this name and no other, as TOML. The agent chooses the name, and could choose `*`.
fn only(name: &str) -> Option<String> {
    let is_class = ["group:", "risk:"]
        .iter()
        .any(|kind| name.starts_with(kind));
    (!is_class && !name.contains(['*', '?', '['])).then(|| string(name))
}

fn args<'a>(values: impl Iterator<Item = (&'a String, Option<&'a [u8]>)>) -> String {
    let pair = |(name, value): (&String, Option<&[u8]>)| {
        let bare = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
        let key = match !name.is_empty() && name.chars().all(bare) {
            true => name.clone(),
            false => string(name),
        };
        let value = value.map_or(Some("{ absent = true }".into()), equal_to);
        // Left invalid, since leaving it out would allow more than was asked for.
        let value = value.unwrap_or_else(|| "<no rule compares such a value>".into());
        format!("{key} = {value}")
    };
    let pairs: Vec<_> = values.map(pair).collect();
    format!("args = {{ {} }}", pairs.join(", "))
}

fn equal_to(json: &[u8]) -> Option<String> {
    let scalar = |value: &Value| match value {
        Value::String(text) => Some(string(text)),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    };
    match serde_json::from_slice(json).ok()? {
        Value::Array(items) if !items.is_empty() => {
            let items: Option<Vec<_>> = items.iter().map(scalar).collect();
            Some(format!("[{}]", items?.join(", ")))
        }
        value => scalar(&value),
    }
}

fn string(text: &str) -> String {
    harmless_json(&quote(text))
}
