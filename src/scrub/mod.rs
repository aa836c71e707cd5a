//! The scrubber, which keeps secrets out of everything that leaves the process.
//!
//! A secret has `parts` worth hiding, and each part becomes a few `needle`s. The `prefilter` passes
//! over a text quickly and marks the rare places where a needle could be. There `search` reads
//! the text through every `spelling` of each character, and `rewrite` replaces what it finds.
//!
//! The fuzz targets include this module by path, so it imports only `secret` from the crate.

#![forbid(unsafe_code)]

mod blob;
mod echo;
mod needle;
mod ordinary;
mod parts;
mod prefilter;
mod rewrite;
mod scrubbed;
mod scrubber;
mod search;
mod settings;
mod spelling;
mod stream;
#[cfg(test)]
mod tests;
mod token;

pub(crate) use echo::{Echo, replace_all};
pub(crate) use ordinary::is_common_default;
pub(crate) use scrubbed::Scrubbed;
pub(crate) use scrubber::{Scrub, Scrubber};
pub(crate) use stream::Masker;
