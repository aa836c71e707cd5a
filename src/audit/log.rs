//! Takes records without ever waiting for the disk. A thread of its own writes them out.

use std::mem::take;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::time::timeout;

use super::record::{Call, Ending, Entry, Heading, Sent, line};
use super::retention::Retention;
use super::unlisted::Unlisted;
use super::writer::LogWriter;
use crate::scrub::Scrubbed;

/// How long records gather before they are written: the most that a kill can lose.
const MOMENT: Duration = Duration::from_millis(50);
/// From this many bytes they are written at once.
const BATCH: usize = 128 << 10;
/// From this many bytes the disk is not keeping up, and records are only counted.
const BACKLOG: usize = 8 << 20;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// One attempt's log. It is closed when the last clone is dropped, if not before.
#[derive(Clone)]
pub(crate) struct AuditLog(Arc<WriterThread>);

struct WriterThread {
    queue: Arc<LineQueue>,
    thread: Mutex<Option<JoinHandle<Option<String>>>>,
}

struct LineQueue {
    waiting: Mutex<Waiting>,
    changed: Condvar,
}

struct Waiting {
    entries: Vec<Entry>,
    /// The weight of `entries`.
    bytes: usize,
    dropped: u64,
    /// All the records so far that were dropped, or that the disk refused.
    lost: u64,
    closed: bool,
    ending: Ending,
    flushes: Vec<oneshot::Sender<()>>,
    unlisted: Unlisted,
}

impl AuditLog {
    /// `max_bytes` bounds the logs of all attempts together, unless the folder has a retention of
    /// its own. No fault stops the attempt: each goes to `warn`.
    pub(crate) fn open(
        state_dir: &Path,
        heading: Heading,
        max_bytes: u64,
        warn: impl Fn(String) + Send + Sync + 'static,
    ) -> Self {
        let retention = Retention::load(state_dir).ok().flatten();
        let max_bytes = retention
            .and_then(|retention| retention.bytes)
            .unwrap_or(max_bytes);
        let (queue, warn) = (Arc::new(LineQueue::new(max_bytes)), Arc::new(warn));
        let writer = LogWriter::new(state_dir, heading, max_bytes, warn.clone());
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
        Self(Arc::new(WriterThread {
            queue,
            thread: Mutex::new(thread.ok()),
        }))
    }

    pub(crate) fn start(&self, slug: &Scrubbed<String>, started: bool) {
        let line = line("start", json!({ "server": slug, "started": started }));
        self.0
            .queue
            .push(|unlisted| unlisted.start(slug, started, line).map(Entry::Line));
    }

    pub(crate) fn sent(&self, record: Scrubbed<Sent>) {
        self.0.queue.push(|unlisted| Some(unlisted.sent(record)));
    }

    pub(crate) fn call(&self, record: Scrubbed<Call>) {
        self.0.queue.push(|unlisted| unlisted.call(record));
    }

    /// Any event that the agent cannot cause at will. `fields` is an object.
    pub(crate) fn note(&self, event: &str, fields: &Scrubbed<Value>) {
        let line = line(event, fields);
        self.0.queue.push(|_| Some(Entry::Line(line)));
    }

    /// Returns once the records so far are in the file, where they outlast a kill. A disk that
    /// has stalled is waited for only so long.
    pub(crate) async fn flushed(&self) {
        let _ = timeout(FLUSH_TIMEOUT, self.0.queue.flush()).await;
    }

    /// Taken before a record is given. It then says whether that record is in the file.
    pub(crate) fn receipt(&self) -> impl Future<Output = bool> + use<> {
        let (queue, lost) = (self.0.queue.clone(), self.0.queue.waiting.lock().lost);
        async move {
            timeout(FLUSH_TIMEOUT, queue.flush()).await.is_ok() && queue.waiting.lock().lost == lost
        }
    }

    /// Returns once all is written, with the head of the hash chain. Later records are ignored.
    pub(crate) fn close(&self, reason: Ending) -> Option<String> {
        self.0.queue.waiting.lock().ending = reason;
        self.0.close()
    }
}

impl WriterThread {
    fn close(&self) -> Option<String> {
        self.queue.waiting.lock().closed = true;
        self.queue.changed.notify_one();
        self.thread.lock().take()?.join().ok()?
    }
}

impl Drop for WriterThread {
    fn drop(&mut self) {
        self.close();
    }
}

impl LineQueue {
    fn new(max_bytes: u64) -> Self {
        Self {
            waiting: Mutex::new(Waiting {
                entries: Vec::new(),
                bytes: 0,
                dropped: 0,
                lost: 0,
                closed: false,
                ending: Ending::default(),
                flushes: Vec::new(),
                unlisted: Unlisted::new(max_bytes),
            }),
            changed: Condvar::new(),
        }
    }

    fn push(&self, choose: impl FnOnce(&mut Unlisted) -> Option<Entry>) {
        let waiting = &mut *self.waiting.lock();
        let Some(entry) = choose(&mut waiting.unlisted) else {
            return;
        };
        let first = waiting.entries.is_empty();
        if waiting.closed || waiting.bytes >= BACKLOG {
            waiting.dropped += 1;
            waiting.lost += 1;
            return;
        }
        waiting.bytes += entry.weight();
        waiting.entries.push(entry);
        if first || waiting.is_due() {
            self.changed.notify_one();
        }
    }

    /// The sender is dropped once the lines so far are written.
    fn flush(&self) -> oneshot::Receiver<()> {
        let (sender, receiver) = oneshot::channel();
        let mut waiting = self.waiting.lock();
        if !waiting.closed {
            waiting.flushes.retain(|earlier| !earlier.is_closed());
            waiting.flushes.push(sender);
            self.changed.notify_one();
        }
        receiver
    }

    fn drain_into(&self, mut writer: LogWriter) -> Option<String> {
        writer.write(&[], 0);
        loop {
            let mut waiting = self.waiting.lock();
            self.changed
                .wait_while(&mut waiting, |w| w.entries.is_empty() && !w.is_due());
            self.changed
                .wait_while_for(&mut waiting, |w| !w.is_due(), MOMENT);
            let mut entries = take(&mut waiting.entries);
            waiting.bytes = 0;
            let flushes = take(&mut waiting.flushes);
            let (dropped, closed) = (take(&mut waiting.dropped), waiting.closed);
            if closed {
                entries.extend(waiting.unlisted.last_count().map(Entry::Line));
            }
            drop(waiting);

            let lines = String::from_iter(entries.into_iter().map(Entry::into_line));
            let lost = writer.write(lines.as_bytes(), dropped);
            self.waiting.lock().lost += lost;
            drop(flushes);
            if closed {
                let reason = self.waiting.lock().ending;
                return writer.end(reason);
            }
        }
    }
}

impl Waiting {
    fn is_due(&self) -> bool {
        self.closed || self.bytes >= BATCH || !self.flushes.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::folder::attempts;
    use crate::audit::reader::LogReader;
    use crate::scrub::Scrubber;

    #[tokio::test(start_paused = true)]
    async fn a_flush_gives_up_on_a_stalled_disk() {
        let (queue, thread) = (Arc::new(LineQueue::new(1 << 20)), Mutex::default());
        let (log, began) = (
            AuditLog(Arc::new(WriterThread { queue, thread })),
            tokio::time::Instant::now(),
        );
        log.flushed().await;
        assert!(began.elapsed() >= FLUSH_TIMEOUT);
    }

    #[tokio::test]
    async fn after_a_flush_the_records_are_in_the_file() {
        let dir = tempfile::tempdir().unwrap();
        let log = AuditLog::open(dir.path(), Heading::default(), 1 << 20, |_| {});
        log.note("note", &Scrubber::default().scrub(json!({})));
        let _ = log.0.queue.flush().await;
        let mut reader = LogReader::new(&attempts(dir.path()).unwrap()[0]);
        reader.next_line().unwrap();
        let line: Value = serde_json::from_slice(reader.next_line().unwrap().unwrap()).unwrap();
        assert_eq!(line["event"], "note");
    }

    #[test]
    fn a_stalled_disk_costs_bounded_memory_and_every_record_is_accounted_for() {
        let (queue, padding) = (LineQueue::new(256 << 20), "x".repeat(10_000));
        for _ in 0..1000 {
            queue.push(|_| Some(Entry::Line(line("note", json!({ "padding": padding })))));
        }
        assert!(queue.waiting.lock().bytes < BACKLOG + 11_000);

        let (dir, warnings) = (
            tempfile::tempdir().unwrap(),
            Arc::new(Mutex::new(Vec::new())),
        );
        let heard = warnings.clone();
        let warn = Arc::new(move |warning| heard.lock().push(warning));
        queue.waiting.lock().closed = true;
        queue.drain_into(LogWriter::new(
            dir.path(),
            Heading::default(),
            256 << 20,
            warn,
        ));

        let attempt = attempts(dir.path()).unwrap().remove(0);
        let (mut reader, mut records) = (LogReader::new(&attempt), 0);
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
