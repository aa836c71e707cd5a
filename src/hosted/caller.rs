//! One client request that is being served, and the stream on which it can be sent messages.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::link::Era;
use super::session::Session;
use crate::wire::{Field, Json, Message};

/// What may wait for one client that does not read. Past it, messages for that client are dropped.
const BACKLOG: usize = 4 << 20;

pub(super) struct Caller {
    pub request: Message,
    pub era: Era,
    pub session: Option<Arc<Session>>,
    pub outlet: Arc<Outlet>,
    /// The last sign that the server is working on it.
    pub progressed: Mutex<Option<Instant>>,
    /// Set once a `subscriptions/listen` has been acknowledged.
    pub acknowledged: AtomicBool,
    cancel_reason: Mutex<Option<Vec<u8>>>,
    cancelled: Latch,
    pub left: Latch,
}

impl Caller {
    pub(super) fn new(
        request: Message,
        era: Era,
        session: Option<Arc<Session>>,
        accepts_sse: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            request,
            era,
            session,
            outlet: Outlet::new(accepts_sse),
            progressed: Mutex::new(None),
            acknowledged: AtomicBool::new(false),
            cancel_reason: Mutex::new(None),
            cancelled: Latch::default(),
            left: Latch::default(),
        })
    }

    pub(super) fn progress_token(&self) -> Json<'_> {
        self.request.field(Field::Meta).get("progressToken")
    }

    pub(super) fn is_listening(&self) -> bool {
        self.era == Era::Modern && self.request.is("subscriptions/listen")
    }

    pub(super) fn is_in(&self, session: Option<&Arc<Session>>) -> bool {
        self.session.as_ref().map(Arc::as_ptr) == session.map(Arc::as_ptr)
    }

    pub(super) fn note_progress(&self) {
        *self.progressed.lock() = Some(Instant::now());
    }

    /// Sends on this call's stream, or else on its session's. Gives the one that took it.
    pub(super) fn deliver(&self, message: &Bytes) -> Option<Arc<Outlet>> {
        if self.outlet.push(message) {
            return Some(self.outlet.clone());
        }
        self.session.as_ref()?.deliver(message)
    }

    /// `reason` is a JSON string.
    pub(super) fn cancel(&self, reason: &[u8]) {
        self.cancel_reason
            .lock()
            .get_or_insert_with(|| reason.to_vec());
        self.cancelled.set();
    }

    pub(super) fn cancel_reason(&self) -> Option<Vec<u8>> {
        self.cancel_reason.lock().clone()
    }

    pub(super) async fn cancelled(&self) {
        self.cancelled.wait().await;
    }
}

/// An event that happens once.
#[derive(Default)]
pub(super) struct Latch {
    happened: AtomicBool,
    waiters: Notify,
}

impl Latch {
    pub(super) fn set(&self) {
        self.happened.store(true, Relaxed);
        self.waiters.notify_waiters();
    }

    pub(super) async fn wait(&self) {
        let notified = self.waiters.notified();
        if !self.happened.load(Relaxed) {
            notified.await;
        }
    }
}

/// The messages that wait to go out on one SSE stream.
pub(super) struct Outlet(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    open: bool,
    messages: VecDeque<Bytes>,
    bytes: usize,
    reader: Option<Waker>,
}

impl Outlet {
    pub(super) fn new(open: bool) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Queue {
            open,
            ..Queue::default()
        })))
    }

    pub(super) fn is_open(&self) -> bool {
        self.0.lock().open
    }

    pub(super) fn push(&self, message: &Bytes) -> bool {
        let mut queue = self.0.lock();
        if !queue.open || queue.bytes > BACKLOG {
            return false;
        }
        queue.bytes += message.len();
        queue.messages.push_back(message.clone());
        if let Some(reader) = queue.reader.take() {
            reader.wake();
        }
        true
    }

    pub(super) fn poll_next(&self, cx: &Context<'_>) -> Poll<Bytes> {
        let mut queue = self.0.lock();
        let Some(message) = queue.messages.pop_front() else {
            queue.reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        queue.bytes -= message.len();
        Poll::Ready(message)
    }

    /// Takes no more. What it holds can still be read.
    pub(super) fn close(&self) {
        self.0.lock().open = false;
    }
}
