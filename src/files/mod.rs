//! Private files that several processes share and that a kill cannot leave half written.

mod replacement;

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;

pub(crate) use replacement::Replacement;

const LOCK_PATIENCE: Duration = Duration::from_secs(20);

/// Where an absolute path leads. Unlike `canonicalize`, it takes a path that does not exist yet,
/// and follows a link to one. It refuses the links in `/proc`, which differ from process to process.
pub(crate) fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let (mut real, mut rest, mut links) = (PathBuf::new(), path.to_owned(), 0);
    loop {
        let mut steps = rest.components();
        match steps.next() {
            None => return Ok(real),
            Some(Component::CurDir) => {}
            Some(Component::ParentDir) => drop(real.pop()),
            Some(step) => real.push(step),
        }
        rest = match fs::read_link(&real) {
            Ok(_) if real.starts_with("/proc") => {
                return Err(io::Error::other("it leads through /proc"));
            }
            Ok(_) if links == 40 => return Err(nix::errno::Errno::ELOOP.into()),
            Ok(target) => {
                links += 1;
                real.pop();
                target.join(steps.as_path())
            }
            Err(error) => match error.kind() {
                io::ErrorKind::InvalidInput | io::ErrorKind::NotFound => steps.as_path().to_owned(),
                _ => return Err(error),
            },
        };
    }
}

/// Makes the folder and its missing parents, for the owner alone.
pub(crate) fn private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Options that create a file for the owner alone, and never write through a symbolic link.
pub(crate) fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600).custom_flags(nix::libc::O_NOFOLLOW);
    options
}

/// Waits for an exclusive lock on the file, which is made if need be and open for reading and
/// appending. The lock ends when the file is dropped or the process dies.
pub(crate) fn lock(path: &Path) -> io::Result<File> {
    loop {
        let file = private().read(true).append(true).create(true).open(path)?;
        wait_for(|| file.try_lock())?;
        if is_at(&file, path)? {
            return Ok(file);
        }
    }
}

/// Gives up after a while, so that a suspended process cannot hang all the others.
pub(crate) fn wait_for(try_lock: impl Fn() -> Result<(), TryLockError>) -> io::Result<()> {
    let (since, mut pause) = (Instant::now(), Duration::from_micros(50));
    loop {
        match try_lock() {
            Err(TryLockError::WouldBlock) if since.elapsed() < LOCK_PATIENCE => sleep(pause),
            Err(TryLockError::WouldBlock) => {
                let why = "another process keeps it locked; resume or end that process";
                return Err(io::Error::new(io::ErrorKind::TimedOut, why));
            }
            result => return result.map_err(io::Error::from),
        }
        pause = (pause * 2).min(Duration::from_millis(16));
    }
}

/// False once the file was renamed or removed, as the holder of a lock on it may have done.
pub(crate) fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    let held = file.metadata()?;
    let named = if_found(fs::metadata(path))?;
    Ok(named.is_some_and(|named| (named.dev(), named.ino()) == (held.dev(), held.ino())))
}

/// Replaces the file in one step: a reader sees the old contents or the new, even after a kill.
pub(crate) fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    replace_with(path, |mut draft| draft.write_all(contents))
}

/// Like [`replace`], and waits for the disk, so that a power cut cannot leave the file empty.
pub(crate) fn replace_durably(path: &Path, contents: &[u8]) -> io::Result<()> {
    replace_with(path, |mut draft| {
        draft.write_all(contents)?;
        draft.sync_data()
    })
}

/// Waits until the file's name is on the disk, and those of the new folders above it.
pub(crate) fn sync_folders(path: &Path) -> io::Result<()> {
    let folders = path.ancestors().skip(1);
    let mut folders = folders.map_while(|folder| File::open(folder).ok());
    let own = folders.next().map_or(Ok(()), |folder| folder.sync_all());
    // Those further up may be on file systems that cannot do it.
    folders.for_each(|folder| drop(folder.sync_all()));
    own
}

fn replace_with(path: &Path, write: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    // One draft name under a lock, so that the next writer clears up after a killed one.
    let draft_path = with_suffix(path, ".tmp");
    let draft = lock(&draft_path)?;
    draft
        .set_len(0)
        .and_then(|()| draft.set_permissions(Permissions::from_mode(0o600)))
        .and_then(|()| write(&draft))
        .and_then(|()| fs::rename(&draft_path, path))
        .inspect_err(|_| drop(fs::remove_file(&draft_path)))
}

/// The path with `suffix` added to its last part.
pub(crate) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Turns "no such file" into `None`.
pub(crate) fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Why a store was not read. The words follow its path.
#[derive(Debug, thiserror::Error)]
pub(crate) enum LoadError {
    #[error("is damaged")]
    Damaged,
    #[error("has format {0}, which only a newer mcp-valet can use")]
    Newer(u32),
    #[error("cannot be used: {0}")]
    Io(#[from] io::Error),
}

/// Reads a JSON object whose `version` is at most `newest`, if the file exists.
pub(crate) fn load<T: DeserializeOwned>(path: &Path, newest: u32) -> Result<Option<T>, LoadError> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let parse = |bytes: Vec<u8>| match serde_json::from_slice(&bytes) {
        Ok(Versioned { version }) if version > newest => Err(LoadError::Newer(version)),
        _ => serde_json::from_slice(&bytes).map_err(|_| LoadError::Damaged),
    };
    if_found(fs::read(path))?.map(parse).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_at_once_leave_one_whole_private_file() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        fs::write(with_suffix(&path, ".tmp"), "left by a killed writer").unwrap();
        std::thread::scope(|scope| {
            for byte in 0..4u8 {
                let path = &path;
                scope.spawn(move || {
                    for _ in 0..50 {
                        replace(path, &[byte; 5000]).unwrap();
                        let seen = fs::read(path).unwrap();
                        assert_eq!(seen, [seen[0]; 5000]);
                    }
                });
            }
        });
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }
}
