//! Turns a server's stdout into messages, recovering what it can from lines that are not clean.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use memchr::{memchr, memrchr};

use super::envelope::{Invalid, Kind, Message};
use super::scan::{Problem, Rules, scan};
use super::skim::{self, Skim};

const READ_AT_LEAST: usize = 2 << 10;
/// Messages share the buffer that they came in, so it cannot be reused, and must serve many reads.
const FRESH: usize = 16 << 10;
/// A buffer that has grown past this is let go with its line.
const KEEP: usize = 64 << 10;
/// Up to this size, a message that spans lines is checked again at each of them.
const RECHECK: usize = 8 << 10;

#[derive(Debug)]
pub(crate) enum Item {
    Message(Message),
    /// The reply to this request was over the limit.
    TooLong(u64),
    /// The reply to this request cannot be passed on.
    Unreadable(u64, Invalid),
    /// A line with something on it that is no message. Empty if it was too long to keep.
    Skipped(Bytes),
}

pub(crate) struct Lines {
    longest: usize,
    nesting: usize,
    buffer: BytesMut,
    /// How much of `buffer` is known to hold no line end.
    searched: usize,
    /// Set while a line over the limit goes by.
    overlong: Option<Skim>,
    /// The lines so far of what may be a pretty-printed message.
    unfinished: Vec<u8>,
    ready: VecDeque<Item>,
}

impl Lines {
    pub(crate) fn new(longest: usize, nesting: usize) -> Self {
        Self {
            longest,
            nesting,
            buffer: BytesMut::new(),
            searched: 0,
            overlong: None,
            unfinished: Vec::new(),
            ready: VecDeque::new(),
        }
    }

    /// Append input to this, then call `next` until it gives nothing.
    pub(crate) fn buffer(&mut self) -> &mut BytesMut {
        let wanted = self.buffer.len().clamp(READ_AT_LEAST, KEEP);
        if self.buffer.capacity() - self.buffer.len() < wanted {
            self.buffer.reserve(wanted.max(FRESH));
        }
        &mut self.buffer
    }

    pub(crate) fn next(&mut self) -> Option<Item> {
        while self.ready.is_empty() {
            let Some(end) = memchr(b'\n', &self.buffer[self.searched..]) else {
                if self.overlong.is_some() || self.buffer.len() > self.longest {
                    self.overlong.get_or_insert_default().feed(&self.buffer);
                    self.buffer = BytesMut::new();
                }
                self.searched = self.buffer.len();
                return None;
            };
            let end = std::mem::take(&mut self.searched) + end;
            let mut line = self.buffer.split_to(end + 1).freeze();
            line.truncate(end);
            if end > KEEP && self.buffer.len() < end {
                self.buffer = BytesMut::from(&self.buffer[..]);
            }
            if self.overlong.is_some() || end > self.longest {
                let mut skim = self.overlong.take().unwrap_or_default();
                skim.feed(&line);
                return Some(
                    skim.response_id()
                        .map_or(Item::Skipped(Bytes::new()), Item::TooLong),
                );
            }
            self.line(line);
        }
        self.ready.pop_front()
    }

    /// Whether the input so far may end in a message that lacks only its line end.
    pub(crate) fn may_lack_line_end(&self) -> bool {
        self.buffer.ends_with(b"}")
    }

    /// Ends the last line if it is a whole message, for a server that has gone quiet.
    pub(crate) fn nudge(&mut self) -> bool {
        let whole = |start| scan(&self.buffer[start..], self.rules(), |_, _| {}).is_ok();
        let ends = self.may_lack_line_end() && memchr(b'{', &self.buffer).is_some_and(whole);
        if ends {
            self.buffer.extend_from_slice(b"\n");
        }
        ends
    }

    fn rules(&self) -> Rules {
        Rules {
            nesting: self.nesting,
            unique_keys: false,
        }
    }

    fn line(&mut self, line: Bytes) {
        if !self.unfinished.is_empty() && self.continues(&line) {
            return;
        }
        match Message::from_server(line.clone(), self.nesting) {
            Ok(message) => self.ready.push_back(Item::Message(message)),
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(Invalid::Unfinished) if line.starts_with(b"{") => self.unfinished = line.into(),
            Err(invalid) => self.recover(line, invalid),
        }
    }

    /// Adds `line` to the unfinished message, or gives that up and leaves the line alone.
    fn continues(&mut self, line: &[u8]) -> bool {
        let before = self.unfinished.len();
        if !line.starts_with(b"{") && before + line.len() < self.longest {
            self.unfinished.push(b'\n');
            self.unfinished.extend_from_slice(line);
            if before > RECHECK && line.first().is_none_or(u8::is_ascii_whitespace) {
                return true;
            }
            match scan(&self.unfinished, self.rules(), |_, _| {}) {
                Err(fault) if fault.problem == Problem::Unfinished && before <= RECHECK => {
                    return true;
                }
                Err(_) => self.unfinished.truncate(before),
                Ok(_) => {
                    let whole = std::mem::take(&mut self.unfinished);
                    self.recover(whole.into(), Invalid::Unfinished);
                    return true;
                }
            }
        }
        self.ready
            .push_back(Item::Skipped(std::mem::take(&mut self.unfinished).into()));
        false
    }

    /// Takes the messages that stand among other text, but none from inside other JSON.
    fn recover(&mut self, line: Bytes, invalid: Invalid) {
        let text = match String::from_utf8_lossy(&line) {
            std::borrow::Cow::Owned(mended) => Bytes::from(mended),
            std::borrow::Cow::Borrowed(_) => line.clone(),
        };
        let (mut at, mut used) = (0, 0);
        while let Some(start) = memchr(b'{', &text[at..]).map(|found| at + found) {
            match scan(&text[start..], self.rules(), |_, _| {}) {
                Ok(scanned) => {
                    at = start + scanned.value.end;
                    let found = Message::from_server(text.slice(start..at), self.nesting);
                    if let Some(message) = found.ok().filter(could_come_from_a_server) {
                        used += at - start;
                        self.ready.push_back(Item::Message(message));
                    }
                }
                Err(fault) => {
                    if let Some(id) = (at == 0)
                        .then(|| skim::response_id(&text[start..]))
                        .flatten()
                    {
                        return self.ready.push_back(Item::Unreadable(id, invalid));
                    }
                    if fault.problem != Problem::Syntax {
                        break;
                    }
                    // A message that follows a cut-off one starts just before the fault.
                    let end = start + fault.at.max(1);
                    let near = end.saturating_sub(2).max(start + 1);
                    at = memrchr(b'{', &text[near..end]).map_or(end, |found| near + found);
                }
            }
        }
        if used < text.trim_ascii().len() {
            self.ready.push_back(Item::Skipped(line));
        }
    }
}

/// Servers log the requests that they get, and such an echo must not be answered.
fn could_come_from_a_server(message: &Message) -> bool {
    match (message.kind(), &*message.method()) {
        (Kind::Request, "elicitation/create" | "sampling/createMessage" | "roots/list") => true,
        (Kind::Request, _) | (_, "notifications/cancelled" | "notifications/initialized") => false,
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: &str = r#"{"jsonrpc":"2.0","id":1,"result":{"a":"}"}}"#;
    const TWO: &str = r#"{"result":{"id":9},"jsonrpc":"2.0","id":2}"#;

    /// What comes out, which must not depend on how the input is cut.
    fn read(input: impl AsRef<[u8]>) -> String {
        let mut seen = [1, 7, usize::MAX].map(|chunk| {
            let mut lines = Lines::new(200, 8);
            let mut seen = Vec::new();
            for chunk in input.as_ref().chunks(chunk) {
                lines.buffer().extend_from_slice(chunk);
                seen.extend(std::iter::from_fn(|| lines.next()).map(|item| match item {
                    Item::Message(message) => message.id().integer().unwrap().to_string(),
                    Item::TooLong(id) => format!("long {id}"),
                    Item::Unreadable(id, _) => format!("bad {id}"),
                    Item::Skipped(_) => "skip".into(),
                }));
            }
            seen.join(",")
        });
        assert!(seen.iter().all(|other| *other == seen[0]), "{seen:?}");
        std::mem::take(&mut seen[0])
    }

    #[test]
    fn messages_are_recovered_from_among_other_text() {
        assert_eq!(read(format!("{ONE}\r\n\n{TWO}\n")), "1,2");
        assert_eq!(read(format!("{ONE}{TWO}\n")), "1,2");
        assert_eq!(
            read(format!("\u{feff}loading {{50%}}...{ONE} done\n")),
            "1,skip"
        );
        assert_eq!(read(format!("[{ONE},{TWO}]\n")), "1,2,skip");
        assert_eq!(read(format!("{{\"cut\":\"of{ONE}\n")), "1,skip");
        assert_eq!(
            read("{\n \"jsonrpc\": \"2.0\",\n \"id\": 3,\n \"result\": {\n }\n}\n"),
            "3"
        );
        assert_eq!(
            read(format!("{{\n{ONE}\n{{\nlog {TWO}\n")),
            "skip,1,skip,2,skip"
        );
        assert_eq!(
            read(b"{\"jsonrpc\":\"2.0\",\"id\":4,\"result\":{\"a\":\"\xff\"}}\n"),
            "4"
        );
    }

    #[test]
    fn what_only_looks_like_a_reply_is_skipped() {
        assert_eq!(
            read(format!("{{\"level\":\"debug\",\"sent\":{ONE}}}\n")),
            "skip"
        );
        assert_eq!(read(format!("{{\"sent\":{ONE},oops}}\n")), "skip");
        assert_eq!(read("{\"id\":1,\"result\":\"ok\"}\n"), "skip");
        assert_eq!(
            read("got {\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"tools/call\"}\n"),
            "skip"
        );
    }

    #[test]
    fn a_reply_that_cannot_pass_is_traced_to_its_request() {
        let reply =
            |result: &str| format!("{{\"result\":{result},\"jsonrpc\":\"2.0\",\"id\":5}}\n{ONE}\n");
        assert_eq!(
            read(reply(&format!(
                "{{\"id\":6,\"a\":\"{}\"}}",
                "\\\"".repeat(200)
            ))),
            "long 5,1"
        );
        assert_eq!(read(reply("{\"a\":NaN}")), "bad 5,1");
        assert_eq!(read(reply("[[[[[[[[[]]]]]]]]]")), "bad 5,1");
        assert_eq!(read(format!("{}\n{ONE}\n", "x".repeat(999))), "skip,1");
    }
}
