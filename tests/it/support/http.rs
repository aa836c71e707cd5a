//! Just enough blocking HTTP/1.1 and SSE, sharing no code with the product.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use serde_json::Value;

use super::PATIENCE;

/// The start line and headers of a request or a response.
#[derive(Debug, Clone)]
pub struct Head {
    pub line: String,
    pub headers: Vec<(String, String)>,
}

impl Head {
    /// `None` if the peer closed the connection instead.
    pub fn read(from: &mut impl BufRead) -> Option<Self> {
        let mut lines = from.lines().map_while(Result::ok);
        let line = lines.next()?;
        let headers = (lines.take_while(|line| !line.is_empty()))
            .filter_map(|line| {
                let (name, value) = line.split_once(':')?;
                Some((name.to_ascii_lowercase(), value.trim().to_owned()))
            })
            .collect();
        Some(Self { line, headers })
    }

    /// By its name in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(key, _)| key == name);
        found.map(|(_, value)| value.as_str())
    }

    pub fn content_length(&self) -> Option<usize> {
        self.header("content-length")?.parse().ok()
    }
}

pub struct Connection(BufReader<TcpStream>);

impl Connection {
    /// `address` is `127.0.0.1:<port>`.
    pub fn open(address: &str) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    /// A failure is not reported, since a server may answer and close before it has read everything.
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        let _ = self.0.get_mut().write_all(bytes.as_ref());
    }

    /// Reads a response's head, or `None` if the connection was closed first.
    pub fn try_response(mut self) -> Option<Response> {
        let head = Head::read(&mut self.0)?;
        let status = head.line.split(' ').nth(1).unwrap().parse().unwrap();
        Some(Response {
            status,
            head,
            connection: self,
            unread: Vec::new(),
            ended: false,
            deadline: Instant::now() + PATIENCE,
        })
    }

    #[track_caller]
    pub fn response(self) -> Response {
        self.try_response().expect("a response")
    }

    /// Whether the peer closes the connection, as opposed to leaving it open until patience ends.
    pub fn is_closed(&mut self) -> bool {
        match self.0.read_to_end(&mut Vec::new()) {
            Ok(_) => true,
            Err(error) => error.kind() == std::io::ErrorKind::ConnectionReset,
        }
    }
}

/// A response whose body is read as it is asked for. Dropping it disconnects.
pub struct Response {
    pub status: u16,
    pub head: Head,
    connection: Connection,
    unread: Vec<u8>,
    ended: bool,
    /// Keep-alive comments would defeat the time-out of the socket.
    deadline: Instant,
}

impl Response {
    pub fn is_sse(&self) -> bool {
        (self.head.header("content-type")).is_some_and(|kind| kind.starts_with("text/event-stream"))
    }

    fn fill(&mut self) {
        assert!(
            Instant::now() < self.deadline,
            "gave up waiting on a stream"
        );
        let reader = &mut self.connection.0;
        let mut take = |reader: &mut BufReader<TcpStream>, length: usize| {
            let read = reader.take(length as u64).read_to_end(&mut self.unread);
            assert_eq!(read.unwrap(), length, "the body was cut short");
        };
        if self.head.header("transfer-encoding") == Some("chunked") {
            let mut line = String::new();
            reader.read_line(&mut line).expect("more of the body");
            let size = usize::from_str_radix(line.trim(), 16).expect("the body was cut short");
            take(reader, size);
            reader.read_line(&mut line).unwrap();
            self.ended = size == 0;
        } else {
            take(reader, self.head.content_length().unwrap_or(0));
            self.ended = true;
        }
    }

    /// The rest of the body.
    pub fn text(&mut self) -> String {
        while !self.ended {
            self.fill();
        }
        String::from_utf8(std::mem::take(&mut self.unread)).expect("a UTF-8 body")
    }

    /// The next SSE event as it was sent, be it only a comment.
    pub fn next_block(&mut self) -> Option<String> {
        loop {
            if let Some(at) = memchr::memmem::find(&self.unread, b"\n\n") {
                let rest = self.unread.split_off(at + 2);
                return Some(String::from_utf8(std::mem::replace(&mut self.unread, rest)).unwrap());
            }
            if self.ended {
                return None;
            }
            self.fill();
        }
    }

    /// The text of the next JSON-RPC message, whether the body is JSON or SSE.
    pub fn next_text(&mut self) -> Option<String> {
        if !self.is_sse() {
            return Some(self.text()).filter(|text| !text.is_empty());
        }
        loop {
            let block = self.next_block()?;
            let data: Vec<_> = (block.split(['\r', '\n']))
                .filter_map(|line| line.strip_prefix("data:"))
                .map(|data| data.strip_prefix(' ').unwrap_or(data))
                .collect();
            if data.iter().any(|line| !line.is_empty()) {
                return Some(data.join("\n"));
            }
        }
    }

    /// The next JSON-RPC message.
    #[track_caller]
    pub fn message(&mut self) -> Value {
        let text = self.next_text().expect("another message");
        serde_json::from_str(&text).unwrap_or_else(|error| panic!("{error}: {text}"))
    }

    /// Skips to the next message with this method.
    #[track_caller]
    pub fn expect(&mut self, method: &str) -> Value {
        loop {
            let message = self.message();
            if message["method"] == method {
                return message;
            }
            assert!(
                message["method"].is_string(),
                "no {method} before {message}"
            );
        }
    }

    /// All the messages that are left.
    pub fn messages(&mut self) -> Vec<Value> {
        std::iter::from_fn(|| self.next_text())
            .map(|text| serde_json::from_str(&text).unwrap_or_else(|e| panic!("{e}: {text}")))
            .collect()
    }

    /// Reads to the end, and returns the one JSON-RPC response, which must come last.
    #[track_caller]
    pub fn answer(&mut self) -> Value {
        let mut messages = self.messages();
        let answer = messages.pop();
        let answer = answer.unwrap_or_else(|| panic!("no message in {:?}", self.head));
        assert!(answer["method"].is_null(), "it ended with {answer}");
        let early = messages.iter().find(|message| message["method"].is_null());
        assert!(early.is_none(), "two responses: {early:?} and {answer}");
        answer
    }

    /// Reads to the end, for the next request on the same connection.
    pub fn into_connection(mut self) -> Connection {
        self.text();
        self.connection
    }
}
