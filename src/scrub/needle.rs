//! The byte strings to look for: each part as it is, and as it looks inside base64.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use zeroize::Zeroizing;

use super::parts::Part;
use super::spelling::fold;

pub(super) struct Needle {
    pub marker: Arc<str>,
    pub written: Zeroizing<Vec<u8>>,
    /// What is compared: `written` folded, and without backslashes.
    pub folded: Zeroizing<Vec<u8>>,
    /// Base64 or a token, which may be broken into lines.
    pub wraps: bool,
    /// The base64 digit before, or after, holds a few bits of the secret too.
    pub shares_first: bool,
    pub shares_last: bool,
}

impl Needle {
    fn new(marker: &Arc<str>, written: &[u8], wraps: bool) -> Self {
        let mut folded = Zeroizing::new(written.to_vec());
        folded.retain(|&byte| byte != b'\\');
        folded.iter_mut().for_each(|byte| *byte = fold(*byte));
        Self {
            marker: marker.clone(),
            written: written.to_vec().into(),
            folded,
            wraps,
            shares_first: false,
            shares_last: false,
        }
    }

    /// Whether backslashes just before a match are the secret's own.
    pub(super) fn starts_escaped(&self) -> bool {
        matches!(self.written.first(), Some(b'"' | b'/' | b'\\' | 0..0x20))
    }
}

pub(super) fn of(marker: &Arc<str>, part: &Part) -> Vec<Needle> {
    let text = match part {
        Part::Wrapping(text) => return vec![Needle::new(marker, text, true)],
        Part::Text(text) => text,
    };
    let mut needles = vec![Needle::new(marker, text, false)];
    inside_base64(marker, text, &mut needles);
    // Base64 often holds a JSON document, in which the secret was escaped first.
    if let Ok(text) = str::from_utf8(text)
        && let Ok(quoted) = serde_json::to_vec(text).map(Zeroizing::new)
        && let [b'"', escaped @ .., b'"'] = &quoted[..]
        && escaped != text.as_bytes()
    {
        inside_base64(marker, escaped, &mut needles);
    }
    needles
}

/// The digits that `text` alone decides, at each of the three offsets that it can have.
fn inside_base64(marker: &Arc<str>, text: &[u8], needles: &mut Vec<Needle>) {
    for offset in 0..3 {
        let shifted = Zeroizing::new([&[0; 2][..offset], text].concat());
        let own = (offset * 8).div_ceil(6)..shifted.len() * 8 / 6;
        for alphabet in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
            let digits = Zeroizing::new(alphabet.encode(&shifted));
            let digits = &digits.as_bytes()[own.clone()];
            if needles.last().is_none_or(|last| *last.written != digits) {
                needles.push(Needle {
                    shares_first: offset != 0,
                    shares_last: !shifted.len().is_multiple_of(3),
                    ..Needle::new(marker, digits, true)
                });
            }
        }
    }
}
