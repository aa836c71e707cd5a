//! Sets up a program's network namespace, in the keeper.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::{fs, io};

use nix::errno::Errno;
use nix::libc;
use nix::sched::CloneFlags;
use nix::sys::socket::{
    AddressFamily, Backlog, MsgFlags, SockFlag, SockProtocol, SockType, SockaddrStorage, bind,
    listen, recv, send, setsockopt, socket, sockopt,
};
use rustix::thread::CapabilitySet;

use super::privileges;
use super::seccomp::instruction;
use crate::process::error::{Context, SpawnError};
use crate::process::network::{Network, NetworkLimit};

/// systemd-resolved's address, which `resolv.conf` is likeliest to name if the host replaces it.
const RESOLVER: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 53);
/// The index of loopback in every network namespace.
const LOOPBACK: u32 = 1;

/// Sockets with a path cross the namespace, and these would look a name up for the program.
const LOOKUP_SOCKETS: [&str; 5] = [
    "/run/nscd/socket",
    "/var/run/nscd/socket",
    "/run/systemd/resolve/io.systemd.Resolve",
    "/run/avahi-daemon/socket",
    "/run/dbus/system_bus_socket",
];

/// Those of [`LOOKUP_SOCKETS`] that are in reach, by their real paths.
pub(super) fn lookup_sockets() -> Vec<PathBuf> {
    let real = LOOKUP_SOCKETS.iter().flat_map(fs::canonicalize);
    real.filter(|path| fs::metadata(path).is_ok_and(|found| found.file_type().is_socket()))
        .collect()
}

pub(super) fn namespaces_for(network: &Network) -> CloneFlags {
    match network.limit {
        NetworkLimit::Namespace { .. } => namespaces(),
        NetworkLimit::None | NetworkLimit::Landlock => CloneFlags::empty(),
    }
}

/// What a keeper with a network of its own needs besides its other namespaces.
pub(super) fn namespaces() -> CloneFlags {
    let needed =
        CapabilitySet::NET_ADMIN | CapabilitySet::NET_RAW | CapabilitySet::NET_BIND_SERVICE;
    match privileges::effective().contains(needed) {
        true => CloneFlags::CLONE_NEWNET,
        false => CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWUSER,
    }
}

/// The files to replace, so that every name but the machine's own goes to our resolver.
/// Without a search domain, glibc would take one from the machine's name.
pub(super) fn files(network: &Network) -> Vec<(PathBuf, Vec<u8>)> {
    let given = network.files.iter().cloned();
    let given = given.map(|(path, text)| (path, text.into_bytes()));
    if matches!(network.limit, NetworkLimit::None) {
        return given.collect();
    }
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let own_name = read("/proc/sys/kernel/hostname");
    let sources = read("/etc/nsswitch.conf");
    let others = sources
        .lines()
        .filter(|line| !line.trim_start().starts_with("hosts"));
    let sources: Vec<_> = others.chain(["hosts: files dns\n"]).collect();
    let resolver = [
        (
            "/etc/resolv.conf",
            format!("nameserver {RESOLVER}\nsearch invalid\n"),
        ),
        (
            "/etc/hosts",
            format!("127.0.0.1 localhost {}\n", own_name.trim()),
        ),
        ("/etc/nsswitch.conf", sources.join("\n")),
    ];
    let sockets = LOOKUP_SOCKETS.map(|path| (path, String::new()));
    let own = resolver.into_iter().chain(sockets);
    (own.map(|(path, text)| (path.into(), text.into_bytes())))
        .chain(given)
        .collect()
}

/// In the namespace, once [`files`] are in place. Gives the sockets that `Relay::serve` takes.
pub(super) fn open(own: Ipv4Addr, listeners: &[SocketAddr]) -> Result<Vec<OwnedFd>, SpawnError> {
    if let Some(path) = lookup_sockets().first() {
        return Err(Errno::EPERM).context(format_args!("hide {}", path.display()));
    }
    make_every_address_local(own).context("set up the program's network")?;
    let mut sockets = refusals().context("watch the program's network")?;
    for address in [RESOLVER, Ipv4Addr::UNSPECIFIED] {
        let resolver = bound(SockType::Datagram, (address, 53).into());
        sockets.push(resolver.context("open the program's resolver")?);
    }
    for &address in listeners {
        let listener = bound(SockType::Stream, address)
            .and_then(|socket| listen(&socket, Backlog::MAXCONN).map(|()| socket));
        match listener {
            Err(Errno::EAFNOSUPPORT) if address.is_ipv6() => {}
            listener => sockets.push(listener.context(format_args!("listen on {address}"))?),
        }
    }
    Ok(sockets)
}

fn bound(kind: SockType, address: SocketAddr) -> nix::Result<OwnedFd> {
    let family = match address {
        SocketAddr::V4(_) => AddressFamily::Inet,
        SocketAddr::V6(_) => AddressFamily::Inet6,
    };
    let socket = socket(family, kind, SockFlag::SOCK_CLOEXEC, None)?;
    setsockopt(&socket, sockopt::ReuseAddr, &true)?;
    setsockopt(&socket, sockopt::IpFreebind, &true)?;
    if address.is_ipv6() {
        setsockopt(&socket, sockopt::Ipv6V6Only, &true)?;
    }
    bind(socket.as_raw_fd(), &SockaddrStorage::from(address))?;
    Ok(socket)
}

/// `ip link set lo up`, `ip address add ADDRESS dev lo` and `ip route add local default dev lo`.
/// The layouts are those of rtnetlink(7).
fn make_every_address_local(address: Ipv4Addr) -> io::Result<()> {
    let (family, kind) = (AddressFamily::Netlink, SockType::Raw);
    let netlink = socket(
        family,
        kind,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkRoute,
    )?;
    let request = |kind: u16, flags: libc::c_int, body: &[&[u8]]| {
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_ACK | flags) as u16;
        let body = body.concat();
        let length = (16 + body.len() as u32).to_ne_bytes();
        let message = [
            &length[..],
            &kind.to_ne_bytes(),
            &flags.to_ne_bytes(),
            &[0; 8],
            &body,
        ];
        send(netlink.as_raw_fd(), &message.concat(), MsgFlags::empty())?;
        let mut reply = [0; 20];
        recv(netlink.as_raw_fd(), &mut reply, MsgFlags::empty())?;
        let [.., a, b, c, d] = reply;
        match i32::from_ne_bytes([a, b, c, d]) {
            0 => Ok(()),
            error => Err(io::Error::from_raw_os_error(-error)),
        }
    };
    let attribute =
        |kind: u16, value: [u8; 4]| [&8u16.to_ne_bytes()[..], &kind.to_ne_bytes(), &value].concat();
    let (device, up) = (LOOPBACK.to_ne_bytes(), libc::IFF_UP.to_ne_bytes());
    request(libc::RTM_NEWLINK, 0, &[&[0; 4], &device, &up, &up])?;
    let (ipv4, ipv6) = (libc::AF_INET as u8, libc::AF_INET6 as u8);
    let local = attribute(libc::IFA_LOCAL, address.octets());
    request(
        libc::RTM_NEWADDR,
        libc::NLM_F_CREATE,
        &[&[ipv4, 32, 0, 0], &device, &local],
    )?;
    let route = |family: u8| {
        let kind = [
            libc::RT_TABLE_LOCAL,
            libc::RTPROT_BOOT,
            libc::RT_SCOPE_HOST,
            libc::RTN_LOCAL,
        ];
        let through = attribute(libc::RTA_OIF, device);
        request(
            libc::RTM_NEWROUTE,
            libc::NLM_F_CREATE,
            &[&[family, 0, 0, 0], &kind, &[0; 4], &through],
        )
    };
    // Without IPv6 its addresses are merely unreachable.
    let _ = route(ipv6);
    route(ipv4)
}

/// Raw sockets that get only what the kernel answers when a port is closed: the RST for a SYN, and
/// the ICMP error for a datagram. So the owner learns of a port that nobody listens on.
fn refusals() -> nix::Result<Vec<OwnedFd>> {
    const RST_ACK: u32 = 0x14;
    const PORT_UNREACHABLE: u32 = 0x0303;
    // The offsets are those of TCP's flags and sequence number, and of ICMP's type and code. With
    // IPv4 they come after a header, which in the kernel's own packets has 20 bytes.
    let reset = |start: u32| {
        [
            (libc::BPF_B, start + 13, RST_ACK),
            (libc::BPF_W, start + 4, 0),
        ]
    };
    let unreachable = [(libc::BPF_H, 20, PORT_UNREACHABLE)];
    let mut sockets = vec![
        watch(AddressFamily::Inet, SockProtocol::Tcp, &reset(20))?,
        watch(AddressFamily::Inet, SockProtocol::Icmp, &unreachable)?,
    ];
    sockets.extend(watch(AddressFamily::Inet6, SockProtocol::Tcp, &reset(0)));
    Ok(sockets)
}

/// A raw socket for the packets that have these fields, each given as its width, offset and value.
fn watch(
    family: AddressFamily,
    protocol: SockProtocol,
    fields: &[(u32, u32, u32)],
) -> nix::Result<OwnedFd> {
    let socket = socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol)?;
    let mut filter = Vec::new();
    for &(width, offset, value) in fields {
        filter.extend([
            instruction(libc::BPF_LD | width | libc::BPF_ABS, offset, 0, 0),
            instruction(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, value, 1, 0),
            instruction(libc::BPF_RET | libc::BPF_K, 0, 0, 0),
        ]);
    }
    filter.push(instruction(libc::BPF_RET | libc::BPF_K, 64, 0, 0));
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    // SAFETY: `program` describes `filter`, its size is given, and both outlive the call.
    Errno::result(unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_ATTACH_FILTER,
            (&raw const program).cast(),
            size_of_val(&program) as libc::socklen_t,
        )
    })?;
    Ok(socket)
}
