//! The messages that wait to go out on one stream, and the reply that ends it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::hosted::reply::{Outbound, Reply};

/// What may wait for one client that does not read. Past it, messages for that client are dropped.
const BACKLOG: usize = 4 << 20;

pub(crate) enum Next {
    Message(Outbound),
    End(Reply),
}

pub(super) struct Outlet(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    open: bool,
    items: VecDeque<Next>,
    bytes: usize,
    reader: Option<Waker>,
}

impl Queue {
    fn add(&mut self, item: Next) {
        self.items.push_back(item);
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}

impl Outlet {
    /// One that is not `open` takes only its reply.
    pub(super) fn new(open: bool) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Queue {
            open,
            ..Queue::default()
        })))
    }

    pub(super) fn is_open(&self) -> bool {
        self.0.lock().open
    }

    pub(super) fn push(&self, message: &Outbound) -> bool {
        let mut queue = self.0.lock();
        let fits = queue.open && queue.bytes <= BACKLOG;
        if fits {
            queue.bytes += message.len();
            queue.add(Next::Message(message.clone()));
        }
        fits
    }

    pub(super) fn end(&self, reply: Reply) {
        let mut queue = self.0.lock();
        queue.open = false;
        queue.add(Next::End(reply));
    }

    pub(super) fn poll_next(&self, cx: &Context<'_>) -> Poll<Next> {
        let mut queue = self.0.lock();
        let Some(item) = queue.items.pop_front() else {
            queue.reader = Some(cx.waker().clone());
            return Poll::Pending;
        };
        if let Next::Message(message) = &item {
            queue.bytes -= message.len();
        }
        Poll::Ready(item)
    }

    /// Nobody reads it any more.
    pub(super) fn abandon(&self) {
        *self.0.lock() = Queue::default();
    }
}
