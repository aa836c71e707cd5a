//! Follows the cursors of a list that comes in pages.

use std::collections::HashSet;

use super::envelope::Message;

const MOST_PAGES: usize = 10_000;

/// The cursors that one listing has followed.
#[derive(Default)]
pub(crate) struct Cursors(HashSet<String>);

impl Cursors {
    /// The cursor of the page after this one. Some servers' cursors never advance, or never run
    /// out, and what has been seen is then all.
    pub(crate) fn after(&mut self, page: &Message) -> Option<String> {
        let next = page.result().get("nextCursor").string()?.into_owned();
        // Servers written in Go end with an empty cursor.
        let advances = !next.is_empty() && self.0.len() < MOST_PAGES && self.0.insert(next.clone());
        advances.then_some(next)
    }
}
