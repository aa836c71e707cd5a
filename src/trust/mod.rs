//! Whether the owner has accepted this attempt file and these pins.

#![forbid(unsafe_code)]

pub(crate) mod accepted;
mod actions;
pub(crate) mod difference;
pub(crate) mod lockfile;
pub(crate) mod tamper;
mod weakening;

use std::io;
use std::path::Path;

use crate::config::Config;

/// Accepts one edit that the owner asked for, and nothing that was not accepted in `before`. The
/// file must already hold `after`.
pub(crate) fn accept_edit(before: &Config, after: &Config, state_dir: &Path) -> io::Result<()> {
    tamper::accept_edit(before, after, state_dir)?;
    accepted::remember(after, Some(before), state_dir)
}
