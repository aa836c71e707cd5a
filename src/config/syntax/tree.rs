//! TOML and JSON text, read into one tree that remembers where each key stood.

use std::collections::HashSet;
use std::ops::Range;

use jsonc_parser::ast::Value as Json;
use jsonc_parser::common::Ranged;
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use zeroize::Zeroizing;

use super::problem::{Key, Problem, Segment};

const REPEATED: &str = "this key is given twice; remove or rename one";

pub(crate) struct Node {
    /// The byte at which its key starts, or itself if it has none.
    pub offset: usize,
    /// Where the value itself is written.
    pub range: Range<usize>,
    pub value: Value,
}

pub(crate) enum Value {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(Zeroizing<String>),
    Date,
    List(Vec<Node>),
    Table(Vec<(String, Node)>),
}

impl Node {
    pub(crate) fn from_toml(text: &str) -> Result<Self, Problem> {
        let table = DeTable::parse(text).map_err(|error| {
            // The error's `Display` quotes the line, which may hold a secret.
            let offset = error.span().map_or(0, |span| span.start);
            let message = match error.message() {
                "duplicate key" => REPEATED.to_owned(),
                message => format!("not valid TOML: {message}{}", syntax_hint(text, offset)),
            };
            Problem::new(message).at(offset)
        })?;
        let root = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
        Ok(from_toml(0, root))
    }

    /// Comments and trailing commas are allowed, as in the editors' own JSON files.
    pub(crate) fn from_json(text: &str) -> Result<Self, Problem> {
        let options = jsonc_parser::ParseOptions {
            allow_loose_object_property_names: false,
            allow_missing_commas: false,
            allow_single_quoted_strings: false,
            ..Default::default()
        };
        let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &options);
        let parsed = parsed.map_err(|error| {
            let (kind, offset) = (error.kind().to_string().to_lowercase(), error.range().start);
            Problem::new(format!(
                "not valid JSON: {kind}{}",
                syntax_hint(text, offset)
            ))
            .at(offset)
        })?;
        let value = parsed
            .value
            .ok_or_else(|| Problem::new("it is empty; expected a JSON object"))?;
        let root = from_json(value.start(), value);
        root.refuse_repeated_keys()?;
        Ok(root)
    }

    /// Another program's file, which may be either, and may repeat a JSON key.
    pub(crate) fn from_either(text: &str) -> Option<Self> {
        Self::from_toml(text).ok().or_else(|| {
            let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default());
            parsed.ok()?.value.map(|root| from_json(root.start(), root))
        })
    }

    fn refuse_repeated_keys(&self) -> Result<(), Problem> {
        match &self.value {
            Value::List(items) => items.iter().enumerate().try_for_each(|(index, item)| {
                let checked = item.refuse_repeated_keys();
                checked.map_err(|problem| problem.inside(Segment::Index(index)))
            }),
            Value::Table(entries) => {
                let mut seen = HashSet::new();
                entries.iter().try_for_each(|(name, node)| {
                    if !seen.insert(name) {
                        return Err(Key::top(name).problem(REPEATED).at(node.offset));
                    }
                    let checked = node.refuse_repeated_keys();
                    checked.map_err(|problem| problem.inside(Segment::Name(name.clone())))
                })
            }
            _ => Ok(()),
        }
    }

    /// The value at `key`, or the nearest one around it that exists.
    pub(crate) fn nearest(&self, key: &Key) -> &Self {
        let mut node = self;
        for step in &key.0 {
            let child = match (&node.value, step) {
                (Value::Table(entries), Segment::Name(name)) => entries
                    .iter()
                    .find(|(key, _)| key == name)
                    .map(|(_, node)| node),
                (Value::List(items), Segment::Index(index)) => items.get(*index),
                _ => None,
            };
            let Some(child) = child else { break };
            node = child;
        }
        node
    }
}

/// The likely cause of a syntax error, when it is one that is hard to see.
pub(crate) fn syntax_hint(text: &str, offset: usize) -> &'static str {
    let (before, after) = text.split_at_checked(offset).unwrap_or((text, ""));
    let line = [before.rsplit('\n').next(), after.split('\n').next()];
    let has = |chars: &[char]| line.iter().flatten().any(|part| part.contains(chars));
    if text.trim_start().starts_with("```") {
        "; remove the ``` lines around it"
    } else if has(&['“', '”', '‘', '’']) {
        "; replace the curly quotes with straight ones"
    } else if has(&['\u{a0}', '\u{200b}', '\u{3000}', '\u{feff}']) {
        "; retype the line, which has an invisible character or a space that is not ASCII"
    } else if line
        .iter()
        .flatten()
        .any(|part| part.trim_end_matches('\r').contains('\r'))
    {
        "; save the file with LF or CRLF line ends"
    } else if has(&['\\']) {
        "; between double quotes, a backslash is written twice"
    } else {
        ""
    }
}

fn from_toml(offset: usize, value: Spanned<DeValue<'_>>) -> Node {
    let range = value.span();
    let value = match value.into_inner() {
        DeValue::String(text) => Value::Text(Zeroizing::new(text.into_owned())),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map_or(Value::Float(f64::INFINITY), Value::Integer),
        DeValue::Float(number) => Value::Float(number.as_str().parse().unwrap_or(f64::NAN)),
        DeValue::Boolean(value) => Value::Bool(value),
        DeValue::Datetime(_) => Value::Date,
        DeValue::Array(items) => {
            let items = items.into_iter();
            Value::List(
                items
                    .map(|item| from_toml(item.span().start, item))
                    .collect(),
            )
        }
        DeValue::Table(entries) => {
            let entries = entries.into_iter().map(|(key, value)| {
                let node = from_toml(key.span().start, value);
                (key.into_inner().into_owned(), node)
            });
            Value::Table(entries.collect())
        }
    };
    Node {
        offset,
        range,
        value,
    }
}

fn from_json(offset: usize, value: Json<'_>) -> Node {
    let range = value.start()..value.end();
    let value = match value {
        Json::NullKeyword(_) => Value::Null,
        Json::BooleanLit(literal) => Value::Bool(literal.value),
        Json::StringLit(literal) => Value::Text(Zeroizing::new(literal.value.into_owned())),
        Json::NumberLit(literal) => match literal.value.parse() {
            Ok(number) => Value::Integer(number),
            Err(_) => Value::Float(literal.value.parse().unwrap_or(f64::NAN)),
        },
        Json::Array(array) => {
            let items = array.elements.into_iter();
            Value::List(items.map(|item| from_json(item.start(), item)).collect())
        }
        Json::Object(object) => {
            let entries = object.properties.into_iter().map(|property| {
                let node = from_json(property.range.start, property.value);
                (property.name.into_string(), node)
            });
            Value::Table(entries.collect())
        }
    };
    Node {
        offset,
        range,
        value,
    }
}
