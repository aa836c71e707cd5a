//! What servers write to stderr: `stderr/<attempt>/<slug>.jsonl`, and before it `<slug>.old`.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};

use chrono::{DateTime, Utc};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::folder;
use crate::files;
use crate::scrub::Scrubbed;

const HEADING: &str = "{\"version\":1}\n";
/// A server has two files of about this size, so a noisy one costs only its own lines.
const FILE_BYTES: u64 = 256 << 10;
const MOST_ATTEMPTS: usize = 64;
/// How many pieces wait for a slow disk.
const BACKLOG: usize = 256;

/// Some whole lines.
#[derive(Serialize, Deserialize)]
pub(crate) struct Piece {
    pub at: DateTime<Utc>,
    pub server: String,
    pub text: String,
}

pub(crate) struct StderrLog {
    state_dir: PathBuf,
    attempt: String,
    /// Started by the first piece.
    writer: Mutex<Option<(SyncSender<Piece>, JoinHandle<()>)>>,
    lost: Arc<AtomicU64>,
}

impl StderrLog {
    pub(crate) fn new(state_dir: &Path, attempt: &str) -> Self {
        Self {
            state_dir: state_dir.into(),
            attempt: attempt.into(),
            writer: Mutex::default(),
            lost: Arc::default(),
        }
    }

    /// Never waits. What the disk does not take is counted.
    pub(crate) fn write(&self, server: &str, text: Scrubbed<String>) {
        let mut writer = self.writer.lock();
        if writer.is_none() {
            let ((sender, pieces), lost) = (mpsc::sync_channel(BACKLOG), self.lost.clone());
            let (state_dir, attempt) = (self.state_dir.clone(), self.attempt.clone());
            let thread = thread::Builder::new().name("stderr".into());
            let thread = thread.spawn(move || drain(&state_dir, &attempt, pieces, &lost));
            *writer = thread.ok().map(|thread| (sender, thread));
        }
        let piece = Piece {
            at: Utc::now(),
            server: server.into(),
            text: text.into_inner(),
        };
        let size = piece.text.len() as u64;
        if writer
            .as_ref()
            .is_none_or(|(sender, _)| sender.try_send(piece).is_err())
        {
            self.lost.fetch_add(size, Relaxed);
        }
    }

    /// Returns once all is written, with the number of bytes that could not be.
    pub(crate) fn close(&self) -> u64 {
        let writer = self.writer.lock().take();
        if let Some((sender, thread)) = writer {
            drop(sender);
            let _ = thread.join();
        }
        self.lost.load(Relaxed)
    }
}

fn drain(state_dir: &Path, attempt: &str, pieces: Receiver<Piece>, lost: &AtomicU64) {
    let (dir, mut open) = (state_dir.join("stderr").join(attempt), HashMap::new());
    let _ = files::private_dir(&dir).and_then(|()| prune(state_dir, attempt));
    for piece in pieces {
        if append(&dir, &mut open, &piece).is_err() {
            lost.fetch_add(piece.text.len() as u64, Relaxed);
        }
    }
}

fn append(dir: &Path, open: &mut HashMap<String, File>, piece: &Piece) -> io::Result<()> {
    let path = dir.join(&piece.server).with_extension("jsonl");
    let mut file = match open.remove(&piece.server) {
        Some(file) if file.metadata()?.len() < FILE_BYTES => file,
        _ => {
            files::if_found(fs::rename(&path, path.with_extension("old")))?;
            let mut file = files::private().create(true).append(true).open(&path)?;
            file.write_all(HEADING.as_bytes())?;
            file
        }
    };
    let written = file.write_all(crate::text::json_line(piece)?.as_bytes());
    open.insert(piece.server.clone(), file);
    written
}

/// Keeps the newest attempts, and all that are live.
fn prune(state_dir: &Path, own: &str) -> io::Result<()> {
    let mut all = Vec::from_iter(fs::read_dir(state_dir.join("stderr"))?.flatten());
    all.sort_by_key(|entry| std::cmp::Reverse(entry.file_name()));
    let logs = folder::attempts(state_dir)?;
    for entry in all
        .iter()
        .skip(MOST_ATTEMPTS)
        .filter(|entry| entry.file_name() != own)
    {
        if !logs
            .iter()
            .any(|log| entry.file_name() == *log.id && log.is_live())
        {
            files::if_found(fs::remove_dir_all(entry.path()))?;
        }
    }
    Ok(())
}

/// Deletes what is kept of each of these attempts that has no audit file left.
pub(super) fn forget(state_dir: &Path, attempts: &[String]) {
    if !attempts.is_empty()
        && let Ok(logs) = folder::attempts(state_dir)
    {
        let left = HashSet::<_>::from_iter(logs.iter().map(|log| &log.id));
        for attempt in attempts.iter().filter(|id| !left.contains(id)) {
            let _ = fs::remove_dir_all(state_dir.join("stderr").join(attempt));
        }
    }
}

/// All that is kept of an attempt's servers, oldest first.
pub(crate) fn read(state_dir: &Path, attempt: &str) -> io::Result<Vec<Piece>> {
    let mut pieces: Vec<Piece> = Vec::new();
    for file in files::if_found(fs::read_dir(state_dir.join("stderr").join(attempt)))?
        .into_iter()
        .flatten()
    {
        let text = files::if_found(fs::read(file?.path()))?.unwrap_or_default();
        let mut lines = text.split(|byte| *byte == b'\n');
        let heading = lines
            .next()
            .and_then(|line| serde_json::from_slice::<Value>(line).ok());
        if heading.is_some_and(|heading| heading["version"].as_u64() > Some(1)) {
            return Err(io::Error::other("only a newer mcp-valet can read them"));
        }
        pieces.extend(lines.filter_map(|line| serde_json::from_slice(line).ok()));
    }
    pieces.sort_by_key(|piece| piece.at);
    Ok(pieces)
}
