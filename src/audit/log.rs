//! Takes records without ever waiting for the disk. A thread of its own writes them out.

use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use serde_json::{Value, json};

use super::record::{Call, Fields, Stamper};
use super::writer::Writer;

/// How long records gather before they are written: the most that a kill can lose.
const MOMENT: Duration = Duration::from_millis(50);
/// From this many bytes they are written at once.
const BATCH: usize = 128 << 10;
/// From this many bytes the disk is not keeping up, and records are only counted.
const BACKLOG: usize = 8 << 20;

/// One attempt's log. It is closed when the last clone is dropped, if not before.
#[derive(Clone)]
pub(crate) struct AuditLog(Arc<Open>);

struct Open {
    queue: Arc<Queue>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
struct Queue {
    waiting: Mutex<Waiting>,
    changed: Condvar,
}

#[derive(Default)]
struct Waiting {
    lines: Vec<u8>,
    dropped: u64,
    closed: bool,
    stamper: Stamper,
}

impl AuditLog {
    /// `max_bytes` bounds the logs of all attempts together. No fault stops the attempt: each
    /// goes to `warn`.
    pub(crate) fn open(
        state_dir: &Path,
        max_bytes: u64,
        warn: impl Fn(String) + Send + Sync + 'static,
    ) -> Self {
        let (queue, warn) = (Arc::<Queue>::default(), Arc::new(warn));
        let writer = Writer::new(state_dir, max_bytes, warn.clone());
        let thread = thread::Builder::new().name("audit".into()).spawn({
            let queue = queue.clone();
            move || queue.drain_into(writer)
        });
        if let Err(error) = &thread {
            warn(format!(
                "this attempt has no audit log: cannot start a thread: {error}"
            ));
            queue.waiting.lock().closed = true;
        }
        Self(Arc::new(Open {
            queue,
            thread: Mutex::new(thread.ok()),
        }))
    }

    pub(crate) fn plan(&self, evidence: &Value) {
        self.0.queue.push("plan", &json!({ "evidence": evidence }));
    }

    pub(crate) fn start(&self, slug: &str, started: bool) {
        self.0
            .queue
            .push("start", &json!({ "server": slug, "started": started }));
    }

    pub(crate) fn call(&self, record: &Call) {
        self.0.queue.push("call", record);
    }

    /// Any other event. `fields` is an object, scrubbed already.
    pub(crate) fn note(&self, event: &str, fields: Value) {
        self.0.queue.push(event, &fields);
    }

    /// Returns once all is written. Later records are ignored.
    pub(crate) fn close(&self) {
        self.0.close();
    }
}

impl Open {
    fn close(&self) {
        self.queue.waiting.lock().closed = true;
        self.queue.changed.notify_one();
        if let Some(thread) = self.thread.lock().take() {
            let _ = thread.join();
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.close();
    }
}

impl Queue {
    fn push(&self, event: &str, fields: &impl Fields) {
        let Waiting {
            lines,
            dropped,
            closed,
            stamper,
        } = &mut *self.waiting.lock();
        let before = lines.len();
        if *closed || before >= BACKLOG {
            *dropped += 1;
            return;
        }
        stamper.line(lines, event, fields);
        if before == 0 || (before < BATCH && lines.len() >= BATCH) {
            self.changed.notify_one();
        }
    }

    fn drain_into(&self, mut writer: Writer) {
        writer.write(&[], 0);
        let mut batch = Vec::new();
        loop {
            let mut waiting = self.waiting.lock();
            self.changed
                .wait_while(&mut waiting, |w| w.lines.is_empty() && !w.closed);
            let gathering = |w: &mut Waiting| w.lines.len() < BATCH && !w.closed;
            self.changed.wait_while_for(&mut waiting, gathering, MOMENT);
            std::mem::swap(&mut batch, &mut waiting.lines);
            let (dropped, closed) = (std::mem::take(&mut waiting.dropped), waiting.closed);
            drop(waiting);

            writer.write(&batch, dropped);
            if closed {
                return writer.end();
            }
            batch.clear();
            batch.shrink_to(2 * BATCH);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_disk_costs_bounded_memory_and_every_record_is_accounted_for() {
        let (queue, padding) = (Queue::default(), "x".repeat(10_000));
        for _ in 0..1000 {
            queue.push("note", &json!({ "padding": padding }));
        }
        assert!(queue.waiting.lock().lines.len() < BACKLOG + 11_000);

        let (dir, warnings) = (
            tempfile::tempdir().unwrap(),
            Arc::new(Mutex::new(Vec::new())),
        );
        let heard = warnings.clone();
        let warn = Arc::new(move |warning| heard.lock().push(warning));
        queue.waiting.lock().closed = true;
        queue.drain_into(Writer::new(dir.path(), 256 << 20, warn));

        let attempt = crate::audit::attempts(dir.path()).unwrap().remove(0);
        let (mut reader, mut records) = (crate::audit::Reader::new(&attempt), 0);
        while let Some(line) = reader.next_line().unwrap() {
            let line: Value = serde_json::from_slice(line).unwrap();
            records += line["records"]
                .as_u64()
                .unwrap_or((line["event"] == "note").into());
        }
        assert_eq!(records, 1000);
        assert!(warnings.lock()[0].contains("the disk is too slow"));
    }
}
