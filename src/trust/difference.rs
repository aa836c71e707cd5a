//! The difference between two versions of an attempt file or lock file, with no secret's value.

use std::collections::BTreeSet;
use std::time::Duration;

use similar::TextDiff;

use crate::catalog::sensitive::{holds_secret, is_secret_name, is_secret_value, is_token, runs};
use crate::config::scalars::{scalars, splice};

const MOST_LINES: usize = 200;

/// As a unified diff. Each value that is left out has a number, so that a change of one shows.
pub(crate) fn between(then: &str, now: &str) -> String {
    let mut hidden = Hidden::default();
    let texts = [then, now].map(|text| hidden.values(text));
    // Only now, since a value of either version may stand in a comment of the other.
    let [then, now] = texts.map(|text| hidden.copies(text));
    let diff = TextDiff::configure()
        .timeout(Duration::from_secs(2))
        .diff_lines(&then, &now);
    let diff = diff
        .unified_diff()
        .context_radius(2)
        .missing_newline_hint(false)
        .to_string();
    let mut lines: Vec<_> = diff.lines().map(str::to_owned).collect();
    if let Some(more @ 1..) = lines.len().checked_sub(MOST_LINES) {
        lines.truncate(MOST_LINES);
        lines.push(format!("{more} more lines are not shown: read the file."));
    }
    lines.join("\n")
}

#[derive(Default)]
struct Hidden(Vec<String>);

impl Hidden {
    fn label(&mut self, value: &str) -> String {
        let known = self.0.iter().position(|known| known == value);
        let index = known.unwrap_or_else(|| {
            self.0.push(value.to_owned());
            self.0.len() - 1
        });
        format!("[hidden {}]", index + 1)
    }

    /// Hides what is a secret by its place. A command is never hidden: it is what must be read.
    fn values(&mut self, text: &str) -> String {
        let mut edits = Vec::new();
        for (path, scalar) in scalars(text) {
            let value = scalar.value.as_str();
            let is_secret = match path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                ["secrets", _, "value"] | ["bearer", "value"] => true,
                [.., "env" | "headers", name] => {
                    let is_named = is_secret_name(name) && is_secret_value(name, value);
                    let is_address = !value.contains(' ') && holds_secret(value);
                    (is_named || is_address) && !value.contains("${")
                }
                _ => false,
            };
            if is_secret {
                edits.push((scalar.range, self.label(value)));
            }
        }
        splice(text, edits)
    }

    /// Hides those values wherever else they stand, and what looks like a token.
    fn copies(&mut self, mut text: String) -> String {
        // An agent could declare a command of its own to be a secret, so only single words count.
        let is_word = |value: &&String| value.len() >= 6 && !value.contains([' ', '\n', '\t']);
        let known = self.0.iter().filter(is_word).map(String::as_str);
        let tokens = runs(&text).filter(|run| is_token(run));
        let values: BTreeSet<_> = known.chain(tokens).map(str::to_owned).collect();
        let mut values = Vec::from_iter(values);
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        for value in values {
            text = text.replace(&value, &self.label(&value));
        }
        text
    }
}
