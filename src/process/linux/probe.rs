//! Finds out what the host allows by trying it: seccomp, AppArmor, sysctls and a container's masked
//! `/proc` each refuse at a different step.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering};

use nix::errno::Errno;
use nix::libc;
use nix::sched::{CloneFlags, clone};
use nix::sys::wait::waitpid;
use nix::unistd::Uid;
use rustix::thread::CapabilitySet;

use super::{network, privileges, sandbox, stage};
use crate::process::spec::{IsolationLevel, Support};

/// Tries the host out, once.
pub(crate) fn support() -> &'static Support {
    static SUPPORT: OnceLock<Support> = OnceLock::new();
    SUPPORT.get_or_init(probe)
}

/// Ubuntu's switch, which is on from 24.04.
const APPARMOR: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

fn probe() -> Support {
    let mut apparmor = false;
    let landlock_abi = landlock_abi();
    let (level, lack) = match try_level(IsolationLevel::Namespaces) {
        Ok(()) => (IsolationLevel::Namespaces, String::new()),
        Err(error) if try_level(IsolationLevel::Mounts).is_ok() => (
            IsolationLevel::Mounts,
            format!("this host refuses a pid namespace ({})", error.desc()),
        ),
        Err(error) => {
            apparmor = std::fs::read(APPARMOR).is_ok_and(|value| value.starts_with(b"1"));
            let cause = match error {
                _ if apparmor => {
                    "AppArmor restricts them; `mcp-valet check` gives the profile that allows them"
                }
                Errno::ENOSPC => "a limit in /proc/sys/user is reached",
                _ => error.desc(),
            };
            let lack = format!("this host refuses user namespaces ({cause})");
            // The first version lets no file move between folders.
            match landlock_abi {
                2.. => (IsolationLevel::Landlock, lack),
                _ => (
                    IsolationLevel::Nothing,
                    format!("{lack} and has no Landlock"),
                ),
            }
        }
    };
    Support {
        level,
        lack,
        scopes: landlock_abi >= super::file_rules::FIRST_WITH_SCOPES,
        landlock_abi,
        apparmor,
    }
}

/// `MCP_VALET_LANDLOCK_ABI` asks for less than the kernel has, to try out what an older one does.
fn landlock_abi() -> u8 {
    const VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call reads no memory.
    let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) };
    let asked = std::env::var("MCP_VALET_LANDLOCK_ABI").ok();
    let asked = asked.and_then(|it| it.parse().ok()).unwrap_or(u8::MAX);
    u8::try_from(abi).unwrap_or(0).min(asked)
}

/// Why a program cannot have a network of its own here, if it cannot.
pub(crate) fn namespace_network_lack() -> Option<String> {
    let Support { level, lack, .. } = support();
    if !level.hides_files() {
        return Some(lack.clone());
    }
    let error = try_with(*level, network::namespaces()).err()?;
    Some(format!(
        "this host refuses a network namespace ({})",
        error.desc()
    ))
}

fn try_level(level: IsolationLevel) -> nix::Result<()> {
    try_with(level, CloneFlags::empty())
}

fn try_with(level: IsolationLevel, more: CloneFlags) -> nix::Result<()> {
    let flags = sandbox::namespaces(level) | more;
    if flags.contains(CloneFlags::CLONE_NEWUSER)
        && Uid::effective().is_root()
        && !privileges::effective().contains(CapabilitySet::SETFCAP)
    {
        // The namespace could be made, but root could not be mapped into it.
        return Err(Errno::EPERM);
    }
    let outcome = AtomicI32::new(Errno::ECHILD as i32);
    let trial = Box::new(|| {
        let tried = stage::open_stage(level).and_then(|()| match level {
            IsolationLevel::Namespaces => stage::mount_proc(),
            _ => Ok(()),
        });
        outcome.store(
            tried.err().map_or(0, |errno| errno as i32),
            Ordering::SeqCst,
        );
        0
    });
    let mut stack = vec![0; 64 << 10];
    let flags = flags | CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
    // SAFETY: the child shares our memory while this thread is suspended. It makes a few system
    // calls on short constant paths, so it neither allocates, nor locks, nor outgrows its stack.
    let child = unsafe { clone(trial, &mut stack, flags, Some(libc::SIGCHLD)) }?;
    while waitpid(child, None) == Err(Errno::EINTR) {}
    match outcome.into_inner() {
        0 => Ok(()),
        errno => Err(Errno::from_raw(errno)),
    }
}
