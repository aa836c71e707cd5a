//! One question on the whole screen, and the line that answers it.

use super::keys::{Input, Scroll};
use super::mirror::Size;
use crate::attempt::Answer;
use crate::attempt::approvals::LONGEST_REASON;
use crate::terminal::question::{Line, Question, Response};
use crate::terminal::style::Style;

const TITLE: &str = "mcp-valet: this needs your yes";
const WITHDRAWN: &str = "Withdrawn: it timed out or was cancelled.";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// Keys are thrown away: they were meant for whatever was on the screen before.
    Settling,
    Asking,
    /// Keys are thrown away, so that a late answer goes neither to the agent nor to the next question.
    Withdrawn,
}

pub(super) struct Prompt {
    pub question: Question,
    pub phase: Phase,
    page: Vec<Line>,
    /// The page, broken for this many columns.
    rows: Option<(u16, Vec<String>)>,
    top: usize,
    /// How many of the rows were last shown.
    room: usize,
    typed: String,
    /// The lines for the attempt file that the owner last asked to see.
    pub permanent: Option<String>,
}

impl Prompt {
    pub(super) fn new(question: Question) -> Self {
        Self {
            page: question.page(),
            question,
            phase: Phase::Settling,
            rows: None,
            top: 0,
            room: 1,
            typed: String::new(),
            permanent: None,
        }
    }

    pub(super) fn take(&mut self, input: &Input) -> Option<Answer> {
        match *input {
            Input::Key('\r' | '\n') => return self.enter(),
            Input::Key('\x7f' | '\x08') => drop(self.typed.pop()),
            Input::Key('\x15') => self.typed.clear(),
            Input::Key(c) | Input::Pasted(c) if self.typed.len() < LONGEST_REASON => {
                let c = if c.is_whitespace() { ' ' } else { c };
                self.typed.extend(Some(c).filter(|c| !c.is_control()));
            }
            Input::Scroll(Scroll::Lines(count)) => self.top = self.top.saturating_add_signed(count),
            Input::Scroll(Scroll::Pages(count)) => {
                self.top = self.top.saturating_add_signed(count * self.room as isize);
            }
            _ => {}
        }
        None
    }

    fn enter(&mut self) -> Option<Answer> {
        let page = match self.question.respond(&std::mem::take(&mut self.typed)) {
            Response::Answer(answer) => return Some(answer),
            Response::Page(page) => page,
            Response::Permanent(lines) => Line::plain(self.permanent.insert(lines)),
        };
        (self.page, self.rows, self.top) = (page, None, 0);
        None
    }

    pub(super) fn draw(&mut self, size: Size) -> String {
        let (height, width) = (usize::from(size.rows), usize::from(size.columns));
        // One column is spared, so that no row leaves the cursor waiting to wrap.
        let broken = |lines: &[Line]| -> Vec<String> {
            let rows = lines
                .iter()
                .flat_map(|line| line.rows(width.saturating_sub(1)));
            rows.collect()
        };
        let mut last = broken(&Line::plain(&match self.phase {
            Phase::Settling => "…".into(),
            Phase::Asking => self.question.prompt() + &self.typed,
            Phase::Withdrawn => WITHDRAWN.into(),
        }));
        last.drain(..last.len().saturating_sub((height / 3).max(1)));

        self.rows.take_if(|(columns, _)| *columns != size.columns);
        let (_, rows) = self
            .rows
            .get_or_insert_with(|| (size.columns, broken(&self.page)));
        let choices = self.question.choices().lines().take((height / 6).max(1));
        self.room = height
            .saturating_sub(last.len() + choices.clone().count() + 3)
            .max(1);
        self.top = self.top.min(rows.len().saturating_sub(self.room));
        let shown = &rows[self.top..rows.len().min(self.top + self.room)];
        let place = match shown.len() < rows.len() {
            true => format!(
                "Lines {} to {} of {}; the arrows and PgUp, PgDn scroll",
                self.top + 1,
                self.top + shown.len(),
                rows.len()
            ),
            false => String::new(),
        };
        let row = |style: Style, text: &str| {
            style.paint(
                &text
                    .chars()
                    .take(width.saturating_sub(1))
                    .collect::<String>(),
            )
        };
        let mut screen = vec![row(Style::Bold, TITLE), String::new()];
        screen.extend_from_slice(shown);
        screen.push(row(Style::Warn, &place));
        screen.extend(choices.map(|line| row(Style::Dim, line)));
        screen.extend(last);
        // Each row erases its own rest, since clearing the screen first would flicker.
        format!("\x1b[H{}\x1b[J", screen.join("\x1b[K\r\n"))
    }
}
