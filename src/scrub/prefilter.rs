//! The fast pass: rules out nearly all of a text without decoding any of it.
//!
//! Each needle has an anchor, a short run of bytes that encoders leave alone. Where the needle
//! occurs, either its anchor is there as written, or one of the anchor's bytes is escaped, which
//! is rare and easy to spot. So the everyday `\n`, `\"` and `%20` cost nothing. Anchors are found
//! by sampling four bytes every so often, which takes as long for a thousand needles as for one.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use zeroize::Zeroizing;

use super::needle::Needle;
use super::spelling::{HEX, entity};

const SAMPLE: usize = 4;
const LONGEST_ANCHOR: usize = 12;
/// An anchor of letters and digits is preferred to a longer one with punctuation from this length.
const GOOD_ANCHOR: usize = 7;
/// Suspicion is kept per block of text, which bounds its memory.
const BLOCK: usize = 256;

static ANY_UNICODE: LazyLock<Finder> = LazyLock::new(|| Finder::new(br"\u"));
static LOW_UNICODE: LazyLock<Finder> = LazyLock::new(|| Finder::new(br"\u00"));
static SLASH: LazyLock<Finder> = LazyLock::new(|| Finder::new(br"\/"));
static APOSTROPHE: LazyLock<Finder> = LazyLock::new(|| Finder::new(br"\'"));
static HEX_ESCAPE: LazyLock<Finder> = LazyLock::new(|| Finder::new(br"\x"));

pub(super) struct Prefilter {
    anchors: Vec<Zeroizing<Vec<u8>>>,
    /// Sorted: each sample that can be drawn from an anchor, the anchor, and the offset in it.
    samples: Zeroizing<Vec<(u32, usize, usize)>>,
    /// A bit for the hash of each of `samples`.
    hashes: Box<[u8; 1 << 16]>,
    stride: usize,
    /// The bytes whose escapes could hide an anchor.
    telling: [bool; 256],
    beyond_ascii: bool,
    /// How many bytes, backslashes aside, may lie between a needle's start and the sign of it.
    reach: usize,
}

impl Prefilter {
    /// `None` if some needle has no anchor, so that nothing can be ruled out.
    pub(super) fn new(needles: &[Needle]) -> Option<Self> {
        let mut anchors: Vec<Zeroizing<Vec<u8>>> = Vec::new();
        let mut furthest = 0;
        for needle in needles {
            // A line end can break one of two neighbouring anchors, but not both.
            let count = if needle.wraps { 2 } else { 1 };
            let run = anchor_run(&needle.written, count)?;
            furthest = furthest.max(run.end);
            let pieces = needle.written[run.clone()].chunks_exact(run.len() / count);
            anchors.extend(pieces.map(|piece| piece.to_vec().into()));
        }
        let shortest = anchors.iter().map(|anchor| anchor.len()).min();
        let stride = shortest.unwrap_or(LONGEST_ANCHOR) - SAMPLE + 1;

        let mut telling = std::array::from_fn(|byte| {
            // These can spell a further escape.
            (byte as u8).is_ascii_alphanumeric() || b"%\\".contains(&(byte as u8))
        });
        let mut samples = Zeroizing::new(Vec::with_capacity(anchors.len() * stride));
        let mut hashes = Box::new([0; 1 << 16]);
        for (index, anchor) in anchors.iter().enumerate() {
            anchor
                .iter()
                .for_each(|&byte| telling[usize::from(byte)] = true);
            for (offset, bytes) in anchor.array_windows().take(stride).enumerate() {
                let sample = u32::from_le_bytes(*bytes);
                samples.push((sample, index, offset));
                let (byte, bit) = slot(sample);
                hashes[byte] |= bit;
            }
        }
        samples.sort_unstable();
        // An entity's `&` may be escaped in turn. That is looked for only if an anchor has something
        // that encoders write as an entity, since URLs are full of `%26` and `\u0026`.
        let has_markup = anchors
            .iter()
            .flat_map(|anchor| anchor.iter())
            .any(|&byte| !is_inert(byte));
        telling[usize::from(b'&')] |= has_markup;
        Some(Self {
            beyond_ascii: telling[0x80..].contains(&true),
            // Five bytes for each in `\u0022`, and room for a line end and its indentation.
            reach: furthest * 6 + 256,
            anchors,
            samples,
            hashes,
            stride,
            telling,
        })
    }

    /// The stretches of `text` in which a needle could start, in order and apart.
    pub(super) fn suspects(&self, text: &[u8]) -> Vec<Range<usize>> {
        let mut blocks = Vec::new();
        let mut mark = |at: usize| {
            blocks.resize(text.len().div_ceil(BLOCK), false);
            blocks[at / BLOCK] = true;
        };
        self.find_anchors(text, &mut mark);
        self.find_escapes(text, &mut mark);

        let mut stretches: Vec<Range<usize>> = Vec::new();
        for (block, _) in blocks.iter().enumerate().filter(|(_, marked)| **marked) {
            let floor = stretches.last().map_or(0, |last| last.end);
            let before = (floor..block * BLOCK).rev();
            let start = before.filter(|&at| text[at] != b'\\').nth(self.reach);
            let end = text.len().min((block + 1) * BLOCK);
            match (start, stretches.last_mut()) {
                (None, Some(last)) => last.end = end,
                _ => stretches.push(start.unwrap_or(floor)..end),
            }
        }
        stretches
    }

    fn find_anchors(&self, text: &[u8], mark: &mut impl FnMut(usize)) {
        let mut at = 0;
        while let Some((hit, sample)) = self.next_hit(text, at) {
            let first = self.samples.partition_point(|entry| entry.0 < sample);
            let mut alike = self.samples[first..].iter().take_while(|e| e.0 == sample);
            if alike.any(|&(_, anchor, offset)| {
                offset <= hit && text[hit - offset..].starts_with(&self.anchors[anchor])
            }) {
                mark(hit);
                at = (hit / BLOCK + 1) * BLOCK;
            } else {
                at = hit + self.stride;
            }
        }
    }

    /// The loop that nearly all of the time is spent in.
    fn next_hit(&self, text: &[u8], mut at: usize) -> Option<(usize, u32)> {
        let (hashes, stride) = (&*self.hashes, self.stride);
        let last = text.len().checked_sub(SAMPLE)?;
        while at <= last {
            let sample = u32::from_le_bytes(*text.get(at..)?.first_chunk()?);
            let (byte, bit) = slot(sample);
            if hashes[byte] != 0 && hashes[byte] & bit != 0 {
                return Some((at, sample));
            }
            at += stride;
        }
        None
    }

    fn find_escapes(&self, text: &[u8], mark: &mut impl FnMut(usize)) {
        let tells = |high: u8, low: u8| {
            let (high, low) = (HEX[usize::from(high)], HEX[usize::from(low)]);
            high | low < 16 && self.telling[usize::from(high << 4 | low)]
        };
        let percent = |text: &[u8]| memchr::memchr(b'%', text);
        by_block(text, mark, percent, |&[c, high, low]| {
            c == b'%' && tells(high, low)
        });
        if self.beyond_ascii {
            by_block(text, mark, |text| ANY_UNICODE.find(text), |&[_]| true);
        } else {
            let is_telling =
                |&[a, b, c, d, high, low]: &[u8; 6]| [a, b, c, d] == *br"\u00" && tells(high, low);
            by_block(text, mark, |text| LOW_UNICODE.find(text), is_telling);
        }
        if self.telling[usize::from(b'/')] {
            by_block(text, mark, |text| SLASH.find(text), |&[_]| true);
        }
        if self.telling[usize::from(b'\'')] {
            by_block(text, mark, |text| APOSTROPHE.find(text), |&[_]| true);
        }
        by_block(
            text,
            mark,
            |text| HEX_ESCAPE.find(text),
            |&[a, b, high, low]| [a, b] == *br"\x" && (self.beyond_ascii || tells(high, low)),
        );
        for at in memchr::memchr_iter(b'&', text) {
            let hides = |(value, _)| match value {
                0..0x80 => self.telling[value as usize],
                _ => self.beyond_ascii,
            };
            if entity(&text[at + 1..]).is_some_and(hides) {
                mark(at);
            }
        }
    }
}

/// Skips to the next escape, then looks through the rest of its block in a plain loop, which is
/// quicker where escapes are dense.
fn by_block<const N: usize>(
    text: &[u8],
    mark: &mut impl FnMut(usize),
    find: impl Fn(&[u8]) -> Option<usize>,
    is_telling: impl Fn(&[u8; N]) -> bool,
) {
    let mut at = 0;
    while let Some(ahead) = text.get(at..).and_then(&find) {
        let start = at + ahead;
        at = (start / BLOCK + 1) * BLOCK;
        if text[start..text.len().min(at + N - 1)]
            .array_windows()
            .any(&is_telling)
        {
            mark(start);
        }
    }
}

fn slot(sample: u32) -> (usize, u8) {
    let hash = sample.wrapping_mul(0x9e37_79b1);
    ((hash >> 16) as usize, 1 << (hash >> 13 & 7))
}

/// Whether encoders leave the byte alone.
fn is_inert(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)
}

/// Where `count` anchors fit side by side.
fn anchor_run(needle: &[u8], count: usize) -> Option<Range<usize>> {
    let first_longest = |fits: fn(u8) -> bool| {
        let (mut best, mut start) = (0..0, 0);
        for (at, &byte) in needle.iter().enumerate() {
            if !fits(byte) {
                start = at + 1;
            } else if at + 1 - start > best.len() {
                best = start..at + 1;
                if best.len() == LONGEST_ANCHOR * count {
                    break;
                }
            }
        }
        best
    };
    let mut run = first_longest(is_inert);
    if run.len() < GOOD_ANCHOR * count {
        run = first_longest(|byte| byte > b' ' && byte != b'"' && byte != b'\\');
    }
    (run.len() >= SAMPLE * count).then_some(run)
}
