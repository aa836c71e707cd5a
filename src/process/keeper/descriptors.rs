//! The descriptors that a guard and a keeper must not hold.

use std::fs::{self, File};
use std::io;

use nix::unistd;

use crate::process::system;

/// Closes what whoever started mcp-valet left open, so that it reaches no program.
pub(super) fn close_inherited() {
    let listed = fs::read_dir(system::OWN_DESCRIPTORS).into_iter().flatten();
    let open: Vec<i32> = listed
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: nothing in this process owns a descriptor yet. The listing's own is closed
        // already, and closing it again only fails.
        unsafe { nix::libc::close(descriptor) };
    }
}

/// Lets go of the program's stdin, stdout and stderr, so that their other ends see it close them.
pub(super) fn release_stdio() -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    unistd::dup2_stdin(&null)?;
    unistd::dup2_stdout(&null)?;
    Ok(unistd::dup2_stderr(&null)?)
}
