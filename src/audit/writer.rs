//! Appends whole lines to an attempt's files, and starts a new one when one is full.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::record::{Ending, Heading, VERSION, line};
use super::retention::Retention;
use super::{chain, folder};
use crate::files;

/// The share of the limit that one file may take.
const PARTS_IN_LIMIT: u64 = 16;
const SMALLEST_PART: u64 = 1024;
/// A disk that is almost full takes a small batch and refuses the next, so it counts as mended
/// only when it takes one this long after its last failure.
const MENDED_AFTER: Duration = Duration::from_secs(60);

pub(super) struct LogWriter {
    state_dir: PathBuf,
    dir: PathBuf,
    /// The hash of the last record that is in a file.
    head: String,
    /// The owner has been told about the dropping of logs.
    has_warned: bool,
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
        let smallest = SMALLEST_PART + 2 * heading.about.to_string().len() as u64;
        Self {
            state_dir: state_dir.into(),
            head: String::new(),
            has_warned: false,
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

    /// `dropped` more records came after `lines` and found no room in memory. Gives how many of
    /// `lines` were lost.
    pub(super) fn write(&mut self, mut lines: &[u8], dropped: u64) -> u64 {
        let result = self.write_some(&mut lines);
        let lost = memchr::memchr_iter(b'\n', lines).count() as u64;
        self.lost += dropped + lost;
        let fault = match result {
            Err(error) => Some(error.to_string()),
            Ok(()) => (dropped > 0).then(|| "the disk is too slow".into()),
        };
        let Some(fault) = fault else {
            self.failed.take_if(|at| at.elapsed() >= MENDED_AFTER);
            return lost;
        };
        if self.failed.replace(Instant::now()).is_none() {
            (self.warn)(format!(
                "cannot write the audit log in {}: {fault}; records are lost \
                 until that is mended",
                self.dir.display()
            ));
        }
        lost
    }

    /// Gives the head of the chain, unless nothing was written.
    pub(super) fn end(mut self, reason: Ending) -> Option<String> {
        self.write(line("end", json!({ "reason": reason })).as_bytes(), 0);
        if self.lost > 0 {
            (self.warn)(format!(
                "the audit log lacks its last {} records",
                self.lost
            ));
        }
        self.part.map(|_| self.head)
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
            if std::mem::take(&mut self.prune_due)
                && let Some((record, part)) = self.prune().zip(self.part.as_mut())
            {
                part.append(&mut self.head, &mut record.as_bytes(), u64::MAX)?;
            }
            let Some(part) = self.part.as_mut().filter(|part| part.bytes < part_bytes) else {
                self.next_part()?;
                continue;
            };
            part.append(&mut self.head, lines, part_bytes)?;
        }
        Ok(())
    }

    /// Makes room for a file. Gives the record of what was dropped, if anything was.
    fn prune(&mut self) -> Option<String> {
        let (dir, own) = (&self.state_dir, &self.heading.attempt);
        let (dropped, by) = match Retention::load(dir) {
            Ok(Some(retention)) => (retention.apply(dir, self.part_bytes), "retention"),
            Ok(None) => (
                Retention::fit(dir, self.max_bytes, self.part_bytes),
                "audit_bytes",
            ),
            Err(error) => {
                self.warn_once(format!(
                    "no audit log is dropped, since retention.json in {} {error}",
                    dir.display()
                ));
                return None;
            }
        };
        let (files, of_others) = (
            dropped.len(),
            dropped.iter().filter(|id| *id != own).count(),
        );
        if of_others > 0 && by != "retention" {
            self.warn_once(format!(
                "{of_others} audit files of other attempts were dropped, to stay within this attempt's \
                 limits.audit_bytes and 4,096 files; `mcp-valet retention` sets the folder's own limits"
            ));
        }
        let (first, last) = (dropped.first()?, dropped.last()?);
        Some(line(
            "dropped",
            json!({"files": files, "by": by, "from": first, "to": last}),
        ))
    }

    fn warn_once(&mut self, text: String) {
        if !std::mem::replace(&mut self.has_warned, true) {
            (self.warn)(text);
        }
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
        if number > 1 {
            fields["previous"] = self.head.as_str().into();
        }
        part.append(
            &mut self.head,
            &mut line("log", fields).as_bytes(),
            u64::MAX,
        )?;
        // The old file is unlocked only now, so the attempt never looks as if it had ended.
        self.part = Some(part);
        self.prune_due = true;
        Ok(())
    }
}

impl LogFile {
    /// Takes from `lines` until the file has `most` bytes. All of those are written or none, since
    /// half a line would spoil the next one too.
    fn append(&mut self, head: &mut String, lines: &mut &[u8], most: u64) -> io::Result<()> {
        let (mut next_head, mut sealed, mut taken) = (head.clone(), Vec::new(), 0);
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            chain::seal(&mut next_head, line, &mut sealed);
            taken += line.len();
            if self.bytes + sealed.len() as u64 >= most {
                break;
            }
        }
        let written = self.file.write_all(&sealed);
        written.inspect_err(|_| drop(self.file.set_len(self.bytes)))?;
        self.bytes += sealed.len() as u64;
        (*head, *lines) = (next_head, &lines[taken..]);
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
