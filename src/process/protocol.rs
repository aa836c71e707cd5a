//! What passes over the socket to a keeper.
//!
//! Down go one byte that carries the program's stdin, a [`Setup`], a [`Program`], and then signal
//! numbers, a byte each. Up come the sockets of the program's network, a byte each, and then
//! [`Report`]s, a line each. The end of the stream ends the tree.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use zeroize::Zeroizing;

use super::error::SpawnError;
use super::hidden_file::Anchor;
use super::limits::Limit;
use super::own_terminal::OwnTerminal;
use super::spec::{Confinement, Cwd, Io, Spawn, Value};
use super::user::User;

/// The keeper's one argument. A library may meet a binary of another release, which must refuse.
pub(super) const ARGUMENT: &str = concat!("--keeper-", env!("CARGO_PKG_VERSION"));

/// Holds no secret: the guard reads it while its own memory is still open to its user.
#[derive(Serialize, Deserialize)]
pub(super) struct Setup {
    pub cwd: Cwd,
    pub user: Option<User>,
    pub confinement: Confinement,
    pub anchors: Vec<Anchor>,
    pub io: Io,
    pub own_terminal: Option<OwnTerminal>,
    pub descriptor_limit: Option<Limit>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Program<'a> {
    pub name: OsString,
    pub args: Vec<Cow<'a, OsStr>>,
    pub env: Vec<(OsString, Cow<'a, OsStr>)>,
    pub files: Vec<(String, Cow<'a, str>)>,
}

impl<'a> Program<'a> {
    /// Borrows each secret, so that the frame, which is zeroed, holds the only copy.
    pub(super) fn expose(spawn: &'a Spawn) -> Self {
        let expose = |value: &'a Value| match value {
            Value::Plain(text) => Cow::from(text),
            Value::Secret(secret) => Cow::from(OsStr::new(secret.expose())),
        };
        let variable = |(name, value): &'a (OsString, Value)| (name.clone(), expose(value));
        Self {
            name: spawn.program.clone(),
            args: spawn.args.iter().map(expose).collect(),
            env: spawn.env.iter().map(variable).collect(),
            files: (spawn.files.iter())
                .map(|(name, secret)| (name.clone(), secret.expose().into()))
                .collect(),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Started,
    Failed(SpawnError),
    /// By Ctrl-Z, or by a SIGSTOP or SIGTSTP of its own.
    Suspended,
    /// The program left files in its private folder; this is one of their names.
    Left(OsString),
    /// With this raw wait status.
    Ended(i32),
}

impl Report {
    /// A failure means that nobody listens any more, which the keeper learns when it next reads.
    pub(super) fn send(&self, mut to: impl Write) {
        if let Ok(mut line) = serde_json::to_vec(self) {
            line.push(b'\n');
            let _ = to.write_all(&line);
        }
    }
}

/// Appends `value` with its length, so that a reader takes no byte of what follows.
pub(super) fn frame(value: &impl Serialize, to: &mut Vec<u8>) -> io::Result<()> {
    let body = Zeroizing::new(serde_json::to_vec(value)?);
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    to.extend(length.to_ne_bytes());
    to.extend_from_slice(&body);
    Ok(())
}

pub(super) fn read_frame<T: DeserializeOwned>(mut from: &UnixStream) -> io::Result<T> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut body = Zeroizing::new(vec![0; u32::from_ne_bytes(length) as usize]);
    from.read_exact(&mut body)?;
    Ok(serde_json::from_slice(&body)?)
}

pub(super) fn send_descriptor(to: &impl AsRawFd, descriptor: BorrowedFd) -> nix::Result<()> {
    send(to, &[0], Some(descriptor))
}

pub(super) fn send(
    to: &impl AsRawFd,
    message: &[u8],
    descriptor: Option<BorrowedFd>,
) -> nix::Result<()> {
    let rights = descriptor.map(|descriptor| [descriptor.as_raw_fd()]);
    let control = rights.as_ref().map(|it| ControlMessage::ScmRights(it));
    let message = [IoSlice::new(message)];
    let flags = MsgFlags::empty();
    sendmsg::<()>(to.as_raw_fd(), &message, control.as_slice(), flags, None).map(drop)
}

pub(super) fn receive_descriptor(from: &impl AsRawFd) -> io::Result<OwnedFd> {
    receive_byte(from)?
        .1
        .ok_or(io::ErrorKind::InvalidData.into())
}

/// One byte, and the descriptor that it carries, if any.
pub(super) fn receive_byte(from: &impl AsRawFd) -> io::Result<(u8, Option<OwnedFd>)> {
    let mut byte = [0];
    let (_, descriptor) = receive(from, &mut byte)?;
    Ok((byte[0], descriptor))
}

/// The length of what was read, and the descriptor that came with it, if any.
pub(super) fn receive(from: &impl AsRawFd, to: &mut [u8]) -> io::Result<(usize, Option<OwnedFd>)> {
    let mut buffers = [IoSliceMut::new(to)];
    // Also room for the credentials that come first on a socket whose peer was checked.
    let mut space = nix::cmsg_space!([u32; 3], RawFd);
    #[cfg(target_os = "linux")]
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    #[cfg(not(target_os = "linux"))]
    let flags = MsgFlags::empty();
    let message = recvmsg::<()>(from.as_raw_fd(), &mut buffers, Some(&mut space), flags)?;
    // They are cut short when we have no descriptor left.
    let control = message.cmsgs().into_iter().flatten();
    if let Some(ControlMessageOwned::ScmRights(rights)) = control.last()
        && let [descriptor] = rights[..]
    {
        // SAFETY: the kernel has just made this descriptor for us, and nothing else owns it.
        return Ok((
            message.bytes,
            Some(unsafe { OwnedFd::from_raw_fd(descriptor) }),
        ));
    }
    Ok((message.bytes, None))
}
