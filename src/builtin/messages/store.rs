//! One work record's messages and cursors, shared with other processes.

use std::collections::BTreeMap;
use std::fs::File;

use serde::Serialize;
use uuid::Uuid;

use super::contract::{Access, Contract, StoreError};
use super::cursors::Cursors;
use super::journal::{Entry, Journal};
use super::message::{Kind, Message, ReferenceKind};

/// A page stops at this size, but always has one message.
const PAGE_BYTES: usize = 512 << 10;

pub(crate) struct Store {
    contract: Contract,
    pub(super) work_record: Uuid,
    journal: Journal,
}

/// The oldest of the messages that were asked for.
#[derive(Serialize)]
pub(crate) struct Page {
    pub messages: Vec<Message>,
    pub remaining: usize,
}

impl Store {
    pub(crate) fn new(contract: Contract, work_record: Uuid) -> Self {
        let journal = Journal::new(contract.messages_path(work_record));
        Self {
            contract,
            work_record,
            journal,
        }
    }

    /// Every message, oldest first, each read as it is asked for, and the count of damaged lines.
    pub(crate) fn transcript(
        &mut self,
    ) -> Result<(impl Iterator<Item = Result<Message, StoreError>>, usize), StoreError> {
        // The lock is not kept, or a pager would hold up the agents. Whole lines never change.
        self.enter(Access::Read)?;
        let messages = self.journal.entries().iter();
        let messages = messages.map(|entry| self.contract.told(self.journal.load(entry)));
        Ok((messages, self.journal.damaged_lines))
    }

    /// How many messages each channel holds, if it holds any.
    pub(crate) fn depths(&mut self) -> Result<BTreeMap<Uuid, usize>, StoreError> {
        let _lock = self.enter(Access::Read)?;
        let depth = |channel| (channel, self.journal.channel(channel, None).len());
        Ok(self.journal.channels().map(depth).collect())
    }

    /// Returns the depth of the message's channel.
    pub(super) fn append(&mut self, message: &mut Message) -> Result<usize, StoreError> {
        let _lock = self.enter(Access::Create)?;
        let unaddressed = message.recipient_agent_id.is_none() && message.recipient_role.is_none();
        if message.kind == Kind::Result && unaddressed {
            let referenced = message
                .references
                .iter()
                .filter(|r| r.kind == ReferenceKind::Message);
            let oldest = referenced
                .filter_map(|r| self.journal.position(r.value.parse().ok()?))
                .min();
            message.recipient_agent_id = oldest.map(|at| self.journal.entries()[at].sender);
        }
        self.contract.told(self.journal.append(message))?;
        Ok(self.journal.channel(message.channel_id, None).len())
    }

    /// `None` if `after` is not a message in one of `channels`.
    pub(super) fn list(
        &mut self,
        channels: &[Uuid],
        after: Option<Uuid>,
        limit: usize,
    ) -> Result<Option<Page>, StoreError> {
        let _lock = self.enter(Access::Read)?;
        let after = match after.map(|id| self.find(channels, id)) {
            Some(None) => return Ok(None),
            found => found.flatten(),
        };
        let lists = channels
            .iter()
            .map(|&channel| self.journal.channel(channel, after));
        let total = lists.clone().map(<[usize]>::len).sum();
        let oldest = lists.flat_map(|list| list.iter().copied().take(limit));
        self.page(oldest.collect(), total, limit).map(Some)
    }

    /// After the agent's cursor, not its own, and addressed to it, to a role of its or to nobody.
    pub(crate) fn pending(
        &mut self,
        channels: &[Uuid],
        agent: Uuid,
        roles: &[String],
        limit: usize,
    ) -> Result<Page, StoreError> {
        let _lock = self.enter(Access::Read)?;
        let cursors = self.cursors()?;
        let is_for_agent = |entry: &Entry| match (entry.recipient, &entry.role) {
            _ if entry.sender == agent => false,
            (None, None) => true,
            (to, role) => to == Some(agent) || roles.iter().any(|own| role.as_deref() == Some(own)),
        };
        let (mut oldest, mut total) = (Vec::new(), 0);
        for &channel in channels {
            let unread = self
                .journal
                .channel(channel, cursors.of(&self.journal, agent, channel));
            let pending = unread
                .iter()
                .filter(|&&at| is_for_agent(&self.journal.entries()[at]));
            total += pending.clone().count();
            oldest.extend(pending.take(limit));
        }
        self.page(oldest, total, limit)
    }

    /// Returns the message's channel, or `None` if it is not in one of `channels`.
    pub(super) fn mark_consumed(
        &mut self,
        channels: &[Uuid],
        agent: Uuid,
        through: Uuid,
    ) -> Result<Option<Uuid>, StoreError> {
        let _lock = self.enter(Access::Write)?;
        let Some(position) = self.find(channels, through) else {
            return Ok(None);
        };
        self.contract
            .told(self.cursors()?.advance(&self.journal, agent, position))?;
        Ok(Some(self.journal.entries()[position].channel))
    }

    /// Returns one of `messages` that the store lacks, and then moves no cursor.
    pub(crate) fn consume_all(
        &mut self,
        agent: Uuid,
        messages: &[Uuid],
    ) -> Result<Option<Uuid>, StoreError> {
        let _lock = self.enter(Access::Write)?;
        let positions = messages
            .iter()
            .map(|&id| self.journal.position(id).ok_or(id));
        let mut positions: Vec<_> = match positions.collect() {
            Ok(positions) => positions,
            Err(unknown) => return Ok(Some(unknown)),
        };
        // Newest first, so that each channel's cursor is written once.
        positions.sort_unstable_by(|a, b| b.cmp(a));
        let mut cursors = self.cursors()?;
        for position in positions {
            self.contract
                .told(cursors.advance(&self.journal, agent, position))?;
        }
        Ok(None)
    }

    fn enter(&mut self, access: Access) -> Result<Option<File>, StoreError> {
        let lock = self.contract.enter(access)?;
        self.contract.told(self.journal.catch_up())?;
        Ok(lock)
    }

    fn cursors(&self) -> Result<Cursors, StoreError> {
        self.contract
            .told(Cursors::read(self.contract.cursors_path(self.work_record)))
    }

    fn find(&self, channels: &[Uuid], id: Uuid) -> Option<usize> {
        let position = self.journal.position(id)?;
        channels
            .contains(&self.journal.entries()[position].channel)
            .then_some(position)
    }

    fn page(&self, mut oldest: Vec<usize>, total: usize, limit: usize) -> Result<Page, StoreError> {
        oldest.sort_unstable();
        let (mut messages, mut bytes) = (Vec::new(), 0);
        for entry in oldest
            .into_iter()
            .take(limit)
            .map(|at| &self.journal.entries()[at])
        {
            bytes += entry.bytes;
            if bytes > PAGE_BYTES && !messages.is_empty() {
                break;
            }
            messages.push(self.contract.told(self.journal.load(entry))?);
        }
        Ok(Page {
            remaining: total - messages.len(),
            messages,
        })
    }
}
