//! An incremental parser of server-sent events, whose memory is bounded.
//!
//! It follows the HTML standard: lines end in LF, CR or CRLF, one leading BOM is dropped, and an
//! event that the stream's end cuts off is never delivered.

/// The longest `id` or `event` value that is kept. An id goes back to the server as a header.
const FIELD_BYTES: usize = 4096;
/// Longer than every field name that means something, with a BOM before it.
const NAME_BYTES: usize = 9;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Event {
    /// An event of the type `message`, with its `data` lines joined by LF.
    Message(Vec<u8>),
    /// An event of the type `endpoint`, with which the HTTP+SSE transport begins.
    Endpoint(Vec<u8>),
    /// An event of another type.
    Other,
    /// The event's data has passed the cap. The rest of that event is skipped.
    TooLarge,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Field {
    Data,
    Type,
    Id,
    Retry,
    Ignored,
}

/// Where in a line the parser is.
#[derive(Debug, Clone, Copy)]
enum Place {
    Name,
    AfterColon(Field),
    Value(Field),
}

#[derive(Debug)]
pub(crate) struct Parser {
    cap: usize,
    place: Place,
    first_line: bool,
    after_cr: bool,
    /// The line's name, and then its value unless that is data.
    text: Vec<u8>,
    data: Option<Vec<u8>>,
    too_large: bool,
    /// Makes an event of the data, according to its type.
    kind: fn(Vec<u8>) -> Event,
    /// Becomes `last_id` only once its event is whole, or resuming would skip that event.
    id: Option<Vec<u8>>,
    last_id: Vec<u8>,
    retry_ms: Option<u64>,
}

impl Parser {
    /// `cap` is the most data, in bytes, that one event may have.
    pub(crate) fn new(cap: usize) -> Self {
        Self {
            cap,
            place: Place::Name,
            first_line: true,
            after_cr: false,
            text: Vec::new(),
            data: None,
            too_large: false,
            kind: Event::Message,
            id: None,
            last_id: Vec::new(),
            retry_ms: None,
        }
    }

    /// The id of the newest whole event that had one.
    pub(crate) fn last_id(&self) -> Option<&[u8]> {
        Some(&self.last_id[..]).filter(|id| !id.is_empty())
    }

    /// How long the server wants a client to wait before it reconnects.
    pub(crate) fn retry_ms(&self) -> Option<u64> {
        self.retry_ms
    }

    /// How much data it holds of an event that is not whole yet.
    pub(crate) fn buffered(&self) -> usize {
        self.data.as_ref().map_or(0, Vec::len)
    }

    /// Gets ready for a new connection of the same stream: only the id and the delay are kept.
    pub(crate) fn reconnect(&mut self) {
        *self = Self {
            last_id: std::mem::take(&mut self.last_id),
            retry_ms: self.retry_ms,
            ..Self::new(self.cap)
        };
    }

    /// Consumes `input` up to the next event. `None` means that all of it is used up.
    pub(crate) fn next(&mut self, input: &mut &[u8]) -> Option<Event> {
        while let Some((&byte, rest)) = input.split_first() {
            if std::mem::take(&mut self.after_cr) && byte == b'\n' {
                *input = rest;
                continue;
            }
            let event = match self.place {
                _ if byte == b'\n' || byte == b'\r' => {
                    *input = rest;
                    self.after_cr = byte == b'\r';
                    self.end_line()
                }
                Place::Name if byte == b':' => {
                    *input = rest;
                    let field = self.field();
                    self.place = Place::AfterColon(field);
                    self.begin_value(field)
                }
                Place::Name => {
                    *input = rest;
                    if self.text.len() < NAME_BYTES {
                        self.text.push(byte);
                    }
                    None
                }
                Place::AfterColon(field) => {
                    if byte == b' ' {
                        *input = rest;
                    }
                    self.place = Place::Value(field);
                    None
                }
                Place::Value(field) => {
                    let end = memchr::memchr2(b'\n', b'\r', input).unwrap_or(input.len());
                    let (value, rest) = input.split_at(end);
                    *input = rest;
                    self.extend(field, value)
                }
            };
            if event.is_some() {
                return event;
            }
        }
        None
    }

    fn name(&self) -> &[u8] {
        match self.text.strip_prefix(b"\xef\xbb\xbf") {
            Some(name) if self.first_line => name,
            _ => &self.text,
        }
    }

    fn field(&self) -> Field {
        match self.name() {
            b"data" => Field::Data,
            b"event" => Field::Type,
            b"id" => Field::Id,
            b"retry" => Field::Retry,
            _ => Field::Ignored,
        }
    }

    fn begin_value(&mut self, field: Field) -> Option<Event> {
        self.text.clear();
        if field != Field::Data {
            return None;
        }
        let separator: &[u8] = if self.data.is_some() { b"\n" } else { b"" };
        self.extend(field, separator)
    }

    fn extend(&mut self, field: Field, value: &[u8]) -> Option<Event> {
        match field {
            Field::Data if !self.too_large => {
                let data = self.data.get_or_insert_default();
                if value.len() > self.cap - data.len() {
                    self.data = None;
                    self.too_large = true;
                    return Some(Event::TooLarge);
                }
                data.extend_from_slice(value);
            }
            Field::Data | Field::Ignored => {}
            Field::Type | Field::Id | Field::Retry => {
                let room = FIELD_BYTES + 1 - self.text.len();
                self.text.extend(value.iter().take(room));
            }
        }
        None
    }

    fn end_line(&mut self) -> Option<Event> {
        let event = match std::mem::replace(&mut self.place, Place::Name) {
            Place::Name if self.name().is_empty() => self.end_event(),
            Place::Name => {
                let field = self.field();
                let event = self.begin_value(field);
                self.end_value(field);
                event
            }
            Place::AfterColon(field) | Place::Value(field) => {
                self.end_value(field);
                None
            }
        };
        self.text.clear();
        self.first_line = false;
        event
    }

    fn end_value(&mut self, field: Field) {
        let value = &self.text;
        match field {
            Field::Type => {
                self.kind = match &value[..] {
                    b"" | b"message" => Event::Message,
                    b"endpoint" => Event::Endpoint,
                    _ => |_| Event::Other,
                }
            }
            // An id too long to keep clears the last one: resuming from that would repeat events.
            Field::Id if value.len() > FIELD_BYTES => self.id = Some(Vec::new()),
            Field::Id if !value.contains(&0) => self.id = Some(value.clone()),
            Field::Retry if value.iter().all(u8::is_ascii_digit) => {
                let parsed = str::from_utf8(value).ok().and_then(|ms| ms.parse().ok());
                self.retry_ms = parsed.or(self.retry_ms);
            }
            _ => {}
        }
    }

    fn end_event(&mut self) -> Option<Event> {
        if let Some(id) = self.id.take() {
            self.last_id = id;
        }
        self.too_large = false;
        let kind = std::mem::replace(&mut self.kind, Event::Message);
        self.data.take().map(kind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn feed(parser: &mut Parser, mut input: &[u8]) -> Vec<Event> {
        std::iter::from_fn(|| parser.next(&mut input)).collect()
    }

    /// The events, which must not depend on where the input is cut.
    fn events(cap: usize, input: &str) -> Vec<Event> {
        let whole = feed(&mut Parser::new(cap), input.as_bytes());
        for size in 1..input.len() {
            let mut parser = Parser::new(cap);
            let chunks = input.as_bytes().chunks(size);
            let cut: Vec<_> = chunks.flat_map(|chunk| feed(&mut parser, chunk)).collect();
            assert_eq!(cut, whole, "in chunks of {size}");
        }
        whole
    }

    fn message(data: &str) -> Event {
        Event::Message(data.into())
    }

    #[test]
    fn every_line_ending_works() {
        let input = "data: a\n\ndata: b\r\n\r\ndata: c\r\rdata:d\r\ndata:  e\n\r";
        assert_eq!(events(9, input), ["a", "b", "c", "d\n e"].map(message));
    }

    #[test]
    fn comments_unknown_fields_and_one_bom_are_skipped() {
        let input = "\u{feff}data: a\n\n: hi\n\ndatabase: x\n\u{feff}data: y\n\ndata\ndata\n\n";
        assert_eq!(events(9, input), ["a", "\n"].map(message));
    }

    #[test]
    fn a_type_holds_for_one_event() {
        let input = "event: endpoint\ndata: a\n\ndata: b\n\nevent: message\ndata: c\n\ndata: cut";
        assert_eq!(
            events(9, input),
            [Event::Endpoint(b"a".into()), message("b"), message("c")]
        );
    }

    #[test]
    fn an_event_over_the_cap_is_reported_once_and_the_next_is_whole() {
        let input = "data: 12345\ndata: 67890\n\ndata: 1234\n\ndata: 12\ndata: 34\n\n";
        let expected = [Event::TooLarge, message("1234"), Event::TooLarge];
        assert_eq!(events(4, input), expected);
    }

    #[test]
    fn an_id_counts_once_its_event_is_whole() {
        let mut parser = Parser::new(9);
        feed(
            &mut parser,
            b"id: 1\nretry: 20\nretry: +3\n\nid: 2\ndata: cu",
        );
        parser.reconnect();
        assert_eq!(feed(&mut parser, b"data: a\n\n"), [message("a")]);
        assert_eq!(parser.last_id(), Some(&b"1"[..]));
        assert_eq!(parser.retry_ms(), Some(20));
        feed(&mut parser, b"id\n\n");
        assert_eq!(parser.last_id(), None);
    }

    #[test]
    fn endless_lines_are_not_kept() {
        for start in ["", ":", "id:", "event:", "retry:", "data:"] {
            let mut parser = Parser::new(9);
            feed(&mut parser, start.as_bytes());
            feed(&mut parser, &[b'7'; 3 * FIELD_BYTES]);
            assert!(parser.text.len() <= FIELD_BYTES + 1 && parser.data.is_none());
        }
    }
}
