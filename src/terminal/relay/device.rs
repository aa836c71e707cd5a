//! The two ends between which bytes are copied: the person's terminal, and the agent's pty.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::PathBuf;

use nix::libc::{O_NOCTTY, O_NONBLOCK};
use nix::unistd::{getpgrp, tcgetpgrp, ttyname};
use rustix::termios::{self, OptionalActions, Termios, Winsize};
use tokio::net::unix::pipe::{Receiver, Sender};

use super::mirror::Size;

const CHUNK: usize = 16 << 10;

/// A descriptor that never blocks. Tokio's pipes take any that can be polled.
pub(super) struct Device(Receiver, Sender);

impl Device {
    fn new(device: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&device, true)?;
        let reader = Receiver::from_owned_fd_unchecked(device.try_clone()?)?;
        Ok(Self(reader, Sender::from_owned_fd_unchecked(device)?))
    }

    /// Empty at the end.
    pub(super) async fn read(&self) -> Vec<u8> {
        let mut chunk = Vec::new();
        while self.0.readable().await.is_ok() {
            chunk.reserve(CHUNK);
            if !would_block(&self.0.try_read_buf(&mut chunk)) {
                break;
            }
        }
        chunk
    }

    /// Empty if nothing waits.
    pub(super) fn read_now(&self) -> Vec<u8> {
        let mut chunk = vec![0; CHUNK];
        let count = nix::unistd::read(self, &mut chunk).unwrap_or(0);
        chunk.truncate(count);
        chunk
    }

    /// Says how many bytes are dealt with. Those for an end that is gone are thrown away.
    pub(super) async fn write(&self, bytes: &[u8]) -> usize {
        while self.1.writable().await.is_ok() {
            let written = self.1.try_write(bytes);
            if !would_block(&written) {
                return written.unwrap_or(bytes.len());
            }
        }
        bytes.len()
    }
}

fn would_block(done: &io::Result<usize>) -> bool {
    matches!(done, Err(error) if error.kind() == io::ErrorKind::WouldBlock)
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The person's terminal. Dropping it restores its settings.
pub(crate) struct Tty {
    pub(super) device: Device,
    pub path: PathBuf,
    /// The settings from before, while we hold it raw.
    cooked: Option<Termios>,
}

impl Tty {
    /// `None` unless this job has a terminal to itself, on which it can draw.
    pub(crate) fn open() -> Option<Self> {
        let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
        let streams = [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()];
        let [input, output, _] = streams.map(|stream| {
            let file = File::from(stream.try_clone_to_owned().ok()?);
            Some(file.metadata().ok()?.file_type())
        });
        // A script gives its background jobs /dev/null, and a pager would want the keys too.
        let shared = input?.is_char_device() && !is_foreground(&stdin)
            || output?.is_fifo()
            || output?.is_socket();
        if shared || std::env::var_os("TERM").is_some_and(|term| term == "dumb") {
            return None;
        }
        let path = ttyname(streams.into_iter().find(is_foreground)?).ok()?;
        let mut options = OpenOptions::new();
        options.read(true).write(true);
        options.custom_flags(O_NONBLOCK | O_NOCTTY);
        // macOS cannot poll /dev/tty, and after `su` the device's own name is another user's.
        let file = options.open(&path).or_else(|_| options.open("/dev/tty"));
        Some(Self {
            device: Device::new(file.ok()?.into()).ok()?,
            path,
            cooked: None,
        })
    }

    /// A pty with this terminal's settings and size: our end, and the agent's.
    pub(super) fn open_pty(&self) -> io::Result<(Device, OwnedFd)> {
        let pty = nix::pty::openpty(None, None)?;
        for end in [&pty.master, &pty.slave] {
            rustix::io::fcntl_setfd(end, rustix::io::FdFlags::CLOEXEC)?;
        }
        let settings = termios::tcgetattr(&self.device)?;
        termios::tcsetattr(&pty.slave, OptionalActions::Now, &settings)?;
        let ours = Device::new(pty.master)?;
        self.copy_size(&ours);
        Ok((ours, pty.slave))
    }

    pub(super) fn copy_size(&self, pty: &Device) {
        let _ =
            termios::tcgetwinsize(&self.device).and_then(|size| termios::tcsetwinsize(pty, size));
    }

    pub(super) fn size(&self) -> Size {
        match termios::tcgetwinsize(&self.device) {
            Ok(Winsize {
                ws_row: rows @ 1..,
                ws_col: columns @ 1..,
                ..
            }) => Size { rows, columns },
            _ => Size {
                rows: 24,
                columns: 80,
            },
        }
    }

    pub(super) fn is_raw(&self) -> bool {
        self.cooked.is_some()
    }

    /// Makes it raw, unless the job is in the background.
    pub(super) fn hold(&mut self) {
        if !is_foreground(&self.device) {
            self.cooked = None;
            return;
        }
        let cooked = self.cooked.take();
        self.cooked = cooked.or_else(|| termios::tcgetattr(&self.device).ok());
        if let Some(mut raw) = self.cooked.clone() {
            raw.make_raw();
            let _ = termios::tcsetattr(&self.device, OptionalActions::Now, &raw);
        }
    }

    pub(super) fn release(&mut self) {
        if let Some(cooked) = self.cooked.take()
            && is_foreground(&self.device)
        {
            let _ = termios::tcsetattr(&self.device, OptionalActions::Now, &cooked);
        }
    }
}

impl Drop for Tty {
    fn drop(&mut self) {
        self.release();
    }
}

fn is_foreground(terminal: &impl AsFd) -> bool {
    tcgetpgrp(terminal) == Ok(getpgrp())
}
