//! The user that a program runs as.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::libc;
use nix::unistd::{self, Gid, Uid};
use serde::{Deserialize, Serialize};

use super::error::{Context, SpawnError};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct User {
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    name: String,
    #[serde(skip)]
    home: Option<PathBuf>,
}

impl User {
    /// Takes a name, a uid or `uid:gid`. A uid needs no account, as is usual in a container.
    pub(crate) fn find(text: &str) -> Result<Self, SpawnError> {
        // The largest id tells the kernel to change nothing.
        let id = |text: &str| text.parse::<u32>().ok().filter(|id| *id != u32::MAX);
        let (uid, gid) = match text.split_once(':') {
            Some((uid, gid)) => id(uid).zip(id(gid)).unzip(),
            None => (id(text), None),
        };
        let account = match uid {
            Some(uid) => unistd::User::from_uid(uid.into()).unwrap_or(None),
            None => unistd::User::from_name(text).context(format_args!("look up user {text:?}"))?,
        };
        let user = match (account, uid) {
            (Some(account), _) => Self {
                uid: account.uid.as_raw(),
                gid: gid.unwrap_or(account.gid.as_raw()),
                name: account.name,
                home: Some(account.dir),
            },
            (None, Some(uid)) => Self {
                uid,
                gid: gid.unwrap_or(uid),
                name: uid.to_string(),
                home: None,
            },
            (None, None) => return Err(SpawnError::NoSuchUser(text.into())),
        };
        Ok(user)
    }

    /// The user that we run as.
    pub(crate) fn current() -> Option<Self> {
        Self::find(&Uid::effective().to_string()).ok()
    }

    /// Whether this is somebody other than the user that we run as.
    pub(crate) fn is_other(&self) -> bool {
        self.uid != Uid::effective().as_raw()
    }

    /// Whether permissions alone let it read the file, or reach into the folder.
    pub(crate) fn may_read(&self, path: &Path) -> bool {
        self.may(path, if path.is_dir() { 1 } else { 4 })
    }

    pub(crate) fn may_write(&self, path: &Path) -> bool {
        self.may(path, 2)
    }

    /// `bit` is one of the three in a mode's last digit.
    fn may(&self, path: &Path, bit: u32) -> bool {
        let groups = rustix::process::getgroups().unwrap_or_default();
        let permits = |path: &Path, bit: u32| {
            path.metadata().is_ok_and(|found| {
                // An owner can give itself any permission.
                let owns = self.uid == 0 || self.uid == found.uid();
                let in_group = self.gid == found.gid()
                    || !self.is_other() && groups.iter().any(|it| it.as_raw() == found.gid());
                owns || found.mode() >> if in_group { 3 } else { 0 } & bit != 0
            })
        };
        let path = path.canonicalize().unwrap_or_default();
        permits(&path, bit) && path.ancestors().skip(1).all(|folder| permits(folder, 1))
    }

    /// Points the variables that describe us at this user. One that was set on purpose stays.
    pub(crate) fn adopt(&self, env: &mut [(OsString, impl AsRef<OsStr> + From<OsString>)]) {
        for (name, value) in env {
            if !self.is_other() || std::env::var_os(&name).as_deref() != Some(value.as_ref()) {
                continue;
            }
            if name == "USER" || name == "LOGNAME" {
                *value = OsString::from(&self.name).into();
            } else if name == "HOME"
                && let Some(home) = &self.home
                && !std::fs::metadata(value.as_ref()).is_ok_and(|folder| folder.uid() == self.uid)
            {
                *value = OsString::from(home).into();
            }
        }
    }

    /// Becomes this user for good, with no other group.
    pub(super) fn assume(&self) -> Result<(), SpawnError> {
        if !self.is_other() && self.gid == Gid::effective().as_raw() && self.uid != 0 {
            return Ok(());
        }
        // SAFETY: the list is empty, so the pointer is not read.
        Errno::result(unsafe { libc::setgroups(0, std::ptr::null()) })
            .and_then(|_| unistd::setgid(self.gid.into()))
            .and_then(|()| unistd::setuid(self.uid.into()))
            .context(format_args!(
                "become user {:?} (`user` needs mcp-valet to run as root)",
                self.name
            ))
    }
}
