//! Reads and makes entries in a folder that a confined program writes. No link is followed, since
//! the program could have made one that leads to the owner's files.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, Stat, Uid};
use rustix::io::Errno;

use super::policy::{Access, Policy};
use super::spec::Home;

/// No more of a file is read, so that a program cannot make us read for ever.
const MOST_BYTES: u64 = 256 << 20;
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

#[derive(Clone, Copy)]
pub(super) enum Entry<'a> {
    Folder,
    /// Any file, to mount another on.
    File,
    Text(&'a [u8]),
    Link(&'a Path),
}

/// The contents of a plain file.
pub(crate) fn read(folder: &Path, relative: &Path) -> io::Result<Vec<u8>> {
    let mut at = fs::open(folder, FOLDER, Mode::empty())?;
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    for name in relative {
        at = fs::openat(&at, name, flags, Mode::empty())?;
    }
    let file = File::from(at);
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    let mut bytes = Vec::new();
    file.take(MOST_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Replaces the file in one step. It and the folders on its way belong to the owner of `folder`.
pub(crate) fn write(folder: &Path, relative: &Path, text: &[u8]) -> io::Result<()> {
    make(folder, relative, Entry::Text(text)).map(drop)
}

/// Makes the entry, unless it is there, and returns the folder that it is in.
pub(super) fn make(folder: &Path, relative: &Path, entry: Entry) -> io::Result<OwnedFd> {
    let mut at = fs::open(folder, FOLDER, Mode::empty())?;
    let root = fs::fstat(&at)?;
    let last = relative.file_name().ok_or(ErrorKind::InvalidInput)?;
    for name in relative.parent().into_iter().flatten() {
        place(&at, name, Entry::Folder, &root)?;
        at = fs::openat(&at, name, FOLDER | OFlags::NOFOLLOW, Mode::empty())?;
    }
    place(&at, last, entry, &root)?;
    Ok(at)
}

/// Fills a private folder that cannot be mounted with links to what is shown of the owner's.
pub(super) fn furnish(home: &Home, policy: &Policy) -> io::Result<()> {
    let Home {
        folder, outside, ..
    } = home;
    let store = folder.parent().unwrap_or(folder);
    let mut linked = None;
    for (path, access) in policy.below(outside) {
        if linked.is_some_and(|linked| path.starts_with(linked)) || path.starts_with(store) {
            continue;
        }
        let relative = path.strip_prefix(outside).map_err(io::Error::other)?;
        let moved;
        let entry = match access {
            Access::Write | Access::Read => Entry::Link(path),
            Access::Text(text) => {
                // In the home itself an edit would succeed, and be undone by the next start.
                write(&home.texts(), relative, text)?;
                moved = home.texts().join(relative);
                Entry::Link(&moved)
            }
            Access::Link(_) => {
                // What it leads to may be private in part, and so is reached through the folder.
                let target = crate::files::follow_links(path).unwrap_or_default();
                moved = match target.strip_prefix(outside) {
                    Ok(relative) if !policy.shows(&target) => folder.join(relative),
                    _ => target,
                };
                Entry::Link(&moved)
            }
            _ => continue,
        };
        linked = Some(path);
        make(folder, relative, entry)?;
    }
    Ok(())
}

fn place(at: &OwnedFd, name: &OsStr, entry: Entry, root: &Stat) -> io::Result<()> {
    if let Ok(found) = fs::statat(at, name, AtFlags::SYMLINK_NOFOLLOW) {
        match (entry, FileType::from_raw_mode(found.st_mode)) {
            (Entry::Folder, FileType::Directory) | (Entry::File, FileType::RegularFile) => {
                return Ok(());
            }
            (Entry::Link(target), FileType::Symlink)
                if fs::readlinkat(at, name, Vec::new())?.as_bytes()
                    == target.as_os_str().as_bytes() =>
            {
                return Ok(());
            }
            (Entry::Text(_), FileType::RegularFile) => {}
            _ => set_aside(at, name, &found)?,
        }
    }
    let mode = Mode::from_raw_mode(root.st_mode & 0o755);
    let create = |name: &OsStr| {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        fs::openat(at, name, flags, mode & !Mode::from_raw_mode(0o111))
    };
    let made = match entry {
        Entry::Folder => fs::mkdirat(at, name, mode),
        Entry::File => create(name).map(drop),
        Entry::Link(target) => fs::symlinkat(target, at, name),
        Entry::Text(text) => {
            let draft = format!(".draft-{}", uuid::Uuid::new_v4().simple());
            let written = File::from(create(draft.as_ref())?).write_all(text);
            written.inspect_err(|_| _ = fs::unlinkat(at, &draft, AtFlags::empty()))?;
            fs::renameat(at, &draft, at, name)
        }
    };
    match made {
        // Another start has just made the same.
        Err(Errno::EXIST) => return Ok(()),
        made => made?,
    }
    if rustix::process::geteuid().as_raw() != root.st_uid {
        let owner = Some(Uid::from_raw(root.st_uid));
        let group = Some(Gid::from_raw(root.st_gid));
        fs::chownat(at, name, owner, group, AtFlags::SYMLINK_NOFOLLOW)?;
    }
    Ok(())
}

/// Clears the way. What has contents is the program's own work, and so is kept under another name.
fn set_aside(at: &OwnedFd, name: &OsStr, found: &Stat) -> io::Result<()> {
    let removed = match FileType::from_raw_mode(found.st_mode) {
        FileType::Directory => fs::unlinkat(at, name, AtFlags::REMOVEDIR),
        FileType::RegularFile if found.st_size > 0 => Err(Errno::NOTEMPTY),
        _ => fs::unlinkat(at, name, AtFlags::empty()),
    };
    let mut aside = name.to_owned();
    aside.push(format!(".old-{}", found.st_ino));
    match removed.or_else(|_| fs::renameat(at, name, at, &aside)) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
