//! A system call of the program, which waits for the supervisor's answer.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use nix::errno::Errno;
use nix::libc::{self, c_long};
use nix::unistd::{Gid, Uid, setfsgid, setfsuid};

use crate::process::system::protect_self;

/// Makes the kernel switch straight between the program and the supervisor, from Linux 6.6.
const SYNC_WAKE_UP: libc::c_ulong = 1;

pub(super) struct Call<'a> {
    listener: BorrowedFd<'a>,
    notice: libc::seccomp_notif,
}

pub(super) enum Answer {
    /// The kernel carries the call out, and refuses what it would refuse anyway.
    Continue,
    Succeed,
    Fail(Errno),
    /// [`Call::give`] has answered.
    Given,
}

pub(super) fn prefer_direct_switch(listener: BorrowedFd) {
    let request = libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS;
    // SAFETY: this request takes an integer.
    unsafe { libc::ioctl(listener.as_raw_fd(), request, SYNC_WAKE_UP) };
}

/// # Safety
/// `request` must be one that takes a pointer to a `T`.
unsafe fn ioctl<T>(listener: BorrowedFd, request: libc::Ioctl, data: &mut T) -> nix::Result<()> {
    // SAFETY: the caller vouches for the type, and `data` outlives the call.
    Errno::result(unsafe { libc::ioctl(listener.as_raw_fd(), request, &raw mut *data) }).map(drop)
}

/// Gives this thread another user and group for access to files, and returns those that it had.
fn take_user((user, group): (Uid, Gid)) -> (Uid, Gid) {
    let group = setfsgid(group);
    let user = setfsuid(user);
    // A change of user puts this setting back to the system's default.
    protect_self();
    (user, group)
}

impl<'a> Call<'a> {
    /// Fails if a signal has ended the call meanwhile.
    pub(super) fn receive(listener: BorrowedFd<'a>) -> nix::Result<Self> {
        // SAFETY: it is plain data, which the kernel wants zeroed, and the type that the request takes.
        unsafe {
            let mut notice: libc::seccomp_notif = std::mem::zeroed();
            ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice)?;
            Ok(Self { listener, notice })
        }
    }

    pub(super) fn number(&self) -> c_long {
        self.notice.data.nr.into()
    }

    pub(super) fn argument(&self, index: usize) -> u64 {
        self.notice.data.args[index]
    }

    pub(super) fn answer(&self, answer: Answer) {
        let (error, flags) = match answer {
            Answer::Continue => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Answer::Succeed => (0, 0),
            Answer::Fail(errno) => (-(errno as i32), 0),
            Answer::Given => return,
        };
        let mut response = libc::seccomp_notif_resp {
            id: self.notice.id,
            val: 0,
            error,
            flags,
        };
        // SAFETY: the request takes this type. It fails only if the caller has been killed.
        let _ = unsafe { ioctl(self.listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
    }

    /// Makes a call of `socket` return a copy of this one.
    pub(super) fn give(&self, socket: BorrowedFd) -> nix::Result<Answer> {
        let mut addition = libc::seccomp_notif_addfd {
            id: self.notice.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: socket.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: self.argument(1) as u32 & libc::SOCK_CLOEXEC as u32,
        };
        let request = libc::SECCOMP_IOCTL_NOTIF_ADDFD;
        // SAFETY: the request takes this type.
        unsafe { ioctl(self.listener, request, &mut addition) }.map(|()| Answer::Given)
    }

    fn user(&self) -> Option<(Uid, Gid)> {
        let owner = fs::metadata(format!("/proc/{}", self.notice.pid)).ok()?;
        Some((owner.uid().into(), owner.gid().into()))
    }

    /// Makes a socket that belongs to the caller's user. A firewall goes by a socket's owner, and
    /// may allow root more.
    pub(super) fn as_caller<T>(&self, make: impl FnOnce() -> nix::Result<T>) -> nix::Result<T> {
        if !Uid::effective().is_root() {
            return make();
        }
        let before = take_user(self.user().ok_or(Errno::ESRCH)?);
        let made = make();
        take_user(before);
        made
    }

    /// Looks at a file of the caller's in `/proc`. Root in a container may not trace other users'
    /// processes, so this thread then takes the caller's user for access to files.
    fn inspect<T>(&self, name: &str, look: impl Fn(&str) -> io::Result<T>) -> Option<T> {
        let path = format!("/proc/{}/{name}", self.notice.pid);
        match look(&path) {
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied
                    && Uid::effective().is_root() =>
            {
                take_user(self.user()?);
                look(&path).ok()
            }
            looked => looked.ok(),
        }
    }

    pub(super) fn network_namespace(&self) -> Option<PathBuf> {
        self.inspect("ns/net", |path| fs::read_link(path))
    }

    /// The inode of the socket that the first argument names.
    pub(super) fn socket(&self) -> Option<u64> {
        let name = format!("fd/{}", self.argument(0) as i32);
        let target = self.inspect(&name, |path| fs::read_link(path))?;
        let inode = target.to_str()?.strip_prefix("socket:[")?;
        inode.strip_suffix(']')?.parse().ok()
    }

    pub(super) fn memory(&self) -> Option<Memory> {
        let open = |path: &str| File::options().read(true).write(true).open(path);
        let memory = self.inspect("mem", open)?;
        // Had the caller ended, its pid could be another process's by now.
        let mut id = self.notice.id;
        // SAFETY: the request takes a pointer to an id.
        unsafe { ioctl(self.listener, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }.ok()?;
        Some(Memory(memory))
    }

    /// The Internet address that this argument points to. The next argument is its length.
    pub(super) fn address(&self, index: usize) -> Option<SocketAddr> {
        let mut bytes = [0; size_of::<libc::sockaddr_in6>()];
        let length = bytes.len().min(self.argument(index + 1) as u32 as usize);
        let Memory(memory) = self.memory()?;
        let at = self.argument(index);
        memory.read_exact_at(&mut bytes[..length], at).ok()?;
        let port = u16::from_be_bytes([bytes[2], bytes[3]]);
        match i32::from(u16::from_ne_bytes([bytes[0], bytes[1]])) {
            libc::AF_INET if length >= 16 => {
                let octets: [u8; 4] = bytes[4..8].try_into().ok()?;
                Some((Ipv4Addr::from(octets), port).into())
            }
            libc::AF_INET6 if length >= 24 => {
                let octets: [u8; 16] = bytes[8..24].try_into().ok()?;
                Some((Ipv6Addr::from(octets), port).into())
            }
            _ => None,
        }
    }
}

/// The caller's memory.
pub(super) struct Memory(File);

impl Memory {
    pub(super) fn read<const N: usize>(&self, at: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact_at(&mut bytes, at).ok().map(|()| bytes)
    }

    /// Fills in a socket address and its length, as the kernel does: as much as there is room for.
    pub(super) fn put_address(&self, address: SocketAddr, at: u64, length_at: u64) -> Option<()> {
        let port = address.port().to_be_bytes();
        let bytes = match address {
            SocketAddr::V4(address) => {
                let family = (libc::AF_INET as u16).to_ne_bytes();
                [&family[..], &port, &address.ip().octets(), &[0; 8]].concat()
            }
            SocketAddr::V6(address) => {
                let family = (libc::AF_INET6 as u16).to_ne_bytes();
                [&family[..], &port, &[0; 4], &address.ip().octets(), &[0; 4]].concat()
            }
        };
        let room = u32::from_ne_bytes(self.read(length_at)?) as usize;
        let fitting = &bytes[..bytes.len().min(room)];
        self.0.write_all_at(fitting, at).ok()?;
        let length = (bytes.len() as u32).to_ne_bytes();
        self.0.write_all_at(&length, length_at).ok()
    }
}
