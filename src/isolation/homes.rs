//! The programs' own homes, in the state folder.
//!
//! ```text
//! homes/NAME-DIGEST/workspace.json    which repository these are for
//!                  /PROGRAM-DIGEST/home, and one folder for each other that is replaced
//!                                 /home.texts, /tmp   only where a program needs them
//! ```

use std::ffi::OsString;
use std::fs::{self, File, FileTimes, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::places::entries;
use crate::process::User;
use crate::{files, text};

/// Without a mount, another user cannot reach into the state folder. Its homes are then kept here.
pub(super) const FOR_OTHER_USERS: &str = "/var/lib/mcp-valet";
const FOLDER: &str = "homes";
const RECORD: &str = "workspace.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize, PartialEq)]
struct Record {
    version: u32,
    path: OsString,
    /// When the folder was made, in nanoseconds, if the file system knows. It tells a repository
    /// from an earlier one at the same path.
    created: Option<u64>,
}

impl Record {
    fn of(workspace: &Path) -> io::Result<Self> {
        let created = workspace.metadata()?.created().ok();
        let created = created.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Ok(Self {
            version: VERSION,
            path: workspace.into(),
            created: created.and_then(|time| time.as_nanos().try_into().ok()),
        })
    }
}

/// Dropping it waits until the homes whose workspace has gone are removed.
pub(super) struct Homes {
    root: PathBuf,
    sweeper: Option<JoinHandle<()>>,
}

impl Homes {
    pub(super) fn open(state_dir: &Path) -> Self {
        let root = state_dir.join(FOLDER);
        let orphans: Vec<_> = entries(&root).filter(|it| is_orphan(it)).collect();
        // A package cache can take seconds to remove.
        let sweep =
            |orphans: Vec<PathBuf>| thread::spawn(move || orphans.iter().for_each(|it| remove(it)));
        let sweeper = Some(orphans).filter(|it| !it.is_empty()).map(sweep);
        Self { root, sweeper }
    }

    /// Makes the folder that holds one program's private folders. `identity` is all that tells the
    /// program from others of the same name.
    pub(super) fn of_program(
        &self,
        workspace: &Path,
        name: &str,
        identity: &str,
    ) -> io::Result<PathBuf> {
        let (mut folder, mut record) = self.of_workspace(workspace)?;
        if !folder.exists() {
            // On overlayfs, as in a container, a folder is created anew by the first change in it.
            let now = FileTimes::new().set_accessed(SystemTime::now());
            let _ = File::open(workspace).and_then(|it| it.set_times(now));
            (folder, record) = self.of_workspace(workspace)?;
        }
        let own = folder.join(label(name, identity.as_bytes()));
        files::private_dir(&own)?;
        if !folder.join(RECORD).exists() {
            files::replace(&folder.join(RECORD), &record)?;
        }
        Ok(own)
    }

    /// The folder with a workspace's homes, and the text of its record.
    fn of_workspace(&self, workspace: &Path) -> io::Result<(PathBuf, Vec<u8>)> {
        let record = serde_json::to_vec(&Record::of(workspace)?)?;
        let project = workspace.file_name().unwrap_or_default().to_string_lossy();
        Ok((self.root.join(label(&project, &record)), record))
    }
}

impl Drop for Homes {
    fn drop(&mut self) {
        let _ = self.sweeper.take().map(JoinHandle::join);
    }
}

/// Makes a folder that belongs to `user`, or to us.
pub(super) fn make_for(folder: &Path, user: Option<&User>) -> io::Result<()> {
    files::private_dir(folder)?;
    match user.filter(|user| user.is_other() && nix::unistd::geteuid().is_root()) {
        Some(user) => lchown(folder, Some(user.uid), Some(user.gid)),
        None => Ok(()),
    }
}

/// Lets any user pass through to a program's folder in [`FOR_OTHER_USERS`], but list nothing.
pub(super) fn let_pass(store: &Path) -> io::Result<()> {
    let mut way = store
        .ancestors()
        .take_while(|it| it.starts_with(FOR_OTHER_USERS));
    way.try_for_each(|folder| fs::set_permissions(folder, Permissions::from_mode(0o711)))
}

/// A name that a person can recognise, and that nothing else has.
pub(super) fn label(name: &str, identity: &[u8]) -> String {
    let readable = name.chars().filter(char::is_ascii_alphanumeric).take(12);
    let digest = text::sha256(&[name.as_bytes(), b"\0", identity].concat());
    format!("{}-{}", String::from_iter(readable), &digest[..12])
}

/// Whatever is in doubt stays.
fn is_orphan(folder: &Path) -> bool {
    let Ok(Some(then)) = files::load::<Record>(&folder.join(RECORD), VERSION) else {
        return false;
    };
    match Record::of(then.path.as_ref()) {
        Ok(now) => now != then,
        Err(error) => error.kind() == io::ErrorKind::NotFound,
    }
}

/// The record goes last, so that the next attempt finishes what a killed one began.
fn remove(folder: &Path) {
    let mut homes = entries(folder).filter(|it| it.is_dir());
    let removed = homes.try_for_each(|home| {
        fs::remove_dir_all(&home).or_else(|_| {
            unlock(&home);
            fs::remove_dir_all(&home)
        })
    });
    let _ = removed.and_then(|()| fs::remove_dir_all(folder));
}

/// Go makes the folders of its module cache read-only.
fn unlock(top: &Path) {
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        let Some(found) = folder.symlink_metadata().ok().filter(|it| it.is_dir()) else {
            continue;
        };
        if found.mode() & 0o700 != 0o700 {
            let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        }
        folders.extend(entries(&folder));
    }
}
