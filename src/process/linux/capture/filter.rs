//! What the kernel itself refuses a program, and which of its calls the supervisor gets.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use landlock::{
    AccessFs, AccessNet, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError,
};
use nix::errno::Errno;
use nix::libc::{self, c_int, c_long};

use crate::process::system::network::lookup_sockets;
use crate::process::system::seccomp::Test::{HasBit, Is, IsNot};
use crate::process::system::seccomp::{CONVENTION, Filter, NUMBER, Test, argument, refuse};

/// The audit code of the calling convention whose numbers `libc` has.
const NATIVE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xC000_003E)
} else if cfg!(target_arch = "aarch64") {
    Some(0xC000_00B7)
} else {
    None
};
/// Marks a call of x32, which shares the audit code of x86-64.
const X32: u32 = 0x4000_0000;

const NOTIFY: u32 = libc::SECCOMP_RET_USER_NOTIF;
const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
/// The call does nothing, and returns 0.
const PRETEND: u32 = libc::SECCOMP_RET_ERRNO;

fn call(number: c_long) -> Test {
    Is(NUMBER, number as u32)
}

fn is(index: u32, value: c_int) -> Test {
    Is(argument(index), value as u32)
}

/// Binds this thread, and returns the listener. With `is_limit`, it also closes every way out that
/// [`forbid_connecting`] leaves.
pub(super) fn install(is_limit: bool) -> nix::Result<OwnedFd> {
    let native = NATIVE.ok_or(Errno::ENOSYS)?;
    let mut filter = Filter::default();
    let foreign = match is_limit {
        true => refuse(Errno::ENOSYS),
        false => ALLOW,
    };
    filter.rule(&[IsNot(CONVENTION, native)], foreign);
    filter.rule(&[HasBit(NUMBER, X32)], foreign);
    for family in [libc::AF_INET, libc::AF_INET6] {
        filter.rule(&[call(libc::SYS_socket), is(0, family)], NOTIFY);
    }
    for number in [libc::SYS_connect, libc::SYS_bind, libc::SYS_listen] {
        filter.rule(&[call(number)], NOTIFY);
    }
    if is_limit {
        close_other_ways(&mut filter);
        watch_resolvers(&mut filter);
    }
    // With the second flag, no signal makes a call start again that the supervisor has carried out.
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let listener = filter.install(flags)?;
    // SAFETY: the kernel has just made this descriptor for us, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })
}

fn close_other_ways(filter: &mut Filter) {
    // The C library asks netlink for the machine's addresses.
    let addresses = [is(0, libc::AF_NETLINK), is(2, libc::NETLINK_ROUTE)];
    filter.rule(&[call(libc::SYS_socket), addresses[0], addresses[1]], ALLOW);
    for number in [libc::SYS_socket, libc::SYS_socketpair] {
        let not_unix = IsNot(argument(0), libc::AF_UNIX as u32);
        filter.rule(&[call(number), not_unix], refuse(Errno::EAFNOSUPPORT));
    }
    // A ring makes sockets without a system call.
    filter.rule(&[call(libc::SYS_io_uring_setup)], refuse(Errno::ENOSYS));
    // Before Linux 7.2, Landlock misses a connection that a send opens.
    for (number, flags) in [
        (libc::SYS_sendto, 3),
        (libc::SYS_sendmsg, 2),
        (libc::SYS_sendmmsg, 3),
    ] {
        let fast_open = HasBit(argument(flags), libc::MSG_FASTOPEN as u32);
        filter.rule(&[call(number), fast_open], refuse(Errno::EOPNOTSUPP));
    }
    // These put a connection off, turn the socket into one of another protocol, or give its packets
    // a route.
    for (level, option) in [
        (libc::IPPROTO_TCP, libc::TCP_FASTOPEN_CONNECT),
        (libc::IPPROTO_TCP, libc::TCP_ULP),
        (libc::IPPROTO_IP, libc::IP_OPTIONS),
        (libc::IPPROTO_IPV6, libc::IPV6_RTHDR),
        (libc::IPPROTO_IPV6, libc::IPV6_2292PKTOPTIONS),
    ] {
        let tests = [call(libc::SYS_setsockopt), is(1, level), is(2, option)];
        filter.rule(&tests, refuse(Errno::ENOPROTOOPT));
    }
    // The supervisor could not read the addresses of a process that is not dumpable.
    let undumpable = [
        call(libc::SYS_prctl),
        is(0, libc::PR_SET_DUMPABLE),
        is(1, 0),
    ];
    filter.rule(&undumpable, PRETEND);
}

/// The calls in which a resolver would notice that its socket is no UDP socket. The tests on the
/// arguments leave out those with which programs move a stream's data.
fn watch_resolvers(filter: &mut Filter) {
    for number in [libc::SYS_sendto, libc::SYS_recvfrom] {
        filter.rule(&[call(number), IsNot(argument(4), 0)], NOTIFY);
    }
    filter.rule(&[call(libc::SYS_recvmsg), is(2, 0)], NOTIFY);
    filter.rule(&[call(libc::SYS_getsockname)], NOTIFY);
    for level in [libc::IPPROTO_IP, libc::IPPROTO_IPV6] {
        filter.rule(&[call(libc::SYS_setsockopt), is(1, level)], NOTIFY);
    }
}

/// Refuses this process every TCP connection, and the sockets that would look a name up for it.
pub(super) fn forbid_connecting() -> io::Result<()> {
    let lookups = lookup_sockets();
    let restrict = || -> Result<_, RulesetError> {
        let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        // Beside a layer about files, each other one forbids moving files unless it grants `Refer`.
        let mut rules = strict
            .handle_access(AccessNet::ConnectTcp)?
            .handle_access(AccessFs::Refer)?;
        let mut granted = vec![(PathBuf::from("/"), AccessFs::Refer)];
        if !lookups.is_empty() {
            rules = rules.handle_access(AccessFs::ResolveUnix)?;
            let others = all_but(Path::new("/"), &lookups).into_iter();
            granted.extend(others.map(|path| (path, AccessFs::ResolveUnix)));
        }
        let mut rules = rules.create()?;
        for (path, access) in granted {
            if let Ok(path) = PathFd::new(path) {
                rules = rules.add_rule(PathBeneath::new(path, access))?;
            }
        }
        rules.restrict_self()
    };
    restrict().map(drop).map_err(io::Error::other)
}

/// What makes up `folder`, without `sockets`. Landlock has only rules that grant.
fn all_but(folder: &Path, sockets: &[PathBuf]) -> Vec<PathBuf> {
    let mut parts = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        if sockets.iter().any(|socket| socket.starts_with(&path)) {
            parts.extend(all_but(&path, sockets));
        } else if !path.is_symlink() {
            parts.push(path);
        }
    }
    parts
}
