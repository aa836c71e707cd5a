//! Gives a program its own placeholder back where a reply repeats the value that was sent for it.
//!
//! Some APIs echo `Authorization` for the client to send again, as Gitea does for git-lfs. A mask
//! would fail that next request.

use bytes::Bytes;
use memchr::memmem;
use zeroize::Zeroizing;

use super::parts::SHORTEST;

/// One stream, in which `sent` becomes `shown`.
#[derive(Clone)]
pub(crate) struct Echo {
    sent: Zeroizing<Vec<u8>>,
    shown: Vec<u8>,
    /// How many bytes of the start of `sent` are held back.
    held: usize,
}

impl Echo {
    pub(crate) fn new(sent: &[u8], shown: &[u8]) -> Self {
        Self {
            sent: sent.to_vec().into(),
            shown: shown.to_vec(),
            held: 0,
        }
    }

    pub(crate) fn keeps_length(&self) -> bool {
        self.sent.len() == self.shown.len()
    }

    /// What can go out now, which after the `last` piece is all the rest.
    pub(crate) fn push(&mut self, piece: Bytes, last: bool) -> Bytes {
        // A short value cannot be told from ordinary text.
        if self.sent.len() < SHORTEST {
            return piece;
        }
        let text = match self.held {
            0 => piece,
            held => [&self.sent[..held], &piece].concat().into(),
        };
        let found = memmem::find_iter(&text, &*self.sent).last();
        let rest = &text[found.map_or(0, |at| at + self.sent.len())..];
        let mut lengths = (1..self.sent.len()).rev().filter(|_| !last);
        self.held = (lengths.find(|&length| rest.ends_with(&self.sent[..length]))).unwrap_or(0);
        let ready = text.slice(..text.len() - self.held);
        match found {
            Some(_) => replace_all(&ready, &self.sent, &self.shown).into(),
            None => ready,
        }
    }
}

pub(crate) fn replace_all(text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut pieces = Vec::new();
    let mut done = 0;
    for at in memmem::find_iter(text, old) {
        pieces.extend([&text[done..at], new]);
        done = at + old.len();
    }
    pieces.push(&text[done..]);
    pieces.concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(13), failure_persistence: None, ..ProptestConfig::default()
        })]

        #[test]
        fn however_it_is_cut_each_echo_is_replaced(text in "(abab|ab|a|c|ababcabab){0,12}", size in 1..12usize) {
            let mut echo = Echo::new(b"ababcabab", b"<>");
            let mut out = Vec::new();
            for piece in text.as_bytes().chunks(size) {
                out.extend(echo.push(Bytes::copy_from_slice(piece), false));
            }
            out.extend(echo.push(Bytes::new(), true));
            prop_assert_eq!(out, text.replace("ababcabab", "<>").into_bytes());
        }
    }
}
