//! Finds the host that a connection's first bytes name, and leaves them unread.

use std::io;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::sleep;
use tokio_rustls::rustls::server::Acceptor;

use crate::config::{Host, host_and_port};
use crate::egress::refusal::Destination;

/// A TLS record, with its header.
const MOST_BYTES: usize = (16 << 10) + 5;
/// Nothing signals that more has come after bytes that are still unread, so we look again.
const PAUSE: Duration = Duration::from_millis(5);
const MOST_LOOKS: usize = 400;

pub(super) enum Opening {
    Tls(Host),
    Http(Host),
    /// A request to a proxy, of this many bytes.
    Connect {
        to: Destination,
        length: usize,
    },
    Other,
}

/// Waits for as long as the program is silent.
pub(super) async fn opening(client: &TcpStream) -> io::Result<Opening> {
    client.peek(&mut [0]).await?;
    let mut start = vec![0; MOST_BYTES];
    for _ in 0..MOST_LOOKS {
        let length = client.peek(&mut start).await?;
        match recognise(&start[..length]) {
            Some(opening) => return Ok(opening),
            None if length == MOST_BYTES => break,
            None => sleep(PAUSE).await,
        }
    }
    Ok(Opening::Other)
}

pub(super) async fn named_host(client: &TcpStream) -> Option<Host> {
    match opening(client).await.ok()? {
        Opening::Tls(host) | Opening::Http(host) => Some(host),
        Opening::Connect { .. } | Opening::Other => None,
    }
}

/// `None` if more is needed.
fn recognise(start: &[u8]) -> Option<Opening> {
    if start.first() == Some(&22) {
        return client_hello(start);
    }
    let line = start
        .split(|&byte| byte == b'\r')
        .next()
        .unwrap_or_default();
    if !line.ends_with(b" HTTP/1.1") && !line.ends_with(b" HTTP/1.0") {
        return Some(Opening::Other);
    }
    let length = memchr::memmem::find(start, b"\r\n\r\n")? + 4;
    Some(request(&start[..length]).unwrap_or(Opening::Other))
}

fn client_hello(mut start: &[u8]) -> Option<Opening> {
    let mut acceptor = Acceptor::default();
    while !start.is_empty() && acceptor.read_tls(&mut start).is_ok_and(|read| read > 0) {}
    let Ok(accepted) = acceptor.accept() else {
        return Some(Opening::Other);
    };
    let accepted = accepted?;
    let hello = accepted.client_hello();
    let host = hello.server_name().and_then(|name| name.parse().ok());
    Some(host.map_or(Opening::Other, Opening::Tls))
}

fn request(head: &[u8]) -> Option<Opening> {
    let text = String::from_utf8_lossy(head);
    if let Some(target) = text.strip_prefix("CONNECT ") {
        let (host, port) = host_and_port(target.split(' ').next()?).ok()?;
        return Some(Opening::Connect {
            to: Destination { host, port: port? },
            length: head.len(),
        });
    }
    let mut headers = text.lines().filter_map(|line| line.split_once(':'));
    let (_, value) = headers.find(|(name, _)| name.eq_ignore_ascii_case("host"))?;
    Some(Opening::Http(host_and_port(value.trim()).ok()?.0))
}
