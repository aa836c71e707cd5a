//! Carries to the relay what a keeper's seccomp listener has caught.

use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::net::UnixDatagram;

use super::protocol;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Captured {
    /// The program dialled this address. Our end of the connection comes with the message.
    Connection(SocketAddr),
    /// The program asked for a UDP socket. It got one of a pair, and the other comes with the message.
    Resolver,
    /// The keeper holds the program's call until either refusal is acknowledged.
    RefusedConnection(SocketAddr),
    RefusedDatagram(SocketAddr),
}

pub(crate) struct Channel(UnixDatagram);

impl Channel {
    pub(crate) fn new(socket: OwnedFd) -> io::Result<Self> {
        UnixDatagram::from_std(socket.into()).map(Self)
    }

    pub(crate) fn acknowledge(&self) {
        let _ = protocol::send(&self.0, &[0], None);
    }

    /// `None` once the keeper has ended. A descriptor is lost if we have too many open.
    pub(crate) async fn next(&self) -> Option<(Captured, Option<OwnedFd>)> {
        let mut message = [0; 128];
        let receive = || protocol::receive(&self.0, &mut message);
        let (length, socket) = self.0.async_io(Interest::READABLE, receive).await.ok()?;
        Some((serde_json::from_slice(&message[..length]).ok()?, socket))
    }
}
