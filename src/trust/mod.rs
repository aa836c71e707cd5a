//! Whether the owner has accepted this attempt file and these pins.

#![forbid(unsafe_code)]

mod bare_record;
pub(crate) mod difference;
pub(crate) mod known;
pub(crate) mod lockfile;
pub(crate) mod tamper;
