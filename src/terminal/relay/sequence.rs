//! Splits a terminal's bytes into text and whole escape sequences.

use std::num::IntErrorKind;

pub(super) const ESC: u8 = 0x1b;
const BELL: u8 = 0x07;
/// What is still open after this many bytes, as an image may be, passes for text.
const LONGEST: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Piece<'a> {
    /// Whole characters, controls among them.
    Text(&'a [u8]),
    Sequence(&'a [u8]),
}

#[derive(Default)]
pub(super) struct Scanner {
    /// The start of a sequence or character whose end has not come yet.
    pub unfinished: Vec<u8>,
}

impl Scanner {
    pub(super) fn feed(&mut self, bytes: &[u8], mut each: impl FnMut(Piece<'_>)) {
        self.unfinished.extend_from_slice(bytes);
        let mut rest = &self.unfinished[..];
        while let Some(piece) = first(rest) {
            let (Piece::Text(bytes) | Piece::Sequence(bytes)) = piece;
            rest = &rest[bytes.len()..];
            each(piece);
        }
        let used = self.unfinished.len() - rest.len();
        self.unfinished.drain(..used);
    }
}

fn first(bytes: &[u8]) -> Option<Piece<'_>> {
    let text = match memchr::memchr(ESC, bytes) {
        Some(0) => match sequence_length(bytes) {
            Some(length) => return Some(Piece::Sequence(&bytes[..length])),
            None if bytes.len() > LONGEST => bytes.len(),
            None => 0,
        },
        Some(at) => at,
        None => bytes.len() - partial_character(bytes),
    };
    (text > 0).then(|| Piece::Text(&bytes[..text]))
}

/// How many bytes at the end begin a character.
fn partial_character(bytes: &[u8]) -> usize {
    let lead = bytes.iter().rev().take(3).position(|byte| *byte >= 0xc2);
    let is_partial = |length: &usize| {
        let decoded = std::str::from_utf8(&bytes[bytes.len() - length..]);
        decoded.is_err_and(|error| error.error_len().is_none())
    };
    lead.map(|at| at + 1).filter(is_partial).unwrap_or(0)
}

/// By the grammar of ECMA-48. Another ESC breaks a sequence off.
fn sequence_length(bytes: &[u8]) -> Option<usize> {
    let until = |from: usize, ends: &dyn Fn(u8) -> bool| {
        let stops = |&byte: &u8| matches!(byte, ESC | 0x18 | 0x1a) || ends(byte);
        let at = from + bytes[from..].iter().position(stops)?;
        Some(at + usize::from(bytes[at] != ESC))
    };
    match *bytes.get(1)? {
        b'[' => until(2, &|byte| (0x40..=0x7e).contains(&byte)),
        b'O' => until(2, &|_| true),
        kind @ (b']' | b'P' | b'X' | b'^' | b'_') => {
            let end = until(2, &|byte| byte == BELL && kind == b']')?;
            if end > 2 && matches!(bytes[end - 1], 0x18 | 0x1a)
                || bytes[end - 1] == BELL && kind == b']'
            {
                return Some(end);
            }
            Some(if *bytes.get(end + 1)? == b'\\' {
                end + 2
            } else {
                end
            })
        }
        _ => until(1, &|byte| !(0x20..=0x2f).contains(&byte)),
    }
}

/// A control sequence: `ESC [`, a marker such as `?`, numbers, and a final letter.
pub(super) struct Control {
    pub marker: Option<u8>,
    pub numbers: Vec<u16>,
    pub letter: u8,
}

impl Control {
    pub(super) fn of(sequence: &[u8]) -> Option<Self> {
        let (&letter, body) = sequence.strip_prefix(b"\x1b[")?.split_last()?;
        let marker = body.first().copied().filter(|byte| b"<=>?".contains(byte));
        let body = std::str::from_utf8(&body[usize::from(marker.is_some())..]).ok()?;
        let number = |text: &str| match text.parse::<u16>() {
            Ok(number) => Some(number),
            Err(error) => match error.kind() {
                IntErrorKind::Empty => Some(0),
                IntErrorKind::PosOverflow => Some(u16::MAX),
                _ => None,
            },
        };
        Some(Self {
            marker,
            numbers: body.split([';', ':']).map(number).collect::<Option<_>>()?,
            letter,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pieces_are_the_same_wherever_the_bytes_are_cut() {
        let sequences = [
            "\x1b[?1;2h",
            "\x1b]0;y\r\x07",
            "\x1bP>|y\r\x07\x1b\\",
            "\x1b(B",
            "\x1bOM",
            "\x1b[1",
            "\x1b7",
        ];
        let stream = format!("é{}日本\r", sequences.concat());
        for size in 1..stream.len() {
            let (mut scanner, mut text, mut found) = (Scanner::default(), String::new(), vec![]);
            for chunk in stream.as_bytes().chunks(size) {
                scanner.feed(chunk, |piece| match piece {
                    Piece::Text(bytes) => text += std::str::from_utf8(bytes).unwrap(),
                    Piece::Sequence(bytes) => found.push(String::from_utf8(bytes.into()).unwrap()),
                });
            }
            assert_eq!(text, "é日本\r");
            assert_eq!(found, sequences);
        }
    }
}
