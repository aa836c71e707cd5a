//! Finds the few names that matter in a tree of any size.
//!
//! Listing 100,000 files takes longer than a start may. So each folder's listing is kept, and is
//! read again only if the folder's change time has moved, which no program can set back.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::mem::{replace, take};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;

use nix::fcntl::AtFlags;
use nix::sys::stat::fstatat;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize, Serializer};

/// Raise it when `is_notable` accepts more names, so that older listings are not used.
const VERSION: u32 = 2;
/// Packages bring `.env` files that are nobody's secrets, and a git folder is looked at apart.
const SKIPPED: [&str; 2] = [".git", "node_modules"];
/// A change this soon after another may leave the same time, on a file system with a coarse clock.
const SETTLED_SECONDS: i64 = 3;
const FOLDERS_PER_THREAD: usize = 64;
/// Names are kept as text, whatever their bytes.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// A folder's inode and change time.
type Stamp = (u64, i64, i64);

#[derive(Default, Deserialize)]
struct Listing {
    /// Below the root. It ends in a dot, which can be looked up only if the folder can be entered.
    path: String,
    /// `None` if the folder must be read.
    stamp: Option<Stamp>,
    /// Where the listings of its folders begin and end in [`Scan::folders`].
    inner: (usize, usize),
    /// The paths of its notable entries.
    notable: Vec<String>,
}

impl Listing {
    fn unread(path: String) -> Self {
        Self {
            path,
            ..Self::default()
        }
    }
}

/// Without the fields' names, which would double what each start must parse.
impl Serialize for Listing {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.path, self.stamp, self.inner, &self.notable).serialize(serializer)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Scan {
    version: u32,
    /// The root, and then one level after another.
    folders: Vec<Listing>,
}

#[derive(Default)]
pub(super) struct Found {
    pub notable: Vec<PathBuf>,
    /// Folders of ours that cannot be listed. An agent can unlock them again.
    pub locked: Vec<PathBuf>,
    /// Some folder had to be read.
    pub is_new: bool,
}

/// What a folder holds that has changed.
struct Contents {
    stamp: Option<Stamp>,
    folders: Vec<String>,
    notable: Vec<String>,
}

impl Scan {
    /// Looks at `root` and `depth` levels of folders below it. An unchanged folder costs one system
    /// call and no allocation.
    pub(super) fn refresh(
        &mut self,
        root: &Path,
        depth: usize,
        is_notable: fn(&[u8]) -> bool,
    ) -> Found {
        let mut found = Found::default();
        let mut known = take(&mut self.folders);
        if replace(&mut self.version, VERSION) != VERSION {
            known.clear();
        }
        // Paths from here spare the kernel the way down to the root.
        let opened = match File::open(root) {
            Ok(opened) => opened,
            Err(error) => {
                found.locked.extend(locked(root.to_owned(), &error));
                return found;
            }
        };
        self.folders.reserve(known.len());
        let top = known.first_mut().map(take);
        let mut level = vec![top.unwrap_or_else(|| Listing::unread(".".into()))];
        for _ in 0..=depth {
            let looked = side_by_side(&level, |it| look(root, &opened, it, is_notable));
            let next_level = self.folders.len() + level.len();
            for (mut listing, looked) in take(&mut level).into_iter().zip(looked) {
                let first = next_level + level.len();
                let inner = known.get_mut(listing.inner.0..listing.inner.1);
                let inner = inner.unwrap_or_default().iter_mut().map(take);
                match looked {
                    Ok(None) => level.extend(inner),
                    Ok(Some(contents)) => {
                        let mut inner: HashMap<_, _> =
                            inner.map(|it| (it.path.clone(), it)).collect();
                        let listing_of =
                            |path| inner.remove(&path).unwrap_or_else(|| Listing::unread(path));
                        level.extend(contents.folders.into_iter().map(listing_of));
                        listing.stamp = contents.stamp;
                        listing.notable = contents.notable;
                        found.is_new = true;
                    }
                    Err(error) => {
                        let folder = path_of(root, &listing.path);
                        found.locked.extend(locked(folder, &error));
                        listing = Listing::unread(listing.path);
                    }
                }
                listing.inner = (first, next_level + level.len());
                let notable = listing.notable.iter().map(|it| path_of(root, it));
                found.notable.extend(notable);
                self.folders.push(listing);
            }
            if level.is_empty() {
                break;
            }
        }
        // These lie too deep, until the root becomes a repository.
        let deeper = level.into_iter().map(|it| Listing::unread(it.path));
        self.folders.extend(deeper);
        found.notable.sort();
        found
    }
}

fn bytes_of(path: &str) -> Cow<'_, [u8]> {
    match path.contains('%') {
        true => percent_decode_str(path).into(),
        false => path.as_bytes().into(),
    }
}

/// Without the final dot.
fn path_of(root: &Path, path: &str) -> PathBuf {
    let path = root.join(OsStr::from_bytes(&bytes_of(path)));
    path.components().collect()
}

/// `None` if the folder is as `known` has it.
fn look(
    root: &Path,
    opened: &File,
    known: &Listing,
    is_notable: fn(&[u8]) -> bool,
) -> io::Result<Option<Contents>> {
    let found = fstatat(opened, &*bytes_of(&known.path), AtFlags::empty())?;
    let stamp = (found.st_ino, found.st_ctime, found.st_ctime_nsec);
    if known.stamp == Some(stamp) {
        return Ok(None);
    }
    let is_settled = found.st_ctime + SETTLED_SECONDS < chrono::Utc::now().timestamp();
    let mut contents = Contents {
        stamp: is_settled.then_some(stamp),
        folders: Vec::new(),
        notable: Vec::new(),
    };
    let folder = known.path.strip_suffix('.').unwrap_or_default();
    for entry in fs::read_dir(path_of(root, &known.path))? {
        let entry = entry?;
        let name = entry.file_name();
        let text = percent_encode(name.as_bytes(), ESCAPED);
        if entry.file_type().is_ok_and(|it| it.is_dir()) && !SKIPPED.iter().any(|it| name == *it) {
            contents.folders.push(format!("{folder}{text}/."));
        }
        if is_notable(name.as_bytes()) {
            contents.notable.push(format!("{folder}{text}"));
        }
    }
    Ok(Some(contents))
}

fn locked(folder: PathBuf, error: &io::Error) -> Option<PathBuf> {
    let is_ours = folder.symlink_metadata().ok()?.uid() == nix::unistd::geteuid().as_raw();
    (error.kind() == ErrorKind::PermissionDenied && is_ours).then_some(folder)
}

fn side_by_side<T: Send>(level: &[Listing], work: impl Fn(&Listing) -> T + Sync) -> Vec<T> {
    if level.len() <= FOLDERS_PER_THREAD {
        return level.iter().map(work).collect();
    }
    let threads = thread::available_parallelism().map_or(1, usize::from);
    let size = level.len().div_ceil(threads).max(FOLDERS_PER_THREAD);
    thread::scope(|scope| {
        let work = &work;
        let started = level
            .chunks(size)
            .map(|level| scope.spawn(move || Vec::from_iter(level.iter().map(work))));
        let started: Vec<_> = started.collect();
        let joined = started.into_iter().map(|thread| thread.join());
        joined
            .flat_map(|done| done.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kept_scan_finds_what_a_new_one_does() {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path();
        let add = |folder: &str| {
            fs::create_dir_all(root.join(folder)).unwrap();
            fs::write(root.join(folder).join(".env"), "").unwrap();
        };
        let mut scan = Scan::default();
        let mut expect = |depth, folders: &[&str]| {
            let found = scan.refresh(root, depth, |name| name == b".env");
            let files = folders.iter().map(|it| root.join(it).join(".env"));
            assert_eq!(found.notable, Vec::from_iter(files));
            // As if each folder that was read had settled.
            for listing in &mut scan.folders {
                let is_read = listing.path.matches('/').count() <= depth;
                let found = fs::metadata(path_of(root, &listing.path)).unwrap();
                listing.stamp = is_read.then(|| (found.ino(), found.ctime(), found.ctime_nsec()));
            }
            scan = serde_json::from_slice(&serde_json::to_vec(&scan).unwrap()).unwrap();
            // A file system's clock is coarse, so the next change must wait for it.
            let clock = || {
                let found = tempfile::tempfile().unwrap().metadata().unwrap();
                (found.ctime(), found.ctime_nsec())
            };
            let then = clock();
            while clock() == then {}
            found.is_new
        };
        ["a/b/c", "d./%41", "e"].into_iter().for_each(add);
        expect(1, &["e"]);
        expect(9, &["a/b/c", "d./%41", "e"]);
        assert!(!expect(9, &["a/b/c", "d./%41", "e"]));
        add("a/b/new/deep");
        expect(9, &["a/b/c", "a/b/new/deep", "d./%41", "e"]);
        fs::rename(root.join("a"), root.join("z")).unwrap();
        std::os::unix::fs::symlink("z", root.join("a")).unwrap();
        fs::remove_file(root.join("e/.env")).unwrap();
        expect(9, &["d./%41", "z/b/c", "z/b/new/deep"]);
        assert!(!expect(9, &["d./%41", "z/b/c", "z/b/new/deep"]));
    }
}
