//! The agent's copy of the owner's global git config.
//!
//! git saves a config by renaming a new file over it, which a mount does not allow. So that
//! `git config --global` works, the agent's home holds a plain file. Nothing is carried back.

use std::io;
use std::path::PathBuf;

use super::git_config::{self, Setting};
use crate::files;
use crate::process::{Confinement, own_folder};

pub(super) struct GlobalConfig {
    /// Where git looks for it.
    pub path: PathBuf,
    /// The owner's text, less its credentials. It is empty if there is none to show.
    pub text: String,
}

impl GlobalConfig {
    /// Brings the owner's changes into the copy, and keeps those that the agent has made.
    pub(super) fn update(&self, confinement: &Confinement) -> io::Result<()> {
        let Some((home, relative)) = confinement.own(&self.path) else {
            return Ok(());
        };
        // The owner's text as it was last copied. It lies beside the home, out of the agent's reach.
        let originals = home.with_extension("copied");
        let read = |folder| {
            let bytes = own_folder::read(folder, relative).unwrap_or_default();
            String::from_utf8_lossy(&bytes).into_owned()
        };
        let original = read(&originals);
        let copy = read(home);
        // An empty file may only be left from a mount.
        let is_lost = copy.is_empty() && !self.text.is_empty();
        if original == self.text && !is_lost {
            return Ok(());
        }
        let before = git_config::parse(if is_lost { "" } else { &original });
        let now = git_config::parse(&copy);
        let added: Vec<_> = git_config::missing_from(&before, &now).collect();
        let removed: Vec<_> = git_config::missing_from(&now, &before).collect();
        let lines: Vec<_> = copy.lines().collect();
        let as_written = |it: &Setting| lines[it.line].trim().to_owned();
        let text = git_config::edited(&self.text, &added, &removed, as_written);
        own_folder::write(home, relative, text.as_bytes())?;
        files::private_dir(&originals)?;
        own_folder::write(&originals, relative, self.text.as_bytes())
    }
}
