//! Turns a server's stdout into messages.
//!
//! Servers log to stdout, and what they log can hold a client's arguments. So a message is one
//! whole line. Only until the handshake ends, when no client has had a say, is one also recovered
//! from among other text, from several lines, or without its line end.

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

#[derive(Debug)]
pub(crate) enum Item {
    Message(Message),
    /// The reply to this request was over the limit.
    TooLong(u64),
    /// The reply to this request was given up by [`Lines::shed`].
    Shed(u64),
    /// The reply to this request cannot be passed on.
    Unreadable(u64, Invalid),
    /// A line with something on it that is no message. Empty if it was too long to keep.
    Skipped(Bytes),
}

#[derive(Default)]
pub(crate) struct Lines {
    longest: usize,
    nesting: usize,
    strict: bool,
    buffer: BytesMut,
    /// How much of `buffer` is known to hold no line end.
    searched: usize,
    /// Set while a line that is not kept goes by.
    passing: Option<Passing>,
    /// The lines so far of what may be a pretty-printed message.
    unfinished: Option<(Vec<u8>, Skim)>,
    ready: VecDeque<Item>,
}

#[derive(Default)]
struct Passing {
    skim: Skim,
    length: usize,
}

impl Lines {
    pub(crate) fn new(longest: usize, nesting: usize) -> Self {
        Self {
            longest,
            nesting,
            ..Self::default()
        }
    }

    /// From now on a message is one whole line.
    pub(crate) fn end_handshake(&mut self) {
        self.strict = true;
        self.skip_unfinished();
    }

    /// Append input to this, then call `next` until it gives nothing.
    pub(crate) fn buffer(&mut self) -> &mut BytesMut {
        let wanted = self.buffer.len().clamp(READ_AT_LEAST, KEEP);
        if self.buffer.capacity() - self.buffer.len() < wanted {
            self.buffer.reserve(wanted.max(FRESH));
        }
        &mut self.buffer
    }

    /// How many bytes of input are kept.
    pub(crate) fn held(&self) -> usize {
        self.buffer.len() + self.unfinished.as_ref().map_or(0, |(text, _)| text.len())
    }

    /// Gives up the message that is being read. Call it once `next` has given nothing.
    pub(crate) fn shed(&mut self) {
        self.unfinished = None;
        let (start, passing) = (std::mem::take(&mut self.buffer), &mut self.passing);
        if !start.is_empty() {
            let passing = passing.get_or_insert_default();
            passing.skim.feed(&start);
            passing.length += start.len();
        }
        self.searched = 0;
    }

    pub(crate) fn next(&mut self) -> Option<Item> {
        while self.ready.is_empty() {
            let Some(end) = memchr(b'\n', &self.buffer[self.searched..]) else {
                if self.passing.is_some() || self.buffer.len() > self.longest {
                    self.shed();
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
            let length = mended_length(&line);
            if self.passing.is_some() || length > self.longest {
                self.unfinished = None;
                let mut passing = self.passing.take().unwrap_or_default();
                passing.skim.feed(&line);
                return Some(match passing.skim.response_id() {
                    Some(id) if passing.length + length > self.longest => Item::TooLong(id),
                    Some(id) => Item::Shed(id),
                    None => Item::Skipped(Bytes::new()),
                });
            }
            self.line(line);
        }
        self.ready.pop_front()
    }

    /// Whether the input so far may end in a message that lacks only its line end.
    pub(crate) fn may_lack_line_end(&self) -> bool {
        !self.strict && self.buffer.len() <= KEEP && self.buffer.ends_with(b"}")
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
        let text = mended(&line);
        // PowerShell and .NET can begin each write with a byte order mark.
        let text = text.slice_ref(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text));
        if text.starts_with(b"{") {
            self.skip_unfinished();
        }
        match Message::from_server(text.clone(), self.nesting) {
            Ok(message) => self.ready.push_back(Item::Message(message)),
            Err(_) if text.trim_ascii().is_empty() => {}
            Err(invalid) if self.strict => {
                let item = match skim::response_id(&text) {
                    Some(id) => Item::Unreadable(id, invalid),
                    None => Item::Skipped(line),
                };
                self.ready.push_back(item);
            }
            Err(Invalid::Unfinished) if text.starts_with(b"{") => self.join(&text),
            Err(invalid) => match self.recover(&text, invalid) {
                true => {}
                false if self.unfinished.is_some() => self.join(&text),
                false => self.ready.push_back(Item::Skipped(line)),
            },
        }
    }

    /// Adds `line` to the unfinished message, which is parsed once, when its brackets are closed.
    fn join(&mut self, line: &[u8]) {
        let (mut text, mut skim) = self.unfinished.take().unwrap_or_default();
        text.extend_from_slice(line);
        text.push(b'\n');
        skim.feed(line);
        if !skim.is_balanced() && text.len() <= self.longest {
            self.unfinished = Some((text, skim));
            return;
        }
        let text = Bytes::from(text);
        if !self.recover(&text, Invalid::Unfinished) {
            self.ready.push_back(Item::Skipped(text));
        }
    }

    fn skip_unfinished(&mut self) {
        let skipped = self.unfinished.take();
        self.ready
            .extend(skipped.map(|(text, _)| Item::Skipped(text.into())));
    }

    /// Takes the messages that stand among other text, but none from inside other JSON. Says
    /// whether there were any.
    fn recover(&mut self, text: &Bytes, invalid: Invalid) -> bool {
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
                        self.ready.push_back(Item::Unreadable(id, invalid));
                        return true;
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
        if used > 0 && used < text.trim_ascii().len() {
            self.ready.push_back(Item::Skipped(text.clone()));
        }
        used > 0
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

/// With U+FFFD for the bytes that are not UTF-8.
fn mended(line: &Bytes) -> Bytes {
    match str::from_utf8(line) {
        Ok(_) => line.clone(),
        Err(_) => String::from_utf8_lossy(line).into_owned().into(),
    }
}

/// Mending can triple a line, so the limit applies to the result.
fn mended_length(line: &[u8]) -> usize {
    if str::from_utf8(line).is_ok() {
        return line.len();
    }
    let chunks = line.utf8_chunks();
    chunks
        .map(|chunk| chunk.valid().len() + 3 * chunk.invalid().len().min(1))
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: &str = r#"{"jsonrpc":"2.0","id":1,"result":{"a":"}"}}"#;
    const TWO: &str = r#"{"result":{"id":9},"jsonrpc":"2.0","id":2}"#;

    /// What comes out, which must not depend on how the input is cut.
    fn read_as(strict: bool, input: impl AsRef<[u8]>) -> String {
        let mut seen = [1, 7, usize::MAX].map(|chunk| {
            let mut lines = Lines::new(200, 8);
            if strict {
                lines.end_handshake();
            }
            let mut seen = Vec::new();
            for chunk in input.as_ref().chunks(chunk) {
                lines.buffer().extend_from_slice(chunk);
                seen.extend(std::iter::from_fn(|| lines.next()).map(|item| match item {
                    Item::Message(message) => message.id().integer().unwrap().to_string(),
                    Item::TooLong(id) => format!("long {id}"),
                    Item::Shed(id) => format!("shed {id}"),
                    Item::Unreadable(id, _) => format!("bad {id}"),
                    Item::Skipped(_) => "skip".into(),
                }));
            }
            seen.join(",")
        });
        assert!(seen.iter().all(|other| *other == seen[0]), "{seen:?}");
        std::mem::take(&mut seen[0])
    }

    fn read(input: impl AsRef<[u8]>) -> String {
        read_as(false, input)
    }

    #[test]
    fn after_the_handshake_a_message_is_one_whole_line() {
        let read = |input: String| read_as(true, input);
        assert_eq!(read(format!(" {ONE} \r\n\n{TWO}\n")), "1,2");
        for line in ["log $", "$ done", "$$", "[$]", "log\r$", "{\"cut\":\"of$"] {
            assert_eq!(read(line.replace('$', ONE) + "\n"), "skip", "{line}");
        }
        assert_eq!(read(ONE.replacen(',', ",\n", 1) + "\n"), "skip,skip");
        assert_eq!(read(ONE.replace("\"}\"", "NaN") + "\n"), "bad 1");
        let mut lines = Lines::new(200, 8);
        lines.end_handshake();
        lines.buffer().extend_from_slice(ONE.as_bytes());
        assert!(!lines.nudge());
    }

    #[test]
    fn a_line_that_is_shed_costs_only_its_own_request() {
        let mut lines = Lines::new(200, 8);
        lines.buffer().extend_from_slice(&TWO.as_bytes()[..15]);
        assert!(lines.next().is_none());
        lines.shed();
        assert_eq!(lines.held(), 0);
        let rest = format!("{}\n{ONE}\n", &TWO[15..]);
        lines.buffer().extend_from_slice(rest.as_bytes());
        assert!(matches!(lines.next(), Some(Item::Shed(2))));
        assert!(matches!(lines.next(), Some(Item::Message(_))));
    }

    #[test]
    fn during_the_handshake_messages_are_recovered_from_among_other_text() {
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
        assert_eq!(read(format!("{{\n{ONE}\n{{\nlog {TWO}\n")), "skip,1,2,skip");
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
