//! Colour, only where it is wanted.

use std::io;

use anstream::stream::RawStream;
use anstream::{AutoStream, ColorChoice};
use clap::builder::styling::{self, AnsiColor};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    Plain,
    Bold,
    Dim,
    Good,
    Warn,
    Bad,
}

impl Style {
    /// Styles `text` for stdout. The text is not made harmless.
    pub(crate) fn paint(self, text: &str) -> String {
        self.paint_if(in_colour(&io::stdout()), text)
    }

    pub(crate) fn paint_if(self, colour: bool, text: &str) -> String {
        let style = match self {
            _ if !colour || text.is_empty() => styling::Style::new(),
            Self::Plain => styling::Style::new(),
            Self::Bold => styling::Style::new().bold(),
            Self::Dim => styling::Style::new().dimmed(),
            Self::Good => AnsiColor::Green.on_default(),
            Self::Warn => AnsiColor::Yellow.on_default(),
            Self::Bad => AnsiColor::Red.on_default(),
        };
        format!("{style}{text}{style:#}")
    }
}

/// Never in a pipe, even with `CLICOLOR_FORCE`: a script may be reading it.
pub(crate) fn in_colour(stream: &impl RawStream) -> bool {
    stream.is_terminal() && AutoStream::choice(stream) != ColorChoice::Never
}

/// Rings the bell and writes over the screen's top row, where a program that has the screen draws
/// least. The cursor stays where it was.
pub(crate) fn banner(text: &str, columns: u16) -> String {
    let line = format!("mcp-valet: {}", crate::text::harmless(text));
    let line = String::from_iter(line.chars().take(usize::from(columns).saturating_sub(1)));
    format!("\x07\x1b7\x1b[H\x1b[0;7m{line}\x1b[K\x1b8")
}
