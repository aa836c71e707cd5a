//! The bytes that an attempt holds for messages on their way, over all of its servers.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

/// Smaller messages are not counted: the limits on calls and queues bound them, and a ping or a
/// cancellation must pass when the budget is spent.
const FREE: usize = 4 << 10;

#[derive(Debug, Clone)]
pub(crate) struct Budget {
    limit: usize,
    used: Arc<AtomicUsize>,
}

/// A share of the budget, given back when dropped.
pub(crate) struct Lease {
    limit: usize,
    used: Arc<AtomicUsize>,
    size: usize,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            used: Arc::default(),
        }
    }

    pub(crate) fn lease(&self) -> Lease {
        Lease {
            limit: self.limit,
            used: self.used.clone(),
            size: 0,
        }
    }

    pub(crate) fn room(&self) -> usize {
        self.limit.saturating_sub(self.used.load(Relaxed)).max(FREE)
    }

    /// The same bytes, counted until their last slice is dropped.
    pub(crate) fn hold(&self, bytes: Bytes) -> Option<Bytes> {
        let mut lease = self.lease();
        lease.grow_to(bytes.len()).then(|| lease.attach(bytes))
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the {} bytes that may be buffered at once (limits.buffered_bytes)",
            self.limit
        )
    }
}

impl Lease {
    pub(crate) fn grow_to(&mut self, size: usize) -> bool {
        if size <= FREE.max(self.size) {
            return true;
        }
        let more = size - self.size;
        let fits = |used: usize| used.checked_add(more).filter(|total| *total <= self.limit);
        let grown = self.used.fetch_update(Relaxed, Relaxed, fits).is_ok();
        if grown {
            self.size = size;
        }
        grown
    }

    pub(crate) fn attach(self, bytes: Bytes) -> Bytes {
        if self.size == 0 {
            bytes
        } else {
            Bytes::from_owner(Held {
                bytes,
                _lease: self,
            })
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.used.fetch_sub(self.size, Relaxed);
    }
}

struct Held {
    bytes: Bytes,
    _lease: Lease,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
