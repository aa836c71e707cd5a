//! Reads a client's config, and edits one server's entry in it while the rest stays as it is.

use std::path::Path;

use jsonc_parser::common::Ranged;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use serde_json::Value;
use toml_edit::{DocumentMut, Item};

use crate::config::scalars::{edit_toml, splice};

/// A TOML entry is no text by itself, so it is kept as a document with this one key.
const ENTRY: &str = "entry";
const GONE: &str = "its servers cannot be found in its text";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Json,
    Toml,
}

/// A key of an entry with its new value, or `None` to remove it.
pub(super) type Change = (String, Option<Value>);

impl Format {
    pub(super) fn of(path: &Path, text: &str) -> Self {
        let extension = path.extension().and_then(|it| it.to_str());
        match text.trim_start().starts_with(['{', '/'])
            || matches!(extension, Some("json" | "jsonc"))
        {
            true => Self::Json,
            false => Self::Toml,
        }
    }

    /// The error is a byte offset and a cause.
    pub(super) fn parse(self, text: &str) -> Result<Value, (usize, String)> {
        match self {
            Self::Json => {
                jsonc_parser::parse_to_serde_value(text, &Default::default()).map_err(|error| {
                    let cause = error.kind().to_string().to_lowercase();
                    (error.range().start, format!("not valid JSON: {cause}"))
                })
            }
            Self::Toml => toml::from_str(text).map_err(|error| {
                let offset = error.span().map_or(0, |span| span.start);
                (offset, format!("not valid TOML: {}", error.message()))
            }),
        }
    }

    /// The keys of an entry whose text [`Self::replace_entries`] gave.
    pub(super) fn parse_entry(self, entry: &str) -> Option<Value> {
        let mut root = self.parse(entry).ok()?;
        match self {
            Self::Json => Some(root),
            Self::Toml => root.get_mut(ENTRY).map(Value::take),
        }
    }

    /// The file's text, with each of these entries replaced by what `replace` makes of its
    /// number and text.
    pub(super) fn replace_entries(
        self,
        text: &str,
        places: &[&[String]],
        mut replace: impl FnMut(usize, &str) -> Result<String, String>,
    ) -> Result<String, String> {
        if self == Self::Toml {
            return edit_toml(text, |file| {
                for (index, at) in places.iter().enumerate() {
                    let item = at.iter().try_fold(file.as_item_mut(), |item, key| {
                        item.as_table_like_mut()?.get_mut(key)
                    });
                    let item = item.ok_or(GONE)?;
                    let mut alone = DocumentMut::new();
                    alone.insert(ENTRY, item.clone());
                    let new = replace(index, &alone.to_string())?.parse::<DocumentMut>();
                    let mut new = new.ok().and_then(|mut new| new.remove(ENTRY)).ok_or(GONE)?;
                    set_position(&mut new, item.as_table().and_then(|table| table.position()));
                    *item = new;
                }
                Ok(())
            });
        }
        let parsed = jsonc_parser::parse_to_ast(text, &Default::default(), &Default::default());
        let root = parsed.ok().and_then(|parsed| parsed.value).ok_or(GONE)?;
        let mut edits = Vec::new();
        for (index, at) in places.iter().enumerate() {
            // Of a repeated key, the last counts.
            let entry = at.iter().try_fold(&root, |value, key| {
                let mut members = value.as_object()?.properties.iter();
                Some(&members.rfind(|member| member.name.as_str() == key)?.value)
            });
            let range = entry.map(|entry| entry.start()..entry.end()).ok_or(GONE)?;
            edits.push((range.clone(), replace(index, &text[range])?));
        }
        Ok(splice(text, edits))
    }

    pub(super) fn edit_entry(self, entry: &str, changes: &[Change]) -> Result<String, String> {
        if self == Self::Toml {
            return edit_toml(entry, |alone| {
                let keys = alone
                    .get_mut(ENTRY)
                    .and_then(Item::as_table_like_mut)
                    .ok_or(GONE)?;
                for (key, value) in changes {
                    match value {
                        Some(value) => keys.insert(key, toml_item(value).ok_or(GONE)?),
                        None => keys.remove(key),
                    };
                }
                Ok(())
            });
        }
        let root = CstRootNode::parse(entry, &Default::default()).map_err(|_| GONE)?;
        let keys = root.object_value().ok_or(GONE)?;
        for (key, value) in changes {
            match (keys.get(key), value) {
                (Some(member), Some(value)) => member.set_value(json_input(value)),
                (None, Some(value)) => drop(keys.append(key, json_input(value))),
                (Some(member), None) => member.remove(),
                (None, None) => {}
            }
        }
        Ok(root.to_string())
    }
}

/// Tables are written in the order of their positions, and those of one position as they are nested.
fn set_position(item: &mut Item, position: Option<isize>) {
    if let Item::Table(table) = item {
        table.set_position(position);
        table
            .iter_mut()
            .for_each(|(_, inner)| set_position(inner, position));
    }
}

fn toml_item(value: &Value) -> Option<Item> {
    let text = toml::Value::try_from(value).ok()?.to_string();
    text.parse::<toml_edit::Value>().ok().map(Item::Value)
}

fn json_input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(switch) => CstInputValue::Bool(*switch),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(json_input).collect()),
        Value::Object(members) => {
            let member = |(key, value): (&String, _)| (key.clone(), json_input(value));
            CstInputValue::Object(members.iter().map(member).collect())
        }
    }
}

/// As a string of either format.
pub(super) fn quoted(text: &str) -> String {
    // A JSON string is a TOML string too, but for this one character.
    Value::from(text).to_string().replace('\x7f', "\\u007f")
}
