//! The proof that a value holds no secret.

use std::fmt;
use std::ops::Deref;

use serde::{Serialize, Serializer};

/// A value that has been through the scrubber. What leaves the process asks for this type.
#[derive(Debug, Clone)]
pub(crate) struct Scrubbed<T>(pub(super) T);

impl<T> Scrubbed<T> {
    /// The one way round the scrubber, for a value made only of our own words and those of its
    /// recipient. Scrubbing such a value would confirm the recipient's guess at a secret.
    pub(crate) fn own_words(value: T) -> Self {
        Self(value)
    }

    /// Changes the value's form, as by parsing it. `change` must add no text from a server.
    pub(crate) fn map<U>(self, change: impl FnOnce(T) -> U) -> Scrubbed<U> {
        Scrubbed(change(self.0))
    }

    /// Like [`Self::map`], under the same rule, for a change that can fail.
    pub(crate) fn try_map<U, E>(
        self,
        change: impl FnOnce(T) -> Result<U, E>,
    ) -> Result<Scrubbed<U>, E> {
        change(self.0).map(Scrubbed)
    }

    pub(crate) fn into_inner(self) -> T {
        self.0
    }
}

impl<T> FromIterator<Scrubbed<T>> for Scrubbed<Vec<T>> {
    fn from_iter<I: IntoIterator<Item = Scrubbed<T>>>(items: I) -> Self {
        Self(items.into_iter().map(Scrubbed::into_inner).collect())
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
