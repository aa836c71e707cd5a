//! Tells whether the other end of a Unix socket is somebody other than an agent.
//!
//! Where files cannot be hidden, an agent can put a socket wherever its user can. It cannot stop
//! being a keeper's descendant, though, nor shed `no_new_privs`.

use std::fs;
use std::io::{self, IoSliceMut};
use std::os::fd::AsRawFd;

use nix::sys::socket::{
    ControlMessageOwned, MsgFlags, UnixCredentials, recvmsg, setsockopt, sockopt,
};
use nix::unistd::{geteuid, getpid};
use tokio::io::Interest;
use tokio::net::UnixStream;

use super::this_process::KEEPER_NAME;
use crate::process::error::PeerError;

/// A process of our own user that no keeper watches, other than those that watch us too.
pub(crate) struct TrustedPeer(Process);

/// A pid may be used again, but not with the same start time.
#[derive(Clone, Copy)]
struct Process {
    pid: i32,
    started: u64,
    parent: i32,
    is_keeper: bool,
}

impl TrustedPeer {
    /// The process that made `stream`'s other end, or why it may be an agent.
    pub(crate) fn behind(stream: &UnixStream) -> Result<Self, PeerError> {
        let peer = stream.peer_cred()?;
        if peer.uid() != geteuid().as_raw() {
            return Err(PeerError::OtherUser);
        }
        let theirs = peer
            .pid()
            .and_then(ancestry)
            .ok_or(PeerError::UnknownAncestry)?;
        let ours = ancestry(getpid().as_raw()).ok_or(PeerError::UnknownAncestry)?;
        let is_ours = |process: &Process| ours.iter().any(|own| own.is(process));
        let watched = theirs
            .iter()
            .any(|process| process.is_keeper && !is_ours(process));
        let process = *theirs.first().ok_or(PeerError::UnknownAncestry)?;
        if watched || (has_no_new_privs(process.pid) && !has_no_new_privs(getpid().as_raw())) {
            return Err(PeerError::Confined);
        }
        setsockopt(stream, sockopt::PassCred, &true).map_err(io::Error::from)?;
        Ok(Self(process))
    }

    /// One short message, if that very process wrote it. The socket could have been handed on, and
    /// its maker's pid taken by an innocent process.
    pub(crate) async fn receive(&self, stream: &UnixStream) -> io::Result<Vec<u8>> {
        let mut message = vec![0; 16 << 10];
        let mut control = nix::cmsg_space!(UnixCredentials);
        let read = stream.async_io(Interest::READABLE, || {
            let mut buffers = [IoSliceMut::new(&mut message)];
            let received = recvmsg::<()>(
                stream.as_raw_fd(),
                &mut buffers,
                Some(&mut control),
                MsgFlags::MSG_CMSG_CLOEXEC,
            )?;
            let writer = received.cmsgs()?.find_map(|control| match control {
                ControlMessageOwned::ScmCredentials(credentials) => Some(credentials.pid()),
                _ => None,
            });
            Ok((received.bytes, writer))
        });
        let (length, writer) = read.await?;
        if !writer
            .and_then(Process::find)
            .is_some_and(|writer| writer.is(&self.0))
        {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        message.truncate(length);
        Ok(message)
    }
}

impl Process {
    fn find(pid: i32) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name is the process's own choice and may hold anything, brackets included.
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        let mut fields = rest.split_whitespace();
        let parent = fields.nth(1)?.parse().ok()?;
        let started = fields.nth(17)?.parse().ok()?;
        Some(Self {
            pid,
            started,
            parent,
            is_keeper: name.as_bytes() == KEEPER_NAME.to_bytes(),
        })
    }

    fn is(&self, other: &Self) -> bool {
        (self.pid, self.started) == (other.pid, other.started)
    }
}

/// The process and its ancestors, or `None` if one of them went away meanwhile.
fn ancestry(pid: i32) -> Option<Vec<Process>> {
    let mut process = Process::find(pid)?;
    let mut chain = vec![process];
    while process.parent > 1 {
        let parent = Process::find(process.parent)?;
        // Had the parent ended and its pid been reused, the child would have a new parent by now.
        Process::find(process.pid)
            .filter(|again| again.is(&process) && again.parent == parent.pid)?;
        chain.push(parent);
        process = parent;
    }
    Some(chain)
}

fn has_no_new_privs(pid: i32) -> bool {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    status
        .split(|&byte| byte == b'\n')
        .any(|line| line == b"NoNewPrivs:\t1")
}
