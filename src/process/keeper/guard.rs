//! The guard. It stays outside the program's namespaces and our process group, never sees a secret,
//! and cleans up if the keeper is killed.

use std::fs::Permissions;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{self, Pid, Uid};
use tempfile::TempDir;

use super::descriptors::{close_inherited, release_stdio};
use super::signals::Signals;
use super::{supervise, tree};
use crate::process::error::{Context, SpawnError};
use crate::process::own_folder;
use crate::process::own_terminal::Found;
use crate::process::policy::Access;
use crate::process::protocol::{self, Report, Setup};
use crate::process::spec::{Cwd, Io};
use crate::process::system::{self, Capture, Sandbox};

/// Does a keeper's work if this process was started as one. It must be the first thing in `main`.
pub(crate) fn keeper_main() -> Option<ExitCode> {
    if std::env::args_os().nth(1)? != protocol::ARGUMENT {
        return None;
    }
    // Signals stay blocked until guard and keeper have their handlers.
    let _ = SigSet::all().thread_block();
    close_inherited();
    let Ok(socket) = io::stdin().as_fd().try_clone_to_owned() else {
        return Some(ExitCode::FAILURE);
    };
    let socket = UnixStream::from(socket);
    Some(match guard(&socket) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            Report::Failed(error).send(&socket);
            ExitCode::FAILURE
        }
    })
}

/// Returns in both processes, each when its work is done.
fn guard(socket: &UnixStream) -> Result<(), SpawnError> {
    protocol::receive_descriptor(socket)
        .and_then(|stdin| Ok(unistd::dup2_stdin(stdin)?))
        .context("receive stdin")?;
    let mut setup: Setup =
        protocol::read_frame(socket).context("read the keeper's instructions")?;
    system::become_keeper()?;
    if setup.io == Io::Piped {
        system::forbid_core_dumps()?;
    }
    for folder in &setup.confinement.folders {
        crate::files::private_dir(folder).context(format_args!("make the folder {folder:?}"))?;
    }
    for home in setup.confinement.homes.iter().filter(|it| !it.is_mounted) {
        own_folder::furnish(home, &setup.confinement.policy)
            .context(format_args!("prepare the home {:?}", home.folder))?;
    }
    let is_private = setup.cwd == Cwd::PrivateEmpty;
    let sandbox = Sandbox::prepare(&mut setup);
    let capture = Capture::prepare(&setup)?;
    let _folder = private_folder(&mut setup)?;
    let (lifeline, mut lifeline_writer) = io::pipe().context("make a pipe")?;

    let Some(keeper) = sandbox.fork()? else {
        drop(lifeline_writer);
        return supervise::run(socket, lifeline, &setup, &sandbox, capture, is_private);
    };
    drop((lifeline, capture));
    system::protect_self();
    let terminal = setup.own_terminal.and_then(|_| Found::now());
    let _ = unistd::setsid();
    let watched = release_stdio()
        .and_then(|()| lifeline_writer.write_all(&[0]))
        .and_then(|()| watch(socket, keeper));
    tree::kill_all();
    watched.context("watch the keeper")?;
    if let Some(terminal) = terminal {
        terminal.restore_after(socket);
    }
    Ok(())
}

/// Returns when the keeper has ended, or mcp-valet has.
fn watch(socket: &UnixStream, keeper: Pid) -> io::Result<()> {
    let signals = Signals::catch()?;
    while !tree::reap(false).any(|(pid, _)| pid == keeper) {
        // Asking for no event still reports a hang-up, and leaves the bytes to the keeper.
        let mut ready = [
            PollFd::new(socket.as_fd(), PollFlags::empty()),
            PollFd::new(signals.as_fd(), PollFlags::POLLIN),
        ];
        let _ = poll(&mut ready, PollTimeout::NONE);
        if ready[0].any() == Some(true) {
            // The keeper sees the same and ends the tree, unless somebody has stopped it.
            let _ = kill(keeper, Signal::SIGCONT);
            let _ = nix::sys::wait::waitpid(keeper, None);
            break;
        }
        signals.take();
    }
    Ok(())
}

/// A private folder on disk, where no mount namespace gives one. Guard and keeper both remove it.
fn private_folder(setup: &mut Setup) -> Result<Option<TempDir>, SpawnError> {
    if setup.cwd != Cwd::PrivateEmpty {
        return Ok(None);
    }
    // `npx` also loads code from the folders above, so prefer ones that others cannot write.
    let uid = Uid::effective();
    let runtime = match setup.confinement.homes.first() {
        Some(home) if !home.is_mounted => home.folder.clone(),
        _ if uid.is_root() => "/run".into(),
        _ => format!("/run/user/{uid}").into(),
    };
    let mut builder = tempfile::Builder::new();
    builder
        .prefix("mcp-valet-")
        .permissions(Permissions::from_mode(0o700));
    let folder = builder
        .tempdir_in(runtime)
        .or_else(|_| builder.tempdir())
        .context("make a private folder for the server (set `cwd` to do without)")?;
    setup.cwd = Cwd::At(folder.path().into());
    setup.confinement.policy.set(folder.path(), Access::Write);
    if let Some(user) = setup.user.as_ref().filter(|_| uid.is_root()) {
        std::os::unix::fs::chown(&folder, Some(user.uid), Some(user.gid))
            .context("give the private folder to the server's user")?;
    }
    Ok(Some(folder))
}
