//! Writing to stdout and stderr without panicking, in colour only where it is wanted.

use std::io::{self, ErrorKind, IsTerminal, Write};

use serde::Serialize;

use crate::cli::Failure;
pub(crate) use crate::terminal::style::{Style, in_colour};
use crate::text::{harmless, harmless_json, one_line};

/// Writes to stdout as it is. When the reader has left, as `head` does, the command ends quietly.
pub(crate) fn print(text: impl AsRef<[u8]>) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match stdout
        .write_all(text.as_ref())
        .and_then(|()| stdout.flush())
    {
        Ok(()) => Ok(()),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(Failure::silent(0)),
        Err(error) => Err(Failure::failed(format!("cannot write to stdout: {error}"))),
    }
}

/// Writes text for people to stdout, with a line end and with control characters made harmless.
pub(crate) fn say(text: &str) -> Result<(), Failure> {
    print(harmless_lines(text, "") + "\n")
}

/// Writes one JSON value to stdout: indented on a terminal, on one line elsewhere.
pub(crate) fn json(value: &impl Serialize) -> Result<(), Failure> {
    let text = if io::stdout().is_terminal() {
        serde_json::to_string_pretty(value)
    } else {
        serde_json::to_string(value)
    };
    json_line(&text.map_err(Failure::failed)?)
}

/// Writes JSON text and a line end. JSON leaves most of what could mislead a terminal unescaped.
pub(crate) fn json_line(json: &str) -> Result<(), Failure> {
    let json = json.trim_ascii_end();
    match io::stdout().is_terminal() {
        true => print(harmless_json(json) + "\n"),
        false => print(harmless_json(&one_line(json)) + "\n"),
    }
}

pub(crate) fn error(text: &str) {
    to_stderr(&labelled(Style::Bad, "error: ", text));
}

pub(crate) fn note(text: &str) {
    to_stderr(&labelled(Style::Plain, "", text));
}

pub(crate) fn warn(text: &str) {
    to_stderr(&labelled(Style::Warn, "warning: ", text));
}

/// A message as it appears on stderr. Later lines are indented, so that text from a server
/// cannot pass for a message of ours.
pub(super) fn labelled(style: Style, label: &str, text: &str) -> String {
    let label = style.paint_if(in_colour(&io::stderr()), label);
    format!("mcp-valet: {label}{}\n", harmless_lines(text, "  "))
}

pub(crate) fn to_stderr(text: &str) {
    // With stderr gone there is nowhere left to complain.
    let _ = io::stderr().write_all(text.as_bytes());
}

pub(crate) fn harmless_lines(text: &str, indent: &str) -> String {
    let lines: Vec<_> = text.lines().map(harmless).collect();
    lines.join(&format!("\n{indent}"))
}
