//! A network of a program's own. The keeper opens sockets in it and sends them to us, so that
//! whatever the program dials ends at a [`Relay`] in this process.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use serde::{Deserialize, Serialize};
use tokio_util::sync::DropGuard;

/// A network namespace in which every address is local, so that no packet leaves it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Network {
    /// Without an address other than loopback's, `AI_ADDRCONFIG` resolves no name.
    pub address: Ipv4Addr,
    /// Where to listen for TCP. An IPv6 address is passed over on a kernel without IPv6.
    pub listen: Vec<SocketAddr>,
    /// Files that the program sees with this text in place of their own.
    pub files: Vec<(PathBuf, String)>,
    /// Without one the sockets are closed, and the program reaches nothing.
    #[serde(skip)]
    pub relay: Option<Arc<dyn Relay>>,
}

pub(crate) trait Relay: fmt::Debug + Send + Sync {
    /// Serves one start of the program, until the guard is dropped. Stream sockets listen,
    /// datagram sockets get DNS queries, and a raw socket gets the RST of each refused connection.
    fn serve(self: Arc<Self>, sockets: Vec<OwnedFd>) -> io::Result<DropGuard>;
}
