//! Why a CLI cannot be started with the granted servers.

use std::io;
use std::path::PathBuf;

/// Linux's limit on one argument or variable, less room for a variable's name.
pub(super) const LONGEST_ARGUMENT: usize = 128 * 1024 - 64;

/// A syntax error gives only its line, since the parser's own text may quote the file.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LaunchError {
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("{0} {1}: {2}")]
    FlagFile(&'static str, PathBuf, io::Error),
    #[error("{0} is not a JSON object (line {1}). Mend or remove it")]
    NotJson(PathBuf, usize),
    #[error(
        "{0} is not valid TOML (line {1}), so its servers cannot be switched off. Mend or remove it"
    )]
    NotToml(PathBuf, usize),
    #[error("HOME is not set, so Gemini CLI's settings cannot be found")]
    NoHome,
    #[error(
        "cannot write the CLI's settings to {0}: {1}. Set TMPDIR to a folder that can be written"
    )]
    Scratch(PathBuf, io::Error),
    #[error(
        "{0} would need an argument of {1} bytes, and the system allows {LONGEST_ARGUMENT}. \
         Shorten `context`, or grant fewer servers"
    )]
    TooLong(&'static str, usize),
}
