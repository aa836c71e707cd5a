//! Hides a secret inside base64 that a client will decode, and that so must stay base64.
//!
//! The secret's bytes are overwritten in place. All others, and the length, stay as they were.

use std::ops::Range;

const DIGITS: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

/// The inside of a JSON string that is standard base64, read from its start on.
pub(super) struct Blob<'a> {
    /// The message up to the string's end.
    text: &'a [u8],
    at: usize,
    /// How many digits lie before `at`.
    count: usize,
}

impl<'a> Blob<'a> {
    pub(super) fn new(message: &'a [u8], inside: Range<usize>) -> Option<Self> {
        let (text, mut at) = (&message[..inside.end], inside.start);
        while at < text.len() {
            let (byte, next) = character(text, at)?;
            if value(byte).is_none() && !b"=\r\n".contains(&byte) {
                return None;
            }
            at = next;
        }
        Some(Self {
            text,
            at: inside.start,
            count: 0,
        })
    }

    /// Offers each digit that has to change for the bytes within `span` to read as `marker`, or as
    /// asterisks where that does not fit.
    pub(super) fn overwrite(
        &mut self,
        span: Range<usize>,
        marker: &str,
        mut replace: impl FnMut(Range<usize>, u8),
    ) {
        while self.next_before(span.start + 1, true).is_some() {}
        let (at, first) = (self.at, self.count);
        while self.next_before(span.end, false).is_some() {}
        let bytes = (first * 6).div_ceil(8)..self.count * 6 / 8;
        let marker = if marker.len() <= bytes.len() {
            marker
        } else {
            ""
        };
        (self.at, self.count) = (at, first);
        while let Some((place, old)) = self.next_before(span.end, false) {
            let new = (0..6).fold(0, |new, offset| {
                let bit = (self.count - 1) * 6 + offset;
                let shifted = match bytes.contains(&(bit / 8)) {
                    true => {
                        marker
                            .as_bytes()
                            .get(bit / 8 - bytes.start)
                            .unwrap_or(&b'*')
                            >> (7 - bit % 8)
                    }
                    false => old >> (5 - offset),
                };
                new << 1 | shifted & 1
            });
            replace(place, DIGITS[usize::from(new)]);
        }
    }

    /// Passes the next digit that starts before `limit`, or if `whole`, that ends before it.
    fn next_before(&mut self, limit: usize, whole: bool) -> Option<(Range<usize>, u8)> {
        loop {
            let (byte, next) = character(self.text, self.at)?;
            if (if whole { next } else { self.at }) >= limit {
                return None;
            }
            let place = std::mem::replace(&mut self.at, next)..next;
            if let Some(value) = value(byte) {
                self.count += 1;
                return Some((place, value));
            }
        }
    }
}

fn value(digit: u8) -> Option<u8> {
    match digit {
        b'A'..=b'Z' => Some(digit - b'A'),
        b'a'..=b'z' => Some(digit - b'a' + 26),
        b'0'..=b'9' => Some(digit - b'0' + 52),
        b'+' => Some(62),
        b'/' => Some(63),
        _ => None,
    }
}

/// The byte that JSON writes at `at`, and where the next one starts.
fn character(text: &[u8], at: usize) -> Option<(u8, usize)> {
    match *text.get(at..)? {
        [b'\\', b'/', ..] => Some((b'/', at + 2)),
        [b'\\', b'n' | b'r', ..] => Some((b'\n', at + 2)),
        [b'\\', b'u', b'0', b'0', high, low, ..] => {
            let byte = u8::from_str_radix(str::from_utf8(&[high, low]).ok()?, 16);
            Some((byte.ok()?, at + 6))
        }
        [byte, ..] => Some((byte, at + 1)),
        [] => None,
    }
}
