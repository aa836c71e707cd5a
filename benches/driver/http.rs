//! Just enough of an HTTP/1.1 client. It shares the cores with what it measures, so it must be cheap.

use std::borrow::Cow;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use httparse::Status::{Complete, Partial};

pub const PATIENCE: Duration = Duration::from_secs(20);

pub struct Connection {
    address: SocketAddr,
    pub socket: TcpStream,
    /// The last response said that the bridge would close the socket.
    pub spent: bool,
    request: Vec<u8>,
    buffer: Vec<u8>,
    filled: usize,
}

/// A whole response, as places in its connection's buffer.
pub struct Response {
    pub status: u16,
    pub session: Option<String>,
    event_stream: bool,
    closes: bool,
    body: Vec<Range<usize>>,
}

impl Connection {
    pub fn open(address: SocketAddr) -> Result<Self> {
        Ok(Self {
            address,
            socket: connect(address)?,
            spent: false,
            request: Vec::new(),
            buffer: vec![0; 4096],
            filled: 0,
        })
    }

    /// `head` is the request line and all headers but the length.
    pub fn send(&mut self, head: &str, body: &str) -> Result<()> {
        if std::mem::take(&mut self.spent) {
            self.socket = connect(self.address)?;
        }
        self.filled = 0;
        self.request.clear();
        let length = body.len();
        write!(self.request, "{head}content-length: {length}\r\n\r\n{body}")?;
        Ok(self.socket.write_all(&self.request)?)
    }

    /// Reads once, and gives the response if that completed it.
    pub fn read(&mut self) -> Result<Option<Response>> {
        if self.filled == self.buffer.len() {
            self.buffer.resize(self.filled * 2, 0);
        }
        let read = self.socket.read(&mut self.buffer[self.filled..]);
        let count = read.context("no reply")?;
        ensure!(count > 0, "the connection was closed");
        self.filled += count;
        let response = parse(&self.buffer[..self.filled])?;
        self.spent = response.as_ref().is_some_and(|response| response.closes);
        Ok(response)
    }

    pub fn receive(&mut self) -> Result<Response> {
        loop {
            if let Some(response) = self.read()? {
                return Ok(response);
            }
        }
    }

    /// The body, or the last event's data.
    pub fn message(&self, response: &Response) -> Result<Cow<'_, [u8]>> {
        let body = match response.body.as_slice() {
            [whole] => Cow::Borrowed(&self.buffer[whole.clone()]),
            parts => {
                let parts: Vec<_> = parts.iter().map(|at| &self.buffer[at.clone()]).collect();
                Cow::Owned(parts.concat())
            }
        };
        if !response.event_stream {
            return Ok(body);
        }
        let mut lines = body.rsplit(|&byte| byte == b'\n');
        let data = lines.find_map(|line| line.strip_prefix(b"data:"));
        Ok(Cow::Owned(data.context("a stream with no data")?.to_vec()))
    }
}

fn connect(address: SocketAddr) -> Result<TcpStream> {
    let socket = TcpStream::connect(address)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    Ok(socket)
}

fn parse(bytes: &[u8]) -> Result<Option<Response>> {
    let mut headers = [httparse::EMPTY_HEADER; 24];
    let mut head = httparse::Response::new(&mut headers);
    let Complete(start) = head.parse(bytes)? else {
        return Ok(None);
    };
    let header = |name: &str| {
        let mut headers = head.headers.iter();
        let found = headers.find(|header| header.name.eq_ignore_ascii_case(name))?;
        std::str::from_utf8(found.value).ok()
    };
    let body = if header("transfer-encoding").is_some() {
        chunks(bytes, start)?
    } else {
        let end = start + header("content-length").map_or(Ok(0), str::parse::<usize>)?;
        (end <= bytes.len()).then(|| std::iter::once(start..end).collect())
    };
    Ok(body.map(|body| Response {
        status: head.code.unwrap_or_default(),
        session: header("mcp-session-id").map(str::to_owned),
        event_stream: header("content-type").is_some_and(|t| t.starts_with("text/event-stream")),
        closes: header("connection").is_some_and(|value| value.eq_ignore_ascii_case("close")),
        body,
    }))
}

fn chunks(bytes: &[u8], mut at: usize) -> Result<Option<Vec<Range<usize>>>> {
    let mut parts = Vec::new();
    loop {
        let (start, size) = match httparse::parse_chunk_size(&bytes[at..]) {
            Ok(Complete((skip, size))) => (at + skip, usize::try_from(size)?),
            Ok(Partial) => return Ok(None),
            Err(_) => bail!("a bad chunk size"),
        };
        at = start + size + 2;
        if at > bytes.len() {
            return Ok(None);
        }
        if size == 0 {
            return Ok(Some(parts));
        }
        parts.push(start..start + size);
    }
}
