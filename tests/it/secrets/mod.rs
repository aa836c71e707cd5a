//! Secrets that need no exporting, and finding the attempt file.

mod sources;

use crate::support::{Ran, Scratch};

#[track_caller]
fn store(scratch: &Scratch, name: &str, value: &str) {
    Ran::of(&mut scratch.command(&["secret", "set", name]), value).expect_code(0);
}
