use std::ops::Deref;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::parts::{self, Part, SHORTEST};
use super::search::Index;
use super::{Secret, rewrite};

/// Replaces secrets with `[redacted:<name>]`. Clones share one set of secrets, which only grows:
/// a value that was rotated away stays hidden.
#[derive(Clone, Default)]
pub(crate) struct Scrubber(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    /// Each with the text that replaces it.
    parts: Vec<(Arc<str>, Part)>,
    /// Built when it is first needed, so that adding many secrets builds it once.
    index: Option<Arc<Index>>,
}

/// A message that has been through the scrubber.
#[derive(Debug, Clone)]
pub(crate) struct Scrubbed(Bytes);

/// The warning for a value that cannot be told from ordinary text.
#[derive(Debug, thiserror::Error)]
#[error(
    "{what} `{name}` is too short to scrub safely (under {SHORTEST} bytes), so the agent will \
     see it if a server repeats it; use a longer one"
)]
pub(crate) struct TooShort {
    what: &'static str,
    name: String,
}

impl Scrubber {
    /// Hides `value` from now on. After an error, whatever was long enough is still hidden.
    pub(crate) fn add(&self, name: &str, value: &Secret) -> Result<(), TooShort> {
        // The marker has to be valid inside a JSON string at any depth, so it needs no escapes.
        let name = name.replace(|c: char| c.is_control() || c == '"' || c == '\\', "_");
        let marker: Arc<str> = format!("[redacted:{name}]").into();
        let found = parts::of(value.expose());
        let mut known = self.0.lock();
        for part in found.parts {
            if !known.parts.iter().any(|(_, old)| *old == part) {
                known.parts.push((marker.clone(), part));
                known.index = None;
            }
        }
        found
            .too_short
            .map_or(Ok(()), |what| Err(TooShort { what, name }))
    }

    /// Valid JSON stays valid, and all that is not a secret stays as it is, byte for byte.
    /// A message without secrets is not copied.
    pub(crate) fn json(&self, message: Bytes) -> Scrubbed {
        let index = self.index();
        let spans = index.find(&message);
        if spans.is_empty() {
            return Scrubbed(message);
        }
        Scrubbed(rewrite::json(&message, &spans).into())
    }

    /// Scrubs any bytes. Those that are not UTF-8 become U+FFFD.
    pub(crate) fn text(&self, text: &[u8]) -> String {
        rewrite::text(text, 0, &self.index().find(text))
    }

    /// How many bytes more than it wants to show a caller of [`Self::tail`] must keep.
    pub(crate) fn longest(&self) -> usize {
        self.index().longest()
    }

    /// Like [`Self::text`] for bytes whose start was cut off. The first [`Self::longest`] bytes
    /// are dropped, since they could be the end of a secret.
    pub(crate) fn tail(&self, cut: &[u8]) -> String {
        let index = self.index();
        rewrite::text(cut, index.longest(), &index.find(cut))
    }

    fn index(&self) -> Arc<Index> {
        let Known { parts, index } = &mut *self.0.lock();
        index
            .get_or_insert_with(|| Arc::new(Index::new(parts)))
            .clone()
    }
}

impl Scrubbed {
    pub(crate) fn into_bytes(self) -> Bytes {
        self.0
    }
}

impl Deref for Scrubbed {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}
