//! How a program's connections come to end at a [`Relay`] in this process.
//!
//! Two things do that, alone or together. In a network namespace, the keeper opens sockets that
//! listen, and sends them to us. With a seccomp listener, the keeper connects the program's sockets
//! itself, and sends us the other ends over a `Channel`.

use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use tokio_util::sync::DropGuard;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Network {
    pub limit: NetworkLimit,
    /// What the seccomp listener leads to the relay.
    pub diverted: Vec<Diverted>,
    /// Files that the program sees with this text in place of their own, given a mount namespace.
    pub files: Vec<(PathBuf, String)>,
    /// Variables that the program gets in place of its own. They name the authorities to trust.
    #[serde(skip)]
    pub variables: Vec<(OsString, OsString)>,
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
    /// Writes the files that [`Network::variables`] name, before each start.
    fn prepare(&self) -> io::Result<()>;

    /// Serves one start of the program, until the guard is dropped. Stream sockets listen, datagram
    /// sockets get DNS queries, raw sockets get the kernel's refusals, and a socket of sequenced
    /// packets is a `Channel`.
    fn serve(self: Arc<Self>, sockets: Vec<OwnedFd>) -> io::Result<DropGuard>;
}
