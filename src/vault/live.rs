//! A secret whose value a rotation can replace under its readers.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::secret::Secret;

/// Clones share one value, so a reader that asks before each use never sends an old one.
#[derive(Debug, Clone)]
pub(crate) struct Live(Arc<Mutex<Secret>>);

impl Live {
    pub(crate) fn new(value: Secret) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    pub(crate) fn get(&self) -> Secret {
        self.0.lock().clone()
    }

    pub(crate) fn set(&self, value: Secret) {
        *self.0.lock() = value;
    }
}
