//! Decides each connection of a program: it is refused, passed on unread, or read as HTTP.

use std::io::{self, Cursor};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::rustls;
use tokio_rustls::rustls::server::{Accepted, Acceptor};
use tokio_rustls::server::StartHandshake;

use super::http;
use super::program::{BUFFER, Carries, Program};
use super::refusal::{Destination, Refusal};
use super::slots::Slot;
use super::ways::postgres;
use crate::config::Host;
use crate::net::Stream;
use crate::plan::Route;

/// After this long a silent program may be waiting for its server to speak first, as in MySQL.
const FIRST_WORD: Duration = Duration::from_millis(20);
const ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

/// Why a connection ended early.
enum Ended {
    Refused(Refusal),
    /// It broke, or the ledger has the reason already.
    Quietly,
}

impl From<io::Error> for Ended {
    fn from(_: io::Error) -> Self {
        Self::Quietly
    }
}

/// Serves one connection to its end. Dropping the future closes it. Without a `route` the host is
/// not allowed.
pub(super) async fn connection(
    program: &Program,
    client: TcpStream,
    to: &Destination,
    route: Option<Route>,
) {
    let slot = match program.slots.take(&client).await {
        Ok(Some(slot)) => slot,
        Ok(None) => {
            let most = program.limits.connections;
            let fault =
                format!("has {most} connections open (limits.connections), so more are closed");
            return program.ledger.failed("", fault);
        }
        Err(error) => {
            let fault = format!("lost a connection to {to}: {error}");
            return program.ledger.failed(to, fault);
        }
    };
    let serving = async {
        match route {
            Some(route) => allowed(program, client, &slot, to, route).await,
            // Over HTTP the refusal can say why.
            None if to.port == 80 => serve_http(program, client, &slot, to, None).await,
            None => Err(Ended::Refused(to.not_listed())),
        }
    };
    let ended = tokio::select! {
        ended = serving => ended,
        () = slot.abandoned() => Ok(()),
    };
    // The slot keeps the connection open, so a call that this fails finds the reason recorded.
    if let Err(Ended::Refused(why)) = ended {
        program.ledger.refused(to, &why);
    }
}

/// Tells from the first bytes what the connection carries.
async fn allowed(
    program: &Program,
    mut client: TcpStream,
    slot: &Slot<'_>,
    to: &Destination,
    route: Route,
) -> Result<(), Ended> {
    if let Some(session) = postgres::Session::at(program, to, route) {
        session.serve(client, slot).await;
        return Ok(());
    }
    let mut start = [0; 2048];
    let mut server = None;
    let length = match route.any_tcp {
        true => tokio::select! {
            biased;
            length = client.peek(&mut start) => length?,
            greeting = greeting(program, to, route, &mut server) => {
                client.write_all(&greeting?).await?;
                0
            }
        },
        false => in_time(program, client.peek(&mut start)).await??,
    };
    let start = &start[..length];
    if is_tls(start) {
        drop(server);
        return tls(program, client, slot, to, route).await;
    }
    // A request line may come in pieces, which only matters where other protocols pass too.
    let is_method =
        start.first().is_some_and(u8::is_ascii_uppercase) && !start.starts_with(b"SSH-");
    if is_method && (!route.any_tcp || is_request_line(start)) {
        drop(server);
        return serve_http(program, client, slot, to, Some(route)).await;
    }
    let server = match server {
        Some(server) => server,
        None if start.is_empty() => return Ok(()),
        None if route.any_tcp => dial(program, to, route, Carries::Plain).await?,
        None => return Err(Ended::Refused(Refusal::NotWeb(to.to_string()))),
    };
    pass(program, client, server, to).await
}

async fn in_time<T>(program: &Program, step: impl Future<Output = T>) -> Result<T, Ended> {
    let seconds = program.limits.slow_sender_seconds;
    let ended = timeout(Duration::from_secs(seconds), step).await;
    ended.or(Err(Ended::Refused(Refusal::Slow(seconds))))
}

async fn serve_http(
    program: &Program,
    client: TcpStream,
    slot: &Slot<'_>,
    to: &Destination,
    route: Option<Route>,
) -> Result<(), Ended> {
    let connection = http::Connection {
        program,
        slot,
        to,
        route,
        tls: false,
    };
    connection.serve(Box::new(client)).await;
    Ok(())
}

/// The first bytes of a server that speaks first. Its connection is left in `server`.
async fn greeting(
    program: &Program,
    to: &Destination,
    route: Route,
    server: &mut Option<Stream>,
) -> Result<Vec<u8>, Ended> {
    sleep(FIRST_WORD).await;
    let server = server.insert(dial(program, to, route, Carries::Unknown).await?);
    let mut greeting = Vec::with_capacity(1024);
    server.read_buf(&mut greeting).await?;
    Ok(greeting)
}

/// A handshake record with a ClientHello, as far as it has come.
fn is_tls(start: &[u8]) -> bool {
    matches!(start, [22] | [22, 3, ..]) && start.get(5).is_none_or(|&kind| kind == 1)
}

fn is_request_line(start: &[u8]) -> bool {
    let line = start
        .split(|&byte| byte == b'\r')
        .next()
        .unwrap_or_default();
    line.ends_with(b" HTTP/1.1") || line.ends_with(b" HTTP/1.0")
}

async fn dial(
    program: &Program,
    to: &Destination,
    route: Route,
    carries: Carries,
) -> Result<Stream, Ended> {
    program
        .dial(to, route, carries)
        .await
        .or(Err(Ended::Quietly))
}

async fn pass(
    program: &Program,
    mut client: TcpStream,
    mut server: Stream,
    to: &Destination,
) -> Result<(), Ended> {
    program.ledger.allowed(to, None);
    copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER).await?;
    Ok(())
}

async fn tls(
    program: &Program,
    mut client: TcpStream,
    slot: &Slot<'_>,
    to: &Destination,
    route: Route,
) -> Result<(), Ended> {
    let hello = in_time(program, client_hello(&mut client)).await??;
    let agrees = |(hello, _): &(Accepted, _)| match hello.client_hello().server_name() {
        Some(name) => name.parse().is_ok_and(|name| to.host.is(&name)),
        // Nobody sends an address as a name, and not every database's client sends any.
        None => route.any_tcp || to.host.is_localhost() || matches!(to.host, Host::Address(_)),
    };
    let Some((hello, bytes)) = hello.filter(agrees) else {
        program.ledger.refused(to, &Refusal::ServerName);
        return Ok(client.write_all(&ACCESS_DENIED).await?);
    };
    let opens = route.has_secret || program.may_ask() && is_https(&hello, to);
    let Some(ca) = program.ca.as_ref().filter(|_| opens) else {
        let mut server = dial(program, to, route, Carries::TheirTls).await?;
        server.write_all(&bytes).await?;
        return pass(program, client, server, to).await;
    };
    let config = ca.server_config(&to.host).map_err(|error| {
        program
            .ledger
            .failed(to, format_args!("cannot reach {to}: {error}"));
        Ended::Quietly
    })?;
    let handshake = StartHandshake::from_parts(hello, client).into_stream(config);
    let connection = http::Connection {
        program,
        slot,
        to,
        route: Some(route),
        tls: true,
    };
    match in_time(program, handshake).await? {
        Ok(client) => connection.serve(Box::new(client)).await,
        Err(error) => program.ledger.failed(to, rejection(to, &error)),
    }
    Ok(())
}

/// Whether HTTP/1.1 is likely to follow. Opening TLS around anything else would only break it.
fn is_https(hello: &Accepted, to: &Destination) -> bool {
    match hello.client_hello().alpn() {
        Some(mut offered) => offered.any(|protocol| protocol.starts_with(b"http/1.")),
        None => matches!(to.port, 443 | 8443),
    }
}

/// The hello with all bytes read so far, or `None` if it is not one. rustls bounds its size.
async fn client_hello(client: &mut TcpStream) -> io::Result<Option<(Accepted, Vec<u8>)>> {
    let (mut acceptor, mut bytes) = (Acceptor::default(), Vec::with_capacity(4096));
    loop {
        let before = bytes.len();
        if client.read_buf(&mut bytes).await? == 0 || bytes.len() > 2 * BUFFER {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut new = Cursor::new(&bytes[before..]);
        while acceptor.read_tls(&mut new)? > 0 && new.position() < new.get_ref().len() as u64 {}
        match acceptor.accept() {
            Ok(Some(hello)) => return Ok(Some((hello, bytes))),
            Ok(None) => {}
            Err(_) => return Ok(None),
        }
    }
}

fn rejection(to: &Destination, error: &io::Error) -> String {
    let what = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::NoApplicationProtocol) => "does not offer HTTP/1.1 to",
        Some(rustls::Error::AlertReceived(_)) => "rejected mcp-valet's certificate for",
        _ => "broke off TLS, and so may have rejected mcp-valet's certificate for",
    };
    format!(
        "{what} {to} ({error}). A placeholder needs HTTP/1.1 and a program that reads \
         SSL_CERT_FILE or NODE_EXTRA_CA_CERTS; any other needs the secret without `hosts`, and can \
         still have a `network`"
    )
}
