//! Tables for people. A pipe gets one line per row; a narrow terminal wraps and loses nothing.

use std::io;

use terminal_size::terminal_size_of;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::Failure;
use super::output::{self, Style};
use crate::config::Decision;
use crate::text::harmless;

const GAP: usize = 2;
/// A column is not squeezed below this, even if the table then overflows.
const NARROWEST: usize = 8;

pub(super) struct Cell {
    text: String,
    style: Style,
}

impl Cell {
    pub(super) fn styled(text: &str, style: Style) -> Self {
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

pub(super) struct Table<const N: usize> {
    rows: Vec<[Cell; N]>,
}

impl<const N: usize> Table<N> {
    pub(super) fn new(headings: [&str; N]) -> Self {
        Self {
            rows: vec![headings.map(|heading| Cell::styled(heading, Style::Bold))],
        }
    }

    pub(super) fn row(&mut self, cells: [Cell; N]) {
        self.rows.push(cells);
    }

    pub(super) fn print(&self) -> Result<(), Failure> {
        let width = terminal_size_of(io::stdout()).map(|(width, _)| usize::from(width.0));
        output::print(self.render(width, output::in_colour(&io::stdout())))
    }

    fn render(&self, room: Option<usize>, colour: bool) -> String {
        let widths = self.widths(room);
        let mut out = String::new();
        for row in &self.rows {
            let cells: [_; N] = std::array::from_fn(|i| wrap(&row[i].text, widths[i]));
            for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
                let mut text = String::new();
                for ((cell, pieces), width) in row.iter().zip(&cells).zip(widths) {
                    let piece = pieces.get(line).copied().unwrap_or("");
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
fn wrap(mut text: &str, width: usize) -> Vec<&str> {
    let mut pieces = Vec::new();
    if text.width() > width {
        while let Some(end) = overflow(text, width) {
            let space = if text[end..].starts_with(' ') {
                Some(end)
            } else {
                text[..end].rfind(' ')
            };
            let (piece, rest) = text.split_at(space.filter(|&at| at > 0).unwrap_or(end));
            pieces.push(piece);
            text = rest.strip_prefix(' ').unwrap_or(rest);
        }
    }
    pieces.push(text);
    pieces
}

/// Where the first character that does not fit starts.
fn overflow(text: &str, width: usize) -> Option<usize> {
    let mut used = 0;
    text.char_indices().find_map(|(at, character)| {
        used += character.width().unwrap_or(0);
        (used > width && at > 0).then_some(at)
    })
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
