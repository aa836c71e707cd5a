//! What a program gives up just before it is executed.

use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, Scope,
};
use nix::errno::Errno;
use nix::libc;
use nix::sys::prctl;
use nix::unistd::Uid;

use crate::process::orders::Setup;
use crate::process::{Io, IsolationLevel, SpawnError, Step, User};

pub(super) const SETGID: u32 = 6;
pub(super) const SETUID: u32 = 7;
pub(super) const SYS_ADMIN: u32 = 21;
pub(super) const SETFCAP: u32 = 31;

/// What a confined root keeps, which is enough to install packages: CHOWN, DAC_OVERRIDE, FOWNER,
/// FSETID, KILL, SETGID, SETUID, SETPCAP, NET_BIND_SERVICE, SYS_CHROOT, AUDIT_WRITE and SETFCAP.
/// None of them reaches past a mount, into a process, onto a disk or onto the wire.
const ROOT_KEEPS: [u32; 12] = [0, 1, 3, 4, 5, SETGID, SETUID, 8, 10, 18, 29, SETFCAP];

pub(in crate::process) fn restrict(setup: &Setup) -> Result<(), SpawnError> {
    let level = setup.confinement.level;
    if level == IsolationLevel::Nothing && setup.user.is_none() {
        return Ok(());
    }
    let own = Capabilities::own();
    let kept = match setup.user.is_none() && Uid::effective().is_root() {
        true => Capabilities(ROOT_KEEPS.iter().fold(0, |set, bit| set | 1 << bit) & own.0),
        false => Capabilities(0),
    };
    kept.bound();
    setup.user.as_ref().map_or(Ok(()), User::assume)?;
    kept.apply().step("drop capabilities")?;
    prctl::set_no_new_privs().step("forbid new privileges")?;

    let domain = match level {
        IsolationLevel::Nothing => return Ok(()),
        IsolationLevel::Landlock => Some(
            landlock_domain()
                .ok_or(Errno::ENOSYS)
                .step("use Landlock")?,
        ),
        // A bonus here: it keeps `kill 0` from reaching mcp-valet.
        IsolationLevel::Mounts | IsolationLevel::Namespaces => scoped_domain(),
    };
    if let Some(domain) = domain {
        let entered = domain.restrict_self().map_err(std::io::Error::other);
        entered.step("enter a Landlock domain")?;
    }
    if setup.io == Io::Inherit {
        forbid_typing().step("keep the agent from typing on the terminal")?;
    }
    Ok(())
}

/// Any domain keeps a process from reading those outside it, so this one restricts all but nothing.
pub(super) fn landlock_domain() -> Option<RulesetCreated> {
    scoped_domain().or_else(file_domain)
}

/// Before Linux 6.12 a domain needs a file rule. Any such rule also forbids mounts, and moving
/// files between folders unless `Refer` is granted.
fn file_domain() -> Option<RulesetCreated> {
    let rules = strict().handle_access(AccessFs::MakeBlock | AccessFs::Refer);
    let everywhere = PathBeneath::new(PathFd::new("/").ok()?, AccessFs::Refer);
    rules.ok()?.create().ok()?.add_rule(everywhere).ok()
}

fn scoped_domain() -> Option<RulesetCreated> {
    strict().scope(Scope::Signal).ok()?.create().ok()
}

/// By default the crate silently leaves out what the kernel lacks.
fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

/// A set of capabilities, a bit each.
#[derive(Clone, Copy)]
pub(super) struct Capabilities(u64);

/// Version 3 of the interface, for this process.
const HEADER: [u32; 2] = [0x2008_0522, 0];

impl Capabilities {
    /// The effective set.
    pub(super) fn own() -> Self {
        let mut header = HEADER;
        // Effective, permitted and inheritable: the low halves, then the high ones.
        let mut sets = [0u32; 6];
        // SAFETY: both arrays have the layout and the size that version 3 asks for.
        unsafe { libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr()) };
        Self(u64::from(sets[0]) | u64::from(sets[3]) << 32)
    }

    pub(super) fn has(self, capability: u32) -> bool {
        self.0 >> capability & 1 == 1
    }

    /// Shrinks the bounding set to this one where we may. `no_new_privs` does the same job anyway.
    fn bound(self) {
        for capability in (0..64).filter(|capability| !self.has(*capability)) {
            let capability = libc::c_ulong::from(capability);
            // SAFETY: this `prctl` takes only integers.
            if unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0usize, 0usize, 0usize) }
                != 0
            {
                break;
            }
        }
    }

    /// Leaves nothing inheritable, which empties the ambient set too.
    fn apply(self) -> nix::Result<()> {
        let mut header = HEADER;
        let (low, high) = (self.0 as u32, (self.0 >> 32) as u32);
        let sets = [low, low, 0, high, high, 0];
        // SAFETY: both arrays have the layout and the size that version 3 asks for.
        let done = unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()) };
        Errno::result(done).map(drop)
    }
}

/// The audit code of each calling convention that a program here could use, with its `ioctl`.
const IOCTLS: &[(u32, u32)] = if cfg!(any(target_arch = "x86_64", target_arch = "x86")) {
    &[
        (0xC000_003E, 16),
        (0xC000_003E, 0x4000_0202),
        (0x4000_0003, 54),
    ]
} else if cfg!(any(target_arch = "aarch64", target_arch = "arm")) {
    &[(0xC000_00B7, 29), (0x4000_0028, 54)]
} else {
    &[]
};

/// Refuses TIOCSTI and TIOCLINUX. With them the agent could type a command for the user's shell to
/// run once we have gone, or an answer to our next question.
fn forbid_typing() -> nix::Result<()> {
    // Offsets in `seccomp_data`. The kernel ignores the high half of the request.
    const NUMBER: u32 = 0;
    const CONVENTION: u32 = 4;
    const REQUEST: u32 = 24;
    let op = |code: u32, k, jt, jf| libc::sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    };
    let load = |offset| op(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0);
    let equal = |value, yes, no| op(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, value, yes, no);
    let answer = |action| op(libc::BPF_RET | libc::BPF_K, action, 0, 0);

    let mut filter = Vec::new();
    for &(convention, ioctl) in IOCTLS {
        filter.extend([
            load(CONVENTION),
            equal(convention, 0, 6),
            load(NUMBER),
            equal(ioctl, 0, 4),
            load(REQUEST),
            equal(libc::TIOCSTI as u32, 1, 0),
            equal(libc::TIOCLINUX as u32, 0, 1),
            answer(libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        ]);
    }
    filter.push(answer(libc::SECCOMP_RET_ALLOW));
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: `program` describes `filter`, and both outlive the call.
    Errno::result(unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) }).map(drop)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::{Command, Stdio};

    use super::*;

    /// A new kernel never gets this domain through the binary. It binds only the test's thread.
    #[test]
    fn the_domain_for_older_kernels_protects_processes_and_lets_files_move() {
        let Some(domain) = file_domain() else {
            assert!(std::env::var_os("CI").is_none(), "CI needs Landlock");
            return eprintln!("did not run: this machine has no Landlock");
        };
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        fs::create_dir(path("sub")).unwrap();
        fs::write(path("file"), "").unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                Capabilities(0).apply().unwrap();
                prctl::set_no_new_privs().unwrap();
                let mut cat = Command::new("cat");
                let mut outside = cat.env("MADE", "up").stdin(Stdio::piped()).spawn().unwrap();
                let environ = format!("/proc/{}/environ", outside.id());
                // It can be read only once its `exec` is complete.
                let mut tries = (0..5000).map(|_| {
                    std::thread::sleep(std::time::Duration::from_millis(1));
                    fs::read(&environ)
                });
                assert!(tries.any(|read| read.is_ok()));
                domain.restrict_self().unwrap();
                assert!(fs::read(&environ).is_err());
                fs::rename(path("file"), path("sub/file")).unwrap();
                outside.wait().unwrap();
            });
        });
    }
}
