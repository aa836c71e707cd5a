//! Another mount of the same file system shows the same files under another path, as WSL does with
//! `/mnt/wslg/distro` and Distrobox with `/run/host`.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::process::mount_table::{self, Mount};
use crate::process::{Access, Policy};

/// Protects each path under its other names too. `secret` are the paths whose parts, too, must be
/// hidden where they are mounted by themselves.
pub(super) fn cover(policy: &mut Policy, secret: &[PathBuf]) {
    let table = mount_table::read().unwrap_or_default();
    let mut found = Vec::new();
    for (path, access) in policy.rules() {
        let access = match access {
            Access::Write | Access::Link(_) => continue,
            Access::Read if *policy.enclosing(path).1 != Access::Write => continue,
            Access::Read | Access::Redirect(_) => Access::Read,
            Access::Socket => Access::Socket,
            Access::Hidden | Access::Text(_) | Access::Own(_) => Access::Hidden,
        };
        let others = other_names(&table, path, false).into_iter();
        found.extend(others.map(|other| (other, access.clone())));
    }
    for path in secret.iter().filter(|path| !policy.shows(path)) {
        let others = other_names(&table, path, true).into_iter();
        found.extend(others.map(|other| (other, Access::Hidden)));
    }
    for (path, access) in found {
        let (at, now) = policy.rule(&path);
        if at != path && now.shows() && *now != access {
            policy.set(path, access);
        }
    }
}

fn other_names(table: &[Mount], path: &Path, with_parts: bool) -> Vec<PathBuf> {
    let holding = table.iter().filter(|mount| path.starts_with(&mount.point));
    let Some(own) = holding.max_by_key(|mount| mount.point.as_os_str().len()) else {
        return Vec::new();
    };
    let within = own.root.join(path.strip_prefix(&own.point).unwrap_or(path));
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    let others = table.iter().filter(|mount| mount.device == own.device);
    let pairs = others.filter_map(|mount| match within.strip_prefix(&mount.root) {
        Ok(rest) => Some((mount.point.join(rest), path.to_owned())),
        Err(_) => {
            let part = mount
                .root
                .strip_prefix(&within)
                .ok()
                .filter(|_| with_parts)?;
            Some((mount.point.clone(), path.join(part)))
        }
    });
    // A mount may lie beneath another, and then shows nothing.
    let same = pairs.filter(|(other, ours)| {
        other != ours && identity(other).is_some_and(|found| Some(found) == identity(ours))
    });
    same.map(|(other, _)| other.components().collect())
        .collect()
}
