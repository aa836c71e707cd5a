//! The public ways to a `Config`. They stand above `plan`, which says if a malformed row is granted.

use std::path::Path;

use crate::config::{Config, ConfigError};
use crate::plan::malformed_grant;

impl Config {
    /// Reads an attempt file, TOML or JSON. No secret is read and nothing is started.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::from_file(path).and_then(usable)
    }

    /// Reads an attempt from JSON text. Relative paths start from the current folder.
    pub fn from_json(text: &str) -> Result<Self, ConfigError> {
        Self::parse("attempt.json", text.as_bytes(), None).and_then(usable)
    }
}

fn usable(config: Config) -> Result<Config, ConfigError> {
    match malformed_grant(&config).map(String::from) {
        Some(why) => Err(ConfigError(why)),
        None => Ok(config),
    }
}
