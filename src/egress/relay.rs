//! Takes each connection of a program, decides it, and passes it on.

use std::io::{self, Cursor};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{SockType, getsockopt, sockopt};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::rustls;
use tokio_rustls::rustls::server::{Accepted, Acceptor};
use tokio_rustls::server::StartHandshake;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::program::{Carries, Program};
use super::refusal::{Destination, Refusal};
use super::{http, resolver};
use crate::config::Host;
use crate::net::Stream;
use crate::plan::Route;
use crate::process::Relay;

/// Each way, for each connection that is passed on unread.
pub(super) const BUFFER: usize = 32 << 10;
/// After this long a silent program may be waiting for its server to speak first, as in MySQL.
const FIRST_WORD: Duration = Duration::from_millis(20);
const ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.rules.fmt(f)
    }
}

impl Relay for Program {
    fn serve(self: Arc<Self>, sockets: Vec<OwnedFd>) -> io::Result<DropGuard> {
        let mut tasks = JoinSet::new();
        for socket in sockets {
            rustix::io::ioctl_fionbio(&socket, true)?;
            let program = self.clone();
            match getsockopt(&socket, sockopt::SockType)? {
                SockType::Stream => {
                    tasks.spawn(accept(program, TcpListener::from_std(socket.into())?))
                }
                SockType::Raw => {
                    tasks.spawn(closed_ports(program, UdpSocket::from_std(socket.into())?))
                }
                _ => tasks.spawn(resolver::serve(
                    program,
                    UdpSocket::from_std(socket.into())?,
                )),
            };
        }
        let ended = CancellationToken::new();
        tokio::spawn(ended.clone().run_until_cancelled_owned(tasks.join_all()));
        Ok(ended.drop_guard())
    }
}

/// Records the connections that the kernel refused, each of which is an RST from that port.
async fn closed_ports(program: Arc<Program>, socket: UdpSocket) {
    let mut packet = [0; 22];
    while socket.recv(&mut packet).await.is_ok() {
        let [.., a, b, c, d, _, _, _, _, high, low] = packet;
        let dialled = SocketAddr::from(([a, b, c, d], u16::from_be_bytes([high, low])));
        let to = program.destination(dialled);
        // The agent's loopback is its own, where it waits for servers that it has started.
        let is_own = dialled.ip().is_loopback() && program.ledger.server.is_none();
        if !is_own && program.rules.route(&to.host, to.port).is_none() {
            program.ledger.refused(&to, &Refusal::NotListed(to.entry()));
        }
    }
}

async fn accept(program: Arc<Program>, listener: TcpListener) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
        };
        let Ok((client, dialled)) = accepted.and_then(|(c, _)| c.local_addr().map(|at| (c, at)))
        else {
            // Most likely we are out of descriptors, until a connection ends.
            sleep(FIRST_WORD).await;
            continue;
        };
        let _ = client.set_nodelay(true);
        if dialled.ip() == Ipv4Addr::LOCALHOST && program.endpoints.contains(&dialled.port()) {
            connections.spawn(to_endpoint(client, dialled));
            continue;
        }
        let Ok(permit) = program.connections.clone().try_acquire_owned() else {
            let most = program.limits.connections;
            let fault =
                format!("has {most} connections open (limits.connections), so more are closed");
            program.ledger.failed("", fault);
            continue;
        };
        let program = program.clone();
        connections.spawn(async move {
            let (_permit, to) = (permit, program.destination(dialled));
            if let Err(Ended::Refused(why)) = connection(&program, client, &to).await {
                program.ledger.refused(&to, &why);
            }
        });
    }
}

/// An endpoint has its own limits and records.
async fn to_endpoint(mut client: TcpStream, endpoint: SocketAddr) {
    if let Ok(mut server) = TcpStream::connect(endpoint).await {
        let _ = server.set_nodelay(true);
        let _ = copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER).await;
    }
}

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

async fn connection(
    program: &Arc<Program>,
    mut client: TcpStream,
    to: &Destination,
) -> Result<(), Ended> {
    let route = program.rules.route(&to.host, to.port);
    let patience = Duration::from_secs(program.limits.slow_sender_seconds);
    let (mut start, mut server) = ([0; 2048], None);
    let length = match route {
        // Over HTTP the refusal can say why.
        None if to.port == 80 => {
            http::serve(program, Box::new(client), to, None, false).await;
            return Ok(());
        }
        None => return Err(Ended::Refused(Refusal::NotListed(to.entry()))),
        Some(route) if route.any_tcp => tokio::select! {
            biased;
            length = client.peek(&mut start) => length?,
            greeting = greeting(program, to, route, &mut server) => {
                client.write_all(&greeting?).await?;
                0
            }
        },
        Some(_) => timeout(patience, client.peek(&mut start))
            .await
            .map_err(io::Error::from)??,
    };
    let (Some(route), start) = (route, &start[..length]) else {
        return Ok(());
    };
    if is_tls(start) {
        drop(server);
        return tls(program, client, to, route, patience).await;
    }
    // A request line may come in pieces, which only matters where other protocols pass too.
    let is_method =
        start.first().is_some_and(u8::is_ascii_uppercase) && !start.starts_with(b"SSH-");
    if is_method && (!route.any_tcp || is_request_line(start)) {
        drop(server);
        http::serve(program, Box::new(client), to, Some(route), false).await;
        return Ok(());
    }
    let server = match server {
        Some(server) => server,
        None if start.is_empty() => return Ok(()),
        None if route.any_tcp => dial(program, to, route, Carries::Plain).await?,
        None => return Err(Ended::Refused(Refusal::NotWeb(to.to_string()))),
    };
    pass(program, client, server, to).await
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
    program: &Arc<Program>,
    mut client: TcpStream,
    to: &Destination,
    route: Route,
    patience: Duration,
) -> Result<(), Ended> {
    let hello = timeout(patience, client_hello(&mut client)).await;
    let hello = hello.map_err(io::Error::from)??;
    let agrees = |(hello, _): &(Accepted, _)| match hello.client_hello().server_name() {
        Some(name) => name.parse().is_ok_and(|name| to.host.is(&name)),
        // Nobody sends an address as a name, and not every database's client sends any.
        None => route.any_tcp || to.host.is_localhost() || matches!(to.host, Host::Address(_)),
    };
    let Some((hello, bytes)) = hello.filter(agrees) else {
        let _ = client.write_all(&ACCESS_DENIED).await;
        return Err(Ended::Refused(Refusal::ServerName));
    };
    let Some(authority) = program.authority.as_ref().filter(|_| route.has_secret) else {
        let mut server = dial(program, to, route, Carries::TheirTls).await?;
        server.write_all(&bytes).await?;
        return pass(program, client, server, to).await;
    };
    let config = authority.posing_as(&to.host).map_err(|error| {
        program
            .ledger
            .failed(to, format_args!("cannot reach {to}: {error}"));
        Ended::Quietly
    })?;
    let handshake = StartHandshake::from_parts(hello, client).into_stream(config);
    match timeout(patience, handshake)
        .await
        .map_err(io::Error::from)?
    {
        Ok(client) => http::serve(program, Box::new(client), to, Some(route), true).await,
        Err(error) => program.ledger.failed(to, rejection(to, &error)),
    }
    Ok(())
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
