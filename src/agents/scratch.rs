//! A private folder for what a CLI will only take from a file. It never holds the bearer.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, lchown, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::error::LaunchError;
use crate::process::User;

/// Waits for the end of its stdin, which comes however we end, SIGKILL included. The second try is
/// for a dying agent that was still writing.
const SWEEPER: &str = r#"trap '' HUP INT QUIT TERM
read -r _
command -p rm -rf -- "$1" || { command -p sleep 1; command -p rm -rf -- "$1"; }"#;

/// What the folder will hold.
pub(crate) struct Contents {
    root: PathBuf,
    entries: Vec<(PathBuf, Entry)>,
}

enum Entry {
    Folder,
    File(String),
    Link(PathBuf),
}

impl Default for Contents {
    fn default() -> Self {
        let name = format!("mcp-valet-{}", uuid::Uuid::new_v4().simple());
        let parent = std::path::absolute(std::env::temp_dir()).unwrap_or_else(|_| "/tmp".into());
        Self {
            root: parent.join(name),
            entries: Vec::new(),
        }
    }
}

impl Contents {
    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn folder(&mut self, name: impl AsRef<Path>) {
        self.add(name.as_ref(), Entry::Folder);
    }

    /// Returns the path that the file will have.
    pub(crate) fn file(&mut self, name: impl AsRef<Path>, text: String) -> PathBuf {
        self.add(name.as_ref(), Entry::File(text))
    }

    pub(super) fn link(&mut self, name: impl AsRef<Path>, target: PathBuf) {
        self.add(name.as_ref(), Entry::Link(target));
    }

    /// The first entry for a name stands, so that nothing is ever written through a link.
    fn add(&mut self, name: &Path, entry: Entry) -> PathBuf {
        let path = self.root.join(name);
        if self.entries.iter().all(|(other, _)| *other != path) {
            self.entries.push((path.clone(), entry));
        }
        path
    }

    /// Makes the folder, for `user` if there is one, unless it would be empty.
    pub(crate) fn create(self, user: Option<&str>) -> Result<Option<Scratch>, LaunchError> {
        if self.entries.is_empty() {
            return Ok(None);
        }
        self.write(user)
            .map(Some)
            .map_err(|error| LaunchError::Scratch(self.root, error))
    }

    fn write(&self, user: Option<&str>) -> io::Result<Scratch> {
        let scratch = Scratch::guard(&self.root)?;
        DirBuilder::new().mode(0o700).create(&self.root)?;
        for (path, entry) in &self.entries {
            match entry {
                Entry::Folder => fs::create_dir(path)?,
                Entry::File(text) => {
                    // libpq takes no password from a file that others could read.
                    let mut options = File::options();
                    let mut file = options
                        .write(true)
                        .create_new(true)
                        .mode(0o600)
                        .open(path)?;
                    file.write_all(text.as_bytes())?;
                }
                Entry::Link(target) => symlink(target, path)?,
            }
        }
        if let Some(user) = user.map(User::find).transpose().map_err(io::Error::other)? {
            // The root goes last: until then the user cannot swap anything under our hands.
            for path in self
                .entries
                .iter()
                .map(|(path, _)| path)
                .chain([&self.root])
            {
                lchown(path, Some(user.uid), None)?;
            }
        }
        Ok(scratch)
    }
}

/// The folder, which is removed when this is dropped or the process ends.
#[derive(Debug)]
pub(crate) struct Scratch {
    sweeper: Child,
}

impl Scratch {
    fn guard(root: &Path) -> io::Result<Self> {
        let sweeper = Command::new("/bin/sh")
            .args(["-c", SWEEPER, "mcp-valet-sweeper"])
            .arg(root)
            .env_clear()
            .current_dir("/")
            // Out of reach of the terminal's signals, and of a kill of our whole group.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { sweeper })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // `wait` closes the sweeper's stdin first.
        let _ = self.sweeper.wait();
    }
}
