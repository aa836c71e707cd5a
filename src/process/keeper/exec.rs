//! The last steps, in the process that becomes the program.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::libc;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::SigSet;
use nix::unistd::{self, ForkResult, Pid};

use crate::process::error::{Context, SpawnError};
use crate::process::protocol::{Program, Report, Setup};
use crate::process::spec::{Cwd, Io};
use crate::process::system::{self, Capture};

/// Forks and executes the program, and returns once that has worked.
pub(super) fn start(
    mut program: Program,
    setup: &Setup,
    capture: &Capture,
) -> Result<Pid, SpawnError> {
    let (mut reader, writer) = io::pipe().context("make a pipe")?;
    // SAFETY: this process has one thread.
    match unsafe { unistd::fork() }.context("fork")? {
        ForkResult::Child => {
            let error = prepare(&mut program, setup, capture)
                .err()
                .unwrap_or_else(|| execute(&program));
            Report::Failed(error).send(writer);
            // SAFETY: ends this fork without running the keeper's destructors.
            unsafe { libc::_exit(1) }
        }
        ForkResult::Parent { child } => {
            drop(writer);
            let mut failure = Vec::new();
            reader
                .read_to_end(&mut failure)
                .context("hear from a fork")?;
            match serde_json::from_slice(&failure) {
                Ok(Report::Failed(error)) => Err(error),
                _ => Ok(child),
            }
        }
    }
}

fn prepare(program: &mut Program, setup: &Setup, capture: &Capture) -> Result<(), SpawnError> {
    if setup.io == Io::Piped {
        unistd::setpgid(Pid::from_raw(0), Pid::from_raw(0)).context("make a process group")?;
    }
    if let Some(terminal) = setup.own_terminal {
        terminal
            .take_foreground()
            .context("give the agent its own terminal")?;
    }
    if let Cwd::At(folder) = &setup.cwd {
        std::env::set_current_dir(folder)
            .context(format_args!("start in the folder {folder:?}"))?;
    }
    if let Some(user) = setup.user.as_ref().filter(|_| setup.io != Io::Inherit) {
        // Otherwise the program could not open its own pipes as `/dev/stderr`.
        for pipe in [
            io::stdin().as_fd(),
            io::stdout().as_fd(),
            io::stderr().as_fd(),
        ] {
            let _ = std::os::unix::fs::fchown(pipe, Some(user.uid), Some(user.gid));
        }
    }
    if !program.files.is_empty() {
        place_files(program, setup).context("make a file for a secret")?;
    }
    system::restrict(setup)?;
    capture.enter()?;
    if let Some((soft, hard)) = setup.descriptor_limit {
        setrlimit(Resource::RLIMIT_NOFILE, soft, hard)
            .context("restore the limit on open files")?;
    }
    SigSet::empty().thread_set_mask().context("unblock signals")
}

/// Makes the program's files, and puts their paths where their names stand.
fn place_files(program: &mut Program, setup: &Setup) -> io::Result<()> {
    let texts: Vec<&str> = program.files.iter().map(|(_, text)| &**text).collect();
    let paths = system::secret_files(&texts, setup)?;
    let variables = program.env.iter_mut().map(|(_, value)| value);
    for value in program.args.iter_mut().chain(variables) {
        for ((name, _), path) in program.files.iter().zip(&paths) {
            if let Some(text) = value.to_str() {
                let text = text.replace(&format!("\0{name}\0"), &path.to_string_lossy());
                *value.to_mut() = text.into();
            }
        }
    }
    Ok(())
}

/// Returns only if it fails.
fn execute(program: &Program) -> SpawnError {
    let name = &program.name;
    let mut command = Command::new(name);
    command.args(&program.args).env_clear();
    let error = command.envs(program.env.iter().cloned()).exec();

    let searched = !name.as_encoded_bytes().contains(&b'/');
    let exists = match searched {
        true => search_path(program).any(|folder| folder.join(name).is_file()),
        false => Path::new(name).exists(),
    };
    let program = name.clone();
    match error.kind() {
        io::ErrorKind::NotFound if exists => SpawnError::NoInterpreter(program),
        // A folder in PATH that cannot be entered turns "not found" into "denied".
        io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied if searched && !exists => {
            SpawnError::NotInPath(program)
        }
        io::ErrorKind::NotFound => SpawnError::NotFound(program),
        io::ErrorKind::ArgumentListTooLong => SpawnError::TooLong(program),
        io::ErrorKind::InvalidInput => SpawnError::NulByte(program),
        _ => SpawnError::NotExecutable {
            program,
            cause: error.to_string(),
        },
    }
}

fn search_path(program: &Program) -> impl Iterator<Item = PathBuf> {
    let path = program.env.iter().rfind(|(name, _)| name == "PATH");
    std::env::split_paths(path.map_or(OsStr::new("/bin:/usr/bin"), |(_, path)| path))
}
