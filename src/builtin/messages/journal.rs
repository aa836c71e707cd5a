//! A work record's file of messages, with an index, so that each line is read once however often
//! it is asked about. The caller holds the contract's lock.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use uuid::Uuid;

use super::message::Message;
use crate::files;

pub(super) struct Journal {
    path: PathBuf,
    /// Kept open, so that a new file at the same path cannot be taken for this one.
    file: Option<File>,
    /// How many bytes the index covers.
    indexed: u64,
    /// Whether those end without a line end.
    open_ended: bool,
    entries: Vec<Entry>,
    by_id: HashMap<Uuid, usize>,
    by_channel: HashMap<Uuid, Vec<usize>>,
    pub damaged_lines: usize,
}

/// What is needed to choose messages without reading them.
pub(super) struct Entry {
    pub id: Uuid,
    pub channel: Uuid,
    pub sender: Uuid,
    pub recipient: Option<Uuid>,
    pub role: Option<Box<str>>,
    pub bytes: usize,
    offset: u64,
}

impl Journal {
    pub(super) fn new(path: PathBuf) -> Self {
        Self {
            path,
            file: None,
            indexed: 0,
            open_ended: false,
            entries: Vec::new(),
            by_id: HashMap::new(),
            by_channel: HashMap::new(),
            damaged_lines: 0,
        }
    }

    /// All messages, oldest first. A message's place in this is its position.
    pub(super) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub(super) fn position(&self, id: Uuid) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    pub(super) fn channels(&self) -> impl Iterator<Item = Uuid> {
        self.by_channel.keys().copied()
    }

    /// The positions of a channel's messages, or of those that come after one.
    pub(super) fn channel(&self, channel: Uuid, after: Option<usize>) -> &[usize] {
        let all = self.by_channel.get(&channel).map_or(&[][..], Vec::as_slice);
        &all[all.partition_point(|&position| Some(position) <= after)..]
    }

    pub(super) fn load(&self, entry: &Entry) -> io::Result<Message> {
        let mut line = vec![0; entry.bytes];
        let file = self.file.as_ref().ok_or(io::ErrorKind::NotFound)?;
        file.read_exact_at(&mut line, entry.offset)?;
        Ok(serde_json::from_slice(&line)?)
    }

    /// Indexes what was appended since the last time. Returns the length of the file, which is
    /// more than was indexed if the last line is torn.
    pub(super) fn catch_up(&mut self) -> io::Result<u64> {
        let is_ours = |file: &File| -> io::Result<bool> {
            Ok(files::is_at(file, &self.path)? && file.metadata()?.len() >= self.indexed)
        };
        if !self.file.as_ref().map_or(Ok(false), is_ours)? {
            *self = Self::new(self.path.clone());
            self.file = files::if_found(File::open(&self.path))?;
        }
        let Some(file) = &self.file else { return Ok(0) };
        let mut reader = BufReader::new(file.try_clone()?);
        reader.seek(SeekFrom::Start(self.indexed))?;
        let mut line = Vec::new();
        while reader.read_until(b'\n', &mut line)? > 0 {
            let (messages, ended) = (Message::on_line(&line), line.ends_with(b"\n"));
            let whole = match messages.last() {
                _ if ended => line.len(),
                Some((_, place)) => place.end,
                None => return Ok(self.indexed + line.len() as u64),
            };
            self.damaged_lines += usize::from(messages.is_empty() && !line.trim_ascii().is_empty());
            for (message, place) in messages {
                self.index(message, self.indexed + place.start as u64, place.len());
            }
            self.indexed += whole as u64;
            self.open_ended = !ended;
            if whole < line.len() {
                return Ok(self.indexed + (line.len() - whole) as u64);
            }
            line.clear();
        }
        Ok(self.indexed)
    }

    /// One write, so that no kill after it can lose the message. A torn line before it was never
    /// acknowledged, and is cut off: it would make the whole file unreadable to `agentic-runner`.
    pub(super) fn append(&mut self, message: &Message) -> io::Result<()> {
        let mut file = files::private()
            .append(true)
            .create(true)
            .open(&self.path)?;
        if self.catch_up()? > self.indexed {
            // It may only seem torn because a writer that takes no lock is in mid-write. Setting
            // the mode waits for that write.
            file.set_permissions(file.metadata()?.permissions())?;
            if self.catch_up()? > self.indexed {
                file.set_len(self.indexed)?;
            }
        }
        let line = if self.open_ended { "\n" } else { "" }.to_owned() + &message.to_line()?;
        file.write_all(line.as_bytes())
            .inspect_err(|_| drop(file.set_len(self.indexed)))?;
        // The message is stored, so a failure to read it back must not be reported as its loss.
        let _ = self.catch_up();
        Ok(())
    }

    fn index(&mut self, message: Message, offset: u64, bytes: usize) {
        let position = self.entries.len();
        self.by_id.insert(message.message_id, position);
        self.by_channel
            .entry(message.channel_id)
            .or_default()
            .push(position);
        self.entries.push(Entry {
            id: message.message_id,
            channel: message.channel_id,
            sender: message.sender_agent_id,
            recipient: message.recipient_agent_id,
            role: message
                .recipient_role
                .filter(|role| !role.is_empty())
                .map(Into::into),
            bytes,
            offset,
        });
    }
}
