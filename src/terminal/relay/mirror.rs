//! What the agent has done to the terminal, so that the screen can be taken and given back.
//!
//! A question stands on the alternate screen, and the terminal itself keeps the main one. Only an
//! agent that is on the alternate screen already has to be drawn again, from a copy.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::num::NonZeroU16;

use super::sequence::{Control, Piece, Scanner};

const ALTERNATE: [u16; 3] = [47, 1047, 1049];
const MOUSE: [u16; 7] = [9, 1000, 1002, 1003, 1005, 1006, 1015];
/// Line wrap and the cursor. Every other mode starts off.
const ON_AT_FIRST: [u16; 2] = [7, 25];
const PASTE: u16 = 2004;
/// Reverse video, origin, line wrap, cursor, side margins and paste: all set for a question.
const DISPLAY: [u16; 6] = [5, 6, 7, 25, 69, PASTE];
/// Cursor keys, focus, held frames, and reports of colours and sizes: only undone at the end.
const OTHERS: [u16; 5] = [1, 1004, 2026, 2031, 2048];

/// Ends an open sequence, printing and a held frame, any of which would hide what follows.
const INTERRUPT: &str = "\x18\x1b\\\x1b[4i\x1b[?2026l";
/// No scrolling region, no insertion, plain letters.
const PLAIN: &str = "\x1b[r\x1b[4l\x1b[m\x1b(B\x0f";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Size {
    pub rows: u16,
    pub columns: u16,
}

impl Size {
    /// Bounded, since the copy takes memory for each cell.
    fn of_copy(self) -> (NonZeroU16, NonZeroU16) {
        let bounded = |n: u16| NonZeroU16::new(n.clamp(2, 1000)).unwrap_or(NonZeroU16::MIN);
        (bounded(self.rows), bounded(self.columns))
    }
}

pub(super) struct Mirror {
    scanner: Scanner,
    size: Size,
    state: State,
    /// False once no question can come, so that nothing will be drawn from the copy.
    copies: bool,
}

#[derive(Default)]
struct State {
    /// A copy of the alternate screen, while the agent is on it.
    alternate: Option<vt100::Parser>,
    /// The modes that are not as at first.
    changed: BTreeSet<u16>,
    /// The sequences that set these.
    region: String,
    other_keys: String,
    /// How often kitty's keyboard flags were pushed, on the main screen and the alternate one.
    pushed: [u16; 2],
    uses_kitty_keys: bool,
    keypad: bool,
    styled: bool,
}

impl Mirror {
    pub(super) fn new(size: Size) -> Self {
        Self {
            scanner: Scanner::default(),
            size,
            state: State::default(),
            copies: true,
        }
    }

    pub(super) fn stop_copying(&mut self) {
        self.copies = false;
    }

    /// Passes the agent's bytes on unchanged, up to the last place where a question could cut in.
    pub(super) fn pass(&mut self, bytes: &[u8], to: &mut Vec<u8>) {
        self.scanner.feed(bytes, |piece| {
            let (Piece::Text(bytes) | Piece::Sequence(bytes)) = piece;
            to.extend_from_slice(bytes);
            if let Some(copy) = self.state.alternate.as_mut().filter(|_| self.copies) {
                let repeat = shorter_repeat(bytes, self.size);
                copy.process(match bytes {
                    // The copy knows these only by their other spellings.
                    b"\x1b[s" => b"\x1b7",
                    b"\x1b[u" => b"\x1b8",
                    b"\x1bD" => b"\n",
                    b"\x1bE" => b"\r\n",
                    _ => repeat.as_ref().map_or(bytes, String::as_bytes),
                });
            }
            if let Piece::Sequence(sequence) = piece {
                self.state.note(sequence, self.size);
            }
        });
    }

    pub(super) fn resize(&mut self, size: Size) {
        if std::mem::replace(&mut self.size, size) == size {
            return;
        }
        self.state.region.clear();
        if let Some(copy) = &mut self.state.alternate {
            let (rows, columns) = size.of_copy();
            copy.set_size(rows, columns);
        }
    }

    /// Gives a screen on which text shows and keys are plain. What could hide a question is reset
    /// whether or not the agent was seen to set it.
    pub(super) fn take(&self) -> String {
        let state = &self.state;
        let mut text = String::from(INTERRUPT);
        if state.alternate.is_none() {
            text += "\x1b[?1049h";
        }
        for mode in DISPLAY.into_iter().chain(state.among(&MOUSE)) {
            set(
                &mut text,
                mode,
                mode == PASTE || ON_AT_FIRST.contains(&mode),
            );
        }
        if state.uses_kitty_keys {
            text += "\x1b[>0u";
        }
        if !state.other_keys.is_empty() {
            text += "\x1b[>4;0m";
        }
        text + PLAIN
    }

    /// Undoes [`Self::take`].
    pub(super) fn give_back(&self) -> String {
        let state = &self.state;
        let mut text = String::from("\x1b[m\x1b[H\x1b[2J");
        if state.uses_kitty_keys {
            text += "\x1b[<u";
        }
        let copy = state.alternate.as_ref().map(vt100::Parser::screen);
        text.extend(copy.map(vt100::Screen::contents_formatted));
        // These move the cursor, so they come before it is put back.
        text += &state.region;
        for mode in DISPLAY.into_iter().chain(state.among(&MOUSE)) {
            let on = ON_AT_FIRST.contains(&mode) != state.changed.contains(&mode);
            set(&mut text, mode, on);
        }
        text += &match copy {
            Some(copy) => copy.cursor_state_formatted() + &copy.attributes_formatted(),
            None => "\x1b[?1049l".into(),
        };
        text + &state.other_keys
    }

    /// Undoes what an agent that has ended left set. For one that tidied up, that is nothing.
    pub(super) fn end(&mut self) -> Vec<u8> {
        let state = std::mem::take(&mut self.state);
        let mut text = String::new();
        let pop = |count: u16| (count > 0).then(|| format!("\x1b[<{count}u"));
        if state.alternate.is_some() {
            text.extend(pop(state.pushed[1]));
            text += "\x1b[?1049l";
        }
        text.extend(pop(state.pushed[0]));
        for &mode in &state.changed {
            set(&mut text, mode, ON_AT_FIRST.contains(&mode));
        }
        let undone = [
            (!state.region.is_empty(), "\x1b7\x1b[r\x1b8"),
            (!state.other_keys.is_empty(), "\x1b[>4;0m"),
            (state.keypad, "\x1b>"),
            (state.styled, "\x1b[m"),
        ];
        text.extend(undone.iter().filter(|step| step.0).map(|step| step.1));
        // An open sequence would swallow the shell's prompt.
        let mut rest = std::mem::take(&mut self.scanner.unfinished);
        if rest.starts_with(b"\x1b") {
            rest.clear();
        }
        [rest, text.into_bytes()].concat()
    }
}

/// `ESC [ N b` repeats a character. Whole rows of it beyond one screen change nothing that stays.
fn shorter_repeat(sequence: &[u8], size: Size) -> Option<String> {
    let control = Control::of(sequence).filter(|it| it.letter == b'b' && it.marker.is_none())?;
    let columns = u32::from(size.of_copy().1.get());
    let screen = columns * u32::from(size.of_copy().0.get());
    let beyond = u32::from(*control.numbers.first()?).checked_sub(screen)?;
    Some(format!("\x1b[{}b", screen + beyond % columns))
}

fn set(text: &mut String, mode: u16, on: bool) {
    let _ = write!(text, "\x1b[?{mode}{}", if on { 'h' } else { 'l' });
}

impl State {
    fn among<'a>(&'a self, modes: &'a [u16]) -> impl Iterator<Item = u16> + 'a {
        let changed = self.changed.iter().copied();
        changed.filter(|mode| modes.contains(mode))
    }

    fn note(&mut self, sequence: &[u8], size: Size) {
        match sequence {
            b"\x1bc" => *self = Self::default(),
            b"\x1b=" | b"\x1b>" => self.keypad = sequence == b"\x1b=",
            _ => {}
        }
        let Some(control) = Control::of(sequence) else {
            return;
        };
        let text = || String::from_utf8_lossy(sequence).into_owned();
        let pushed = &mut self.pushed[usize::from(self.alternate.is_some())];
        self.uses_kitty_keys |=
            matches!((control.marker, control.letter), (Some(b'>' | b'='), b'u'));
        match (control.marker, &control.numbers[..], control.letter) {
            (Some(b'?'), modes, letter @ (b'h' | b'l')) => {
                for &mode in modes {
                    self.switch(mode, letter == b'h', size);
                }
            }
            (None, [0], b'r') => self.region.clear(),
            (None, _, b'r') => self.region = text(),
            (None, style, b'm') => self.styled = style != [0],
            (Some(b'>'), [4] | [4, 0], b'm') => self.other_keys.clear(),
            (Some(b'>'), [4, _], b'm') => self.other_keys = text(),
            (Some(b'>'), _, b'u') => *pushed = pushed.saturating_add(1),
            (Some(b'<'), [count], b'u') => *pushed = pushed.saturating_sub(*count.max(&1)),
            _ => {}
        }
    }

    fn switch(&mut self, mode: u16, on: bool, size: Size) {
        if ALTERNATE.contains(&mode) {
            let (rows, columns) = size.of_copy();
            let copy = self.alternate.take();
            self.alternate =
                on.then(|| copy.unwrap_or_else(|| vt100::Parser::new(rows, columns, 0)));
        } else if ![&MOUSE[..], &DISPLAY, &OTHERS].concat().contains(&mode) {
        } else if on == ON_AT_FIRST.contains(&mode) {
            self.changed.remove(&mode);
        } else {
            self.changed.insert(mode);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const SIZE: Size = Size {
        rows: 6,
        columns: 12,
    };

    #[rustfmt::skip]
    const PARTS: &[&str] = &[
        "word ", "日本", "e\u{301}", "\r\n", "\x08", "\t", "\x1b[31;1m", "\x1b[m", "\x1b[3;4H", "\x1b[K",
        "\x1b[2J", "\x1b[2;5r", "\x1b[r", "\x1bM", "\x1b[?25l", "\x1b[?2004h", "\x1b[?1002h",
        "\x1b[?1006h", "\x1b[2L", "\x1b[3P", "\x1b[2@", "\x1b]0;title\x07",
    ];

    fn output() -> impl Strategy<Value = String> {
        prop::collection::vec(prop::sample::select(PARTS), 0..30).prop_map(|parts| parts.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_question_anywhere_in_the_output_leaves_no_trace(
            alternate: bool, output in output(), cut: prop::sample::Index,
        ) {
            let output = format!("{}{output}", if alternate { "\x1b[?1049h" } else { "" });
            let (before, after) = output.as_bytes().split_at(cut.index(output.len() + 1));
            let (mut mirror, mut shown) = (Mirror::new(SIZE), Vec::new());
            mirror.pass(before, &mut shown);
            shown.extend(format!("{}\x1b[H\x1b[2JAllow?{}", mirror.take(), mirror.give_back()).bytes());
            mirror.pass(after, &mut shown);
            let [asked, undisturbed] = [&shown[..], output.as_bytes()].map(|bytes| {
                let (rows, columns) = SIZE.of_copy();
                let mut terminal = vt100::Parser::new(rows, columns, 0);
                terminal.process(bytes);
                let screen = terminal.screen();
                let rows: Vec<_> = screen.rows(0, SIZE.columns).map(|row| row.trim_end().to_owned()).collect();
                (rows, screen.cursor_position(), screen.hide_cursor(), screen.input_mode_formatted())
            });
            prop_assert_eq!(asked, undisturbed);
        }

        #[test]
        fn no_output_at_any_size_makes_the_copy_panic(
            steps in prop::collection::vec((output(), 0..8_u16, 0..8_u16), 1..5),
        ) {
            let mut mirror = Mirror::new(SIZE);
            mirror.pass(b"\x1b[?1049h", &mut Vec::new());
            for (output, rows, columns) in steps {
                mirror.pass(output.as_bytes(), &mut Vec::new());
                mirror.resize(Size { rows, columns });
                prop_assert!(!mirror.give_back().is_empty());
            }
        }
    }

    #[test]
    fn a_shortened_repeat_draws_the_same_screen() {
        for count in (60..100).chain([65535]) {
            let output = format!("\x1b[?1049hword x\x1b[{count}by");
            let mut mirror = Mirror::new(SIZE);
            mirror.pass(output.as_bytes(), &mut Vec::new());
            let (rows, columns) = SIZE.of_copy();
            let mut terminal = vt100::Parser::new(rows, columns, 0);
            terminal.process(output.as_bytes());
            let copy = mirror.state.alternate.unwrap();
            assert_eq!(copy.screen().contents(), terminal.screen().contents());
        }
    }

    #[test]
    fn keyboard_modes_are_off_for_a_question_and_undone_only_if_they_were_left_on() {
        let mut mirror = Mirror::new(SIZE);
        mirror.pass(b"\x1b[>1u\x1b[>4;2m\x1b[?1004h", &mut Vec::new());
        assert!(mirror.take().contains("\x1b[>0u\x1b[>4;0m"));
        let back = mirror.give_back();
        assert!(back.contains("\x1b[<u") && back.ends_with("\x1b[?1049l\x1b[>4;2m"));
        assert_eq!(mirror.end(), b"\x1b[<1u\x1b[?1004l\x1b[>4;0m");

        mirror.pass(b"\x1b[>1u\x1b[?1049;25h\x1b[?1049l\x1b[<u", &mut Vec::new());
        assert_eq!(mirror.end(), b"");
    }
}
