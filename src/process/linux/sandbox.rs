//! The namespaces: the guard forks the keeper into them, and the keeper sets them up.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::libc;
use nix::mount::MsFlags;
use nix::sched::CloneFlags;
use nix::sys::signal::{Signal, kill};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{Gid, Pid, Uid, getpid};
use rustix::thread::CapabilitySet;

use super::view::View;
use super::{mounts, network, privileges, ssh};
use crate::process::error::{Context, SpawnError};
use crate::process::protocol::Setup;
use crate::process::spec::{Cwd, Io, IsolationLevel};

/// A private folder is made in a new tmpfs here: nobody else can write the folders above it, and
/// nothing is left to remove.
const PRIVATE: &str = "/dev/shm";

/// Where a container's runtime keeps root from changing the host's kernel.
const KERNEL_SETTINGS: [&str; 4] = ["/proc/sys", "/proc/sysrq-trigger", "/proc/irq", "/proc/bus"];

pub(super) fn namespaces(level: IsolationLevel) -> CloneFlags {
    let (user, mounts) = (CloneFlags::CLONE_NEWUSER, CloneFlags::CLONE_NEWNS);
    match level {
        IsolationLevel::Nothing | IsolationLevel::Landlock => CloneFlags::empty(),
        IsolationLevel::Mounts => user | mounts,
        IsolationLevel::Namespaces
            if privileges::effective().contains(CapabilitySet::SYS_ADMIN) =>
        {
            mounts | CloneFlags::CLONE_NEWPID
        }
        IsolationLevel::Namespaces => user | mounts | CloneFlags::CLONE_NEWPID,
    }
}

pub(in crate::process) struct Sandbox {
    flags: CloneFlags,
    guard: Pid,
    /// Files to replace with copies that the user owns.
    copies: Vec<(PathBuf, Vec<u8>)>,
    private_folder: Option<PathBuf>,
}

impl Sandbox {
    /// In the guard, which still sees the host as it is. Puts a private folder in tmpfs if it can.
    pub(in crate::process) fn prepare(setup: &mut Setup) -> Self {
        let confinement = &setup.confinement;
        let own_network = confinement.network.as_ref();
        let flags = namespaces(confinement.level)
            | own_network.map_or(CloneFlags::empty(), network::namespaces_for);
        let mut copies = own_network.map(network::files).unwrap_or_default();
        let private_folder = (setup.cwd == Cwd::PrivateEmpty
            && confinement.level.hides_files()
            && Path::new(PRIVATE).is_dir()
            && confinement.policy.below(PRIVATE.as_ref()).next().is_none())
        .then(|| Path::new(PRIVATE).join("server"));
        if let Some(folder) = &private_folder {
            setup.cwd = Cwd::At(folder.clone());
        }
        let root_unmapped =
            flags.contains(CloneFlags::CLONE_NEWUSER) && !Uid::effective().is_root();
        copies.extend(root_unmapped.then(ssh::included).unwrap_or_default());
        Self {
            flags,
            guard: getpid(),
            copies,
            private_folder,
        }
    }

    /// Gives the guard the keeper's pid, and the keeper `None`.
    pub(in crate::process) fn fork(&self) -> Result<Option<Pid>, SpawnError> {
        let flags = libc::c_long::from(self.flags.bits() | libc::SIGCHLD);
        // SAFETY: with no new stack and no shared memory this is `fork`, and we have one thread.
        let forked =
            unsafe { libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize) };
        let keeper = match Errno::result(forked).context("fork the keeper into its namespaces")? {
            0 => return Ok(None),
            pid => Pid::from_raw(pid as libc::pid_t),
        };
        if self.flags.contains(CloneFlags::CLONE_NEWUSER) {
            map_ids(keeper)
                .inspect_err(|_| _ = kill(keeper, Signal::SIGKILL))
                .context("map our user into a user namespace")?;
        }
        Ok(Some(keeper))
    }

    /// In the keeper, before it forks the program.
    pub(in crate::process) fn enter(&self, setup: &Setup) -> Result<View, SpawnError> {
        if !setup.confinement.level.hides_files() {
            return Ok(View::default());
        }
        let read_only = KERNEL_SETTINGS.into_iter().filter(|path| {
            statvfs(*path).is_ok_and(|found| {
                let policy = &setup.confinement.policy;
                found.flags().contains(FsFlags::ST_RDONLY) || !policy.lets_write(path.as_ref())
            })
        });
        let read_only: Vec<_> = read_only.collect();
        let view = View::build(setup, &self.copies)?;
        if self.flags.contains(CloneFlags::CLONE_NEWPID) {
            // The program takes the guard's pid. Else every one would be process 2, and those
            // that name a lock or a temporary file after their pid would collide.
            // A server's stand-in parent is forked first.
            let last = (self.guard.as_raw() - 1 - i32::from(setup.io == Io::Piped)).to_string();
            let _ = fs::write("/proc/sys/kernel/ns_last_pid", last);
        }
        // A new `/proc` must allow no more than the old. Read-only parts on every host would make
        // the kernel refuse a `/proc` to the agent's own sandbox.
        for path in read_only {
            mounts::make_read_only(path.as_ref()).context(format_args!("keep {path} read-only"))?;
        }
        if setup.io == Io::Piped && Path::new("/dev/pts").is_dir() {
            // Having no terminal does not stop a server from opening the user's by its name.
            let flags = MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC;
            mounts::mount_new("devpts", "/dev/pts", flags, "newinstance,ptmxmode=0666")
                .or_else(|_| mounts::mount_new("tmpfs", "/dev/pts", flags, "mode=755"))
                .context("hide the terminals")?;
        }
        if let Some(folder) = &self.private_folder {
            let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV;
            mounts::mount_new("tmpfs", PRIVATE, flags, "mode=1777")
                .context("mount a private folder")?;
            let owner = setup.user.as_ref().filter(|_| Uid::effective().is_root());
            let (uid, gid) = owner.map(|user| (user.uid, user.gid)).unzip();
            nix::unistd::mkdir(folder, nix::sys::stat::Mode::S_IRWXU)
                .map_err(Into::into)
                .and_then(|()| std::os::unix::fs::chown(folder, uid, gid))
                .context("make a private folder")?;
        }
        Ok(view)
    }
}

/// Writes identity maps for uids and gids. Without privilege only our own can be mapped.
fn map_ids(keeper: Pid) -> std::io::Result<()> {
    let write = |file: &str, text: &str| fs::write(format!("/proc/{keeper}/{file}"), text);
    if privileges::effective().contains(CapabilitySet::SETUID | CapabilitySet::SETGID) {
        for file in ["uid_map", "gid_map"] {
            let mut identity = String::new();
            for range in fs::read_to_string(format!("/proc/self/{file}"))?.lines() {
                if let [first, _, count] = range.split_whitespace().collect::<Vec<_>>()[..] {
                    let _ = writeln!(identity, "{first} {first} {count}");
                }
            }
            write(file, &identity)?;
        }
        return Ok(());
    }
    write("setgroups", "deny")?;
    write("uid_map", &format!("{0} {0} 1", Uid::effective()))?;
    write("gid_map", &format!("{0} {0} 1", Gid::effective()))
}
