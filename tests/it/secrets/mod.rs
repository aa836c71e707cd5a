//! Secrets that need no exporting, the files that `init` writes and edits, and finding the attempt file.

#[cfg(target_os = "linux")]
mod binding;
mod carrying;
mod catalog;
mod finding;
mod moving;
mod redirecting;
mod sources;

use serde_json::Value;

use crate::support::{Ran, Scratch};

#[track_caller]
fn store(scratch: &Scratch, name: &str, value: &str) {
    Ran::of(&mut scratch.command(&["secret", "set", name]), value).expect_code(0);
}

#[track_caller]
fn read(scratch: &Scratch, path: &str) -> String {
    std::fs::read_to_string(scratch.path(path)).unwrap()
}

#[track_caller]
fn written(scratch: &Scratch) -> Value {
    toml::from_str(&read(scratch, "valet.toml")).unwrap()
}
