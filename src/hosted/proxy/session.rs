//! An MCP session of the legacy era: what its client can do and has asked to hear.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::outlet::Outlet;
use crate::hosted::budget::Lease;
use crate::hosted::reply::{Outbound, Reply};
use crate::wire::{Json, Message, Method};

const LEVELS: [&str; 8] = [
    "debug",
    "info",
    "notice",
    "warning",
    "error",
    "critical",
    "alert",
    "emergency",
];

/// A log level. The lowest is the most verbose.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Level(usize);

impl Level {
    pub(super) fn parse(json: Json<'_>) -> Option<Self> {
        let name = json.string()?;
        LEVELS.iter().position(|level| *level == name).map(Self)
    }

    pub(super) fn name(self) -> &'static str {
        LEVELS[self.0]
    }
}

pub(crate) struct Session {
    pub(super) id: String,
    pub(super) level: Mutex<Option<Level>>,
    /// Each URI, and its share of the budget.
    pub(super) subscriptions: Mutex<BTreeMap<String, Lease>>,
    pub(super) has_roots: bool,
    /// As the client declared them, unless they are too large to keep.
    pub(super) capabilities: Bytes,
    samples: bool,
    shows_forms: bool,
    opens_urls: bool,
    streams: Mutex<Streams>,
}

#[derive(Default)]
struct Streams {
    ended: bool,
    open: Vec<Arc<Outlet>>,
    /// List changes that no stream could take, by method.
    missed: Vec<(Method, Outbound)>,
}

impl Session {
    pub(super) fn new(capabilities: Json<'_>) -> Arc<Self> {
        let elicitation = capabilities.get("elicitation");
        let opens_urls = elicitation.get("url").exists();
        Arc::new(Self {
            id: uuid::Uuid::new_v4().simple().to_string(),
            level: Mutex::default(),
            subscriptions: Mutex::default(),
            has_roots: capabilities.get("roots").exists(),
            capabilities: Bytes::copy_from_slice(
                Some(capabilities.raw())
                    .filter(|raw| raw.len() <= 16 << 10)
                    .unwrap_or(b"{}"),
            ),
            samples: capabilities.get("sampling").exists(),
            // An empty object means forms alone.
            shows_forms: elicitation.get("form").exists() || (elicitation.exists() && !opens_urls),
            opens_urls,
            streams: Mutex::default(),
        })
    }

    pub(super) fn can_answer(&self, request: &Message) -> bool {
        match request.known() {
            Method::ListRoots => self.has_roots,
            Method::Sample => self.samples,
            Method::Elicit => match request.params().get("mode").string().as_deref() {
                Some("url") => self.opens_urls,
                _ => self.shows_forms,
            },
            _ => false,
        }
    }

    /// An update may name something below the resource that was subscribed to.
    pub(super) fn follows(&self, uri: &str) -> bool {
        self.subscriptions.lock().keys().any(|own| {
            uri.strip_prefix(own.as_str()).is_some_and(|below| {
                below.is_empty() || own.ends_with('/') || below.starts_with(['/', '#', '?'])
            })
        })
    }

    /// A standing stream, which first carries the list changes that the client has missed.
    pub(super) fn open_stream(&self) -> Arc<Outlet> {
        let outlet = Outlet::new(true);
        let mut streams = self.streams.lock();
        for (_, message) in streams.missed.drain(..) {
            outlet.push(&message);
        }
        if streams.ended {
            outlet.end(Reply::nothing());
        }
        streams.open.retain(|stream| stream.is_open());
        streams.open.push(outlet.clone());
        outlet
    }

    pub(super) fn end(&self) {
        let mut streams = self.streams.lock();
        streams.ended = true;
        for stream in streams.open.drain(..) {
            stream.end(Reply::nothing());
        }
    }

    /// Sends on the newest standing stream that takes it.
    pub(super) fn deliver(&self, message: &Outbound) -> Option<Arc<Outlet>> {
        self.streams
            .lock()
            .open
            .iter()
            .rev()
            .find(|stream| stream.push(message))
            .cloned()
    }

    pub(super) fn keep_for_later(&self, method: Method, message: &Outbound) {
        // A copy, since the message may hold a share of the budget.
        let copy = message.detached();
        let missed = &mut self.streams.lock().missed;
        missed.retain(|(earlier, _)| *earlier != method);
        missed.push((method, copy));
    }
}
