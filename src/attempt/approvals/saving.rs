//! The answer `s`: writes a permanent yes into the attempt file, and keeps the rest of its text.

use std::fs;
use std::path::Path;

use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Key, TableLike, Value};

use super::permanent::{Permanent, block_of};
use crate::config::Config;
use crate::config::scalars::edit_toml;
use crate::files::Replacement;
use crate::text::{decode, encode_like};
use crate::trust;

/// The error says why the file is as it was.
pub(super) fn save(change: &Permanent, path: &Path, state_dir: &Path) -> Result<(), String> {
    // Reading a pipe that an agent has put there would never end.
    if !path.is_file() {
        return Err("it is no longer a file".into());
    }
    let old = fs::read(path).map_err(|error| error.to_string())?;
    let text = decode(&old).map_err(|error| error.to_string())?;
    let new = encode_like(&old, &edit_toml(&text, |file| apply(change, file))?);
    let parse = |bytes| {
        let name = path.display().to_string();
        Config::parse(&name, bytes, Some(path.to_owned())).map_err(|error| error.to_string())
    };
    let before = parse(&old)?;
    let after = parse(&new)?;
    Replacement::of(path, &old)
        .and_then(|replacement| replacement.finish(&new))
        .map_err(|error| error.to_string())?;
    // If this fails, the next start shows the change and asks, which is safe.
    let _ = trust::accept_edit(&before, &after, state_dir);
    Ok(())
}

fn apply(change: &Permanent, file: &mut DocumentMut) -> Result<(), String> {
    match change {
        Permanent::Listed { table, key, item } => {
            let list = list_at(as_table(item_at(file, table)?)?, key)?;
            add(list, parse(item)?);
        }
        Permanent::Tool { table, tool, args } => {
            let server = item_at(file, table)?;
            let has_header = server.as_table().is_some_and(|it| !it.is_dotted());
            let server = as_table(server)?;
            let name = parse(tool)?;
            if let Some(confirm) = server.get_mut("confirm").and_then(Item::as_array_mut) {
                remove(confirm, &name);
            }
            add(list_at(server, "allow")?, name.clone());
            if args.is_empty() {
                return Ok(());
            }
            // Every block must hold, so a second one would undo what an earlier answer saved.
            for index in 0.. {
                let Some(block) = block_at(server, index) else {
                    break;
                };
                if let Some(tests) = tests_for(block, &name)
                    && let_pass(tests, args)?
                {
                    return Ok(());
                }
            }
            add_block(server, has_header, &block_of(tool, args))?;
        }
        Permanent::Values {
            table,
            block,
            tool,
            args,
        } => {
            let block = block_at(as_table(item_at(file, table)?)?, *block);
            let block = block.ok_or("it no longer has that `restrict` block")?;
            let tests = tests_for(block, &parse(tool)?);
            let tests = tests
                .ok_or("that block is about other tools too, which you were not asked about")?;
            if !let_pass(tests, args)? {
                return Err("that block has no list that lacks these values".into());
            }
        }
    }
    Ok(())
}

fn block_at(server: &mut dyn TableLike, index: usize) -> Option<&mut dyn TableLike> {
    server
        .get_mut("restrict")?
        .get_mut(index)?
        .as_table_like_mut()
}

/// The `args` of a block that is about this tool and no other.
fn tests_for<'a>(block: &'a mut dyn TableLike, tool: &Value) -> Option<&'a mut dyn TableLike> {
    let tools = items(block.get("tools")?.as_value()?.clone());
    let is_alone = matches!(&tools[..], [only] if is_same(only, tool));
    block
        .get_mut("args")
        .filter(|_| is_alone)?
        .as_table_like_mut()
}

/// Says whether a list lacked one of the values. Only one list may grow: with two, every mix of old
/// and new values would pass.
fn let_pass(tests: &mut dyn TableLike, args: &[(String, String)]) -> Result<bool, String> {
    let mut lacking = Vec::new();
    for (key, value) in args {
        let name = name_of(key)?;
        let Some(test) = tests.get(&name).and_then(Item::as_value) else {
            continue;
        };
        let allowed = items(test.clone());
        let mut new = items(parse(value)?);
        new.retain(|value| !allowed.iter().any(|known| is_same(known, value)));
        let is_list = !test.is_inline_table() && !new.iter().any(Value::is_inline_table);
        if is_list && !new.is_empty() {
            lacking.push((name, new));
        }
    }
    let Some((name, new)) = lacking.pop() else {
        return Ok(false);
    };
    if !lacking.is_empty() || tests.len() != args.len() {
        return Err("only one more value in one argument's list can be added without allowing more than was asked".into());
    }
    let list = list_at(tests, &name)?;
    new.into_iter().for_each(|value| add(list, value));
    Ok(true)
}

fn add_block(server: &mut dyn TableLike, has_header: bool, keys: &str) -> Result<(), String> {
    let block = keys
        .parse::<DocumentMut>()
        .map_err(|error| error.to_string())?;
    let mut block = block.into_table();
    block.set_position(None);
    block.set_implicit(false);
    let none_yet = match has_header {
        true => Item::ArrayOfTables(ArrayOfTables::new()),
        false => toml_edit::value(Array::new()),
    };
    match server.entry("restrict").or_insert(none_yet) {
        Item::ArrayOfTables(blocks) => blocks.push(block),
        Item::Value(Value::Array(blocks)) => blocks.push(block.into_inline_table()),
        _ => return Err("its `restrict` is not a list".into()),
    }
    Ok(())
}

fn item_at<'a>(file: &'a mut DocumentMut, keys: &[String]) -> Result<&'a mut Item, String> {
    keys.iter().try_fold(file.as_item_mut(), |item, key| {
        let found = as_table(item)?.get_mut(&name_of(key)?);
        found.ok_or_else(|| format!("it has no table `{}`", keys.join(".")))
    })
}

fn as_table(item: &mut Item) -> Result<&mut dyn TableLike, String> {
    let table = item.as_table_like_mut();
    table.ok_or_else(|| "the place for it is not a table".into())
}

/// The list under this key. A single value, such as `hosts = "ask"`, becomes a list of one.
fn list_at<'a>(table: &'a mut dyn TableLike, key: &str) -> Result<&'a mut Array, String> {
    let item = table.entry(key).or_insert(toml_edit::value(Array::new()));
    if let Some(single) = item.as_value_mut().filter(|value| !value.is_array()) {
        let comments = single.decor().clone();
        *single = Array::from_iter([single.clone().decorated("", "")]).into();
        *single.decor_mut() = comments;
    }
    item.as_array_mut()
        .ok_or_else(|| format!("its `{key}` is not a list"))
}

/// In a list with one item to a line, the new one gets a line too, and each comment stays by its item.
fn add(list: &mut Array, mut value: Value) {
    if list.iter().any(|known| is_same(known, &value)) {
        return;
    }
    let before_last = list
        .iter()
        .last()
        .and_then(|last| last.decor().prefix()?.as_str());
    let indent = before_last.and_then(|text| Some(text.rsplit_once('\n')?.1.to_owned()));
    let Some(indent) = indent else {
        value.decor_mut().clear();
        return list.push(value);
    };
    // Without a last comma, what follows the last item is kept with it, and else with the list.
    let mut after = String::new();
    if let Some(last) = list.iter_mut().last() {
        after += last
            .decor()
            .suffix()
            .and_then(|it| it.as_str())
            .unwrap_or_default();
        last.decor_mut().set_suffix("");
    }
    after += list.trailing().as_str().unwrap_or_default();
    list.push_formatted(value.decorated(format!("{}\n{indent}", after.trim_end()), ""));
    list.set_trailing_comma(true);
    list.set_trailing("\n");
}

/// The next item takes the place in the layout, and no comment is lost.
fn remove(list: &mut Array, value: &Value) {
    let Some(index) = list.iter().position(|known| is_same(known, value)) else {
        return;
    };
    let prefix = |value: &Value| {
        let text = value.decor().prefix().and_then(|it| it.as_str());
        text.unwrap_or_default().to_owned()
    };
    let before = prefix(&list.remove(index));
    let joined = |after: &str| match after.contains('#') {
        true => [before.trim_end(), after].concat(),
        false => before.clone(),
    };
    if let Some(next) = list.get_mut(index) {
        let text = joined(&prefix(next));
        next.decor_mut().set_prefix(text);
    } else if before.contains('#') {
        let text = joined(list.trailing().as_str().unwrap_or_default());
        list.set_trailing(text.trim_end_matches(' '));
    }
}

fn items(value: Value) -> Vec<Value> {
    match value {
        Value::Array(items) => items.into_iter().collect(),
        single => vec![single],
    }
}

fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::String(a), Value::String(b)) => a.value() == b.value(),
        (Value::Integer(a), Value::Integer(b)) => a.value() == b.value(),
        (Value::Float(a), Value::Float(b)) => a.value() == b.value(),
        (Value::Boolean(a), Value::Boolean(b)) => a.value() == b.value(),
        _ => false,
    }
}

fn parse(text: &str) -> Result<Value, String> {
    text.parse().map_err(|_| format!("TOML cannot hold {text}"))
}

fn name_of(key: &str) -> Result<String, String> {
    let parsed = key
        .parse::<Key>()
        .map_err(|_| format!("TOML cannot hold {key}"))?;
    Ok(parsed.get().to_owned())
}
