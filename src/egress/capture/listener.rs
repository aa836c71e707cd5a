//! Takes what a keeper's seccomp listener has caught.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::net::{TcpStream, UnixDatagram};
use tokio::task::JoinSet;

use super::mechanism::Mechanism;
use super::scope::Scope;
use super::{limited, unlimited};
use crate::egress::resolver::LONGEST_QUERY;
use crate::process::{Captured, Channel};

/// How many UDP sockets a program may have open. Each takes a descriptor of ours.
const MOST_RESOLVERS: usize = 512;

pub(super) async fn serve(scope: Arc<Scope>, channel: Channel) {
    let mut connections = JoinSet::new();
    let mut resolvers = JoinSet::new();
    loop {
        let next = tokio::select! {
            biased;
            Some(_) = connections.join_next() => continue,
            Some(_) = resolvers.join_next() => continue,
            next = channel.next() => next,
        };
        match next {
            Some((Captured::Connection(dialled), Some(socket))) => {
                connections.spawn(connection(scope.clone(), socket, dialled));
            }
            Some((Captured::Resolver, Some(socket))) if resolvers.len() < MOST_RESOLVERS => {
                resolvers.spawn(resolve(scope.clone(), socket));
            }
            Some((Captured::RefusedConnection(to), _)) => {
                limited::refused_connection(&scope, to);
                channel.acknowledge();
            }
            Some((Captured::RefusedDatagram(to), _)) => {
                limited::refused_datagram(&scope, to);
                channel.acknowledge();
            }
            Some(_) => {}
            None => break,
        }
    }
    // What the program sent just before its end is still passed on.
    connections.join_all().await;
}

async fn connection(scope: Arc<Scope>, socket: OwnedFd, dialled: SocketAddr) -> io::Result<()> {
    rustix::io::ioctl_fionbio(&socket, true)?;
    let client = TcpStream::from_std(socket.into())?;
    client.set_nodelay(true)?;
    if scope.settings.mechanism == Mechanism::Listener {
        return unlimited::connection(&scope, client, dialled).await;
    }
    limited::connection(scope, client, dialled).await;
    Ok(())
}

/// Answers until the program closes its socket.
async fn resolve(scope: Arc<Scope>, socket: OwnedFd) -> io::Result<()> {
    rustix::io::ioctl_fionbio(&socket, true)?;
    let socket = UnixDatagram::from_std(socket.into())?;
    let mut query = [0; LONGEST_QUERY];
    while let length @ 1.. = socket.recv(&mut query).await? {
        if let Some(reply) = scope.resolver().reply(&query[..length]) {
            socket.send(&reply).await?;
        }
    }
    Ok(())
}
