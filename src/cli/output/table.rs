//! Tables for people. A pipe gets one line per row; a narrow terminal wraps and loses nothing.

use std::borrow::Cow;
use std::io;

use terminal_size::terminal_size_of;
use textwrap::{Options, WordSplitter};
use unicode_width::UnicodeWidthStr;

use super::streams::{self, Style};
use crate::cli::Failure;
use crate::config::Decision;
use crate::text::harmless;

const GAP: usize = 2;
/// A column is not squeezed below this, even if the table then overflows.
const NARROWEST: usize = 8;

pub(crate) struct Cell {
    text: String,
    style: Style,
}

impl Cell {
    pub(crate) fn styled(text: &str, style: Style) -> Self {
        Self {
            text: harmless(text).into_owned(),
            style,
        }
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::styled(text, Style::Plain)
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<Decision> for Cell {
    fn from(decision: Decision) -> Self {
        match decision {
            Decision::Allow => Self::styled("allow", Style::Good),
            Decision::Confirm => Self::styled("confirm", Style::Warn),
            Decision::Deny => Self::styled("deny", Style::Bad),
        }
    }
}

pub(crate) struct Table<const N: usize> {
    rows: Vec<[Cell; N]>,
}

impl<const N: usize> Table<N> {
    pub(crate) fn new(headings: [&str; N]) -> Self {
        Self {
            rows: vec![headings.map(|heading| Cell::styled(heading, Style::Bold))],
        }
    }

    pub(crate) fn row(&mut self, cells: [Cell; N]) {
        self.rows.push(cells);
    }

    pub(crate) fn print(&self) -> Result<(), Failure> {
        let width = terminal_size_of(io::stdout()).map(|(width, _)| usize::from(width.0));
        streams::print(self.render(width, streams::in_colour(&io::stdout())))
    }

    fn render(&self, room: Option<usize>, colour: bool) -> String {
        let widths = self.widths(room);
        let mut out = String::new();
        for row in &self.rows {
            let cells: [_; N] = std::array::from_fn(|i| wrap(&row[i].text, widths[i]));
            for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
                let mut text = String::new();
                for ((cell, pieces), width) in row.iter().zip(&cells).zip(widths) {
                    let piece = pieces.get(line).map_or("", |piece| piece);
                    text += &cell.style.paint_if(colour, piece);
                    text += &" ".repeat((width + GAP).saturating_sub(piece.width()));
                }
                out += text.trim_end();
                out.push('\n');
            }
        }
        out
    }

    /// Each column's natural width, with the widest ones squeezed until the table fits.
    fn widths(&self, room: Option<usize>) -> [usize; N] {
        let natural: [usize; N] = std::array::from_fn(|i| {
            self.rows
                .iter()
                .map(|row| row[i].text.width())
                .max()
                .unwrap_or(0)
        });
        let Some(room) = room else { return natural };
        let capped = |cap: usize| natural.map(|width| width.min(cap));
        let fits = |cap: &usize| capped(*cap).iter().sum::<usize>() + GAP * (N - 1) <= room;
        capped((NARROWEST..=room).rev().find(fits).unwrap_or(NARROWEST))
    }
}

/// Breaks at spaces where it can, and inside a word where it must.
fn wrap(text: &str, width: usize) -> Vec<Cow<'_, str>> {
    // `textwrap` measures each character apart, and so takes a joined emoji for wider than it is.
    if text.width() <= width {
        return vec![text.into()];
    }
    let options = Options::new(width).word_splitter(WordSplitter::NoHyphenation);
    textwrap::wrap(text, options)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Table<2> {
        let mut table = Table::new(["SERVER", "WHY"]);
        table.row(["日本語".into(), "allowed by a rather long rule".into()]);
        table.row(["git".into(), Decision::Deny.into()]);
        table
    }

    #[test]
    fn a_pipe_gets_one_aligned_line_per_row() {
        let expected = "SERVER  WHY\n日本語  allowed by a rather long rule\ngit     deny\n";
        assert_eq!(sample().render(None, false), expected);
    }

    #[test]
    fn a_narrow_terminal_wraps_and_loses_nothing() {
        let expected =
            "SERVER  WHY\n日本語  allowed by a\n        rather long\n        rule\ngit     deny\n";
        assert_eq!(sample().render(Some(20), false), expected);
        assert_eq!(wrap("abcdefghij", 4), ["abcd", "efgh", "ij"]);
    }

    #[test]
    fn only_our_own_escapes_reach_the_terminal() {
        let mut table = Table::new([""]);
        table.row(["a\x1b[2J\nb".into()]);
        table.row([Decision::Allow.into()]);
        let text = table.render(None, true);
        assert_eq!(text.lines().count(), 3);
        assert_eq!(text.matches('\x1b').count(), 2);
        assert!(text.ends_with("\x1b[32mallow\x1b[0m\n"));
    }
}
