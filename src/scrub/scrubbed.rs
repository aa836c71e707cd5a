//! The proof that a value holds no secret.

use std::fmt;
use std::ops::Deref;

use serde::{Serialize, Serializer};

/// A value that has been through the scrubber, which alone makes one. It cannot be changed.
#[derive(Debug, Clone)]
pub(crate) struct Scrubbed<T>(pub(super) T);

impl<T> Scrubbed<T> {
    pub(crate) fn into_inner(self) -> T {
        self.0
    }
}

impl<T> Deref for Scrubbed<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: fmt::Display> fmt::Display for Scrubbed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<T: Serialize> Serialize for Scrubbed<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}
