//! Takes the connections and lookups of a program that has a network namespace of its own.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use nix::sys::socket::{SockType, getsockopt, sockopt};
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::egress::program::{BUFFER, Program};
use crate::egress::refusal::Refusal;
use crate::egress::{decide, resolver};
use crate::process::Relay;

const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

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
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let _ = client.set_nodelay(true);
        if dialled.ip() == Ipv4Addr::LOCALHOST && program.endpoints.contains(&dialled.port()) {
            connections.spawn(to_endpoint(client, dialled));
            continue;
        }
        let to = program.destination(dialled);
        let route = program.rules.route(&to.host, to.port);
        connections.spawn(decide::connection(program.clone(), client, to, route));
    }
}

/// An endpoint has its own limits and records.
async fn to_endpoint(mut client: TcpStream, endpoint: SocketAddr) {
    if let Ok(mut server) = TcpStream::connect(endpoint).await {
        let _ = server.set_nodelay(true);
        let _ = copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER).await;
    }
}
