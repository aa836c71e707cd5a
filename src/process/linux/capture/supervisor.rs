//! Answers the program's calls about Internet sockets, on a thread of the keeper.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsString;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{
    AddressFamily, SockFlag, SockType, setsockopt, socket, socketpair, sockopt,
};
use nix::sys::stat::fstat;

use super::call::{self, Answer, Call};
use super::ports;
use super::sockets::{Copies, Duplicate, HANDSHAKE_MILLIS, canonical};
use crate::process::channel::Captured;
use crate::process::network::{Network, NetworkLimit};
use crate::process::protocol;

const DNS: u16 = 53;
const MOST_RESOLVERS: usize = 1024;
/// Past this many, the sockets that no longer listen are forgotten.
const MOST_LISTENERS: usize = 1024;
const SWEEP_MILLIS: u16 = 1000;
const ACKNOWLEDGEMENT_MILLIS: u16 = 1000;
/// The bits of a socket's type that are no flags.
const TYPE: i32 = 0xF;

pub(super) struct Supervisor {
    network: Network,
    to_relay: OwnedFd,
    /// Where we connect the sockets that are diverted. Nobody else's connection is passed on.
    junction: TcpListener,
    namespace: PathBuf,
    copies: Copies,
    /// The inodes of the program's sockets that listen.
    listeners: HashSet<u64>,
    resolvers: VecDeque<Resolver>,
}

/// What the program takes for a UDP socket. It is one of a pair of Unix sockets, so whatever address
/// is given with a datagram, only our resolver can get it.
struct Resolver {
    inode: u64,
    /// The name server that the program believes it is talking to.
    server: SocketAddr,
}

fn loopback(is_ipv6: bool) -> IpAddr {
    match is_ipv6 {
        true => Ipv6Addr::LOCALHOST.into(),
        false => Ipv4Addr::LOCALHOST.into(),
    }
}

/// Whether this machine has a route there. No packet is sent.
fn has_route(to: SocketAddr) -> bool {
    let any = if to.is_ipv6() { "[::]:0" } else { "0.0.0.0:0" };
    UdpSocket::bind(any).is_ok_and(|socket| socket.connect(to).is_ok())
}

impl Supervisor {
    pub(super) fn new(network: Network, to_relay: OwnedFd) -> io::Result<Self> {
        let junction = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        junction.set_nonblocking(true)?;
        Ok(Self {
            network,
            to_relay,
            junction,
            namespace: fs::read_link("/proc/self/ns/net")?,
            copies: Copies::default(),
            listeners: HashSet::new(),
            resolvers: VecDeque::new(),
        })
    }

    /// Returns when the program and all that it started have ended.
    pub(super) fn run(mut self, listener: OwnedFd) {
        call::prefer_direct_switch(listener.as_fd());
        let mut swept = Instant::now();
        loop {
            let watched = [listener.as_fd(), self.junction.as_fd()];
            let mut ready = watched.map(|socket| PollFd::new(socket, PollFlags::POLLIN));
            let timeout = self.copies.are_watched().then_some(SWEEP_MILLIS);
            let _ = poll(&mut ready, PollTimeout::from(timeout));
            let [calls, strangers] = ready.map(|it| it.revents().unwrap_or(PollFlags::empty()));
            if calls.contains(PollFlags::POLLIN) {
                if let Ok(call) = Call::receive(listener.as_fd()) {
                    call.answer(self.decide(&call).unwrap_or_else(Answer::Fail));
                }
            } else if !calls.is_empty() {
                return;
            }
            if !strangers.is_empty() {
                drop(self.junction.accept());
            }
            if swept.elapsed() >= Duration::from_millis(SWEEP_MILLIS.into()) {
                self.copies.drop_connected();
                swept = Instant::now();
            }
        }
    }

    /// Whether it is Landlock that limits the program, which then cannot connect by itself.
    fn is_limit(&self) -> bool {
        matches!(self.network.limit, NetworkLimit::Landlock)
    }

    fn tell(&self, captured: Captured, socket: Option<BorrowedFd>) -> nix::Result<()> {
        let message = serde_json::to_vec(&captured).or(Err(Errno::EINVAL))?;
        protocol::send(&self.to_relay, &message, socket).or(Err(Errno::ENETDOWN))
    }

    /// Waits until the refusal is recorded, so that a tool call which it fails can be explained.
    fn report(&self, refusal: Captured) -> nix::Result<()> {
        self.tell(refusal, None)?;
        let mut ready = [PollFd::new(self.to_relay.as_fd(), PollFlags::POLLIN)];
        if poll(&mut ready, ACKNOWLEDGEMENT_MILLIS) == Ok(1) {
            let _ = nix::unistd::read(&self.to_relay, &mut [0]);
        }
        Ok(())
    }

    fn decide(&mut self, call: &Call) -> nix::Result<Answer> {
        if call.number() == libc::SYS_socket {
            return self.socket(call);
        }
        let Some(inode) = call.socket() else {
            return Ok(Answer::Continue);
        };
        if let Some(index) = self.resolvers.iter().position(|it| it.inode == inode) {
            return self.pose_as_udp(call, index);
        }
        match call.number() {
            libc::SYS_connect => return self.connect(call, inode),
            libc::SYS_bind => self
                .copies
                .free_port(call.address(1).map_or(0, |at| at.port())),
            libc::SYS_listen => self.listen(inode),
            _ => {}
        }
        Ok(Answer::Continue)
    }

    fn socket(&mut self, call: &Call) -> nix::Result<Answer> {
        let [family, kind, protocol] = [0, 1, 2].map(|index| call.argument(index) as i32);
        let flags = SockFlag::from_bits_truncate(kind) | SockFlag::SOCK_CLOEXEC;
        // A sandbox inside may have a network of its own, which a socket of ours would lead out of.
        let is_here = call.network_namespace().as_ref() == Some(&self.namespace);
        match (kind & TYPE, protocol) {
            (libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) if is_here => {
                let family = AddressFamily::from_i32(family).ok_or(Errno::EAFNOSUPPORT)?;
                let socket = call.as_caller(|| socket(family, SockType::Stream, flags, None))?;
                if self.is_limit() {
                    // Then no other machine can connect to it. Undoing this takes CAP_NET_RAW.
                    setsockopt(&socket, sockopt::BindToDevice, &OsString::from("lo"))?;
                }
                let inode = fstat(&socket)?.st_ino;
                let given = call.give(socket.as_fd())?;
                self.copies.keep(Duplicate::new(inode, socket));
                Ok(given)
            }
            _ if !self.is_limit() => Ok(Answer::Continue),
            _ if !is_here => Err(Errno::EACCES),
            (libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => {
                let (theirs, ours) =
                    socketpair(AddressFamily::Unix, SockType::SeqPacket, None, flags)?;
                self.tell(Captured::Resolver, Some(ours.as_fd()))?;
                self.resolvers.truncate(MOST_RESOLVERS - 1);
                self.resolvers.push_front(Resolver {
                    inode: fstat(&theirs)?.st_ino,
                    server: (loopback(family == libc::AF_INET6), DNS).into(),
                });
                call.give(theirs.as_fd())
            }
            _ => Err(Errno::EPROTONOSUPPORT),
        }
    }

    fn connect(&mut self, call: &Call, inode: u64) -> nix::Result<Answer> {
        let Some(copy) = self.copies.take(inode) else {
            return Ok(Answer::Continue);
        };
        let Some(to) = call.address(1).map(canonical) else {
            return Ok(Answer::Continue);
        };
        let is_diverted = self.network.diverted.iter().any(|it| it.covers(to));
        let connected = match self.is_limit() {
            // A program must see at once that it has no IPv6, to try the next address.
            false if !is_diverted || !has_route(to) => return Ok(Answer::Continue),
            _ if is_diverted => self.divert(&copy, to),
            _ if self.is_own_server(to) => copy.connect(to),
            _ => (self.report(Captured::RefusedConnection(to))).and(Err(Errno::ECONNREFUSED)),
        };
        if connected.is_err() {
            // The program may try again with the same socket.
            self.copies.keep(copy);
        }
        connected.map(|()| Answer::Succeed)
    }

    fn divert(&self, copy: &Duplicate, dialled: SocketAddr) -> nix::Result<()> {
        copy.connect(self.junction.local_addr().or(Err(Errno::ENETDOWN))?)?;
        loop {
            let mut ready = [PollFd::new(self.junction.as_fd(), PollFlags::POLLIN)];
            poll(&mut ready, HANDSHAKE_MILLIS)?;
            let (ours, peer) = self.junction.accept().or(Err(Errno::ECONNABORTED))?;
            if Some(peer) == copy.local_address() {
                return self.tell(Captured::Connection(dialled), Some(ours.as_fd()));
            }
        }
    }

    fn listen(&mut self, inode: u64) {
        // A Unix socket has no copy.
        if self.copies.take(inode).is_some() && self.is_limit() {
            if self.listeners.len() >= MOST_LISTENERS {
                let live = HashSet::<u64>::from_iter(ports::listeners().map(|(_, inode)| inode));
                self.listeners.retain(|inode| live.contains(inode));
            }
            self.listeners.insert(inode);
        }
    }

    /// Only if nobody else listens at that port, on any address: sockets can share a port, and the
    /// program could close its own at the last moment.
    fn is_own_server(&self, to: SocketAddr) -> bool {
        // Docker's firewall leads 127.0.0.11:53 to its resolver, whoever listens at that port.
        if !to.ip().is_loopback() || to.port() == DNS || self.listeners.is_empty() {
            return false;
        }
        let there = ports::listeners().filter(|(port, _)| *port == to.port());
        let there = Vec::from_iter(there.map(|(_, inode)| inode));
        !there.is_empty() && there.iter().all(|inode| self.listeners.contains(inode))
    }

    fn pose_as_udp(&mut self, call: &Call, index: usize) -> nix::Result<Answer> {
        let server = self.resolvers[index].server;
        let put = |address, at, length_at| {
            let memory = call.memory().ok_or(Errno::EFAULT)?;
            let written = memory.put_address(address, at, length_at);
            written.ok_or(Errno::EFAULT)
        };
        match call.number() {
            libc::SYS_connect => {
                // Not reported: the C library connects to each address that it sorts.
                let to = call.address(1).filter(|to| to.port() == DNS);
                self.resolvers[index].server = to.ok_or(Errno::ENETUNREACH)?;
                Ok(Answer::Succeed)
            }
            libc::SYS_sendto => {
                let to = call.address(4).ok_or(Errno::EINVAL)?;
                if to.port() != DNS {
                    self.report(Captured::RefusedDatagram(canonical(to)))?;
                    return Err(Errno::ENETUNREACH);
                }
                self.resolvers[index].server = to;
                Ok(Answer::Continue)
            }
            // musl and c-ares drop a reply from any other address. The kernel leaves ours in place,
            // since the other end of the pair has none.
            libc::SYS_recvfrom => {
                put(server, call.argument(4), call.argument(5)).map(|()| Answer::Continue)
            }
            libc::SYS_recvmsg => {
                // A `msghdr` begins with the address's place and its length.
                let header = call.argument(1);
                let name = call.memory().and_then(|memory| memory.read(header));
                if let Some(at @ 1..) = name.map(u64::from_ne_bytes) {
                    put(server, at, header.wrapping_add(8))?;
                }
                Ok(Answer::Continue)
            }
            libc::SYS_getsockname => {
                let own = SocketAddr::new(server.ip(), 0);
                put(own, call.argument(1), call.argument(2)).map(|()| Answer::Succeed)
            }
            libc::SYS_bind | libc::SYS_setsockopt => Ok(Answer::Succeed),
            _ => Err(Errno::EOPNOTSUPP),
        }
    }
}
