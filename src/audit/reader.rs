//! Reads an attempt's lines in order, across its files, while they may still be written.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

use super::folder::{self, AttemptLog};
use crate::files;

pub(crate) struct LogReader {
    attempt: AttemptLog,
    part: u32,
    file: Option<BufReader<File>>,
    line: Vec<u8>,
    dropped_parts: u32,
}

impl LogReader {
    pub(crate) fn new(attempt: &AttemptLog) -> Self {
        Self {
            attempt: attempt.clone(),
            part: 0,
            file: None,
            line: Vec::new(),
            dropped_parts: 0,
        }
    }

    /// The next whole line, with its end. After `None` there may be more if the attempt is live.
    pub(crate) fn next_line(&mut self) -> io::Result<Option<&[u8]>> {
        while !self.read_line()? {
            self.attempt.refresh()?;
            let Some(&next) = self.attempt.parts.iter().find(|&&part| part > self.part) else {
                return Ok(None);
            };
            // This file is complete now, and may have grown just before the next was begun.
            if self.read_line()? {
                break;
            }
            let path = folder::part_path(&self.attempt.dir, &self.attempt.id, next);
            self.file = files::if_found(File::open(path))?.map(BufReader::new);
            self.dropped_parts += next - self.part - u32::from(self.file.is_some());
            self.part = next;
        }
        Ok(Some(&self.line))
    }

    /// If this is false, lines that are read afterwards are the last.
    pub(crate) fn is_live(&mut self) -> io::Result<bool> {
        self.attempt.refresh()?;
        Ok(self.attempt.is_live())
    }

    /// How many files had been dropped to make room by the time that they were due.
    pub(crate) fn dropped_parts(&self) -> u32 {
        self.dropped_parts
    }

    /// Leaves half a line unread: it may yet be completed, or taken back.
    fn read_line(&mut self) -> io::Result<bool> {
        let Some(file) = &mut self.file else {
            return Ok(false);
        };
        self.line.clear();
        file.read_until(b'\n', &mut self.line)?;
        let whole = self.line.ends_with(b"\n");
        if !whole {
            file.seek_relative(-(self.line.len() as i64))?;
        }
        Ok(whole)
    }
}
