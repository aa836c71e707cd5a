//! Tells what a person typed from what else a terminal sends. An agent can make a terminal send
//! reports, so nothing inside an escape sequence ever counts as a key.

use std::time::{Duration, Instant};

use super::sequence::{Piece, Scanner};

/// A terminal sends a sequence at once. An ESC that nothing follows for this long was a key.
const PAUSE: Duration = Duration::from_millis(500);

#[derive(Debug, PartialEq)]
pub(super) enum Input {
    Key(char),
    Pasted(char),
    Scroll(Scroll),
    OtherKey,
    /// A report that the agent asked for, or the rest of a paste that it has begun to get.
    ForAgent(Vec<u8>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Scroll {
    Lines(isize),
    Pages(isize),
}

#[derive(Default)]
pub(super) struct Keys {
    scanner: Scanner,
    last: Option<Instant>,
    /// During a paste: whether a question was shown when it began.
    paste: Option<bool>,
}

impl Keys {
    /// It must see all input, also while no question is shown.
    pub(super) fn read(&mut self, bytes: &[u8], asking: bool) -> Vec<Input> {
        let last = self.last.replace(Instant::now());
        if last.is_some_and(|last| last.elapsed() > PAUSE) && self.paste.is_none() {
            self.scanner.unfinished.clear();
        }
        let mut inputs = Vec::new();
        self.scanner.feed(bytes, |piece| {
            let (Piece::Text(bytes) | Piece::Sequence(bytes)) = piece;
            let paste = self.paste;
            match bytes {
                b"\x1b[200~" => self.paste = paste.or(Some(asking)),
                b"\x1b[201~" => self.paste = None,
                _ => {}
            }
            let text = || String::from_utf8_lossy(bytes);
            match (piece, paste) {
                _ if !asking => {}
                (_, Some(false)) => inputs.push(Input::ForAgent(bytes.into())),
                (Piece::Text(_), Some(true)) => inputs.extend(text().chars().map(Input::Pasted)),
                (Piece::Text(_), None) => inputs.extend(text().chars().map(Input::Key)),
                (Piece::Sequence(_), _) => inputs.push(sequence(bytes)),
            }
        });
        inputs
    }
}

fn sequence(bytes: &[u8]) -> Input {
    match &bytes[1..] {
        b"[A" | b"OA" => Input::Scroll(Scroll::Lines(-1)),
        b"[B" | b"OB" => Input::Scroll(Scroll::Lines(1)),
        b"[5~" => Input::Scroll(Scroll::Pages(-1)),
        b"[6~" => Input::Scroll(Scroll::Pages(1)),
        // The keypad's Enter, in application mode.
        b"OM" => Input::Key('\r'),
        [b']' | b'P' | b'_', .., 0x07 | b'\\']
        | [b'[', b'?', .., b'u']
        | [b'[', .., b'R' | b'c' | b'n' | b't' | b'y' | b'I' | b'O'] => {
            Input::ForAgent(bytes.into())
        }
        _ => Input::OtherKey,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_and_pastes_are_never_keys() {
        let mut keys = Keys::default();
        for report in [
            "\x1b]ly\r\x1b\\",
            "\x1b[?2026;2$y",
            "\x1bP1$ry\r\x1b\\",
            "\x1b[3;4R",
        ] {
            let read = keys.read(report.as_bytes(), true);
            assert_eq!(read, [Input::ForAgent(report.into())]);
        }
        let read = keys.read(b"\x1b[200~y\r\x1b[201~n", true);
        let (pasted, other) = (Input::Pasted, || Input::OtherKey);
        assert_eq!(
            read,
            [other(), pasted('y'), pasted('\r'), other(), Input::Key('n')]
        );
    }

    #[test]
    fn a_paste_that_a_question_interrupts_reaches_the_agent_whole() {
        let mut keys = Keys::default();
        keys.read(b"\x1b[200~first", false);
        let rest = ["y\r", "\x1b[201~"].map(|part| Input::ForAgent(part.into()));
        assert_eq!(keys.read(b"y\r\x1b[201~", true), rest);
    }
}
