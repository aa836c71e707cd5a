//! The two small processes between us and a program. Each has one thread, so forking is safe.
//!
//! This file is the guard. It stays outside the program's namespaces and our process group, never
//! sees a secret, and cleans up if the keeper is killed.

mod exec;
mod signals;
mod supervise;
mod tree;

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{self, Pid, Uid};

use super::orders::{self, Report, Setup};
use super::system::{self, Sandbox};
use super::{Cwd, Io, SpawnError, Step};
use signals::Signals;

/// Does a keeper's work if this process was started as one. It must be the first thing in `main`.
pub(crate) fn keeper_main() -> Option<ExitCode> {
    if std::env::args_os().nth(1)? != orders::ARGUMENT {
        return None;
    }
    // Until each of the two has its handlers, a signal must wait.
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
    orders::receive_descriptor(socket)
        .and_then(|stdin| Ok(unistd::dup2_stdin(stdin)?))
        .step("receive stdin")?;
    let mut setup: Setup = orders::read_frame(socket).step("read the keeper's orders")?;
    system::become_keeper()?;
    if setup.io == Io::Piped {
        system::forbid_core_dumps()?;
    }
    let sandbox = Sandbox::prepare(&mut setup);
    let _scratch = Scratch::provide(&mut setup)?;
    let (lifeline, mut held) = io::pipe().step("make a pipe")?;

    let Some(keeper) = sandbox.fork()? else {
        drop(held);
        return supervise::run(socket, lifeline, &setup, &sandbox);
    };
    drop(lifeline);
    system::protect_self();
    let _ = unistd::setsid();
    let watched = release_stdio()
        .and_then(|()| held.write_all(&[0]))
        .and_then(|()| watch(socket, keeper));
    tree::kill_all();
    watched.step("watch the keeper")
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

/// Closes what whoever started mcp-valet left open, so that it reaches no program.
fn close_inherited() {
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
fn release_stdio() -> io::Result<()> {
    let null = OwnedFd::from(File::options().read(true).write(true).open("/dev/null")?);
    unistd::dup2_stdin(&null)?;
    unistd::dup2_stdout(&null)?;
    Ok(unistd::dup2_stderr(&null)?)
}

/// A private folder on disk, where no mount namespace gives one. Guard and keeper both remove it.
struct Scratch(PathBuf);

impl Scratch {
    fn provide(setup: &mut Setup) -> Result<Option<Self>, SpawnError> {
        if setup.cwd != Cwd::PrivateEmpty {
            return Ok(None);
        }
        // `npx` also loads code from the folders above, so prefer ones that others cannot write.
        let uid = Uid::effective();
        let runtime = match uid.is_root() {
            true => "/run".into(),
            false => format!("/run/user/{uid}"),
        };
        let name = format!("mcp-valet-{}", uuid::Uuid::new_v4().simple());
        let create = |base: PathBuf| {
            let path = base.join(&name);
            DirBuilder::new()
                .mode(0o700)
                .create(&path)
                .map(|()| Self(path))
        };
        let scratch = create(runtime.into())
            .or_else(|_| create(std::env::temp_dir()))
            .step("make a private folder for the server (set `cwd` to do without)")?;
        setup.cwd = Cwd::At(scratch.0.clone());
        if let Some(user) = setup.user.as_ref().filter(|_| uid.is_root()) {
            std::os::unix::fs::chown(&scratch.0, Some(user.uid), Some(user.gid))
                .step("give the private folder to the server's user")?;
        }
        Ok(Some(scratch))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
