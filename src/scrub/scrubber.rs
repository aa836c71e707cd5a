use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::Value;
use serde_json::value::RawValue;

use super::parts::{self, Omission, SHORTEST};
use super::rewrite;
use super::scrubbed::Scrubbed;
use super::search::Index;
use crate::secret::Secret;

/// How many bytes of a text an error or a notice shows.
const EXCERPT: usize = 300;

/// Replaces secrets with `[redacted:<name>]`. Clones share one set of secrets, which only grows:
/// a value that was rotated away stays hidden.
#[derive(Clone, Default)]
pub(crate) struct Scrubber {
    known: Arc<Mutex<Known>>,
    is_for_pins: bool,
}

#[derive(Clone, Default)]
struct Known {
    /// Each with the text that replaces it.
    values: Vec<(Arc<str>, Secret)>,
    placeholders: Vec<(Arc<str>, Secret)>,
    /// These are built when first needed, so that adding many secrets builds them once.
    index: Option<Arc<Index>>,
    index_for_pins: Option<Arc<Index>>,
}

/// The warning for a value that cannot be told from ordinary text.
#[derive(Debug)]
pub(crate) struct Unscrubbed {
    omission: Omission,
    name: String,
}

impl fmt::Display for Unscrubbed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.name;
        match self.omission {
            Omission::Short(what) => write!(
                f,
                "{what} `{name}` is too short to scrub safely (under {SHORTEST} bytes), so the \
                 agent will see it if a server repeats it; use a longer one"
            ),
            Omission::Ordinary(what) => write!(
                f,
                "{what} `{name}` is a common default or the same as the user name, so it is not \
                 scrubbed alone and the agent can guess it; use a random one"
            ),
        }
    }
}

impl Scrubber {
    /// Hides `value` from now on. After an error, the rest of it is still hidden.
    pub(crate) fn add(&self, name: &str, value: &Secret) -> Result<(), Unscrubbed> {
        let name = plain(name);
        let omission = parts::of(value.expose()).omission;
        let mut known = self.known.lock();
        if !(known.values.iter()).any(|(_, old)| old.expose() == value.expose()) {
            known.values.push((marker(&name), value.clone()));
            known.index = None;
            known.index_for_pins = None;
        }
        omission.map_or(Ok(()), |omission| Err(Unscrubbed { omission, name }))
    }

    /// A copy that does not share what is added from now on.
    pub(crate) fn fork(&self) -> Self {
        let known = Arc::new(Mutex::new(self.known.lock().clone()));
        Self { known, ..*self }
    }

    /// A placeholder is no secret, so only [`Self::for_pins`] hides it.
    pub(crate) fn add_placeholder(&self, name: &str, placeholder: &str) {
        let entry = (marker(&plain(name)), Secret::new(placeholder.into()));
        let mut known = self.known.lock();
        known.placeholders.push(entry);
        known.index_for_pins = None;
    }

    /// For text that is kept beyond the attempt, as in `valet.lock`. It also hides placeholders,
    /// which each attempt makes anew, and passwords that are common words.
    pub(crate) fn for_pins(&self) -> Self {
        Self {
            known: self.known.clone(),
            is_for_pins: true,
        }
    }

    pub(crate) fn scrub<T: Scrub>(&self, value: T) -> Scrubbed<T> {
        Scrubbed(value.scrub(self))
    }

    /// Valid JSON stays valid, and all that is not a secret stays as it is, byte for byte.
    /// A message without secrets is not copied.
    pub(crate) fn json(&self, message: Bytes) -> Scrubbed<Bytes> {
        Scrubbed(rewritten(&self.index(), message, 0))
    }

    /// Like [`Self::json`], but `None` as soon as the secrets replaced so far make the message longer
    /// than `most` bytes. The result is measured first, so one that is too long takes no memory.
    pub(crate) fn json_within(&self, message: Bytes, most: usize) -> Option<Scrubbed<Bytes>> {
        let (index, length) = (self.index(), Cell::new(0));
        let (mut unread, mut fits) = (0, true);
        let spans = index.find(&message).take_while(|span| {
            fits = length.get() + unread <= most;
            unread = message.len() - span.end;
            fits
        });
        rewrite::json(&message, spans, |piece| {
            length.set(length.get() + piece.len())
        });
        match length.get() {
            0 => Some(Scrubbed(message)),
            length => {
                (fits && length <= most).then(|| Scrubbed(rewritten(&index, message, length)))
            }
        }
    }

    /// Scrubs any bytes. Those that are not UTF-8 become U+FFFD.
    pub(crate) fn text(&self, text: &[u8]) -> String {
        rewrite::text(text, 0, self.index().find(text), usize::MAX)
    }

    /// The start of a text. It is scrubbed first, since the cut must not split a secret.
    pub(crate) fn excerpt(&self, text: &[u8]) -> String {
        let mut text = rewrite::text(text, 0, self.index().find(text), 2 * EXCERPT);
        if text.len() > EXCERPT {
            text.truncate(text.floor_char_boundary(EXCERPT));
            text.push('…');
        }
        text
    }

    /// How many bytes more than it wants to show a caller of [`Self::tail`] must keep.
    pub(crate) fn longest(&self) -> usize {
        self.index().longest()
    }

    /// Like [`Self::text`] for bytes whose start was cut off. The first [`Self::longest`] bytes
    /// are dropped, since they could be the end of a secret.
    pub(crate) fn tail(&self, cut: &[u8]) -> String {
        let index = self.index();
        rewrite::text(cut, index.longest(), index.find(cut), usize::MAX)
    }

    pub(super) fn index(&self) -> Arc<Index> {
        let known = &mut *self.known.lock();
        let index = match self.is_for_pins {
            false => (known.index).get_or_insert_with(|| Index::new(&known.values, false).into()),
            true => known.index_for_pins.get_or_insert_with(|| {
                Index::new(&[&known.values[..], &known.placeholders].concat(), true).into()
            }),
        };
        index.clone()
    }
}

/// A marker has to be valid inside a JSON string at any depth, so its name needs no escapes.
fn plain(name: &str) -> String {
    name.replace(|c: char| c.is_control() || c == '"' || c == '\\', "_")
}

fn marker(name: &str) -> Arc<str> {
    format!("[redacted:{name}]").into()
}

fn rewritten(index: &Index, message: Bytes, capacity: usize) -> Bytes {
    let mut out = Vec::with_capacity(capacity);
    rewrite::json(&message, index.find(&message), |piece| {
        out.extend_from_slice(piece)
    });
    if out.is_empty() { message } else { out.into() }
}

/// A type whose every text from outside can be scrubbed. An implementation for a struct names each
/// field, so that a new one does not compile until someone has said how it is scrubbed.
pub(crate) trait Scrub {
    fn scrub(self, scrubber: &Scrubber) -> Self;
}

impl Scrub for String {
    fn scrub(self, scrubber: &Scrubber) -> Self {
        scrubber.text(self.as_bytes())
    }
}

impl Scrub for Arc<str> {
    fn scrub(self, scrubber: &Scrubber) -> Self {
        let holds_secret = scrubber.index().find(self.as_bytes()).next().is_some();
        match holds_secret {
            true => scrubber.text(self.as_bytes()).into(),
            false => self,
        }
    }
}

impl<T: Scrub> Scrub for Box<T> {
    fn scrub(self, scrubber: &Scrubber) -> Self {
        Box::new((*self).scrub(scrubber))
    }
}

impl Scrub for Value {
    /// Scrubbed as JSON text, since a secret can itself be JSON and span several members.
    fn scrub(self, scrubber: &Scrubber) -> Self {
        let written = Bytes::from(self.to_string());
        let scrubbed = scrubber.json(written.clone());
        if *scrubbed == written {
            return self;
        }
        // A value too deep for the parser is kept as a string.
        serde_json::from_slice(&scrubbed)
            .unwrap_or_else(|_| String::from_utf8_lossy(&scrubbed).into())
    }
}

impl Scrub for Box<RawValue> {
    fn scrub(self, scrubber: &Scrubber) -> Self {
        let scrubbed = scrubber.json(String::from(Box::<str>::from(self)).into());
        serde_json::from_slice(&scrubbed).unwrap_or_default()
    }
}

impl<T: Scrub> Scrub for Option<T> {
    fn scrub(self, scrubber: &Scrubber) -> Self {
        self.map(|value| value.scrub(scrubber))
    }
}

impl<T: Scrub> Scrub for Vec<T> {
    fn scrub(self, scrubber: &Scrubber) -> Self {
        self.into_iter().map(|item| item.scrub(scrubber)).collect()
    }
}
