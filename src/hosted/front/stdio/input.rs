//! Our stdin, whose first line is looked at before the servers start.

use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncBufReadExt, BufReader, Stdin};

use crate::wire::Message;

/// A client sends its first request as soon as it has started us. A person at a terminal does not.
const FIRST_LINE: Duration = Duration::from_secs(1);
const NESTING: usize = 32;

pub(crate) struct StdioInput(pub(super) BufReader<Stdin>);

impl StdioInput {
    pub(crate) fn open() -> Self {
        Self(BufReader::with_capacity(64 << 10, tokio::io::stdin()))
    }

    /// The client's first message, which stays to be read.
    pub(crate) async fn peek(&mut self) -> Option<Message> {
        let start = tokio::time::timeout(FIRST_LINE, self.0.fill_buf())
            .await
            .ok()?
            .ok()?;
        let line = start.split(|&byte| byte == b'\n').next()?;
        Message::from_client(Bytes::copy_from_slice(line), NESTING).ok()
    }
}
