//! `serve`: an attempt for a runner, with events on stdout and operations on stdin.

mod ops;

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, SecondsFormat, Utc};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::attempt::{Attempt, Error, Event, Mode, Options, Timed};
use crate::audit::Ending;
use crate::cli::Failure;
use crate::cli::args::{ConfigArg, StateArg};
use crate::cli::output::notices::Notices;
use crate::cli::runtime::{Signals, block_on};
use crate::config::Config;
use crate::process::Keeper;
use crate::scrub::Scrubbed;
use crate::text::json_line;

/// How long `call` events gather before they are written together.
const GATHER: Duration = Duration::from_millis(15);
const BATCH_LINES: usize = 1024;
/// How long the end waits for a start or an operation to finish, and for a runner to read.
const GRACE: Duration = Duration::from_secs(2);

const EXAMPLES: &str = "\
Examples:
  mcp-valet serve -c attempt.json
  mcp-valet serve -c -          The first line of stdin is the attempt, as JSON
  mcp-valet serve --no-stdin    As a sidecar, until SIGTERM

Each line of stdout is a JSON event. The end of stdin, or SIGTERM, ends the attempt.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    config: ConfigArg,
    #[command(flatten)]
    state: StateArg,
    /// Take no operations, run until a signal, and keep the bearer out of stdout.
    /// The attempt file must set `bearer`
    #[arg(long)]
    no_stdin: bool,
}

pub(in crate::cli) fn run(args: Args) -> Result<(), Failure> {
    let loaded = (|| {
        let config = args.config.load()?;
        if args.no_stdin && config.bearer.is_none() {
            return Err(Failure::usage(
                "with --no-stdin the bearer is not printed, so the agent could not learn it: set `bearer = { file = \"…\" }` in the attempt file",
            ));
        }
        let state_dir = args.state.dir()?;
        // A runner's `serve` has a pipe for stdout, even if a terminal is near.
        if std::io::IsTerminal::is_terminal(&std::io::stdout()) {
            crate::cli::changes::ask(&config, &state_dir)?;
        } else {
            crate::cli::changes::refuse_if_weaker(&config, &state_dir)?;
        }
        Ok((config, state_dir))
    })();
    let (config, state_dir) = loaded.inspect_err(|failure| {
        let error = Error::new("invalid_attempt", failure).fatal();
        let _ = print(
            None,
            &[(Line::Event(Box::new(Event::Error(error))), Utc::now())],
        );
    })?;
    let notices = Notices::default();
    let mut options = Options::with_keeper(Keeper::current(), state_dir).log(notices.log());
    if args.no_stdin {
        options.mode = Mode::Sidecar;
    }
    let result = block_on(serve(config, options, &notices));
    notices.flush();
    result
}

async fn serve(config: Config, options: Options, notices: &Notices) -> Result<(), Failure> {
    let mut signals = Signals::catch()?;
    let (with_runner, longest_line) = (
        matches!(options.mode, Mode::Runner),
        config.limits.attempt_file_bytes,
    );
    let attempt = Arc::new(Attempt::start(config, options));
    let (replies, replied) = mpsc::unbounded_channel();
    let progress = watch::Sender::new(Progress::Starting);

    let runner_leaves = async {
        if !with_runner {
            return std::future::pending().await;
        }
        let last_replies = ops::follow_stdin(&attempt, longest_line, replies).await;
        // A script that closes stdin at once still learns how a quick start went.
        let settled = async {
            let _ = last_replies.await;
            let _ = progress
                .subscribe()
                .wait_for(|now| *now >= Progress::Announced)
                .await;
        };
        let _ = timeout(GRACE, settled).await;
    };
    let control = async {
        let reason = tokio::select! {
            () = runner_leaves => Ending::StdinClosed,
            _ = signals.next() => Ending::Signal,
            () = attempt.ended() => Ending::Failed,
            never = notices.show_progress(|| attempt.awaited()) => match never {},
        };
        progress.send_replace(Progress::Ending);
        attempt.stop_because(reason).await;
        progress.send_replace(Progress::Ended);
    };
    let mut writer = Writer {
        batch: Vec::new(),
        with_runner,
        progress: &progress,
        ready: false,
        open: true,
        failure: None,
    };
    tokio::join!(control, writer.pass_on(&attempt, replied));
    writer.failure.map_or(Ok(()), |failure| {
        notices.error(&failure.message);
        Err(Failure::silent(failure.status))
    })
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Progress {
    Starting,
    /// `ready` is written.
    Announced,
    Ending,
    Ended,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Line {
    Event(Box<Event>),
    Reply(Scrubbed<Value>),
    ReadyWithoutBearer(Value),
}

struct Writer<'a> {
    batch: Vec<(Line, DateTime<Utc>)>,
    with_runner: bool,
    progress: &'a watch::Sender<Progress>,
    ready: bool,
    /// False once stdout is closed, or stuck after the end.
    open: bool,
    failure: Option<Failure>,
}

impl Writer<'_> {
    async fn pass_on(
        &mut self,
        attempt: &Attempt,
        mut replies: mpsc::UnboundedReceiver<Scrubbed<Value>>,
    ) {
        let mut backlog = false;
        loop {
            tokio::select! {
                biased;
                event = attempt.next_timed() => {
                    let Some(event) = event else { break };
                    let gather = matches!(event.0, Event::Call(_)) && !backlog;
                    self.add(event);
                    if gather {
                        sleep(GATHER).await;
                    }
                }
                Some(reply) = replies.recv() => self.batch.push((Line::Reply(reply), Utc::now())),
            }
            while self.batch.len() < BATCH_LINES
                && let Some(event) = attempt.try_next_timed()
            {
                self.add(event);
            }
            while self.failure.is_none()
                && let Ok(reply) = replies.try_recv()
            {
                self.batch.push((Line::Reply(reply), Utc::now()));
            }
            backlog = self.batch.len() >= BATCH_LINES;
            // A runner that has ended the attempt need not read to the end.
            if let Err(error) = self.write(attempt.id()).await
                && *self.progress.borrow() < Progress::Ending
            {
                let why = format!("cannot write events to stdout, so the attempt ends: {error}");
                self.failure.get_or_insert(Failure::failed(why));
                return attempt.stop_because(Ending::StdoutClosed).await;
            }
        }
    }

    fn add(&mut self, (event, at): Timed) {
        match &event {
            Event::Ready(_) => self.ready = true,
            Event::Error(error) if error.fatal => {
                let status = if error.code == "invalid_attempt" {
                    2
                } else {
                    1
                };
                self.failure = Some(Failure::failed(error).with_status(status));
            }
            _ => {}
        }
        let line = match event {
            Event::Ready(_) if !self.with_runner => {
                Line::ReadyWithoutBearer(without_bearer(json!(event)))
            }
            event => Line::Event(Box::new(event)),
        };
        self.batch.push((line, at));
    }

    async fn write(&mut self, attempt: &str) -> io::Result<()> {
        let (attempt, batch) = (attempt.to_owned(), std::mem::take(&mut self.batch));
        if !std::mem::take(&mut self.open) {
            return Ok(());
        }
        let mut progress = self.progress.subscribe();
        let given_up = async {
            let _ = progress.wait_for(|now| *now == Progress::Ended).await;
            sleep(GRACE).await;
        };
        tokio::select! {
            written = spawn_blocking(move || print(Some(&attempt), &batch)) => written??,
            () = given_up => return Ok(()),
        }
        self.open = true;
        if self.ready && *self.progress.borrow() == Progress::Starting {
            self.progress.send_replace(Progress::Announced);
        }
        Ok(())
    }
}

/// A sidecar's stdout goes into logs that many can read.
fn without_bearer(mut ready: Value) -> Value {
    if let Some(fields) = ready.as_object_mut() {
        fields.shift_remove("bearer");
        fields.shift_remove("clients");
    }
    ready
}

/// Runs off the thread that serves calls. A file that cannot be read makes no `attempt`.
fn print(attempt: Option<&str>, lines: &[(Line, DateTime<Utc>)]) -> io::Result<()> {
    #[derive(Serialize)]
    struct Stamped<'a> {
        #[serde(flatten)]
        line: &'a Line,
        attempt: Option<&'a str>,
        at: String,
    }
    let stamp = |(line, at): &(Line, DateTime<Utc>)| {
        let at = at.to_rfc3339_opts(SecondsFormat::Millis, true);
        json_line(&Stamped { line, attempt, at })
    };
    let text: serde_json::Result<String> = lines.iter().map(stamp).collect();
    let mut stdout = io::stdout().lock();
    stdout.write_all(text?.as_bytes())?;
    stdout.flush()
}
