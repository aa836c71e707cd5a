//! `approve`: waits in a second terminal and answers the questions of running attempts.

use std::io::{self, BufRead, IsTerminal};
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::sys::socket::{MsgFlags, recv};
use nix::sys::termios::{FlushArg, tcflush};
use nix::unistd::geteuid;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::Failure;
use super::args::StateArg;
use super::output::{self, Style};
use super::runtime::{Signals, block_on};
use crate::attempt::Remember;
use crate::attempt::approvals::socket::{Listener, Reply, Request};
use crate::text::harmless;

const LONGEST_REQUEST: u64 = 256 << 20;
/// The agent can cancel a question just as its yes is typed, and have another one take its place.
/// So what is typed for this long after a withdrawal is thrown away.
const SETTLE: Duration = Duration::from_secs(2);

const CHOICES: &str = "\
y   allow this call           n   refuse it (so does Enter)
To hold for the rest of the attempt, add a letter, as in yt or ns:
t   this tool                 r   this server's tools of the same risk
s   this server               a   everything";

const EXAMPLES: &str = "\
Examples:
  mcp-valet approve    Leave it running beside `mcp-valet run`; Ctrl-C ends it";

#[derive(clap::Args)]
#[command(after_help = format!("{EXAMPLES}\n\nAnswers:\n{CHOICES}"))]
pub(super) struct Args {
    #[command(flatten)]
    state: StateArg,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let state_dir = args.state.dir()?;
    block_on(async {
        let mut signals = Signals::catch()?;
        let listener = Listener::open(&state_dir).await.map_err(|error| {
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
        output::print(shown(&request))?;
        let choice = tokio::select! {
            biased;
            _ = stream.read_u8() => {
                output::say("\nWithdrawn: it timed out, was cancelled or was answered elsewhere.")?;
                if keyboard.is_terminal {
                    sleep(SETTLE).await;
                }
                continue;
            }
            choice = keyboard.choose(&request) => choice?,
        };
        let Some((allow, remember)) = choice else {
            return output::say("");
        };
        let reply = serde_json::to_vec(&Reply {
            nonce: request.nonce,
            allow,
            remember,
        })
        .map_err(Failure::failed)?;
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

fn shown(request: &Request) -> String {
    let question = &request.question;
    let mut text = String::from("\n");
    let mut field = |label: &str, value: &str| {
        text += &format!(
            "{} {}\n",
            Style::Dim.paint(&format!("{label:<9}")),
            harmless(value)
        )
    };
    field("Folder", &request.workspace);
    field("Server", &question.server);
    field(
        "Tool",
        question.tool.as_deref().unwrap_or("(the whole server)"),
    );
    if let Some(risk) = &question.risk {
        field("Risk", risk);
    }
    field("Rule", &question.rule);
    for (index, line) in question
        .arguments
        .iter()
        .flat_map(|arguments| indented(arguments.get()))
        .enumerate()
    {
        field(if index == 0 { "Arguments" } else { "" }, &line);
    }
    if request.exposed {
        let warning = "This agent is not confined by mcp-valet, so it may be able to answer its own questions.";
        text += &(Style::Warn.paint(warning) + "\n");
    }
    text
}

/// Valid JSON laid out for reading. Keys and numbers stay exactly as they are, which a parser would
/// not promise; padding and needless escapes, which could hide something, go.
fn indented(json: &str) -> Vec<String> {
    let (mut lines, mut line, mut depth, mut rest) = (Vec::new(), String::new(), 0_usize, json);
    let mut break_line = |line: &mut String, depth: usize| {
        lines.push(std::mem::replace(line, "  ".repeat(depth.min(8))))
    };
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        let closes_at_once = || rest[1..].trim_start().starts_with(['}', ']']);
        match first {
            '"' => {
                let mut strings = serde_json::Deserializer::from_str(rest)
                    .into_iter::<&serde_json::value::RawValue>();
                let raw = strings
                    .next()
                    .and_then(Result::ok)
                    .map_or(rest, |raw| raw.get());
                length = raw.len();
                line += &serde_json::from_str::<serde_json::Value>(raw)
                    .map_or_else(|_| raw.to_owned(), |text| text.to_string());
            }
            '{' | '[' | ',' => {
                line.push(first);
                depth += usize::from(first != ',');
                if !closes_at_once() {
                    break_line(&mut line, depth);
                }
            }
            '}' | ']' => {
                depth = depth.saturating_sub(1);
                if !line.ends_with(['{', '[']) {
                    break_line(&mut line, depth);
                }
                line.push(first);
            }
            ':' => line += ": ",
            _ if first.is_ascii_whitespace() => {}
            _ => line.push(first),
        }
        rest = &rest[length..];
    }
    break_line(&mut line, 0);
    lines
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
    async fn choose(
        &mut self,
        request: &Request,
    ) -> Result<Option<(bool, Option<Remember>)>, Failure> {
        let question = &request.question;
        // Named again, since long arguments push the top off the screen.
        let subject = format!(
            "{} {}",
            question.server,
            question.tool.as_deref().unwrap_or("as a whole")
        );
        loop {
            output::print(Style::Bold.paint(&format!("Allow {}? [y/N/?] ", harmless(&subject))))?;
            let line = match self.ahead.take() {
                Some(line) => Some(line),
                None => self.lines.recv().await,
            };
            match line.as_deref().map(choice) {
                Some(None) => output::say(CHOICES)?,
                chosen => return Ok(chosen.flatten()),
            }
        }
    }
}

fn choice(line: &str) -> Option<(bool, Option<Remember>)> {
    let line = line.trim().to_ascii_lowercase();
    let (allow, scope) = match line.as_str() {
        "" | "no" => (false, ""),
        "yes" => (true, ""),
        _ => line
            .strip_prefix('y')
            .map(|scope| (true, scope))
            .or(line.strip_prefix('n').map(|scope| (false, scope)))?,
    };
    let remember = match scope.trim() {
        "" => None,
        "t" | "tool" => Some(Remember::Tool),
        "r" | "risk" => Some(Remember::Risk),
        "s" | "server" => Some(Remember::Server),
        "a" | "all" => Some(Remember::All),
        _ => return None,
    };
    Some((allow, remember))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_shown_exactly_and_cannot_hide() {
        let json = r#"{"n":  12345678901234567890123, "n":1.10,"cmd":"\u0072m {a,b}\"","none":[ ],"in":{"a":[1]}}"#;
        let expected = [
            "{",
            r#"  "n": 12345678901234567890123,"#,
            r#"  "n": 1.10,"#,
            r#"  "cmd": "rm {a,b}\"","#,
            r#"  "none": [],"#,
            r#"  "in": {"#,
            r#"    "a": ["#,
            "      1",
            "    ]",
            "  }",
            "}",
        ];
        assert_eq!(indented(json), expected);
    }

    #[test]
    fn only_a_clear_yes_allows() {
        assert_eq!(choice(" Y\r"), Some((true, None)));
        assert_eq!(choice(""), Some((false, None)));
        assert_eq!(choice("y tool"), Some((true, Some(Remember::Tool))));
        assert_eq!(choice("ns"), Some((false, Some(Remember::Server))));
        for unclear in ["?", "yy", "yeah", "a", "ÿ"] {
            assert_eq!(choice(unclear), None, "{unclear}");
        }
    }
}
