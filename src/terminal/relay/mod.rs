//! `ask_on_terminal`: the agent has a pty of its own, and we stand between it and the terminal.
//!
//! ```text
//! terminal ── keys ──▶ Relay ──▶ pty ── agent
//!          ◀─ mirror ─   │   ◀──
//!                      prompt
//! ```
//!
//! Bytes pass both ways unchanged. While a `prompt` is shown, the agent's output is held back and
//! the keys are ours. `mirror` knows how to take the screen and give it back.

mod device;
mod keys;
mod mirror;
mod prompt;
mod sequence;

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use bytes::BytesMut;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{Instant, sleep, sleep_until};

use super::question::Question;
use super::style::banner;
use crate::attempt::{Answer, Confirm};
use device::Device;
pub(crate) use device::Tty;
use keys::{Input, Keys};
use mirror::Mirror;
use prompt::{Phase, Prompt};

/// A question takes keys only once it has been on the screen, with none typed, for this long.
const QUIET: Duration = Duration::from_millis(750);
/// How long the screen says that a question was withdrawn, or is the agent's after Ctrl-C or Ctrl-Z.
const PAUSE: Duration = Duration::from_secs(2);
/// How often a job in the background looks for the terminal: `fg` sends a running job no signal.
const IN_BACKGROUND: Duration = Duration::from_millis(100);
/// Past these, whoever writes has to wait.
const UNWRITTEN: usize = 16 << 10;
const HELD: usize = 8 << 20;
/// How long the mirror may work before calls, keys and signals get their turn.
const TURN: Duration = Duration::from_micros(500);
/// The most text that the mirror takes between two looks at the clock.
const SLICE: usize = 1 << 10;

pub(crate) enum News {
    Answered(u64, Answer),
    /// Lines for the attempt file that the owner asked to see.
    Permanent(String),
    HungUp,
}

pub(crate) struct Relay {
    tty: Tty,
    pty: Device,
    /// Kept open, so that our end never hangs up.
    agents_end: OwnedFd,
    resized: Signal,
    continued: Signal,
    hung_up: bool,
    exposed: bool,
    mirror: Mirror,
    keys: Keys,
    to_terminal: Vec<u8>,
    to_agent: Vec<u8>,
    /// What the agent has written and the mirror has not passed on yet.
    held: BytesMut,
    banners: String,
    shown: Option<Prompt>,
    waiting: VecDeque<Confirm>,
    /// When the shown question's phase ends, or with none shown, when the next may be.
    due: Instant,
    news: VecDeque<News>,
}

impl Relay {
    /// `exposed` says that the agent can open the terminal by its name.
    pub(crate) fn new(tty: Tty, exposed: bool) -> io::Result<Self> {
        let (pty, agents_end) = tty.open_pty()?;
        Ok(Self {
            mirror: Mirror::new(tty.size()),
            tty,
            pty,
            agents_end,
            resized: signal(SignalKind::window_change())?,
            continued: signal(SignalKind::from_raw(nix::libc::SIGCONT))?,
            hung_up: false,
            exposed,
            keys: Keys::default(),
            to_terminal: Vec::new(),
            to_agent: Vec::new(),
            held: BytesMut::new(),
            banners: String::new(),
            shown: None,
            waiting: VecDeque::new(),
            due: Instant::now(),
            news: VecDeque::new(),
        })
    }

    pub(crate) fn agents_end(&self) -> BorrowedFd<'_> {
        self.agents_end.as_fd()
    }

    pub(crate) fn ask(&mut self, question: Confirm) {
        self.waiting.push_back(question);
    }

    /// Shows one line over the agent's screen, as soon as no question has it.
    pub(crate) fn announce(&mut self, text: &str) {
        self.banners += &banner(text, self.tty.size().columns);
    }

    pub(crate) fn withdraw(&mut self, id: u64) {
        self.waiting.retain(|question| question.id != id);
        match &mut self.shown {
            Some(prompt) if prompt.question.confirm.id != id => {}
            Some(prompt) if prompt.phase == Phase::Asking => {
                prompt.phase = Phase::Withdrawn;
                self.due = Instant::now() + PAUSE;
                self.draw();
            }
            _ => drop(self.give_back()),
        }
    }

    /// Copies and asks until there is something to tell. Cancel-safe.
    pub(crate) async fn next(&mut self) -> News {
        loop {
            if let Some(news) = self.news.pop_front() {
                return news;
            }
            // An agent that never stops writing must not hold up the calls.
            tokio::task::yield_now().await;
            self.step().await;
        }
    }

    async fn step(&mut self) {
        let (attached, asking) = (self.tty.is_raw() && !self.hung_up, self.shown.is_some());
        if attached && !asking {
            self.to_terminal
                .extend(std::mem::take(&mut self.banners).bytes());
        }
        let timed = match &self.shown {
            Some(prompt) => prompt.phase != Phase::Asking && self.to_terminal.is_empty(),
            None => attached && !self.waiting.is_empty(),
        };
        let has_room = self.held.len() < if asking { HELD } else { UNWRITTEN };
        let may_pass = !asking && !self.held.is_empty() && self.to_terminal.len() < UNWRITTEN;
        tokio::select! {
            // Keys come before the timer, and the agent's output, which may never end, comes last.
            biased;
            _ = self.continued.recv() => self.resume(),
            _ = self.resized.recv() => self.resize(),
            bytes = self.tty.device.read(), if attached && (asking || self.to_agent.len() < HELD) => {
                self.typed(&bytes);
            }
            () = sleep_until(self.due), if timed => self.advance(),
            count = self.pty.write(&self.to_agent), if !self.to_agent.is_empty() => {
                self.to_agent.drain(..count);
            }
            count = self.tty.device.write(&self.to_terminal), if !self.to_terminal.is_empty() => {
                self.to_terminal.drain(..count);
                self.unsettle();
            }
            () = std::future::ready(()), if may_pass => self.pass_for_a_turn(),
            bytes = self.pty.read(), if has_room => self.held.extend_from_slice(&bytes),
            () = sleep(IN_BACKGROUND), if !self.tty.is_raw() && !self.hung_up => self.resume(),
        }
    }

    /// A few bytes can ask for a whole screen's work, so each slice holds at most one sequence.
    fn pass_for_a_turn(&mut self) {
        let began = Instant::now();
        while !self.held.is_empty() {
            let most = self.held.len().min(SLICE);
            let next_sequence = memchr::memchr(sequence::ESC, &self.held[1..most]);
            let slice = self.held.split_to(next_sequence.map_or(most, |at| at + 1));
            self.mirror.pass(&slice, &mut self.to_terminal);
            if began.elapsed() >= TURN {
                return;
            }
        }
    }

    fn typed(&mut self, bytes: &[u8]) {
        if bytes.is_empty() {
            self.hung_up = true;
            return self.news.push_back(News::HungUp);
        }
        let inputs = self.keys.read(bytes, self.shown.is_some());
        if self.shown.is_none() {
            return self.to_agent.extend_from_slice(bytes);
        }
        for input in inputs {
            match input {
                Input::ForAgent(bytes) => self.to_agent.extend(bytes),
                Input::Key(key @ ('\x03' | '\x1c' | '\x1a')) => self.signal_key(key as u8),
                _ => self.answering(&input),
            }
        }
        if self
            .shown
            .as_ref()
            .is_some_and(|prompt| prompt.phase == Phase::Asking)
        {
            self.draw();
        }
    }

    /// The agent gets these as ever. Ctrl-Z puts the question off, and the others refuse it.
    fn signal_key(&mut self, key: u8) {
        self.to_agent.push(key);
        self.due = Instant::now() + PAUSE;
        match self.give_back() {
            Some(question) if key == 0x1a => self.waiting.push_front(question),
            Some(question) => self
                .news
                .push_back(News::Answered(question.id, Answer::new(false))),
            None => {}
        }
    }

    fn answering(&mut self, input: &Input) {
        let asking = |prompt: &&mut Prompt| prompt.phase == Phase::Asking;
        let Some(prompt) = self.shown.as_mut().filter(asking) else {
            return self.unsettle();
        };
        if let Some(answer) = prompt.take(input) {
            // The screen with those lines is about to go, and the owner may want to copy them.
            let lines = prompt.permanent.take().filter(|_| !answer.save);
            self.news.extend(lines.map(News::Permanent));
            let answered = News::Answered(prompt.question.confirm.id, answer);
            self.news.push_back(answered);
            self.give_back();
        }
    }

    /// Starts the quiet time anew.
    fn unsettle(&mut self) {
        if self
            .shown
            .as_ref()
            .is_some_and(|prompt| prompt.phase != Phase::Asking)
        {
            self.due = self.due.max(Instant::now() + QUIET);
        }
    }

    fn advance(&mut self) {
        match &mut self.shown {
            Some(prompt) if prompt.phase == Phase::Settling => prompt.phase = Phase::Asking,
            Some(_) => drop(self.give_back()),
            None => {
                let Some(confirm) = self.waiting.pop_front() else {
                    return;
                };
                // A pty can be slower than the call, and what the agent wrote first belongs first.
                self.held.extend_from_slice(&self.pty.read_now());
                self.pass_for_a_turn();
                self.shown = Some(Prompt::new(Question {
                    confirm,
                    folder: None,
                    exposed: self.exposed,
                }));
                self.to_terminal.extend(self.mirror.take().bytes());
                self.to_terminal.extend(b"\x1b[H\x1b[2J\x07");
                self.unsettle();
            }
        }
        self.draw();
    }

    fn draw(&mut self) {
        if let Some(prompt) = &mut self.shown {
            self.to_terminal
                .extend(prompt.draw(self.tty.size()).bytes());
        }
    }

    /// Returns the question that was shown, if it is still open.
    fn give_back(&mut self) -> Option<Confirm> {
        let prompt = self.shown.take()?;
        self.to_terminal.extend(self.mirror.give_back().bytes());
        self.resize();
        (prompt.phase != Phase::Withdrawn).then_some(prompt.question.confirm)
    }

    /// The agent learns of a new size only when it has the screen: it may ask the terminal where
    /// the cursor is, and give up if no report comes.
    fn resize(&mut self) {
        if self.shown.is_some() {
            return self.draw();
        }
        self.mirror.resize(self.tty.size());
        self.tty.copy_size(&self.pty);
    }

    fn put_off(&mut self) {
        if let Some(question) = self.give_back() {
            self.waiting.push_front(question);
        }
    }

    /// Takes the terminal, if the job is in the foreground.
    pub(crate) fn resume(&mut self) {
        self.tty.hold();
        if !self.tty.is_raw() {
            self.put_off();
        }
        self.resize();
    }

    /// Shows all that the agent wrote, and leaves the terminal to the shell.
    pub(crate) async fn release(&mut self, agent_ended: bool) {
        self.put_off();
        // Bounded, since what a stopped agent has started may still be writing.
        for _ in 0..64 {
            self.held.extend_from_slice(&self.pty.read_now());
        }
        if agent_ended {
            self.mirror.stop_copying();
        }
        while !self.held.is_empty() {
            self.pass_for_a_turn();
            tokio::task::yield_now().await;
        }
        if agent_ended {
            self.to_terminal.extend(self.mirror.end());
        }
        while !self.to_terminal.is_empty() {
            let count = self.tty.device.write(&self.to_terminal).await;
            self.to_terminal.drain(..count);
        }
        self.tty.release();
    }
}
