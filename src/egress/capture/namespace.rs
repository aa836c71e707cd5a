//! Takes the connections and lookups of a program that has a network namespace of its own.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::limited;
use super::scope::Scope;
use crate::egress::resolver::LONGEST_QUERY;

const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

pub(super) async fn accept(scope: Arc<Scope>, listener: TcpListener) {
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
        connections.spawn(limited::connection(scope.clone(), client, dialled));
    }
}

pub(super) async fn resolve(scope: Arc<Scope>, socket: UdpSocket) {
    let mut query = [0; LONGEST_QUERY];
    while let Ok((length, from)) = socket.recv_from(&mut query).await {
        if let Some(reply) = scope.resolver().reply(&query[..length]) {
            let _ = socket.send_to(&reply, from).await;
        }
    }
}

/// Records what the kernel has refused. Its answer comes from the address that was dialled.
pub(super) async fn closed_ports(scope: Arc<Scope>, socket: UdpSocket) {
    const ICMP: u8 = 1;
    let mut packet = [0; 64];
    while let Ok((_, from)) = socket.recv_from(&mut packet).await {
        let port_at = |offset: usize| {
            let port = u16::from_be_bytes([packet[offset], packet[offset + 1]]);
            SocketAddr::new(from.ip(), port)
        };
        match from {
            // An ICMP error quotes the datagram's headers.
            SocketAddr::V4(_) if packet[9] == ICMP => {
                limited::refused_datagram(&scope, port_at(50))
            }
            SocketAddr::V4(_) => limited::refused_connection(&scope, port_at(20)),
            SocketAddr::V6(_) => limited::refused_connection(&scope, port_at(0)),
        }
    }
}
