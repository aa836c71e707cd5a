//! How a program's connections come to end at a [`Relay`] in this process.
//!
//! Two things do that, alone or together. In a network namespace, the keeper opens sockets that
//! listen, and sends them to us. With a seccomp listener, the keeper connects the program's sockets
//! itself, and sends us the other ends over a [`Channel`].

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use tokio::io::Interest;
use tokio::net::UnixDatagram;
use tokio_util::sync::DropGuard;

use super::protocol;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Network {
    pub limit: NetworkLimit,
    /// What the seccomp listener leads to the relay.
    pub diverted: Vec<Diverted>,
    /// Files that the program sees with this text in place of their own, given a mount namespace.
    pub files: Vec<(PathBuf, String)>,
    /// Without one the sockets are closed, and the relay's hosts cannot be reached.
    #[serde(skip)]
    pub relay: Option<Arc<dyn Relay>>,
}

/// What keeps the program from everything that does not end at the relay.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum NetworkLimit {
    /// Nothing does.
    None,
    /// A network namespace in which every address is local, so that no packet leaves it.
    Namespace {
        /// Without an address other than loopback's, `AI_ADDRCONFIG` resolves no name.
        address: Ipv4Addr,
        /// Where to listen for TCP. An IPv6 address is passed over on a kernel without IPv6.
        listen: Vec<SocketAddr>,
        /// The program's own ports, which this machine's loopback is to reach.
        published: Vec<u16>,
    },
    /// Landlock refuses each TCP connection, and seccomp every other kind of socket.
    Landlock,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Diverted {
    Address(SocketAddr),
    /// At every address but `localhost`'s, where the program may have servers of its own.
    Port(u16),
    /// Every port of every address outside loopback.
    Rest,
}

impl Diverted {
    pub(crate) fn covers(self, dialled: SocketAddr) -> bool {
        let localhost = [
            IpAddr::from(Ipv4Addr::LOCALHOST),
            Ipv6Addr::LOCALHOST.into(),
        ];
        match self {
            Self::Address(address) => address == dialled,
            Self::Port(port) => port == dialled.port() && !localhost.contains(&dialled.ip()),
            Self::Rest => !dialled.ip().is_loopback(),
        }
    }
}

pub(crate) trait Relay: fmt::Debug + Send + Sync {
    /// Serves one start of the program, until the guard is dropped. Stream sockets listen, datagram
    /// sockets get DNS queries, raw sockets get the kernel's refusals, and a socket of sequenced
    /// packets is a [`Channel`].
    fn serve(self: Arc<Self>, sockets: Vec<OwnedFd>) -> io::Result<DropGuard>;
}

/// What a keeper's seccomp listener has caught.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Captured {
    /// The program dialled this address. Our end of the connection comes with the message.
    Connection(SocketAddr),
    /// The program asked for a UDP socket. It got one of a pair, and the other comes with the message.
    Resolver,
    RefusedConnection(SocketAddr),
    RefusedDatagram(SocketAddr),
}

pub(crate) struct Channel(UnixDatagram);

impl Channel {
    pub(crate) fn new(socket: OwnedFd) -> io::Result<Self> {
        UnixDatagram::from_std(socket.into()).map(Self)
    }

    /// `None` once the keeper has ended. A descriptor is lost if we have too many open.
    pub(crate) async fn next(&self) -> Option<(Captured, Option<OwnedFd>)> {
        let mut message = [0; 128];
        let receive = || protocol::receive(&self.0, &mut message);
        let (length, socket) = self.0.async_io(Interest::READABLE, receive).await.ok()?;
        Some((serde_json::from_slice(&message[..length]).ok()?, socket))
    }
}
