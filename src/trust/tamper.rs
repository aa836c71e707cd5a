//! Notices when the attempt file or `valet.lock` changes while an agent runs.
//!
//! Before its agent starts, a run writes down what the files hold, in a record of its own in the
//! state folder. A record goes only when the files match it or a person accepts them. So a run that
//! is killed has nothing left to do, and one run cannot clear the suspicion of another.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::lockfile;
use crate::config::Config;
use crate::files;
use crate::isolation::confinement::Confiner;
use crate::isolation::project::has_contents;
use crate::process::HiddenFile;
use crate::text;

const FOLDER: &str = "watched";
/// No more of a file is read, so that an agent cannot make the next run read for ever.
const MOST_BYTES: u64 = 256 << 20;
/// A larger file's text is not kept, so its change is not shown.
const MOST_TEXT: u64 = 1 << 20;

/// The files to watch, as they are now. The attempt file is as it was parsed.
fn current(config: &Config) -> Vec<Seen> {
    let attempt = config.origin.path.iter();
    let attempt = attempt.map(|path| Seen::new(path, config.origin.digest.clone()));
    let lock = lockfile::path(config).map(|path| Seen::new(&path, digest(&path)));
    // A file that appears in one of these places would be used in place of this one.
    let nearer = config.origin.passed_over.iter().flatten();
    let nearer = nearer.map(|path| Seen::new(path, digest(path)));
    // One that came through a pipe, such as `<(…)`, is nobody's to change.
    let on_disk = config
        .origin
        .path
        .as_ref()
        .is_some_and(|path| path.is_file());
    attempt
        .chain(lock)
        .chain(nearer)
        .filter(|_| on_disk)
        .collect()
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot tell whether an agent changed the attempt file, since {0:?} cannot be entered. An \
     agent may have locked it; restore its permissions"
)]
pub(crate) struct LockedFolder(PathBuf);

/// An agent of our own user can lock a folder above the records, so that none would be found.
pub(crate) fn ensure_readable(state_dir: &Path) -> Result<(), LockedFolder> {
    let folder = state_dir.join(FOLDER);
    let denied = |error: io::Error| error.kind() == io::ErrorKind::PermissionDenied;
    if !fs::read_dir(&folder).is_err_and(denied) {
        return Ok(());
    }
    let mut above = folder.ancestors();
    match above.find_map(|path| Some((path, path.symlink_metadata().ok()?))) {
        Some((path, found)) if found.uid() == nix::unistd::geteuid().as_raw() => {
            Err(LockedFolder(path.to_owned()))
        }
        _ => Ok(()),
    }
}

/// The files that differ from what they held when some agent was started.
pub(crate) fn changed(config: &Config, state_dir: &Path) -> Vec<PathBuf> {
    let now = current(config);
    let mut changed = BTreeSet::new();
    for (path, record) in records(state_dir, &now) {
        let differences = record.differences(&now);
        if differences.is_empty() && record.is_settled() {
            remove_if_over(&path);
        }
        changed.extend(differences);
    }
    changed.into_iter().collect()
}

fn remove_if_over(record: &Path) {
    if File::open(record).is_ok_and(|file| file.try_lock().is_ok()) {
        let _ = fs::remove_file(record);
    }
}

/// A changed file's text when an agent started and now, if both are known. An absent file's is empty.
pub(crate) fn versions(config: &Config, state_dir: &Path, path: &Path) -> Option<(String, String)> {
    let now = current(config).into_iter().find(|now| now.path == path)?;
    let records = records(state_dir, std::slice::from_ref(&now));
    let mut earlier = records.into_iter().flat_map(|(_, record)| record.files);
    let then = earlier.find(|then| now.is(then) && now.digest != then.digest)?;
    then.text.zip(now.text)
}

/// Takes the files as they are now to be the owner's, also for the runs that are still going on.
pub(crate) fn accept(config: &Config, state_dir: &Path) -> io::Result<()> {
    let now = current(config);
    for (path, mut record) in records(state_dir, &now) {
        record.moved.clear();
        for then in &mut record.files {
            if let Some(now) = now.iter().find(|now| now.is(then)) {
                then.digest.clone_from(&now.digest);
                then.text.clone_from(&now.text);
            }
        }
        record.write(&path)?;
        if record.is_settled() {
            remove_if_over(&path);
        }
    }
    Ok(())
}

/// Takes one edit of the attempt file to be the owner's, in the records that hold it as `before`.
pub(crate) fn accept_edit(before: &Config, after: &Config, state_dir: &Path) -> io::Result<()> {
    let Some(path) = &after.origin.path else {
        return Ok(());
    };
    let now = Seen::new(path, after.origin.digest.clone());
    for (path, mut record) in records(state_dir, std::slice::from_ref(&now)) {
        for then in &mut record.files {
            if now.is(then) && then.digest == before.origin.digest {
                then.digest.clone_from(&now.digest);
                then.text.clone_from(&now.text);
            }
        }
        record.write(&path)?;
    }
    Ok(())
}

/// Lasts as long as an agent may be running.
pub(crate) struct Watch {
    /// The record's path, and the record, locked to show that its run is alive.
    record: Option<(PathBuf, File)>,
    hidden: Vec<HiddenFile>,
    /// Start-up files that did not exist when the attempt began.
    absent: Vec<PathBuf>,
}

impl Watch {
    pub(crate) fn begin(
        config: &Config,
        state_dir: &Path,
        confiner: &Confiner,
    ) -> io::Result<Self> {
        let record = Record {
            files: current(config),
            moved: Vec::new(),
        };
        let agent = confiner.agent();
        let mut watch = Self {
            record: None,
            hidden: agent.confinement.held,
            absent: agent.absent,
        };
        if !record.files.is_empty() {
            let folder = state_dir.join(FOLDER);
            files::private_dir(&folder)?;
            let path = folder.join(Uuid::new_v4().simple().to_string());
            let mut file = files::private()
                .read(true)
                .write(true)
                .create_new(true)
                .open(&path)?;
            file.lock()?;
            file.write_all(&serde_json::to_vec(&record)?)
                .inspect_err(|_| drop(fs::remove_file(&path)))?;
            watch.record = Some((path, file));
        }
        Ok(watch)
    }

    /// Call it once the agent and the servers are gone. Returns what has changed.
    pub(crate) fn end(self) -> Vec<PathBuf> {
        let moved = self.hidden.iter().filter(|held| held.has_moved());
        let made = self.absent.into_iter().filter(|it| has_contents(it));
        let moved = moved.map(|held| held.path().to_owned());
        let moved: Vec<_> = moved.chain(made).collect();
        let again = |then: &Seen| Seen::new(then.path.as_ref(), digest(then.path.as_ref()));
        let Some((path, file)) = self.record else {
            return moved;
        };
        // Read it again, since a person may have accepted a change meanwhile.
        let Some(mut record) = Record::read(&path).or_else(|| Record::rescue(&file)) else {
            return moved;
        };
        record.moved = moved.into_iter().map(Into::into).collect();
        let changed = record.differences(&record.files.iter().map(again).collect::<Vec<_>>());
        let _ = match changed.is_empty() {
            true => fs::remove_file(&path),
            false => record.write(&path),
        };
        changed
    }
}

#[derive(Serialize, Deserialize)]
struct Record {
    files: Vec<Seen>,
    /// Hidden paths whose file now lies elsewhere, where the next agent could read it, and
    /// start-up files that appeared.
    moved: Vec<OsString>,
}

impl Record {
    fn read(path: &Path) -> Option<Self> {
        Self::parse(&fs::read(path).ok()?)
    }

    /// Our own record, after its folder was moved or removed.
    fn rescue(file: &File) -> Option<Self> {
        let mut bytes = vec![0; usize::try_from(file.metadata().ok()?.len()).ok()?];
        file.read_exact_at(&mut bytes, 0).ok()?;
        Self::parse(&bytes)
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        serde_json::Deserializer::from_slice(bytes)
            .into_iter()
            .next()?
            .ok()
    }

    /// In place, to keep its run's lock, and in one write. What a longer one leaves is not read.
    fn write(&self, path: &Path) -> io::Result<()> {
        path.parent().map_or(Ok(()), files::private_dir)?;
        let mut file = files::private().write(true).create(true).open(path)?;
        file.write_all(&serde_json::to_vec(self)?)
    }

    fn differences(&self, now: &[Seen]) -> Vec<PathBuf> {
        let differs = |now: &&Seen| {
            let mut earlier = self.files.iter();
            earlier.any(|then| now.is(then) && now.digest != then.digest)
        };
        let paths = now.iter().filter(differs).map(|now| &now.path);
        paths.chain(&self.moved).map(PathBuf::from).collect()
    }

    /// All its files are as it says, those of another attempt file in the same folder included.
    fn is_settled(&self) -> bool {
        self.files
            .iter()
            .all(|then| digest(then.path.as_ref()) == then.digest)
    }
}

/// The records that speak of any of these files. One that a kill cut short had no agent yet.
fn records(state_dir: &Path, now: &[Seen]) -> Vec<(PathBuf, Record)> {
    let entries = fs::read_dir(state_dir.join(FOLDER))
        .into_iter()
        .flatten()
        .flatten();
    let records = entries.filter_map(|entry| Some((entry.path(), Record::read(&entry.path())?)));
    let relevant = |record: &Record| {
        record
            .files
            .iter()
            .any(|then| now.iter().any(|now| now.is(then)))
    };
    records.filter(|(_, record)| relevant(record)).collect()
}

#[derive(Serialize, Deserialize)]
struct Seen {
    /// Both are kept: an agent may turn the path into a link, and a person may come by another.
    path: OsString,
    real: OsString,
    digest: String,
    /// What has that digest, for showing a change. The first release did not keep it.
    text: Option<String>,
}

impl Seen {
    fn new(path: &Path, digest: String) -> Self {
        let absent = || {
            Some(
                fs::canonicalize(path.parent()?)
                    .ok()?
                    .join(path.file_name()?),
            )
        };
        let real = fs::canonicalize(path).ok().or_else(absent);
        Self {
            path: path.into(),
            real: real.as_deref().unwrap_or(path).into(),
            text: text_with(path, &digest, MOST_TEXT),
            digest,
        }
    }

    fn is(&self, other: &Self) -> bool {
        let names = [&self.path, &self.real];
        names.contains(&&other.path) || names.contains(&&other.real)
    }
}

/// Never waits, even if the agent has put a named pipe there.
fn open(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options
        .read(true)
        .custom_flags(nix::libc::O_NONBLOCK | nix::libc::O_NOCTTY)
        .open(path)
}

/// The file's text, if it still has this digest and is no longer than `most`. An absent one's is empty.
pub(super) fn text_with(path: &Path, digest: &str, most: u64) -> Option<String> {
    let mut bytes = Vec::new();
    let Some(file) = files::if_found(open(path)).ok()? else {
        return Some(String::new());
    };
    file.take(most).read_to_end(&mut bytes).ok()?;
    let text = text::decode(&bytes).ok()?;
    (text::sha256(&bytes) == digest).then(|| text.to_string())
}

/// The SHA-256 of the file, or the reason why it has none.
fn digest(path: &Path) -> String {
    let mut bytes = zeroize::Zeroizing::new(Vec::new());
    match open(path).and_then(|file| file.take(MOST_BYTES).read_to_end(&mut bytes)) {
        Ok(_) => text::sha256(&bytes),
        Err(error) => error.kind().to_string(),
    }
}
