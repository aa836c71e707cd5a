//! The supervisor's copies of the program's TCP sockets, each kept only until it is connected or
//! listens. Nothing tells us when the program closes one, so the oldest make room for new ones.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{SockaddrStorage, connect, setsockopt, sockopt};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

const MOST_COPIES: usize = 256;
/// A connection over loopback is made at once or not at all. This ends before TCP would try again,
/// when the port might be somebody else's.
pub(super) const HANDSHAKE_MILLIS: u16 = 900;
/// For how long after it was made a copy is looked at, in case it is connected behind our back.
const WATCHED: Duration = Duration::from_secs(60);

pub(super) struct Duplicate {
    inode: u64,
    socket: TcpStream,
    made: Instant,
}

#[derive(Default)]
pub(super) struct Copies(VecDeque<Duplicate>);

impl Duplicate {
    pub(super) fn new(inode: u64, socket: OwnedFd) -> Self {
        Self {
            inode,
            socket: socket.into(),
            made: Instant::now(),
        }
    }

    pub(super) fn local_address(&self) -> Option<SocketAddr> {
        let address = self.socket.local_addr().ok()?;
        Some((address.ip().to_canonical(), address.port()).into())
    }

    /// Connects to an address on loopback, whether or not the program's socket blocks.
    pub(super) fn connect(&self, to: SocketAddr) -> nix::Result<()> {
        let errno = |error: rustix::io::Errno| Errno::from_raw(error.raw_os_error());
        let is_ipv6 = self.socket.local_addr().is_ok_and(|own| own.is_ipv6());
        let address = match to.ip() {
            IpAddr::V4(address) if is_ipv6 => {
                let _ = setsockopt(&self.socket, sockopt::Ipv6V6Only, &false);
                address.to_ipv6_mapped().into()
            }
            address => address,
        };
        let address = SockaddrStorage::from(SocketAddr::new(address, to.port()));
        let flags = fcntl_getfl(&self.socket).map_err(errno)?;
        fcntl_setfl(&self.socket, flags | OFlags::NONBLOCK).map_err(errno)?;
        let mut connected = connect(self.socket.as_raw_fd(), &address);
        if connected == Err(Errno::EINPROGRESS) {
            let mut ready = [PollFd::new(self.socket.as_fd(), PollFlags::POLLOUT)];
            if poll(&mut ready, HANDSHAKE_MILLIS) != Ok(1) {
                let _ = self.socket.shutdown(Shutdown::Both);
            }
            connected = connect(self.socket.as_raw_fd(), &address);
        }
        fcntl_setfl(&self.socket, flags).map_err(errno)?;
        connected
    }
}

impl Copies {
    pub(super) fn keep(&mut self, copy: Duplicate) {
        self.0.truncate(MOST_COPIES - 1);
        self.0.push_front(copy);
    }

    pub(super) fn take(&mut self, inode: u64) -> Option<Duplicate> {
        let index = self.0.iter().position(|copy| copy.inode == inode)?;
        self.0.remove(index)
    }

    /// Programs find a free port by binding a socket and closing it. Our copy must not hold on to it.
    pub(super) fn free_port(&mut self, port: u16) {
        let holds = |copy: &Duplicate| copy.local_address().is_some_and(|own| own.port() == port);
        self.0.retain(|copy| port == 0 || !holds(copy));
    }

    pub(super) fn are_watched(&self) -> bool {
        (self.0.front()).is_some_and(|newest| newest.made.elapsed() < WATCHED)
    }

    /// Without a limit, Fast Open and io_uring connect a socket unseen. Our copy would keep the
    /// connection open after the program has closed it.
    pub(super) fn drop_connected(&mut self) {
        self.0.retain(|copy| copy.socket.peer_addr().is_err());
    }
}

/// An address as the rules know it: IPv4 not inside IPv6, and "any" as the loopback that it means.
pub(super) fn canonical(dialled: SocketAddr) -> SocketAddr {
    let address = match dialled.ip().to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        address if address.is_unspecified() => std::net::Ipv6Addr::LOCALHOST.into(),
        address => address,
    };
    SocketAddr::new(address, dialled.port())
}
