//! Puts markers in the place of what was found.

use std::cell::LazyCell;
use std::iter::Peekable;
use std::ops::Range;

use super::blob::Blob;
use super::search::Span;

/// `text` from the character at `from` on. Only the first `most` bytes of the result are complete.
pub(super) fn text<'a>(
    text: &[u8],
    from: usize,
    spans: impl Iterator<Item = Span<'a>>,
    most: usize,
) -> String {
    let mut done = if from == 0 {
        0
    } else {
        past_character(text, from.min(text.len()))
    };
    let plain = |start: usize, end: usize| {
        String::from_utf8_lossy(&text[start..end.clamp(start, start.saturating_add(most))])
    };
    let mut out = String::new();
    for span in spans {
        if out.len() >= most {
            return out;
        }
        if span.end > done {
            out += &plain(done, span.start);
            out += span.marker;
            done = span.end;
        }
    }
    out + &plain(done, text.len())
}

/// Changes only the insides of strings, and numbers, which become strings. So the result has the
/// structure of `message` even where a span runs across that structure. `write` gets the result
/// piece by piece, or nothing if there is no change.
pub(super) fn json<'a>(
    message: &[u8],
    spans: impl Iterator<Item = Span<'a>>,
    write: impl FnMut(&[u8]),
) {
    let mut edit = Edit {
        message,
        write,
        done: 0,
    };
    let (mut at, mut spans) = (0, spans.peekable());
    // MCP keeps base64 in a resource's `blob`, and in the `data` of an image or a sound.
    let has_media = LazyCell::new(|| memchr::memmem::find(message, br#""mimeType""#).is_some());
    let holds_blob = |key: &[u8]| key == b"blob" || key == b"data" && *has_media;
    let mut key = 0..0;
    while let (Some(&byte), Some(&span)) = (message.get(at), spans.peek()) {
        if span.end <= at {
            spans.next();
        } else if byte == b'"' {
            let inside = at + 1..closing_quote(message, at + 1);
            at = inside.end + 1;
            let before = std::mem::replace(&mut key, inside.clone());
            if span.start < inside.end
                && holds_blob(&message[before.clone()])
                && message[before.end + 1..inside.start - 1].trim_ascii() == b":"
                && let Some(blob) = Blob::new(message, inside.clone())
            {
                edit.blob(blob, inside.end, &mut spans);
            } else {
                edit.string(inside, &mut spans);
            }
        } else {
            let length = message[at..].iter().take_while(|&&b| is_bare(b)).count();
            let word = at..at + length;
            let is_fixed = matches!(&message[word.clone()], b"" | b"true" | b"false" | b"null");
            if span.start < word.end && !is_fixed {
                edit.replace(word, &["\"", span.marker, "\""]);
            }
            at += length.max(1);
        }
    }
    if edit.done > 0 {
        (edit.write)(&message[edit.done..]);
    }
}

struct Edit<'a, W> {
    message: &'a [u8],
    write: W,
    /// What is written stands for the message up to here.
    done: usize,
}

impl<W: FnMut(&[u8])> Edit<'_, W> {
    fn replace(&mut self, old: Range<usize>, new: &[&str]) {
        (self.write)(&self.message[self.done..old.start]);
        new.iter().for_each(|text| (self.write)(text.as_bytes()));
        self.done = old.end;
    }

    fn blob<'a>(
        &mut self,
        mut blob: Blob,
        end: usize,
        spans: &mut Peekable<impl Iterator<Item = Span<'a>>>,
    ) {
        while let Some(&span) = spans.peek().filter(|span| span.start < end) {
            blob.overwrite(span.start..span.end, span.marker, |place, digit| {
                self.replace(place, &[char::from(digit).encode_utf8(&mut [0; 4])]);
            });
            if spans.next_if(|span| span.end <= end).is_none() {
                return;
            }
        }
    }

    /// Replaces whole characters only: half an escape would not be JSON. A span that goes on
    /// after the string stays in `spans`.
    fn string<'a>(
        &mut self,
        inside: Range<usize>,
        spans: &mut Peekable<impl Iterator<Item = Span<'a>>>,
    ) {
        let text = &self.message[..inside.end];
        let mut at = inside.start;
        while let Some(&span) = spans.peek().filter(|span| span.start < inside.end) {
            let start = character_around(text, at, span.start.max(at)).start;
            let last = span.end.min(inside.end) - 1;
            if start <= last {
                at = character_around(text, start, last).end;
                self.replace(start..at, &[span.marker]);
            }
            if spans.next_if(|span| span.end <= inside.end).is_none() {
                return;
            }
        }
    }
}

fn is_bare(byte: u8) -> bool {
    !byte.is_ascii_whitespace() && !b"\"{}[],:".contains(&byte)
}

fn closing_quote(message: &[u8], start: usize) -> usize {
    let mut quotes = memchr::memchr_iter(b'"', &message[start..]).map(|at| start + at);
    let backslashes = |at: usize| {
        message[start..at]
            .iter()
            .rev()
            .take_while(|&&b| b == b'\\')
            .count()
    };
    quotes
        .find(|&at| backslashes(at) % 2 == 0)
        .unwrap_or(message.len())
}

/// The character or escape of a JSON string that `target` lies in. One starts at `from`.
fn character_around(text: &[u8], mut from: usize, target: usize) -> Range<usize> {
    while let Some(ahead) = text
        .get(from..=target)
        .and_then(|t| memchr::memchr(b'\\', t))
    {
        let start = from + ahead;
        let length = match text[start..] {
            [
                _,
                b'u',
                b'd' | b'D',
                b'8' | b'9' | b'a' | b'b' | b'A' | b'B',
                _,
                _,
                b'\\',
                b'u',
                ..,
            ] => 12,
            [_, b'u', ..] => 6,
            _ => 2,
        };
        from = text.len().min(start + length);
        if from > target {
            return start..from;
        }
    }
    let start = (from..=target).rfind(|&at| !text.get(at).is_some_and(continues));
    start.unwrap_or(from)..past_character(text, text.len().min(target + 1))
}

fn past_character(text: &[u8], at: usize) -> usize {
    at + text[at..]
        .iter()
        .take(3)
        .take_while(|b| continues(b))
        .count()
}

fn continues(byte: &u8) -> bool {
    byte & 0xc0 == 0x80
}
