//! A small read-only tmpfs with all that is mounted over the host's files: an empty file, an empty
//! folder, texts, links, and the skeletons of hidden folders in which something is shown.
//!
//! It ends up out of reach beneath `/proc`. The program has no capability over these mounts, and in
//! a namespace of its own making the kernel locks them together, so it cannot lift one.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::mount::{MsFlags, mount};
use nix::sys::stat::{Mode, umask};

use super::mounts::{Handle, NO_SUID_DEV_EXEC, NONE, bind, mount_new};
use crate::process::error::{Context, SpawnError};
use crate::process::own_folder::{self, Entry};
use crate::process::policy::{Access, Policy};
use crate::process::spec::IsolationLevel;

/// Where there is no new `/proc` to cover the stage, it takes a corner of the old one.
fn stage_path(level: IsolationLevel) -> &'static str {
    match level {
        IsolationLevel::Namespaces => "/proc",
        _ => "/proc/tty",
    }
}

/// Stops our mounts from reaching the host, and mounts the stage.
pub(super) fn open_stage(level: IsolationLevel) -> nix::Result<()> {
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
    mount_new("tmpfs", stage_path(level), NO_SUID_DEV_EXEC, "mode=755")
}

pub(super) fn mount_proc() -> nix::Result<()> {
    mount_new("proc", "/proc", NO_SUID_DEV_EXEC, "")
}

/// The rules that lie directly in the one for `folder`, each with what stands for it in a cover.
pub(super) fn entries<'a>(
    policy: &'a Policy,
    folder: &'a Path,
) -> impl Iterator<Item = (&'a Path, &'a Path, Entry<'a>)> {
    let inside = policy.below(folder);
    let inside = inside.filter(move |(path, _)| policy.enclosing(path).0 == folder);
    inside.filter_map(move |(path, access)| {
        let entry = match access {
            Access::Link(target) => Entry::Link(target),
            Access::Text(_) => Entry::File,
            _ if path.metadata().ok()?.is_dir() => Entry::Folder,
            _ => Entry::File,
        };
        Some((path, path.strip_prefix(folder).ok()?, entry))
    })
}

/// A text in a program's own home is private to it. libpq takes no password from any other file.
fn fit_to_home(item: &Path, policy: &Policy, path: &Path) -> io::Result<()> {
    let (_, Access::Own(folder)) = policy.enclosing(path) else {
        return Ok(());
    };
    chown(item, Some(folder.metadata()?.uid()), None)?;
    fs::set_permissions(item, Permissions::from_mode(0o600))
}

pub(super) struct Stage {
    pub root: Handle,
    pub device: u64,
    /// The name of the item that was made for a path.
    items: BTreeMap<PathBuf, String>,
}

impl Stage {
    /// Also returns an empty file system that no path leads to.
    pub(super) fn new(
        level: IsolationLevel,
        policy: &Policy,
    ) -> Result<(Self, Handle), SpawnError> {
        open_stage(level).context("mount in a new namespace")?;
        let path = Path::new(stage_path(level));
        let mask = umask(Mode::from_bits_truncate(0o022));
        let stage = Self::populate(path, policy).context("prepare the empty files")?;
        umask(mask);
        let shelf = format!("{}/shelf", stage_path(level));
        let shelf = mount_new("tmpfs", &shelf, NO_SUID_DEV_EXEC, "mode=700")
            .and_then(|()| Handle::open(shelf.as_ref(), OFlag::empty()))
            .context("prepare to hold folders in place")?;
        match level {
            IsolationLevel::Namespaces => mount_proc(),
            _ => bind(&stage.root.path().join("folder"), path, MsFlags::empty()),
        }
        .context("mount /proc")?;
        Ok((stage, shelf))
    }

    /// Makes everything that will be mounted from the stage, and then makes it read-only.
    fn populate(root: &Path, policy: &Policy) -> io::Result<Self> {
        File::create(root.join("file"))?;
        fs::create_dir(root.join("folder"))?;
        fs::create_dir(root.join("shelf"))?;
        let mut items = BTreeMap::new();
        for (index, (path, access)) in policy.rules().enumerate() {
            let item = root.join(index.to_string());
            match access {
                Access::Text(text) => match fs::write(&item, text) {
                    // Under `ulimit -f` the empty file stands in, which shows no more.
                    Err(error) if error.kind() == io::ErrorKind::FileTooLarge => continue,
                    written => written.and_then(|()| fit_to_home(&item, policy, path))?,
                },
                Access::Redirect(target) => symlink(target, item)?,
                Access::Hidden | Access::Socket if policy.below(path).next().is_some() => {
                    fs::create_dir(&item)?;
                    for (_, relative, entry) in entries(policy, path) {
                        own_folder::make(&item, relative, entry)?;
                    }
                }
                _ => continue,
            }
            items.insert(path.to_owned(), index.to_string());
        }
        let flags = MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY | NO_SUID_DEV_EXEC;
        mount(NONE, root, NONE, flags, NONE)?;
        Ok(Self {
            root: Handle::open(root, OFlag::empty())?,
            device: fs::metadata(root)?.dev(),
            items,
        })
    }

    /// What the policy puts in place of `path`: its own item, or else an empty one.
    pub(super) fn item(&self, path: &Path, is_dir: bool) -> nix::Result<Handle> {
        let empty = if is_dir { "folder" } else { "file" };
        let name = self.items.get(path).map_or(empty, String::as_str);
        Handle::open(&self.root.path().join(name), OFlag::O_NOFOLLOW)
    }

    pub(super) fn covers(&self, path: &Path) -> bool {
        fs::metadata(path).is_ok_and(|found| found.dev() == self.device)
    }

    /// Mounts an empty file or folder.
    pub(super) fn cover(&self, target: &Path) -> nix::Result<()> {
        if self.covers(target) {
            return Ok(());
        }
        let empty = self.item("".as_ref(), target.is_dir())?;
        match bind(&empty.path(), target, MsFlags::empty()) {
            // It is inside a folder that is covered, or has just changed and will be seen again.
            Err(Errno::ENOENT | Errno::ENOTDIR) => Ok(()),
            done => done,
        }
    }
}
