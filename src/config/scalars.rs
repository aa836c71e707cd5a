//! Where each value stands in a JSON or TOML text, so that one can be replaced and the rest kept.

use std::collections::BTreeMap;
use std::ops::Range;

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use toml_edit::DocumentMut;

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
    if let Ok(table) = DeTable::parse(text) {
        let root = Spanned::new(0..0, DeValue::Table(table.into_inner()));
        toml(&root, Vec::new(), 0, &mut all);
    } else if let Ok(parsed) =
        jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default())
        && let Some(root) = parsed.value
    {
        json(&root, Vec::new(), 0, &mut all);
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

fn toml(node: &Spanned<DeValue>, path: Vec<String>, key: usize, all: &mut Scalars) {
    let value = match node.get_ref() {
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => number.as_str().to_owned(),
        DeValue::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                toml(item, below(&path, index), key, all);
            }
            return;
        }
        DeValue::Table(table) => {
            for (name, item) in table {
                toml(item, below(&path, name.get_ref()), name.span().start, all);
            }
            return;
        }
        _ => return,
    };
    let range = node.span();
    all.insert(path, Scalar { value, range, key });
}

fn json(node: &ast::Value, path: Vec<String>, key: usize, all: &mut Scalars) {
    let value = match node {
        ast::Value::StringLit(text) => text.value.to_string(),
        ast::Value::NumberLit(number) => number.value.to_owned(),
        ast::Value::Array(list) => {
            for (index, item) in list.elements.iter().enumerate() {
                json(item, below(&path, index), key, all);
            }
            return;
        }
        ast::Value::Object(table) => {
            for entry in &table.properties {
                json(
                    &entry.value,
                    below(&path, entry.name.as_str()),
                    entry.range.start,
                    all,
                );
            }
            return;
        }
        _ => return,
    };
    let range = node.start()..node.end();
    all.insert(path, Scalar { value, range, key });
}
