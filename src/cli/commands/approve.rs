//! `approve`: waits in a second terminal and answers the questions of running attempts.

use std::io::{self, BufRead, IsTerminal};
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::sys::socket::{MsgFlags, recv};
use nix::sys::termios::{FlushArg, tcflush};
use nix::unistd::geteuid;
use terminal_size::terminal_size_of;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::attempt::Answer;
use crate::attempt::approvals::socket::{self, Reply, Request};
use crate::attempt::sockets::Listener;
use crate::cli::Failure;
use crate::cli::args::StateArg;
use crate::cli::output::{self, Style};
use crate::cli::runtime::{Signals, block_on};
use crate::terminal::question::{CHOICES, Line, Question, Response};

const LONGEST_REQUEST: u64 = 256 << 20;
/// The agent can cancel a question just as its yes is typed, and have another one take its place.
/// So what is typed for this long after a withdrawal is thrown away.
const SETTLE: Duration = Duration::from_secs(2);

const EXAMPLES: &str = "\
Examples:
  mcp-valet approve    Leave it running beside `mcp-valet run`; Ctrl-C ends it";

#[derive(clap::Args)]
#[command(after_help = format!("{EXAMPLES}\n\nAnswers:\n{CHOICES}"))]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    state: StateArg,
}

pub(in crate::cli) fn run(args: Args) -> Result<(), Failure> {
    let state_dir = args.state.dir()?;
    block_on(async {
        let mut signals = Signals::catch()?;
        let listener = socket::listen(&state_dir).map_err(|error| {
            Failure::failed(format!(
                "cannot wait for questions in {}: {error}",
                state_dir.display()
            ))
        })?;
        output::say(&format!(
            "Waiting for questions. Ctrl-C ends this.\n\n{CHOICES}"
        ))?;
        tokio::select! {
            _ = signals.next() => Ok(()),
            ended = answer_all(&listener) => ended,
        }
    })
}

/// One question at a time; the others wait in the socket's backlog.
async fn answer_all(listener: &Listener) -> Result<(), Failure> {
    let mut keyboard = Keyboard::open();
    loop {
        let stream = tokio::select! {
            accepted = listener.socket.accept() => accepted.map_err(Failure::failed)?.0,
            () = keyboard.closed() => return Ok(()),
        };
        let mut stream = BufReader::new(stream);
        let Some(request) = receive(&mut stream).await else {
            continue;
        };
        keyboard.discard();
        let question = Question {
            confirm: request.question,
            folder: Some(request.workspace),
            exposed: request.exposed,
        };
        if io::stdout().is_terminal() {
            output::print("\x07")?;
        }
        show(&question.page())?;
        output::print(Style::Dim.paint(question.choices()) + "\n")?;
        let choice = tokio::select! {
            biased;
            _ = stream.read_u8() => {
                output::say("\nWithdrawn: it timed out, was cancelled or was answered elsewhere.")?;
                if keyboard.is_terminal {
                    sleep(SETTLE).await;
                }
                continue;
            }
            choice = keyboard.choose(&question) => choice?,
        };
        let Some(answer) = choice else {
            return output::say("");
        };
        let (nonce, allow) = (request.nonce, answer.allow);
        let reply = serde_json::to_vec(&Reply { nonce, answer }).map_err(Failure::failed)?;
        let sent = stream.write_all(&reply).await.is_ok();
        // The attempt checks that we are still there, and then hangs up.
        let _ = timeout(SETTLE, stream.read_u8()).await;
        output::say(match (sent, allow) {
            (false, _) => "Too late: the question was withdrawn.",
            (true, true) => "Allowed.",
            (true, false) => "Refused.",
        })?;
    }
}

/// `None` for a caller that is another user, is too slow, or has withdrawn its question already.
async fn receive(stream: &mut BufReader<UnixStream>) -> Option<Request> {
    stream
        .get_ref()
        .peer_cred()
        .ok()
        .filter(|peer| peer.uid() == geteuid().as_raw())?;
    let mut line = Vec::new();
    let mut bounded = (&mut *stream).take(LONGEST_REQUEST);
    timeout(
        Duration::from_secs(10),
        bounded.read_until(b'\n', &mut line),
    )
    .await
    .ok()?
    .ok()?;
    let withdrawn = recv(stream.get_ref().as_raw_fd(), &mut [0], MsgFlags::MSG_PEEK) == Ok(0);
    serde_json::from_slice(&line).ok().filter(|_| !withdrawn)
}

fn show(lines: &[Line]) -> Result<(), Failure> {
    let width = terminal_size_of(io::stdout()).map_or(usize::MAX, |(width, _)| width.0.into());
    let rows: Vec<_> = lines.iter().flat_map(|line| line.rows(width)).collect();
    output::print(format!("\n{}\n", rows.join("\n")))
}

struct Keyboard {
    lines: mpsc::Receiver<String>,
    /// A line of piped input that waits for its question.
    ahead: Option<String>,
    is_terminal: bool,
}

impl Keyboard {
    fn open() -> Self {
        let (sender, lines) = mpsc::channel(1024);
        tokio::task::spawn_blocking(move || {
            let typed = io::stdin().lock().split(b'\n').map_while(Result::ok);
            typed
                .map(|line| String::from_utf8_lossy(&line).into_owned())
                .try_for_each(|line| sender.blocking_send(line))
        });
        Self {
            lines,
            ahead: None,
            is_terminal: io::stdin().is_terminal(),
        }
    }

    /// Ends once the input has ended and no answer is left.
    async fn closed(&mut self) {
        while self.ahead.is_none() || self.is_terminal {
            self.ahead = self.lines.recv().await;
            if self.ahead.is_none() {
                return;
            }
        }
        std::future::pending().await
    }

    /// What a person typed before seeing a question does not answer it.
    fn discard(&mut self) {
        if self.is_terminal {
            let _ = tcflush(io::stdin(), FlushArg::TCIFLUSH);
            self.ahead = None;
            while self.lines.try_recv().is_ok() {}
        }
    }

    /// `None` at the end of the input.
    async fn choose(&mut self, question: &Question) -> Result<Option<Answer>, Failure> {
        loop {
            output::print(Style::Bold.paint(&question.prompt()))?;
            let line = match self.ahead.take() {
                Some(line) => Some(line),
                None => self.lines.recv().await,
            };
            match line.map(|line| question.respond(&line)) {
                None => return Ok(None),
                Some(Response::Answer(answer)) => return Ok(Some(answer)),
                Some(Response::Page(lines)) => show(&lines)?,
                Some(Response::Permanent(lines)) => output::say(&lines)?,
            }
        }
    }
}
