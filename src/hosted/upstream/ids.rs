//! The ids of our requests. They never repeat, so a late reply finds no caller, and they cannot be
//! guessed, so text that a server logs is not taken for a reply.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// With the bit above them, the first 2³⁰ ids fit a server that keeps them in an `int32`.
const HALF_BITS: u32 = 15;
const HALF: u64 = (1 << HALF_BITS) - 1;

#[derive(Default)]
pub(super) struct Ids {
    count: AtomicU64,
    key: RandomState,
}

impl Ids {
    /// The count, with its low bits permuted by a Feistel network over keyed SipHash.
    pub(super) fn next(&self) -> u64 {
        let count = self.count.fetch_add(1, Relaxed);
        let (mut left, mut right) = (count >> HALF_BITS & HALF, count & HALF);
        for round in 0..8 {
            (left, right) = (right, left ^ self.key.hash_one(round << 32 | right) & HALF);
        }
        ((count >> (2 * HALF_BITS)) + 1) << (2 * HALF_BITS) | left << HALF_BITS | right
    }
}
