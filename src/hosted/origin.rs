//! All that an upstream learns of the client for whom it sends a request.

use std::sync::OnceLock;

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
}

impl Origin {
    pub(crate) fn new(key: u64) -> Self {
        Self {
            key,
            cancel_reason: OnceLock::new(),
            acknowledged: CancellationToken::new(),
            progressed: Mutex::new(None),
        }
    }

    /// There is a sign that the server is working on it, which restarts its time-out.
    pub(crate) fn note_progress(&self) {
        *self.progressed.lock() = Some(Instant::now());
    }

    pub(crate) fn progressed(&self) -> Option<Instant> {
        *self.progressed.lock()
    }
}
