//! A link to a child process: one task writes its stdin, one reads its stdout, one its stderr.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::budget::{Budget, Lease};
use super::caller::Latch;
use super::failure::{Cause, Failure};
use super::inbox::Inbox;
use super::link::{BoxFuture, Era, Link, Outgoing, Withdrawn};
use super::site::Host;
use crate::process::{self, Child, Spawn};
use crate::secret::Scrubber;
use crate::wire::lines::{Item, Lines};

/// How much of the end of stderr is shown.
const STDERR_SHOWN: usize = 2 << 10;
/// How long output may pause before a message with no line end is taken as whole.
const LINE_END_WAIT: Duration = Duration::from_millis(250);
/// Parsing more than this on the runtime's thread would hold up the calls of other servers.
const INLINE_BYTES: usize = 256 << 10;
/// How long a pipe gets to empty when the process ends.
const FLUSH_WAIT: Duration = Duration::from_millis(500);

struct Stdio {
    shared: Arc<Shared>,
    /// The end of stderr, once the process is gone.
    finished: watch::Receiver<Option<String>>,
}

struct Shared {
    inbox: Inbox,
    queue: Mutex<Queue>,
    queue_limit: usize,
    queued: Notify,
    /// The handshake is over, so the server may be logging what a client wrote.
    opened: AtomicBool,
    stop: Latch,
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<(Option<u64>, Bytes)>,
    bytes: usize,
    /// Part of the first message is written, so the rest must follow.
    begun: bool,
}

pub(super) async fn connect(
    host: &Host,
    spawn: &Spawn,
    inbox: Inbox,
) -> Result<Box<dyn Link>, String> {
    let mut child = process::spawn(&host.keeper, spawn)
        .await
        .map_err(|error| format!("could not be started: {error}"))?;
    let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
        return Err("could not be started: it has no pipes".into());
    };
    let shared = Arc::new(Shared {
        inbox,
        queue: Mutex::default(),
        queue_limit: host.limits.request_bytes.saturating_mul(4).max(1 << 20),
        queued: Notify::new(),
        opened: AtomicBool::new(false),
        stop: Latch::default(),
    });
    let reader = Reader {
        lines: Lines::new(host.limits.reply_bytes, host.limits.nesting),
        lease: host.budget.lease(),
        budget: host.budget.clone(),
        shared: shared.clone(),
        scrubber: host.scrubber.clone(),
        skipped: 0,
    };
    let (report, finished) = watch::channel(None);
    let tasks = Tasks {
        writer: tokio::spawn(write(stdin, shared.clone())),
        reader: tokio::spawn(read(stdout, reader)),
        stderr: tokio::spawn(tail(stderr, host.scrubber.clone())),
    };
    tokio::spawn(watch_over(child, tasks, shared.clone(), report));
    Ok(Box::new(Stdio { shared, finished }))
}

impl Link for Stdio {
    fn send(&self, message: Outgoing) {
        let mut queue = self.shared.queue.lock();
        if queue.bytes > self.shared.queue_limit {
            drop(queue);
            let what =
                "does not read its input, and four times limits.request_bytes already wait for it";
            if let Some(id) = message.id {
                self.shared
                    .inbox
                    .failed(id, Failure::before_running(Cause::Limit, what));
            }
            return;
        }
        queue.bytes += message.bytes.len();
        queue.messages.push_back((message.id, message.bytes));
        self.shared.queued.notify_one();
    }

    fn withdraw(&self, id: u64) -> Withdrawn {
        let mut queue = self.shared.queue.lock();
        let place = queue.messages.iter().position(|(own, _)| *own == Some(id));
        let Some(place) = place.filter(|place| *place > 0 || !queue.begun) else {
            return Withdrawn::Sent;
        };
        queue.bytes -= queue
            .messages
            .remove(place)
            .map_or(0, |(_, bytes)| bytes.len());
        Withdrawn::Unsent
    }

    fn opened(&self, _era: Era, _version: &str) {
        self.shared.opened.store(true, SeqCst);
    }

    fn close(&self) -> BoxFuture<'_, String> {
        self.shared.stop.set();
        let mut finished = self.finished.clone();
        Box::pin(async move {
            let stderr = finished.wait_for(Option::is_some).await;
            stderr
                .ok()
                .and_then(|stderr| stderr.clone())
                .unwrap_or_default()
        })
    }
}

impl Drop for Stdio {
    fn drop(&mut self) {
        self.shared.stop.set();
    }
}

struct Tasks {
    writer: tokio::task::JoinHandle<()>,
    reader: tokio::task::JoinHandle<()>,
    stderr: tokio::task::JoinHandle<String>,
}

/// Ends the process when it is told to or a pipe breaks, and says how it ended.
async fn watch_over(
    mut child: Child,
    tasks: Tasks,
    shared: Arc<Shared>,
    report: watch::Sender<Option<String>>,
) {
    tokio::select! {
        _ = child.wait() => shared.stop.set(),
        () = shared.stop.wait() => {}
    }
    finish(tasks.writer).await;
    let exit = child.stop().await;
    // Its last replies count.
    finish(tasks.reader).await;
    let what = format!("ended with {exit}");
    let unwritten = std::mem::take(&mut *shared.queue.lock()).messages;
    for (id, _) in unwritten.into_iter().filter(|(_, rest)| !rest.is_empty()) {
        if let Some(id) = id {
            shared
                .inbox
                .failed(id, Failure::before_running(Cause::Down, &what));
        }
    }
    shared.inbox.closed(&what);
    report.send_replace(Some(finish(tasks.stderr).await));
}

async fn finish<T: Default>(mut task: tokio::task::JoinHandle<T>) -> T {
    if let Ok(result) = timeout(FLUSH_WAIT, &mut task).await {
        return result.unwrap_or_default();
    }
    task.abort();
    task.await.unwrap_or_default()
}

async fn write(mut stdin: ChildStdin, shared: Arc<Shared>) {
    loop {
        if shared.queue.lock().messages.is_empty() {
            tokio::select! {
                biased;
                () = shared.queued.notified() => continue,
                () = shared.stop.wait() => return,
            }
        }
        // The queue is locked for each attempt and no longer, so what waits can be withdrawn.
        let written = std::future::poll_fn(|cx| {
            let mut queue = shared.queue.lock();
            let mut lines = [[IoSlice::new(b"\n"); 2]; 64];
            for (line, (_, bytes)) in lines.iter_mut().zip(&queue.messages) {
                line[0] = IoSlice::new(bytes);
            }
            let slices = lines[..queue.messages.len().min(64)].as_flattened();
            let polled = std::pin::pin!(stdin.write_vectored(slices)).poll(cx);
            polled.map_ok(|count| queue.advance(count))
        });
        if written.await.is_err() {
            return shared.stop.set();
        }
    }
}

impl Queue {
    /// Drops `count` written bytes, of which each message's line end is one.
    fn advance(&mut self, mut count: usize) {
        while let Some((_, first)) = self.messages.front_mut().filter(|_| count > 0) {
            let taken = count.min(first.len());
            first.advance(taken);
            self.bytes -= taken;
            self.begun = count == taken;
            if self.begun {
                return;
            }
            self.messages.pop_front();
            count -= taken + 1;
        }
    }
}

async fn read(mut stdout: ChildStdout, mut reader: Reader) {
    let shared = reader.shared.clone();
    let mut open = true;
    while open {
        let (lines, mut count) = (&mut reader.lines, None);
        if lines.may_lack_line_end() {
            count = timeout(LINE_END_WAIT, stdout.read_buf(lines.buffer()))
                .await
                .ok();
        }
        if count.is_none() && (shared.opened.load(SeqCst) || !lines.nudge()) {
            count = Some(stdout.read_buf(lines.buffer()).await);
        }
        if matches!(count, Some(Ok(0) | Err(_))) {
            open = false;
            lines.buffer().extend_from_slice(b"\n");
        }
        if lines.held() <= INLINE_BYTES {
            reader = reader.deliver();
            // A pipe that is never empty must not keep other servers' tasks from running.
            tokio::task::yield_now().await;
        } else if let Ok(back) = tokio::task::spawn_blocking(|| reader.deliver()).await {
            reader = back;
        } else {
            return shared.stop.set();
        }
    }
    if let skipped @ 2.. = reader.skipped {
        shared.inbox.notice(&format!(
            "wrote {skipped} lines to stdout that were not JSON-RPC and were skipped"
        ));
    }
    shared.stop.set();
}

/// What has been read from stdout. It moves to another thread while it is large.
struct Reader {
    lines: Lines,
    /// Counts the line that is still being read. The inbox counts a whole message.
    lease: Lease,
    budget: Budget,
    shared: Arc<Shared>,
    scrubber: Scrubber,
    skipped: u64,
}

impl Reader {
    /// Hands every whole line to the inbox, and keeps the rest if the budget has room for it.
    fn deliver(mut self) -> Self {
        let inbox = &self.shared.inbox;
        if self.shared.opened.load(SeqCst) {
            self.lines.end_handshake();
        }
        let before = self.lines.held();
        while let Some(item) = self.lines.next() {
            self.lease = self.budget.lease();
            match item {
                Item::Message(message) => inbox.message(message, None),
                Item::TooLong(id) => inbox.too_long(id),
                Item::Shed(id) => {
                    let what = format!("sent a reply that does not fit in {}", self.budget);
                    inbox.failed(id, Failure::after_sending(Cause::Limit, what));
                }
                Item::Unreadable(id, invalid) => inbox.unreadable(id, &invalid.to_string()),
                Item::Skipped(line) => {
                    self.skipped += 1;
                    if self.skipped == 1 {
                        let start = self.scrubber.excerpt(&line);
                        inbox.notice(&format!("wrote a line to stdout that is not JSON-RPC, which was skipped: {start}"));
                    }
                }
            }
        }
        if self.lines.held() < before {
            self.lease = self.budget.lease();
        }
        if !self.lease.grow_to(self.lines.held()) {
            self.lines.shed();
            self.lease = self.budget.lease();
        }
        self
    }
}

/// Drains stderr, and gives its scrubbed end.
async fn tail(mut stderr: ChildStderr, scrubber: Scrubber) -> String {
    let mut kept = Vec::new();
    let mut cut = false;
    loop {
        kept.reserve(kept.len().clamp(256, 64 << 10));
        if !matches!(stderr.read_buf(&mut kept).await, Ok(1..)) {
            break;
        }
        // A secret that ends in the part shown must be there whole, to be found.
        let needed = STDERR_SHOWN + scrubber.longest();
        if kept.len() > 2 * needed {
            kept.drain(..kept.len() - needed);
            cut = true;
        }
    }
    let text = if cut {
        scrubber.tail(&kept)
    } else {
        scrubber.text(&kept)
    };
    text[text.ceil_char_boundary(text.len().saturating_sub(STDERR_SHOWN))..].into()
}

pub(super) fn hint(spawn: &Spawn, stderr: &str) -> Option<&'static str> {
    const NETWORK: [&str; 11] = [
        "enotfound",
        "eai_again",
        "econnrefused",
        "econnreset",
        "etimedout",
        "enetunreach",
        "cert",
        "proxy",
        "network",
        "dns error",
        "name resolution",
    ];
    let stderr = stderr.to_lowercase();
    let program = std::path::Path::new(&spawn.program)
        .file_name()
        .unwrap_or_default();
    let downloads = ["npx", "uvx", "pipx", "bunx", "pnpx"]
        .iter()
        .any(|name| program == *name);
    (downloads || NETWORK.iter().any(|sign| stderr.contains(sign))).then_some(
        "a server inherits only PATH, HOME, LANG and TZ. If it needs a proxy or a private CA, \
         add pass_env = [\"HTTPS_PROXY\", \"NO_PROXY\", \"NODE_EXTRA_CA_CERTS\", \"SSL_CERT_FILE\"].",
    )
}
