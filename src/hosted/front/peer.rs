//! Each connection's state, and the bounds on those that have not shown the bearer.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use nix::sys::resource::{Resource, getrlimit};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

/// The connections of all servers that have not shown the bearer.
///
/// A full queue evicts its oldest, so a flood cannot lock the agent out. Together the queues leave
/// descriptors for the agent's other connections, the servers and the logs.
pub(super) struct Unauthenticated {
    next_id: AtomicU64,
    /// Nothing has arrived yet. These cost little, and the agent may have many: Node's `fetch`
    /// opens all its connections before it writes to any.
    silent: Queue,
    /// Each may hold a buffer of headers (slowloris). The agent's leave at their first read.
    sending: Queue,
}

struct Queue {
    capacity: u64,
    entries: Mutex<BTreeMap<u64, CancellationToken>>,
}

impl Queue {
    fn new(capacity: u64) -> Self {
        let entries = Mutex::default();
        Self { capacity, entries }
    }

    fn push(&self, peer: &Peer) {
        let mut entries = self.entries.lock();
        if entries.len() as u64 >= self.capacity
            && let Some((_, oldest)) = entries.pop_first()
        {
            oldest.cancel();
        }
        entries.insert(peer.id, peer.evicted.clone());
    }

    fn evict_oldest(&self) -> bool {
        let oldest = self.entries.lock().pop_first();
        oldest.map(|(_, evicted)| evicted.cancel()).is_some()
    }
}

impl Default for Unauthenticated {
    fn default() -> Self {
        let descriptors = getrlimit(Resource::RLIMIT_NOFILE).map_or(1024, |(soft, _)| soft);
        Self {
            next_id: AtomicU64::new(0),
            silent: Queue::new((descriptors / 2).min(8192)),
            sending: Queue::new((descriptors / 8).min(128)),
        }
    }
}

impl Unauthenticated {
    /// Frees a descriptor. `false` if every connection has shown the bearer.
    pub(super) fn evict_one(&self) -> bool {
        self.sending.evict_oldest() || self.silent.evict_oldest()
    }

    fn remove(&self, peer: &Peer) {
        self.silent.entries.lock().remove(&peer.id);
        self.sending.entries.lock().remove(&peer.id);
    }
}

/// The client's end of one connection.
pub(super) struct Peer {
    id: u64,
    unauthenticated: Arc<Unauthenticated>,
    evicted: CancellationToken,
    /// The endpoint's `limits.connections`.
    slots: Arc<Semaphore>,
    slot: OnceLock<OwnedSemaphorePermit>,
}

impl Peer {
    pub(super) fn new(unauthenticated: &Arc<Unauthenticated>, slots: &Arc<Semaphore>) -> Self {
        let peer = Self {
            id: unauthenticated.next_id.fetch_add(1, Relaxed),
            unauthenticated: unauthenticated.clone(),
            evicted: CancellationToken::new(),
            slots: slots.clone(),
            slot: OnceLock::new(),
        };
        unauthenticated.silent.push(&peer);
        peer
    }

    /// The peer's first bytes have arrived.
    pub(super) fn mark_sending(&self) {
        self.unauthenticated.remove(self);
        self.unauthenticated.sending.push(self);
    }

    /// The peer has shown the bearer. `false` if `limits.connections` others already have.
    pub(super) fn try_admit(&self) -> bool {
        if !self.is_admitted()
            && let Ok(slot) = self.slots.clone().try_acquire_owned()
        {
            let _ = self.slot.set(slot);
            self.unauthenticated.remove(self);
        }
        self.is_admitted()
    }

    pub(super) fn is_admitted(&self) -> bool {
        self.slot.get().is_some()
    }

    pub(super) async fn evicted(&self) {
        self.evicted.cancelled().await;
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.unauthenticated.remove(self);
    }
}
