//! Turns the host's files into those of a policy, with mounts.
//!
//! First each path gets its rights where it lies. Then the covers go on, the deepest first, so that
//! what is shown inside one takes its rights and its own covers along. No step therefore depends on
//! a path through a private folder, which a program of another attempt could be changing.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::mount::MsFlags;

use super::mounts::{Handle, bind, remount_read_only};
use super::stage::{Stage, entries};
use crate::process::error::{Context, SpawnError};
use crate::process::hidden_file::Anchor;
use crate::process::mount_table;
use crate::process::own_folder::{self, Entry};
use crate::process::policy::{Access, Policy};

pub(super) fn build(policy: &Policy, stage: &Stage, anchors: &[Anchor]) -> Result<(), SpawnError> {
    let mut own = BTreeMap::new();
    part_by_rights(policy)?;
    for (path, access) in policy.rules() {
        if let Access::Own(folder) = access {
            let handle = bind(folder, folder, MsFlags::empty())
                .and_then(|()| Handle::open(folder, OFlag::empty()))
                .context(format_args!("use the private folder {folder:?}"))?;
            own.insert(path, handle);
        }
    }
    limit_writes(policy)?;
    let anchored = anchors.iter().map(find_anchored);
    let mut anchored = anchored.collect::<Result<BTreeMap<_, _>, _>>()?;
    for (path, access) in policy.rules().rev() {
        let is_folder = matches!(access, Access::Hidden | Access::Socket | Access::Own(_));
        // By its handle, since it could be renamed at this very moment.
        let target = anchored.remove(path).or_else(|| Handle::exactly(path));
        if target.is_none() && own.contains_key(path) {
            return Err(SpawnError::HiddenPathMoved(path.into()));
        } else if let Some(target) = target.filter(|_| is_folder) {
            cover(policy, stage, path, &target, own.get(path))
                .context(format_args!("hide {path:?}"))?;
        }
    }
    Ok(())
}

/// Makes a mount of each path whose rights may differ from those of its folder.
fn part_by_rights(policy: &Policy) -> Result<(), SpawnError> {
    for (path, access) in policy.rules() {
        let differs = matches!(access, Access::Write | Access::Read)
            && policy.enclosing(path).1 != access
            && path.parent().is_some()
            && !path.starts_with("/proc");
        if differs && let Some(handle) = Handle::exactly(path) {
            bind(&handle.path(), &handle.path(), MsFlags::MS_REC)
                .context(format_args!("show {path:?}"))?;
        }
    }
    Ok(())
}

fn limit_writes(policy: &Policy) -> Result<(), SpawnError> {
    for mount in mount_table::read().context("list the mounts")? {
        let point = &mount.point;
        if mount.is_read_only || *policy.access(point) != Access::Read || point.starts_with("/proc")
        {
            continue;
        }
        match remount_read_only(point) {
            // What lies beneath another mount, or what we cannot reach, the program cannot write.
            Ok(())
            | Err(Errno::EINVAL | Errno::ENOENT | Errno::ENOTDIR | Errno::EACCES)
            | Err(Errno::ENOTCONN | Errno::ESTALE) => {}
            failed => failed.context(format_args!("make {point:?} read-only"))?,
        }
    }
    Ok(())
}

/// Mounts the private folder, or else a skeleton, and then what is shown inside it.
fn cover(
    policy: &Policy,
    stage: &Stage,
    path: &Path,
    target: &Handle,
    own: Option<&Handle>,
) -> std::io::Result<()> {
    let mut inside = Vec::new();
    for (shown, relative, entry) in entries(policy, path) {
        let source = match policy.access(shown) {
            Access::Link(_) => None,
            Access::Text(_) => Some(stage.item(shown, false)?),
            _ => Handle::exactly(shown),
        };
        inside.push((relative, entry, source));
    }
    let skeleton = stage.item(path, target.path().is_dir())?;
    bind(
        &own.unwrap_or(&skeleton).path(),
        &target.path(),
        MsFlags::empty(),
    )?;
    for (relative, entry, source) in inside {
        if source.is_none() && !matches!(entry, Entry::Link(_)) {
            continue;
        }
        let folder = own_folder::make(path, relative, entry)?;
        if let (Some(source), Some(name)) = (source, relative.file_name()) {
            let point = Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name);
            let point = Handle::open(&point, OFlag::O_NOFOLLOW)?;
            bind(&source.path(), &point.path(), MsFlags::MS_REC)?;
        }
    }
    Ok(())
}

fn find_anchored(Anchor { path, identity }: &Anchor) -> Result<(PathBuf, Handle), SpawnError> {
    let is_it = |handle: &Handle| {
        fs::metadata(handle.path()).is_ok_and(|found| (found.dev(), found.ino()) == *identity)
    };
    match Handle::open(path, OFlag::empty()) {
        Ok(handle) if is_it(&handle) => Ok((path.clone(), handle)),
        Err(error) if error != Errno::ENOENT => Err(error).context(format_args!("hide {path:?}")),
        _ => Err(SpawnError::HiddenPathMoved(path.into())),
    }
}
