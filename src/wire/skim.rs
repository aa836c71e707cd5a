//! Finds whose reply a message is when the message itself is too long, too deep or damaged.

use super::envelope::{Kind, Message};

/// More than any envelope needs.
const MOST: usize = 1024;

/// Keeps the top level of an object that streams past, with everything below it emptied.
#[derive(Default)]
pub(crate) struct Skim {
    top: Vec<u8>,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Skim {
    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let before = self.depth;
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' if self.in_string => self.escaped = true,
                b'"' => self.in_string = !self.in_string,
                _ if self.in_string => {}
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            if before.min(self.depth) <= 1 && self.top.len() < MOST {
                self.top.push(byte);
            }
        }
    }

    /// Whether every bracket so far has been closed.
    pub(super) fn is_balanced(&self) -> bool {
        self.depth == 0
    }

    /// As JSON, or empty.
    pub(crate) fn id(self) -> Vec<u8> {
        let message = Message::from_server(self.top.into(), 2);
        message
            .map(|message| message.id().raw().to_vec())
            .unwrap_or_default()
    }

    pub(crate) fn response_id(self) -> Option<u64> {
        let message = Message::from_server(self.top.into(), 2).ok()?;
        (message.kind() == Kind::Response).then(|| message.id().integer())?
    }
}

pub(crate) fn response_id(bytes: &[u8]) -> Option<u64> {
    let mut skim = Skim::default();
    skim.feed(bytes);
    skim.response_id()
}
