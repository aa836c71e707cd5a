//! Stderr while an attempt runs. A thread does the writing, so a reader that stalls holds up nothing.

use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use terminal_size::terminal_size_of;
use tokio::time::{Instant, sleep};

use super::streams::{self, Style};
use crate::terminal::style;
use crate::text::harmless;

const BACKLOG: usize = 1 << 20;
const CLEAR_LINE: &str = "\r\x1b[K";

#[derive(Clone, Default)]
pub(crate) struct Notices {
    state: Arc<Mutex<State>>,
    writer_done: Arc<Condvar>,
}

#[derive(Default)]
struct State {
    unwritten: String,
    lost: usize,
    held: bool,
    writing: bool,
    progress_shown: bool,
}

impl Notices {
    /// For [`Options::log`](crate::attempt::Options::log).
    pub(crate) fn log(&self) -> impl Fn(&str) + Send + Sync + 'static {
        let notices = self.clone();
        move |text| notices.push(&streams::labelled(Style::Warn, "warning: ", text), false)
    }

    pub(crate) fn error(&self, text: &str) {
        self.push(&streams::labelled(Style::Bad, "error: ", text), false);
    }

    fn push(&self, text: &str, is_progress: bool) {
        let mut state = self.state.lock();
        if state.unwritten.len() > BACKLOG {
            state.lost += 1;
            return;
        }
        if std::mem::replace(&mut state.progress_shown, is_progress) {
            state.unwritten += CLEAR_LINE;
        }
        state.unwritten += text;
        self.wake(&mut state);
    }

    /// Starts a writer if there is work and none runs.
    fn wake(&self, state: &mut State) {
        if !state.writing && !state.held && !state.unwritten.is_empty() {
            let notices = self.clone();
            state.writing = thread::Builder::new()
                .spawn(move || notices.write())
                .is_ok();
        }
    }

    fn write(&self) {
        let mut state = self.state.lock();
        while !state.held && !state.unwritten.is_empty() {
            let mut text = std::mem::take(&mut state.unwritten);
            if let lost @ 1.. = std::mem::take(&mut state.lost) {
                text += &streams::labelled(
                    Style::Warn,
                    "warning: ",
                    &format!("{lost} more warnings were left out"),
                );
            }
            MutexGuard::unlocked(&mut state, || streams::to_stderr(&text));
        }
        state.writing = false;
        self.writer_done.notify_all();
    }

    /// Keeps notices back until the next [`flush`](Self::flush), while someone else owns the screen.
    pub(crate) fn hold(&self) {
        self.flush();
        self.state.lock().held = true;
    }

    pub(crate) fn is_held(&self) -> bool {
        self.state.lock().held
    }

    /// Shows one line over the screen that someone else owns.
    pub(crate) fn announce(&self, text: &str) {
        let width = terminal_size_of(io::stderr()).map_or(80, |(width, _)| width.0);
        let banner = style::banner(text, width);
        let _ = thread::Builder::new().spawn(move || streams::to_stderr(&banner));
    }

    /// Takes the progress line away and writes all that waits, unless stderr is stuck.
    pub(crate) fn flush(&self) {
        self.state.lock().held = false;
        self.push("", false);
        let mut state = self.state.lock();
        self.wake(&mut state);
        self.writer_done
            .wait_while_for(&mut state, |state| state.writing, Duration::from_secs(2));
    }

    /// Like [`Self::show_progress`], but a log or a pipe gets a line every few seconds.
    pub(crate) async fn show_progress_anywhere(
        &self,
        awaited: impl Fn() -> Vec<String>,
    ) -> Infallible {
        if can_redraw() {
            return self.show_progress(awaited).await;
        }
        let began = Instant::now();
        loop {
            sleep(Duration::from_secs(10)).await;
            if let Some(line) = progress(began, &awaited()) {
                self.push(&(line + "\n"), false);
            }
        }
    }

    /// On a terminal, keeps one line up to date with what a slow start is waiting for.
    pub(crate) async fn show_progress(&self, awaited: impl Fn() -> Vec<String>) -> Infallible {
        let began = Instant::now();
        if !can_redraw() {
            return std::future::pending().await;
        }
        loop {
            sleep(Duration::from_secs(1)).await;
            if let Some(line) = progress(began, &awaited()) {
                let width =
                    terminal_size_of(io::stderr()).map_or(80, |(width, _)| usize::from(width.0));
                self.push(
                    &line
                        .chars()
                        .take(width.saturating_sub(1))
                        .collect::<String>(),
                    true,
                );
            }
        }
    }
}

fn can_redraw() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

fn progress(began: Instant, awaited: &[String]) -> Option<String> {
    let (seconds, awaited) = (began.elapsed().as_secs(), awaited.join(", "));
    (!awaited.is_empty())
        .then(|| format!("mcp-valet: {seconds} s, waiting for {}", harmless(&awaited)))
}
