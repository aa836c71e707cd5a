//! Appends whole lines to an attempt's files, and starts a new one when one is full.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::folder;
use super::record::{Ending, Heading, VERSION, line};
use crate::files;

/// The share of the limit that one file may take.
const PARTS_IN_LIMIT: u64 = 16;
const SMALLEST_PART: u64 = 1024;
/// A disk that is almost full takes a small batch and refuses the next, so it counts as mended
/// only when it takes one this long after its last failure.
const MENDED_AFTER: Duration = Duration::from_secs(60);

pub(super) struct LogWriter {
    dir: PathBuf,
    heading: Heading,
    max_bytes: u64,
    part_bytes: u64,
    warn: Arc<dyn Fn(String) + Send + Sync>,
    part: Option<LogFile>,
    /// Records that were not written, and that the log does not yet own up to.
    lost: u64,
    /// The latest of a run of failures, which gets one warning.
    failed: Option<Instant>,
    prune_due: bool,
}

struct LogFile {
    /// Locked, which tells others that the attempt is live.
    file: File,
    number: u32,
    bytes: u64,
}

impl LogWriter {
    pub(super) fn new(
        state_dir: &Path,
        heading: Heading,
        max_bytes: u64,
        warn: Arc<dyn Fn(String) + Send + Sync>,
    ) -> Self {
        // A file must have room for more than its first record.
        let smallest = SMALLEST_PART.max(2 * heading.about.to_string().len() as u64);
        Self {
            dir: folder::path(state_dir),
            heading,
            part_bytes: (max_bytes / PARTS_IN_LIMIT).max(smallest),
            max_bytes,
            warn,
            part: None,
            lost: 0,
            failed: None,
            prune_due: false,
        }
    }

    /// `dropped` more records came after `lines` and found no room in memory.
    pub(super) fn write(&mut self, mut lines: &[u8], dropped: u64) {
        let result = self.write_some(&mut lines);
        self.lost += dropped + memchr::memchr_iter(b'\n', lines).count() as u64;
        let fault = match result {
            Err(error) => Some(error.to_string()),
            Ok(()) => (dropped > 0).then(|| "the disk is too slow".into()),
        };
        let Some(fault) = fault else {
            self.failed.take_if(|at| at.elapsed() >= MENDED_AFTER);
            return;
        };
        if self.failed.replace(Instant::now()).is_none() {
            (self.warn)(format!(
                "cannot write the audit log in {}: {fault}; calls go on, but records are lost \
                 until that is mended",
                self.dir.display()
            ));
        }
    }

    pub(super) fn end(mut self, reason: Ending) {
        self.write(line("end", json!({ "reason": reason })).as_bytes(), 0);
        if self.lost > 0 {
            (self.warn)(format!(
                "the audit log lacks its last {} records",
                self.lost
            ));
        }
    }

    /// Leaves in `lines` what was not written.
    fn write_some(&mut self, lines: &mut &[u8]) -> io::Result<()> {
        if self.part.is_none() {
            self.next_part()?;
        }
        if self.lost > 0 {
            self.append(&mut line("lost", json!({ "records": self.lost })).as_bytes())?;
            self.lost = 0;
        }
        self.append(lines)
    }

    fn append(&mut self, lines: &mut &[u8]) -> io::Result<()> {
        let part_bytes = self.part_bytes;
        while !lines.is_empty() {
            // Not with the first file, when it would compete with the attempt's start.
            if std::mem::take(&mut self.prune_due) {
                folder::prune(&self.dir, self.max_bytes.saturating_sub(part_bytes));
            }
            let Some(part) = self.part.as_mut().filter(|part| part.bytes < part_bytes) else {
                self.next_part()?;
                continue;
            };
            let room = lines.len().min((part_bytes - part.bytes) as usize) - 1;
            let end = memchr::memchr(b'\n', &lines[room..]).map_or(lines.len(), |at| room + at + 1);
            part.append(&lines[..end])?;
            *lines = &lines[end..];
        }
        Ok(())
    }

    fn next_part(&mut self) -> io::Result<()> {
        let number = self.part.as_ref().map_or(1, |part| part.number + 1);
        files::private_dir(&self.dir)?;
        let file = files::lock(&folder::part_path(&self.dir, &self.heading.attempt, number))?;
        let mut part = LogFile {
            file,
            number,
            bytes: 0,
        };
        let Heading { attempt, about } = &self.heading;
        let mut fields = json!({ "version": VERSION, "attempt": attempt, "part": number });
        for (name, value) in about.as_object().into_iter().flatten() {
            fields[name] = value.clone();
        }
        part.append(line("log", fields).as_bytes())?;
        // The old file is unlocked only now, so the attempt never looks as if it had ended.
        self.part = Some(part);
        self.prune_due = true;
        Ok(())
    }
}

impl LogFile {
    /// All or nothing: half a line would spoil the next one too.
    fn append(&mut self, lines: &[u8]) -> io::Result<()> {
        let written = self.file.write_all(lines);
        written.inspect_err(|_| drop(self.file.set_len(self.bytes)))?;
        self.bytes += lines.len() as u64;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_disk_that_fails_off_and_on_gets_one_warning_until_it_is_mended() {
        let (dir, (sender, warnings)) = (tempfile::tempdir().unwrap(), mpsc::channel());
        let warn = Arc::new(move |warning| sender.send(warning).unwrap());
        let mut writer = LogWriter::new(dir.path(), Heading::default(), 1 << 20, warn);
        for dropped in [1, 0, 1, 0, 1] {
            writer.write(&[], dropped);
        }
        assert_eq!(warnings.try_iter().count(), 1);

        writer.failed = writer.failed.map(|at| at - MENDED_AFTER);
        writer.write(&[], 0);
        writer.write(&[], 1);
        assert_eq!(warnings.try_iter().count(), 1);
    }
}
