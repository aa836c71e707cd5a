//! What a server says about its tools, as far as the gate needs it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde_json::Value;

use super::mirror::{self, Mirrored};
use crate::plan::Hints;
use crate::text::sha256;
use crate::wire::{Json, folded};

/// A tool as `check` shows and pins it.
pub(crate) struct Tool {
    pub name: String,
    pub hints: Hints,
    /// Scrubbed, with sorted keys.
    pub definition: Value,
    pub digest: String,
}

pub(super) struct Entry {
    pub name: String,
    pub hints: Hints,
    pub mirrored: Vec<Mirrored>,
    pub raw: Vec<u8>,
    digest: OnceLock<String>,
}

impl Entry {
    /// Does not depend on key order or spacing, which servers do not keep stable.
    pub(super) fn digest(&self) -> &str {
        self.digest
            .get_or_init(|| sha256(self.definition().to_string().as_bytes()))
    }

    fn definition(&self) -> Value {
        let as_text = |_| Value::from(String::from_utf8_lossy(&self.raw));
        let mut definition = serde_json::from_slice(&self.raw).unwrap_or_else(as_text);
        definition.sort_all_objects();
        definition
    }
}

#[derive(Default)]
pub(super) struct Catalog {
    /// In the server's order.
    pub entries: Vec<Entry>,
    by_name: HashMap<String, usize>,
    by_folded_name: HashMap<String, usize>,
}

impl Catalog {
    /// Of two tools with one name, the first counts.
    pub(super) fn add(&mut self, tool: Json<'_>) {
        let Some(name) = tool.get("name").string() else {
            return;
        };
        if self.by_name.contains_key(&*name) {
            return;
        }
        let hints = Hints::of(tool.get("annotations"));
        self.by_name.insert(name.to_string(), self.entries.len());
        self.by_folded_name
            .insert(folded(&name), self.entries.len());
        let mirrored = mirror::parameters(tool);
        let (name, raw) = (name.into(), tool.raw().to_vec());
        self.entries.push(Entry {
            name,
            hints,
            mirrored,
            raw,
            digest: OnceLock::new(),
        });
    }

    pub(super) fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.get(*self.by_name.get(name)?)
    }

    /// The tool that a forgiving server would run for a name that it does not list.
    pub(super) fn lookalike(&self, name: &str) -> Option<&Entry> {
        self.entries.get(*self.by_folded_name.get(&folded(name))?)
    }

    pub(super) fn describe(&self) -> Vec<Tool> {
        let describe = |entry: &Entry| Tool {
            name: entry.name.clone(),
            hints: entry.hints,
            definition: entry.definition(),
            digest: entry.digest().into(),
        };
        self.entries.iter().map(describe).collect()
    }
}

/// One connection's latest catalog.
#[derive(Default)]
pub(super) struct Cache {
    /// With a count of the times that it was declared stale.
    latest: Mutex<(u64, Option<Arc<Catalog>>)>,
    /// Held while fetching, so that calls that come at once cause one listing.
    pub fetching: tokio::sync::Mutex<()>,
}

impl Cache {
    pub(super) fn get(&self) -> Option<Arc<Catalog>> {
        self.latest.lock().1.clone()
    }

    pub(super) fn age(&self) -> u64 {
        self.latest.lock().0
    }

    /// Keeps it unless the list has changed since `age` was read.
    pub(super) fn put(&self, age: u64, catalog: &Arc<Catalog>) {
        let mut latest = self.latest.lock();
        if latest.0 == age {
            latest.1 = Some(catalog.clone());
        }
    }

    pub(super) fn invalidate(&self) {
        let mut latest = self.latest.lock();
        *latest = (latest.0 + 1, None);
    }
}
