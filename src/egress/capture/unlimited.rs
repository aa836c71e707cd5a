//! A connection of a program whose network has no limit. It was diverted only for its port, so
//! unless it is for a secret's host, it goes on to where it was dialled: unread and unrecorded.

use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional_with_sizes};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::sleep;

use super::peek::{self, Opening};
use super::scope::Scope;
use crate::config::Host;
use crate::egress::decide;
use crate::egress::program::BUFFER;
use crate::egress::refusal::Destination;
use crate::plan::Route;

/// How long one way gets before another is tried too (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

pub(super) async fn connection(
    scope: &Scope,
    mut client: TcpStream,
    dialled: SocketAddr,
) -> io::Result<()> {
    let mut server = None;
    let opening = tokio::select! {
        biased;
        opening = peek::opening(&client) => opening?,
        spoken = server_speaks(dialled, &mut server) => spoken.map(|()| Opening::Other)?,
    };
    let port = dialled.port();
    let (to, proxy_request) = match opening {
        Opening::Tls(host) => (Some(Destination { host, port }), 0),
        Opening::Connect { to, length } => (Some(to), length),
        Opening::Http(_) | Opening::Other => (bound_host_at(scope, dialled).await, 0),
    };
    if let Some(to) = &to
        && let Some(route) = route(scope, to)
    {
        drop(server);
        if proxy_request > 0 {
            // From here we stand in for the proxy, and use it ourselves.
            client.read_exact(&mut vec![0; proxy_request]).await?;
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        }
        decide::connection(&scope.program, client, to, Some(route)).await;
        return Ok(());
    }
    let mut server = match server {
        Some(server) => server,
        None => tokio::select! {
            server = TcpStream::connect(dialled) => server?,
            server = over_ipv4(dialled, to.filter(|_| proxy_request == 0)) => server,
        },
    };
    server.set_nodelay(true)?;
    copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER).await?;
    Ok(())
}

/// `None` if no placeholder can be meant for that host.
fn route(scope: &Scope, to: &Destination) -> Option<Route> {
    let has_secret = scope.rules.route(&to.host, to.port).is_some();
    (has_secret || scope.program.may_ask()).then_some(Route {
        exact: true,
        any_tcp: true,
        has_secret,
    })
}

/// For a program that is silent because its server speaks first. The connection is left in `server`.
async fn server_speaks(dialled: SocketAddr, server: &mut Option<TcpStream>) -> io::Result<()> {
    sleep(HEAD_START).await;
    let server = server.insert(TcpStream::connect(dialled).await?);
    server.peek(&mut [0]).await.map(drop)
}

/// For a protocol that names no host, such as PostgreSQL's.
async fn bound_host_at(scope: &Scope, dialled: SocketAddr) -> Option<Destination> {
    let port = dialled.port();
    let there = scope.rules.exact().filter(|(_, bound)| *bound == port);
    for host in Vec::from_iter(there.map(|(host, _)| host.clone())) {
        let is_known = scope.system.addresses(&host).contains(&dialled.ip());
        let is_dialled = |address: SocketAddr| address.ip().to_canonical() == dialled.ip();
        let found = || lookup_host((host.bare(), port));
        if is_known || found().await.is_ok_and(|mut found| found.any(is_dialled)) {
            return Some(Destination { host, port });
        }
    }
    None
}

/// The program's `connect` has succeeded at once, so it will not try IPv4 itself if IPv6 is broken.
async fn over_ipv4(dialled: SocketAddr, to: Option<Destination>) -> TcpStream {
    if let (Some(Host::Name(name)), true) = (to.map(|to| to.host), dialled.is_ipv6()) {
        sleep(HEAD_START).await;
        let found = lookup_host((name, dialled.port())).await;
        let addresses = Vec::from_iter(found.into_iter().flatten().filter(SocketAddr::is_ipv4));
        if let Ok(server) = TcpStream::connect(&addresses[..]).await {
            return server;
        }
    }
    pending().await
}
