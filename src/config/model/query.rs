//! The end of a remote server's URL, when it holds secrets: its query, or its path from the first
//! segment that has one.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::template::Template;
use crate::secret::Secret;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// It is kept apart from the rest of the URL, which can then be shown.
#[derive(Debug, Clone)]
pub(crate) struct Query {
    /// The `?` or `/` that it follows.
    pub start: char,
    pub template: Template,
}

impl Query {
    /// What to append to the URL. Its secrets are percent-encoded, so that none can end its
    /// segment or parameter, or add another.
    pub(crate) fn render(&self, secrets: &BTreeMap<String, Secret>) -> Option<Secret> {
        let encoded = secrets.iter().map(|(name, value)| {
            let value = utf8_percent_encode(value.expose(), RESERVED).to_string();
            (name.clone(), Secret::new(value))
        });
        let rest = self.template.render(&encoded.collect(), &BTreeMap::new())?;
        Some(Secret::new(format!("{}{}", self.start, rest.expose())))
    }
}
