//! `valet-memory`: a page and keyed cards per memory, kept between attempts.

mod search;
mod store;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use self::store::Stored;
use super::server::{Effect, Server, ToolError, Tools, definition, run, text};
use crate::config;
use crate::hosted::Responder;

const PAGE_CHARS: usize = 65_536;
const CARD_CHARS: usize = 16_384;
const KEY_CHARS: usize = 128;
const QUERY_CHARS: usize = 256;
const MOST_CARDS: usize = 1000;
/// Of all of a memory's cards, since each call reads them all.
const CARD_BYTES: usize = 4 << 20;
const MOST_MATCHES: usize = 50;

pub(crate) fn memory(state_dir: &Path, config: &config::Memory) -> Arc<dyn Responder> {
    let mut folder = state_dir.join("memory");
    folder.extend(config.contract_id.map(|id| id.to_string()));
    let attached = config
        .attach
        .iter()
        .map(|name| (name.clone(), Stored::new(&folder, name)));
    Arc::new(Server(Memories(attached.collect())))
}

struct Memories(BTreeMap<String, Stored>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Read {
    memory: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Replace {
    memory: String,
    content: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReadCard {
    memory: String,
    key: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WriteCard {
    memory: String,
    key: String,
    content: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Search {
    memory: String,
    query: String,
}

impl Tools for Memories {
    const NAME: &str = "valet-memory";

    fn instructions(&self) -> String {
        format!(
            "Notes that outlast this run. Each memory has one page and up to {MOST_CARDS} keyed \
             cards. Attached: {}.",
            self.names()
        )
    }

    fn definitions(&self) -> Vec<Value> {
        // No call could succeed, and an empty `enum` is a schema that some models' APIs refuse.
        if self.0.is_empty() {
            return Vec::new();
        }
        let tool = |name, effect, description, more: &[(&'static str, usize)]| {
            let names: Vec<_> = self.0.keys().collect();
            let mut properties = json!({ "memory": { "type": "string", "enum": names } });
            let mut required = vec!["memory"];
            for &(argument, most) in more {
                properties[argument] = text(most);
                required.push(argument);
            }
            definition(name, effect, description, properties, &required)
        };
        let (key, card) = (("key", KEY_CHARS), ("content", CARD_CHARS));
        vec![
            tool(
                "read_memory",
                Effect::Reads,
                "Read a memory's page, and how many cards it has.",
                &[],
            ),
            tool(
                "replace_memory",
                Effect::Overwrites,
                "Replace a memory's whole page. Read it first, and keep what still holds.",
                &[("content", PAGE_CHARS)],
            ),
            tool(
                "add_memory_card",
                Effect::Adds,
                "Add a card under a new key.",
                &[key, card],
            ),
            tool(
                "update_memory_card",
                Effect::Overwrites,
                "Replace the content of an existing card.",
                &[key, card],
            ),
            tool(
                "read_memory_card",
                Effect::Reads,
                "Read one card by its exact key.",
                &[key],
            ),
            tool(
                "search_memory_cards",
                Effect::Reads,
                "Find cards whose key or content holds every word of the query, ignoring case. \
                 Gives keys and short snippets. An empty query lists cards.",
                &[("query", QUERY_CHARS)],
            ),
        ]
    }

    fn call(&self, tool: &str, arguments: Value) -> Option<Result<Value, ToolError>> {
        Some(match tool {
            "read_memory" => run(arguments, |call| self.read(call)),
            "replace_memory" => run(arguments, |call| self.replace(call)),
            "add_memory_card" => run(arguments, |call| self.write_card(call, Effect::Adds)),
            "update_memory_card" => {
                run(arguments, |call| self.write_card(call, Effect::Overwrites))
            }
            "read_memory_card" => run(arguments, |call| self.read_card(call)),
            "search_memory_cards" => run(arguments, |call| self.search(call)),
            _ => return None,
        })
    }
}

impl Memories {
    fn read(&self, Read { memory }: Read) -> Result<Value, ToolError> {
        let contents = self.attached(&memory)?.read()?;
        Ok(json!({ "memory": memory, "content": contents.page, "cards": contents.cards.len() }))
    }

    fn replace(&self, Replace { memory, content }: Replace) -> Result<Value, ToolError> {
        let stored = self.attached(&memory)?;
        ToolError::if_longer("content", &content, PAGE_CHARS)?;
        stored.change(|contents| {
            contents.page = content;
            Ok(())
        })?;
        Ok(json!({ "memory": memory, "saved": true }))
    }

    fn write_card(&self, call: WriteCard, effect: Effect) -> Result<Value, ToolError> {
        let WriteCard {
            memory,
            key,
            content,
        } = call;
        let stored = self.attached(&memory)?;
        ToolError::if_longer("key", &key, KEY_CHARS)?;
        ToolError::if_longer("content", &content, CARD_CHARS)?;
        if key.trim().is_empty() || key.contains(char::is_control) {
            return Err(ToolError::invalid(
                "`key` must be one line of text, and not blank",
            ));
        }
        stored.change(|contents| {
            let cards = &mut contents.cards;
            match (cards.insert(key.clone(), content).is_some(), effect) {
                (true, Effect::Adds) => {
                    let why = format!("the card {key:?} exists; change it with update_memory_card");
                    return Err(ToolError::new("card_exists", why));
                }
                (false, Effect::Overwrites) => return Err(no_card(&key)),
                _ => {}
            }
            let bytes: usize = cards.values().map(String::len).sum();
            if cards.len() > MOST_CARDS || bytes > CARD_BYTES {
                let why = format!(
                    "a memory holds {MOST_CARDS} cards and {CARD_BYTES} bytes of them; \
                     reuse or shorten a card"
                );
                return Err(ToolError::new("memory_full", why));
            }
            Ok(())
        })?;
        Ok(json!({ "memory": memory, "key": key, "saved": true }))
    }

    fn read_card(&self, ReadCard { memory, key }: ReadCard) -> Result<Value, ToolError> {
        let stored = self.attached(&memory)?;
        ToolError::if_longer("key", &key, KEY_CHARS)?;
        let content = stored
            .read()?
            .cards
            .remove(&key)
            .ok_or_else(|| no_card(&key))?;
        Ok(json!({ "memory": memory, "key": key, "content": content }))
    }

    fn search(&self, Search { memory, query }: Search) -> Result<Value, ToolError> {
        let stored = self.attached(&memory)?;
        ToolError::if_longer("query", &query, QUERY_CHARS)?;
        let cards = stored.read()?.cards;
        let found = search::cards(&cards, &query);
        let shown = found.iter().take(MOST_MATCHES);
        let shown = shown.map(|card| json!({ "key": card.key, "snippet": card.snippet() }));
        Ok(json!({
            "memory": memory,
            "cards": shown.collect::<Vec<_>>(),
            "remaining": found.len().saturating_sub(MOST_MATCHES),
        }))
    }

    fn attached(&self, name: &str) -> Result<&Stored, ToolError> {
        self.0.get(name).ok_or_else(|| {
            let why = format!("that memory is not attached; these are: {}", self.names());
            ToolError::new("not_attached", why)
        })
    }

    fn names(&self) -> String {
        json!(self.0.keys().collect::<Vec<_>>()).to_string()
    }
}

fn no_card(key: &str) -> ToolError {
    let why = format!("there is no card {key:?}; look with search_memory_cards, or add it");
    ToolError::new("card_not_found", why)
}
