//! A link to a child process: one task writes its stdin, one reads its stdout, one its stderr.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use bytes::Buf;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::sync::{Notify, SetOnce};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::link::{Connector, Inbox, Link, Outgoing, Transport, Withdrawn};
use super::packages::{FetchError, Packages};
use super::stderr;
use crate::catalog::launcher::name_of;
use crate::catalog::variables::KINDS;
use crate::hosted::budget::Lease;
use crate::hosted::context::{Context, offload};
use crate::hosted::failure::{Cause, Class, Fate};
use crate::hosted::owner::BoxFuture;
use crate::process::{self, Child, Exit, Keeper, Spawn};
use crate::text::escape_line_ends;
use crate::wire::Era;
use crate::wire::lines::{Item, Lines};

/// How long output may pause before a message with no line end is taken as whole.
const LINE_END_WAIT: Duration = Duration::from_millis(250);
/// How long a pipe gets to empty when the process ends.
const FLUSH_WAIT: Duration = Duration::from_millis(500);

/// Its words complete the sentence "The server …".
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("could not be started: {0}")]
    Spawn(process::SpawnError),
    #[error(transparent)]
    Fetch(FetchError),
    #[error("could not be started: it has no pipes")]
    NoPipes,
    #[error("ended with {0}")]
    Exited(Exit),
    #[error("does not read its input, and four times limits.request_bytes already wait for it")]
    QueueFull,
}

impl From<Error> for Cause {
    fn from(error: Error) -> Self {
        let class = match error {
            Error::QueueFull => Class::Limit,
            _ => Class::Down,
        };
        Self::Transport(class, Arc::new(error))
    }
}

pub(super) struct Program {
    pub spawn: Spawn,
    pub packages: Option<Box<Packages>>,
    pub keeper: Keeper,
}

struct Stdio(Arc<Shared>);

struct Shared {
    context: Context,
    inbox: Arc<dyn Inbox>,
    queue: Mutex<Queue>,
    queued: Notify,
    /// The handshake is over, so the server may be logging what a client wrote.
    opened: AtomicBool,
    stop: CancellationToken,
    /// The end of stderr, once the process is gone.
    finished: SetOnce<String>,
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<Outgoing>,
    bytes: usize,
    /// Part of the first message is written, so the rest must follow.
    begun: bool,
}

impl Connector for Program {
    fn connect<'a>(
        &'a self,
        context: &'a Context,
        inbox: Arc<dyn Inbox>,
    ) -> BoxFuture<'a, Result<Box<dyn Link>, Cause>> {
        Box::pin(async move {
            let mut supplied = None;
            if let Some(packages) = &self.packages {
                let spawn = packages.supply(&self.spawn, &self.keeper, context).await;
                supplied = Some(spawn.map_err(Error::Fetch)?);
            }
            let child = process::spawn(&self.keeper, supplied.as_ref().unwrap_or(&self.spawn))
                .await
                .map_err(Error::Spawn)?;
            Ok(Box::new(attach(child, context, inbox)?) as _)
        })
    }

    fn transport(&self) -> Transport {
        Transport::Stdio
    }

    fn hint(&self, stderr: &str) -> Option<String> {
        if self.packages.iter().any(|it| it.drop_if_missed(stderr)) {
            let hint = "its package no longer fits its launcher's settings. Start mcp-valet again \
                        to have it fetched anew.";
            return Some(hint.into());
        }
        // A launcher that cannot reach its registry tries again and again, and says nothing.
        let is_silent_launcher = stderr.trim().is_empty()
            && matches!(
                name_of(&self.spawn.program.to_string_lossy()),
                "npx" | "uvx"
            );
        let lacks = |name: &&str| self.spawn.env.iter().all(|(own, _)| own != name);
        let suspects = KINDS
            .iter()
            .filter(|it| is_silent_launcher || it.explains(stderr));
        let mut suspects = suspects.map(|it| (it, Vec::from_iter(it.present().filter(lacks))));
        match suspects.clone().find(|(_, names)| !names.is_empty()) {
            Some((kind, names)) => Some(format!(
                "your environment sets {}, and the server does not inherit that. Under \
                 [defaults], add pass_env = {names:?}.",
                kind.purpose
            )),
            None => suspects.next().filter(|_| !is_silent_launcher).map(|(kind, _)| {
                format!(
                    "a server inherits only PATH, HOME, LANG, TZ and the variables in `pass_env`. \
                     If it needs {}, set that in your environment and list its variables there.",
                    kind.purpose
                )
            }),
        }
    }
}

fn attach(mut child: Child, context: &Context, inbox: Arc<dyn Inbox>) -> Result<Stdio, Error> {
    let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
        return Err(Error::NoPipes);
    };
    let shared = Arc::new(Shared {
        context: context.clone(),
        inbox,
        queue: Mutex::default(),
        queued: Notify::new(),
        opened: AtomicBool::new(false),
        stop: CancellationToken::new(),
        finished: SetOnce::new(),
    });
    let reader = Reader {
        lines: Lines::new(context.limits.reply_bytes, context.limits.nesting),
        lease: context.budget.lease(),
        shared: shared.clone(),
        skipped: 0,
    };
    let tasks = Tasks {
        writer: tokio::spawn(write(stdin, shared.clone())),
        reader: tokio::spawn(read(stdout, reader)),
        stderr: tokio::spawn(stderr::drain(stderr, context.clone())),
    };
    tokio::spawn(watch_over(child, tasks, shared.clone()));
    Ok(Stdio(shared))
}

impl Link for Stdio {
    fn send(&self, mut message: Outgoing) -> Result<(), Cause> {
        message.bytes = escape_line_ends(message.bytes);
        let limit = self.0.context.limits.request_bytes.saturating_mul(4);
        let mut queue = self.0.queue.lock();
        if queue.bytes > limit.max(1 << 20) {
            return Err(Error::QueueFull.into());
        }
        queue.bytes += message.bytes.len();
        queue.messages.push_back(message);
        self.0.queued.notify_one();
        Ok(())
    }

    fn withdraw(&self, id: u64) -> Withdrawn {
        if self.recall(id) {
            Withdrawn::Unsent
        } else {
            Withdrawn::Sent
        }
    }

    fn recall(&self, id: u64) -> bool {
        self.0.queue.lock().remove(|message| message.id == Some(id))
    }

    fn purge(&self) {
        let is_void = |message: &Outgoing| {
            message
                .void
                .as_ref()
                .is_some_and(|void| void.is_cancelled())
        };
        self.0.queue.lock().remove(is_void);
    }

    fn opened(&self, _era: Era, _version: &str) {
        self.0.opened.store(true, SeqCst);
    }

    fn close(&self) -> BoxFuture<'_, String> {
        self.0.stop.cancel();
        Box::pin(async { self.0.finished.wait().await.clone() })
    }
}

impl Drop for Stdio {
    fn drop(&mut self) {
        self.0.stop.cancel();
    }
}

struct Tasks {
    writer: tokio::task::JoinHandle<()>,
    reader: tokio::task::JoinHandle<()>,
    stderr: tokio::task::JoinHandle<String>,
}

/// Ends the process when it is told to or a pipe breaks, and says how it ended.
async fn watch_over(mut child: Child, tasks: Tasks, shared: Arc<Shared>) {
    tokio::select! {
        _ = child.wait() => shared.stop.cancel(),
        () = shared.stop.cancelled() => {}
    }
    finish(tasks.writer).await;
    let exit = child.stop().await;
    if let Some(why) = &child.failure {
        shared.context.notice(format!("was ended: {why}"));
    }
    if let Some(name) = &child.left {
        shared.context.notice(format!(
            "saved {name:?} in its private folder, which is gone now; set its `cwd` to keep such files"
        ));
    }
    // Its last replies count.
    finish(tasks.reader).await;
    let cause = Cause::from(Error::Exited(exit));
    let unwritten = std::mem::take(&mut *shared.queue.lock()).messages;
    let unwritten = unwritten.iter().filter(|message| !message.bytes.is_empty());
    for id in unwritten.filter_map(|message| message.id) {
        shared.inbox.failed(id, cause.clone().with(Fate::NotRun));
    }
    shared.inbox.closed(cause);
    let _ = shared.finished.set(finish(tasks.stderr).await);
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
                () = shared.stop.cancelled() => return,
            }
        }
        // The queue is locked for each attempt and no longer, so what waits can be withdrawn.
        let written = std::future::poll_fn(|cx| {
            let mut queue = shared.queue.lock();
            let mut lines = [[IoSlice::new(b"\n"); 2]; 64];
            for (line, message) in lines.iter_mut().zip(&queue.messages) {
                line[0] = IoSlice::new(&message.bytes);
            }
            let slices = lines[..queue.messages.len().min(64)].as_flattened();
            let polled = std::pin::pin!(stdin.write_vectored(slices)).poll(cx);
            polled.map_ok(|count| queue.advance(count))
        });
        if written.await.is_err() {
            return shared.stop.cancel();
        }
    }
}

impl Queue {
    /// Removes the unwanted messages of which nothing is written. `false` if there is none.
    fn remove(&mut self, unwanted: impl Fn(&Outgoing) -> bool) -> bool {
        let (count, mut begun) = (self.messages.len(), self.begun);
        self.messages.retain(|message| {
            let keep = std::mem::take(&mut begun) || !unwanted(message);
            self.bytes -= if keep { 0 } else { message.bytes.len() };
            keep
        });
        self.messages.len() < count
    }

    /// Drops `count` written bytes, of which each message's line end is one.
    fn advance(&mut self, mut count: usize) {
        while let Some(Outgoing { bytes: first, .. }) =
            self.messages.front_mut().filter(|_| count > 0)
        {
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
        reader = offload(lines.held(), || reader.deliver()).await;
        // A pipe that is never empty must not keep other servers' tasks from running.
        tokio::task::yield_now().await;
    }
    if let skipped @ 2.. = reader.skipped {
        shared.context.notice(format!(
            "wrote {skipped} lines to stdout that were not JSON-RPC and were skipped"
        ));
    }
    shared.stop.cancel();
}

/// What has been read from stdout. It moves to another thread while it is large.
struct Reader {
    lines: Lines,
    /// Counts the line that is still being read. The inbox counts a whole message.
    lease: Lease,
    shared: Arc<Shared>,
    skipped: u64,
}

impl Reader {
    /// Hands every whole line to the inbox, and keeps the rest if the budget has room for it.
    fn deliver(mut self) -> Self {
        let Shared { context, inbox, .. } = &*self.shared;
        let fail = |id, cause: Cause| inbox.failed(id, cause.with(Fate::MayHaveRun));
        if self.shared.opened.load(SeqCst) {
            self.lines.end_handshake();
        }
        let before = self.lines.held();
        while let Some(item) = self.lines.next() {
            self.lease = context.budget.lease();
            match item {
                Item::Message(message) => inbox.message(message, None),
                Item::TooLong(id) => fail(id, Cause::LongReply(context.limits.reply_bytes)),
                Item::Shed(id) => fail(id, Cause::ReplyOverBudget(context.budget.clone())),
                Item::Unreadable(id, invalid) => fail(id, Cause::Unreadable(invalid)),
                Item::Skipped(line) => {
                    self.skipped += 1;
                    if self.skipped == 1 {
                        let start = context.scrubber.excerpt(&line);
                        context.notice(format!("wrote a line to stdout that is not JSON-RPC, which was skipped: {start}"));
                    }
                }
            }
        }
        if self.lines.held() < before {
            self.lease = context.budget.lease();
        }
        if !self.lease.grow_to(self.lines.held()) {
            self.lines.shed();
            self.lease = context.budget.lease();
        }
        self
    }
}
