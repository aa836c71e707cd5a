//! The files of `${secret_file:NAME}`, made in memory by the process that becomes the server.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::mount::MsFlags;
use nix::unistd::{Uid, getpid};
use rustix::fs::{MemfdFlags, memfd_create};

use super::mounts::mount_new;
use crate::process::protocol::Setup;
use crate::process::spec::Cwd;

const MEMORY: &str = "/dev/shm";
const FOLDER: &str = "/dev/shm/secrets";

/// Makes a file for each text, and returns their paths.
pub(in crate::process) fn secret_files(texts: &[&str], setup: &Setup) -> io::Result<Vec<PathBuf>> {
    let create = match has_own_memory(setup)? {
        true => named,
        false => unnamed,
    };
    let make = |(index, text): (usize, &&str)| {
        let (file, path) = create(index)?;
        (&file).write_all(text.as_bytes())?;
        // Sources drop the last line end, and OpenSSH refuses a key without it.
        if text.ends_with("-----") {
            (&file).write_all(b"\n")?;
        }
        if let Some(user) = setup.user.as_ref().filter(|_| Uid::effective().is_root()) {
            fchown(&file, Some(user.uid), Some(user.gid))?;
        }
        Ok(path)
    };
    texts.iter().enumerate().map(make).collect()
}

/// Mounts [`FOLDER`] for this program alone, if it has a mount namespace.
fn has_own_memory(setup: &Setup) -> io::Result<bool> {
    if !setup.confinement.level.hides_files() || !Path::new(MEMORY).is_dir() {
        return Ok(false);
    }
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
    // A private folder is in a `/dev/shm` that is the program's own already.
    if setup.cwd != Cwd::At(Path::new(MEMORY).join("server")) {
        if setup
            .confinement
            .policy
            .below(MEMORY.as_ref())
            .next()
            .is_some()
        {
            return Ok(false);
        }
        mount_new("tmpfs", MEMORY, flags, "mode=1777")?;
    }
    fs::create_dir(FOLDER)?;
    mount_new("tmpfs", FOLDER, flags, "mode=711")?;
    Ok(true)
}

/// Preferred, since some libraries resolve the path before they open it.
fn named(index: usize) -> io::Result<(File, PathBuf)> {
    let path = Path::new(FOLDER).join(index.to_string());
    let file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&path)?;
    Ok((file, path))
}

/// By pid and not as `/proc/self`, so that the path also serves what a launcher starts.
fn unnamed(_index: usize) -> io::Result<(File, PathBuf)> {
    let file = memfd_create("secret", MemfdFlags::CLOEXEC)?;
    // The program inherits this copy, above the numbers that shell scripts take for themselves.
    let number = nix::fcntl::fcntl(&file, nix::fcntl::FcntlArg::F_DUPFD(100))?;
    rustix::fs::fchmod(&file, rustix::fs::Mode::RUSR | rustix::fs::Mode::WUSR)?;
    Ok((
        file.into(),
        format!("/proc/{}/fd/{number}", getpid()).into(),
    ))
}
