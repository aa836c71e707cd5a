//! The queue of events. Putting one in never waits, so a runner that stops reading stalls no call.

use std::collections::VecDeque;
use std::pin::pin;

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::attempt::{Confirm, Event};
use crate::audit::Call;
use crate::scrub::Scrubbed;

/// Past this backlog, `call` events are dropped and counted.
const CALL_BACKLOG: usize = 8 << 20;
/// Past this backlog the runner is plainly not reading, and no more questions are put to it.
const QUESTION_BACKLOG: usize = 64 << 20;

/// An event, and when it happened.
pub(crate) type Timed = (Event, DateTime<Utc>);

#[derive(Default)]
pub(in crate::attempt) struct Outbox {
    queue: Mutex<Queue>,
    changed: Notify,
}

#[derive(Default)]
struct Queue {
    events: VecDeque<Timed>,
    bytes: usize,
    dropped: u64,
    closed: bool,
}

impl Outbox {
    pub(in crate::attempt) fn push(&self, event: Scrubbed<Event>) {
        self.add(event.into_inner());
    }

    pub(in crate::attempt) fn push_call(&self, call: Scrubbed<Call>) {
        self.add(Event::Call(call.into_inner()));
    }

    pub(in crate::attempt) fn push_question(&self, question: Scrubbed<Confirm>) {
        self.add(Event::Confirm(question.into_inner()));
    }

    fn add(&self, event: Event) {
        let mut queue = self.queue.lock();
        if queue.closed {
            return;
        }
        if queue.bytes > CALL_BACKLOG && matches!(event, Event::Call(_)) {
            queue.dropped += 1;
            return;
        }
        queue.bytes += weight(&event);
        queue.events.push_back((event, Utc::now()));
        if queue.events.len() == 1 {
            self.changed.notify_waiters();
        }
    }

    pub(in crate::attempt) fn is_jammed(&self) -> bool {
        self.queue.lock().bytes > QUESTION_BACKLOG
    }

    pub(in crate::attempt) fn close(&self) {
        self.queue.lock().closed = true;
        self.changed.notify_waiters();
    }

    pub(in crate::attempt) fn try_next(&self) -> Option<Timed> {
        self.queue.lock().pop()
    }

    /// `None` once it is closed and empty.
    pub(in crate::attempt) async fn next(&self) -> Option<Timed> {
        loop {
            let changed = pin!(self.changed.notified());
            {
                let mut queue = self.queue.lock();
                let event = queue.pop();
                if event.is_some() || queue.closed {
                    return event;
                }
            }
            changed.await;
        }
    }
}

impl Queue {
    fn pop(&mut self) -> Option<Timed> {
        if self.dropped > 0 {
            let calls = std::mem::take(&mut self.dropped);
            return Some((Event::Dropped { calls }, Utc::now()));
        }
        let event = self.events.pop_front()?;
        self.bytes -= weight(&event.0);
        Some(event)
    }
}

/// Roughly the memory of the events whose size the agent chooses.
fn weight(event: &Event) -> usize {
    size_of::<Event>()
        + match event {
            Event::Call(call) => call.method.len() + call.tool.len() + call.rule.len(),
            Event::Confirm(confirm) => {
                confirm
                    .arguments
                    .as_ref()
                    .map_or(0, |arguments| arguments.get().len())
                    + confirm.tool.as_ref().map_or(0, String::len)
            }
            _ => 0,
        }
}
