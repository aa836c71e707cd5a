//! What every part behind one endpoint may use. It holds no bearer and no keeper.

use std::fmt::Display;
use std::sync::Arc;

use super::budget::Budget;
use super::owner::Owner;
use crate::authority::Authority;
use crate::config::Limits;
use crate::scrub::Scrubber;

/// Parsing or scrubbing more than this would hold up the calls of other servers.
const INLINE_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub(crate) struct Context {
    pub slug: Arc<str>,
    pub limits: Limits,
    pub budget: Budget,
    pub scrubber: Scrubber,
    pub authority: Arc<Authority>,
    pub owner: Arc<dyn Owner>,
}

impl Context {
    /// Tells the operator. `text` completes "The server …".
    pub(crate) fn notice(&self, text: impl Display) {
        self.owner.notice(&self.slug, &text.to_string());
    }
}

/// Does `work` on this many bytes, on another thread if they are many.
pub(crate) async fn offload<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if bytes <= INLINE_BYTES {
        return work();
    }
    match tokio::task::spawn_blocking(work).await {
        Ok(done) => done,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}
