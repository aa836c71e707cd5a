//! What a server says about its tools, as it wrote it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::hosted::pin::Pinned;
use crate::plan::Hints;
use crate::scrub::Scrubber;
use crate::text::sha256;
use crate::wire::mcp_headers::{self, Mirrored};
use crate::wire::{Era, Json, apps, folded};

pub(crate) struct Entry {
    pub name: String,
    pub hints: Hints,
    pub mirrored: Vec<Mirrored>,
    /// Its `x-mcp-header` annotations break the rules of the modern era.
    pub is_invalid: bool,
    /// The `ui://` resource of its MCP App.
    pub page: Option<String>,
    pub raw: Vec<u8>,
    pin: OnceLock<(String, String)>,
}

impl Entry {
    /// Its name and digest in `valet.lock`.
    pub(crate) fn pin(&self, scrubber: &Scrubber) -> &(String, String) {
        self.pin.get_or_init(|| {
            let Pinned { name, digest, .. } = self.pinned(scrubber);
            (name, digest)
        })
    }

    pub(crate) fn pinned(&self, scrubber: &Scrubber) -> Pinned {
        Pinned::new(&self.name, self.raw.clone().into(), scrubber)
    }
}

#[derive(Default)]
pub(crate) struct Catalog {
    /// In the server's order.
    pub entries: Vec<Entry>,
    by_name: HashMap<String, usize>,
    by_folded_name: HashMap<String, usize>,
}

impl Catalog {
    /// Of two tools with one name, the first counts.
    pub(super) fn add(&mut self, tool: Json<'_>, era: Era) {
        let name = tool.get("name").string();
        let Some(name) = name.filter(|name| !self.by_name.contains_key(&**name)) else {
            return;
        };
        self.by_name.insert(name.to_string(), self.entries.len());
        self.by_folded_name
            .insert(folded(&name), self.entries.len());
        let mirrored = mcp_headers::parameters(tool);
        self.entries.push(Entry {
            name: name.into(),
            hints: Hints::of(tool.get("annotations")),
            is_invalid: mirrored.is_none() && era == Era::Modern,
            mirrored: mirrored.unwrap_or_default(),
            page: apps::page(tool),
            raw: tool.raw().to_vec(),
            pin: OnceLock::new(),
        });
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.get(*self.by_name.get(name)?)
    }

    pub(crate) fn with_page(&self, uri: &str) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(move |entry| entry.page.as_deref() == Some(uri))
    }

    /// Whether a forgiving server would run some tool for this name.
    pub(crate) fn has_lookalike(&self, name: &str) -> bool {
        self.by_folded_name.contains_key(&folded(name))
    }

    pub(super) fn digest(&self) -> String {
        sha256(&Json::array(
            self.entries.iter().map(|entry| Json::new(&entry.raw)),
        ))
    }
}

/// The catalog from our own latest listing on one connection.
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
