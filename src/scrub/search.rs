//! The thorough pass: follows the needles from each place that the prefilter could not rule out.

use std::sync::Arc;

use super::needle::{self, Needle};
use super::parts::{self, is_base64};
use super::prefilter::Prefilter;
use super::spelling::{self, Reading, fold, is_plain};
use crate::secret::Secret;

/// How much white space may lie between two lines of base64 or of a token. A blank counts as one.
const WIDEST_GAP: usize = 192;
const LINE_END: usize = 48;

/// `\uXXXX` for every byte, seven backslashes deep, is longer than any encoder writes.
const MOST_BYTES_PER_BYTE: usize = 12;

/// How many matches are gathered before they are handed on.
const BATCH: usize = 256;

/// A stretch of text and what replaces it.
#[derive(Clone, Copy)]
pub(super) struct Span<'a> {
    pub start: usize,
    pub end: usize,
    pub marker: &'a str,
}

pub(super) struct Index {
    /// Those that do not wrap and then those that do, each sorted, so that each is a trie.
    needles: Vec<Needle>,
    first_wrapping: usize,
    /// A bit for the first two bytes of each needle.
    openings: Vec<u64>,
    prefilter: Option<Prefilter>,
}

/// A match under way: the needles whose first `depth` bytes are the text before `at`.
#[derive(Clone, Copy)]
struct Trail<'a> {
    needles: &'a [Needle],
    depth: usize,
    /// Where the first character began, without backslashes that it does not need.
    start: usize,
    at: usize,
    gap: usize,
}

impl Index {
    pub(super) fn new(values: &[(Arc<str>, Secret)], hides_ordinary: bool) -> Self {
        let mut needles = Vec::new();
        for (marker, value) in values {
            let found = parts::of(value.expose());
            let mut parts = found.parts;
            parts.extend(found.ordinary.into_iter().filter(|_| hides_ordinary));
            needles.extend(parts.iter().flat_map(|part| needle::of(marker, part)));
        }
        needles.sort_by(|a, b| (a.wraps, &a.folded[..]).cmp(&(b.wraps, &b.folded[..])));
        needles.dedup_by(|a, b| {
            (a.wraps, a.shares_first, a.shares_last) == (b.wraps, b.shares_first, b.shares_last)
                && a.written == b.written
        });
        let mut openings = vec![0; (1 << 16) / 64];
        for needle in &needles {
            let (word, bit) = opening(needle.folded[0], needle.folded[1]);
            openings[word] |= bit;
        }
        Self {
            first_wrapping: needles.partition_point(|needle| !needle.wraps),
            prefilter: Prefilter::new(&needles),
            openings,
            needles,
        }
    }

    pub(super) fn longest(&self) -> usize {
        let lengths = self.needles.iter().map(|needle| needle.written.len());
        lengths.max().unwrap_or(0) * MOST_BYTES_PER_BYTE
    }

    /// Every secret in `text`, in order and without overlaps. They are found a batch at a time,
    /// since a list of them all can be several times as large as the text.
    pub(super) fn find<'a>(&'a self, text: &[u8]) -> impl Iterator<Item = Span<'a>> {
        let mut suspects = match &self.prefilter {
            _ if self.needles.is_empty() => Vec::new(),
            Some(prefilter) => prefilter.suspects(text),
            None => std::iter::once(0..text.len()).collect(),
        }
        .into_iter();
        let mut search = Search {
            text,
            trails: Vec::new(),
            spans: Vec::new(),
            reach: 0,
        };
        let (mut at, mut end) = (0, 0);
        let batches = std::iter::from_fn(move || {
            let enough = search.spans.len() + BATCH;
            while search.spans.len() < enough {
                if at < end {
                    at = self.search_at(at, &mut search);
                } else if let Some(stretch) = suspects.next() {
                    (at, end) = (at.max(stretch.start), stretch.end);
                } else {
                    let last = apart(std::mem::take(&mut search.spans));
                    return (!last.is_empty()).then_some(last);
                }
            }
            // A later match starts one byte before `at` at the earliest, so these are final.
            let mut batch = apart(std::mem::take(&mut search.spans));
            search.spans = batch.split_off(batch.partition_point(|span| span.end < at));
            Some(batch)
        });
        batches.flatten()
    }

    /// Where the end of `text` begins that more bytes could make a secret; else its length. No
    /// encoder wraps across a blank line, so the end of a server-sent event is never such an end.
    pub(super) fn unfinished(&self, text: &[u8]) -> usize {
        const LONGEST_ESCAPE: usize = 32;
        if self.needles.is_empty() || text.ends_with(b"\n\n") || text.ends_with(b"\n\r\n") {
            return text.len();
        }
        let opens = |at: &usize| text[*at] > b' ' && !is_plain(text[*at]);
        let in_escape = |at: &usize| {
            opens(at) || text[*at].is_ascii_alphanumeric() || b"#;".contains(&text[*at])
        };
        let escape = (0..text.len())
            .rev()
            .take(LONGEST_ESCAPE)
            .take_while(in_escape);
        // An unfinished escape starts here or later. This may be the middle of a finished one.
        let end = escape.filter(opens).last().unwrap_or(text.len());
        let (plain, wrapping) = self.needles.split_at(self.first_wrapping);
        let mut search = Search {
            text,
            trails: Vec::new(),
            spans: Vec::new(),
            reach: 0,
        };
        // A line end reads as `n` too, and its line must not wait for a token such as `ntn_…`.
        let mut starts = (end.saturating_sub(self.longest())..end).filter(|&at| text[at] != b'\n');
        let start = starts.find(|&at| {
            spelling::read(text, at, |first| {
                // Near the end, the second character may be yet to come.
                if first.end + LONGEST_ESCAPE >= end || self.could_open(text, first) {
                    search.from(at, first, [plain, wrapping]);
                }
            });
            search.reach >= end
        });
        start.unwrap_or(end)
    }

    /// Finds the needles that start at `at`, and gives the next place where one could.
    fn search_at<'a>(&'a self, at: usize, search: &mut Search<'a, '_>) -> usize {
        let (plain, wrapping) = self.needles.split_at(self.first_wrapping);
        let text = search.text;
        match text[at..] {
            [first, second, ..]
                if is_plain(first) && is_plain(second) && !self.opens(first, second) =>
            {
                at + 1
            }
            _ => spelling::read(text, at, |reading| {
                if self.could_open(text, reading) {
                    search.from(at, reading, [plain, wrapping]);
                }
            }),
        }
    }

    /// Looks one character ahead, which is much cheaper than entering the tries.
    fn could_open(&self, text: &[u8], reading: Reading) -> bool {
        let first = match *reading.bytes(&mut [0; 4]) {
            [] => return false,
            [first] => first,
            [first, second, ..] => return self.opens(first, second),
        };
        let (word, _) = opening(fold(first), 0);
        if self.openings[word..word + 256 / 64] == [0; 4] {
            return false;
        }
        let mut could = false;
        spelling::read(text, reading.end, |next| {
            could |= next.is_line_end()
                || next.is_blank()
                || next
                    .bytes(&mut [0; 4])
                    .first()
                    .is_some_and(|&second| self.opens(first, second));
        });
        could
    }

    fn opens(&self, first: u8, second: u8) -> bool {
        let (word, bit) = opening(fold(first), fold(second));
        self.openings[word] & bit != 0
    }
}

fn opening(first: u8, second: u8) -> (usize, u64) {
    let pair = usize::from(u16::from_be_bytes([first, second]));
    (pair / 64, 1 << (pair % 64))
}

struct Search<'a, 't> {
    text: &'t [u8],
    trails: Vec<Trail<'a>>,
    spans: Vec<Span<'a>>,
    /// The furthest place at which a match was still under way.
    reach: usize,
}

impl<'a> Search<'a, '_> {
    /// Finds the needles that start with `first`, which was read at `origin`.
    fn from(&mut self, origin: usize, first: Reading, tries: [&'a [Needle]; 2]) {
        for needles in tries {
            let trail = Trail {
                needles,
                depth: 0,
                start: first.start,
                at: origin,
                gap: 0,
            };
            self.step(origin, trail, first);
        }
        while let Some(mut trail) = self.trails.pop() {
            // With one needle left, plain text is simply compared, up to the needle's last byte.
            if let [only] = trail.needles {
                let pairs = self.text[trail.at..]
                    .iter()
                    .zip(&only.folded[trail.depth..only.folded.len() - 1]);
                let same = pairs
                    .take_while(|(byte, wanted)| byte == wanted && is_plain(**byte))
                    .count();
                if same > 0 {
                    (trail.at, trail.depth, trail.gap) = (trail.at + same, trail.depth + same, 0);
                }
            }
            self.reach = self.reach.max(trail.at);
            spelling::read(self.text, trail.at, |reading| {
                self.step(origin, trail, reading)
            });
        }
    }

    fn step(&mut self, origin: usize, mut trail: Trail<'a>, reading: Reading) {
        trail.at = reading.end;
        let wraps = trail.needles.first().is_some_and(|needle| needle.wraps);
        if wraps && (reading.is_line_end() || reading.is_blank()) {
            let gap = trail.gap + if reading.is_blank() { 1 } else { LINE_END };
            if trail.depth > 0 && gap <= WIDEST_GAP {
                self.trails.push(Trail { gap, ..trail });
            }
            if !reading.may_be_letter() {
                return;
            }
        }
        let mut buffer = [0; 4];
        let bytes = reading.bytes(&mut buffer);
        for &byte in bytes {
            let (byte, depth) = (fold(byte), trail.depth);
            let needles = trail.needles;
            let needles = &needles[needles.partition_point(|n| n.folded[depth] < byte)..];
            trail.needles = &needles[..needles.partition_point(|n| n.folded[depth] == byte)];
            trail.depth += 1;
            while let [whole, longer @ ..] = trail.needles
                && whole.folded.len() == trail.depth
            {
                let start = if whole.starts_escaped() {
                    origin
                } else {
                    trail.start
                };
                self.found(whole, start, trail.at);
                trail.needles = longer;
            }
        }
        if !trail.needles.is_empty() && !bytes.is_empty() {
            self.trails.push(Trail { gap: 0, ..trail });
        }
    }

    fn found(&mut self, needle: &'a Needle, mut start: usize, mut end: usize) {
        // After a backslash or a percent sign, what looks like a digit is part of an escape.
        if needle.shares_first
            && let [before @ .., digit] = &self.text[..start]
            && is_base64(*digit)
            && !matches!(
                before,
                [.., b'\\'] | [.., b'%', _] | [.., b'\\', b'u', _, _, _]
            )
        {
            start -= 1;
        }
        if needle.shares_last && self.text.get(end).copied().is_some_and(is_base64) {
            end += 1;
        }
        let marker = &*needle.marker;
        match self.spans.last_mut() {
            // Merged at once, so that a text of one repeated secret needs no memory per byte.
            Some(last) if last.marker == marker && (last.start..last.end).contains(&start) => {
                last.end = last.end.max(end);
            }
            _ => self.spans.push(Span { start, end, marker }),
        }
    }
}

/// Drops a span that lies within another, and cuts one that overlaps another's end.
fn apart(mut spans: Vec<Span>) -> Vec<Span> {
    spans.sort_by_key(|span| (span.start, std::cmp::Reverse(span.end)));
    spans.dedup_by(|span, kept| {
        if span.start < kept.end && span.marker == kept.marker {
            kept.end = kept.end.max(span.end);
        }
        span.start = span.start.max(kept.end);
        span.end <= kept.end
    });
    spans
}
