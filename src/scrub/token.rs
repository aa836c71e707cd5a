//! What is left of a token that a server has cut short or broken into lines.

use super::ordinary::{is_monotonous, is_wordy};

/// From this length a token is found across line ends.
const WRAPS_FROM: usize = 16;
/// Longer than what the keys of one account have in common, such as a prefix and an account id.
const PIECE: usize = 24;
/// Words turn up by themselves, so it takes more of them.
const WORDY_PIECE: usize = 32;
/// A marker confirms a guess at a piece. Were pieces closer, each would help to guess the next.
const STRIDE: usize = 8;

/// The whole token and pieces of it, or nothing if `text` is no token.
pub(super) fn runs(text: &[u8]) -> Vec<&[u8]> {
    let fits = |byte: &u8| byte.is_ascii_graphic() && !b"\"\\".contains(byte);
    if text.len() < WRAPS_FROM || !text.iter().all(fits) {
        return Vec::new();
    }
    // A JWT's header and claims are much like those of its issuer's other tokens.
    let own = match text.iter().rposition(|&byte| byte == b'.') {
        Some(dot) if text.starts_with(b"eyJ") => &text[dot + 1..],
        _ => text,
    };
    let pieces = |size| {
        let all = own.windows(size);
        all.clone().step_by(STRIDE).chain(all.last())
    };
    let random = pieces(PIECE).filter(|piece| !is_wordy(piece));
    let is_name = |piece: &[u8]| piece.iter().any(|byte| b"./".contains(byte));
    let wordy = pieces(WORDY_PIECE).filter(|piece| is_wordy(piece) && !is_name(piece));
    let telling = random.chain(wordy).filter(|piece| !is_monotonous(piece));
    telling.chain([text]).collect()
}
