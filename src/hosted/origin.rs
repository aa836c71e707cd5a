//! All that an upstream learns of the client for whom it sends a request.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(crate) struct Origin {
    /// Names the request when the server's messages about it are reported. Higher is newer.
    pub key: u64,
    /// What the server is told if the request is given up.
    pub cancel_reason: OnceLock<String>,
    /// Cancelled when the server acknowledges a subscription.
    pub acknowledged: CancellationToken,
    progressed: Mutex<Option<Instant>>,
    withdrawn_unsent: AtomicBool,
}

impl Origin {
    pub(crate) fn new(key: u64) -> Self {
        Self {
            key,
            cancel_reason: OnceLock::new(),
            acknowledged: CancellationToken::new(),
            progressed: Mutex::new(None),
            withdrawn_unsent: AtomicBool::new(false),
        }
    }

    /// There is a sign that the server is working on it, which restarts its time-out.
    pub(crate) fn note_progress(&self) {
        *self.progressed.lock() = Some(Instant::now());
    }

    /// The request was given up before any of it had left.
    pub(crate) fn note_withdrawn_unsent(&self) {
        self.withdrawn_unsent.store(true, Relaxed);
    }

    pub(crate) fn was_withdrawn_unsent(&self) -> bool {
        self.withdrawn_unsent.load(Relaxed)
    }

    pub(crate) fn progressed(&self) -> Option<Instant> {
        *self.progressed.lock()
    }
}
