//! Where each value stands in a JSON or TOML text, so that one can be replaced and the rest kept.

use std::collections::BTreeMap;
use std::ops::Range;

use toml_edit::DocumentMut;

use super::syntax::{Node, Value};

/// A string or a number.
pub(crate) struct Scalar {
    pub value: String,
    pub range: Range<usize>,
    /// Where the last part of its key starts.
    pub key: usize,
}

/// By the keys and indices that lead to each. Of a repeated key, the last counts.
pub(crate) type Scalars = BTreeMap<Vec<String>, Scalar>;

/// Empty if the text is neither JSON nor TOML.
pub(crate) fn scalars(text: &str) -> Scalars {
    let mut all = Scalars::new();
    if let Some(root) = Node::from_either(text) {
        collect(text, &root, Vec::new(), 0, &mut all);
    }
    all
}

/// The text with each range replaced. They must not overlap.
pub(crate) fn splice(text: &str, mut edits: Vec<(Range<usize>, String)>) -> String {
    edits.sort_by_key(|(range, _)| range.start);
    let (mut edited, mut done) = (String::with_capacity(text.len()), 0);
    for (range, new) in edits {
        edited += &text[done..range.start];
        edited += &new;
        done = range.end;
    }
    edited + &text[done..]
}

/// The TOML text after `change`, with its comments, layout and line ends.
pub(crate) fn edit_toml(
    text: &str,
    change: impl FnOnce(&mut DocumentMut) -> Result<(), String>,
) -> Result<String, String> {
    let mut document = text.parse().map_err(|_| "it is not TOML")?;
    change(&mut document)?;
    let edited = document.to_string();
    Ok(match text.contains("\r\n") {
        true => edited.replace("\r\n", "\n").replace('\n', "\r\n"),
        false => edited,
    })
}

fn below(path: &[String], step: impl ToString) -> Vec<String> {
    [path, &[step.to_string()]].concat()
}

fn collect(text: &str, node: &Node, path: Vec<String>, key: usize, all: &mut Scalars) {
    let range = node.range.clone();
    let value = match &node.value {
        Value::Text(value) => value.to_string(),
        Value::Integer(_) | Value::Float(_) => text[range.clone()].to_owned(),
        Value::List(items) => {
            for (index, item) in items.iter().enumerate() {
                collect(text, item, below(&path, index), key, all);
            }
            return;
        }
        Value::Table(entries) => {
            for (name, item) in entries {
                collect(text, item, below(&path, name), item.offset, all);
            }
            return;
        }
        Value::Null | Value::Bool(_) | Value::Date => return,
    };
    all.insert(path, Scalar { value, range, key });
}
