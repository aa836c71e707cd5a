//! How far each agent has read.
//!
//! The file maps an agent to the last message that it consumed, which counts only in that
//! message's channel. So that consuming in one channel does not make another's messages pending
//! again, the cursor that is displaced is kept under `<agent>:<channel>`, a key that
//! `agentic-runner` keeps and ignores.

use std::path::PathBuf;
use std::{fs, io};

use serde_json::{Map, Value};
use uuid::Uuid;

use super::journal::Journal;
use crate::files;

pub(super) struct Cursors {
    path: PathBuf,
    stored: Map<String, Value>,
}

impl Cursors {
    /// A damaged file counts as empty: messages are then delivered twice, and not never.
    pub(super) fn read(path: PathBuf) -> io::Result<Self> {
        let bytes = files::if_found(fs::read(&path))?.unwrap_or_default();
        Ok(Self {
            stored: serde_json::from_slice(&bytes).unwrap_or_default(),
            path,
        })
    }

    /// The position of the last message that the agent consumed in the channel.
    pub(super) fn of(&self, journal: &Journal, agent: Uuid, channel: Uuid) -> Option<usize> {
        let keys = [agent.to_string(), format!("{agent}:{channel}")];
        let mut positions = keys.iter().filter_map(|key| self.position(journal, key));
        positions.find(|&position| journal.entries()[position].channel == channel)
    }

    /// A cursor never moves back.
    pub(super) fn advance(&mut self, journal: &Journal, agent: Uuid, to: usize) -> io::Result<()> {
        let through = &journal.entries()[to];
        if self.of(journal, agent, through.channel) >= Some(to) {
            return Ok(());
        }
        if let Some(position) = self.position(journal, &agent.to_string()) {
            let old = &journal.entries()[position];
            self.stored.insert(
                format!("{agent}:{}", old.channel),
                old.id.to_string().into(),
            );
        }
        self.stored
            .shift_remove(&format!("{agent}:{}", through.channel));
        self.stored
            .insert(agent.to_string(), through.id.to_string().into());
        files::replace(&self.path, &serde_json::to_vec(&self.stored)?)
    }

    fn position(&self, journal: &Journal, key: &str) -> Option<usize> {
        journal.position(self.stored.get(key)?.as_str()?.parse().ok()?)
    }
}
