//! Asks the person who started `run`, on the terminal itself, so that stdin stays the agent's.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use nix::sys::termios::{FlushArg, tcflush};

use super::streams::harmless_lines;

pub(crate) struct Terminal(File);

impl Terminal {
    /// `None` when `run` is not being watched, as in a script whose streams are redirected.
    pub(crate) fn open() -> Option<Self> {
        if !io::stdin().is_terminal() && !io::stderr().is_terminal() {
            return None;
        }
        let mut options = OpenOptions::new();
        options
            .read(true)
            .write(true)
            .custom_flags(nix::libc::O_NONBLOCK);
        options.open("/dev/tty").ok().map(Self)
    }

    pub(crate) fn say(&self, text: &str) {
        let _ = (&self.0).write_all(text.as_bytes());
    }

    /// Anything but a yes is a no. It polls, since a thread blocked on the terminal could outlive
    /// the question and take the agent's first line.
    pub(crate) async fn confirm(&self, question: &str) -> bool {
        // What was typed before the question was shown does not answer it.
        let _ = tcflush(&self.0, FlushArg::TCIFLUSH);
        self.say(&format!(
            "mcp-valet: {} [y/N] ",
            harmless_lines(question, "  ")
        ));
        let mut line = Vec::new();
        loop {
            let mut byte = [0];
            match (&self.0).read(&mut byte) {
                Ok(1) if matches!(byte, [b'\n' | b'\r']) => {
                    return matches!(
                        line.trim_ascii().to_ascii_lowercase().as_slice(),
                        b"y" | b"yes"
                    );
                }
                Ok(1) => line.extend(byte),
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
                Ok(_) | Err(_) => return false,
            }
        }
    }
}
