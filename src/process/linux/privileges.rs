//! What a program gives up just before it is executed.

use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, Scope,
};
use nix::errno::Errno;
use nix::sys::prctl;
use nix::unistd::Uid;
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, remove_capability_from_bounding_set,
    set_capabilities,
};

use super::seccomp;
use crate::process::error::{Context, SpawnError};
use crate::process::protocol::Setup;
use crate::process::spec::{Io, IsolationLevel};
use crate::process::user::User;

/// What a confined root keeps, which is enough to install packages. None of these reaches past a
/// mount, into a process, onto a disk or onto the wire.
const ROOT_KEEPS: CapabilitySet = CapabilitySet::CHOWN
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::FOWNER)
    .union(CapabilitySet::FSETID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETPCAP)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::SYS_CHROOT)
    .union(CapabilitySet::AUDIT_WRITE)
    .union(CapabilitySet::SETFCAP);

pub(in crate::process) fn restrict(setup: &Setup) -> Result<(), SpawnError> {
    let level = setup.confinement.level;
    if level == IsolationLevel::Nothing && setup.user.is_none() {
        return Ok(());
    }
    let kept = match setup.user.is_none() && Uid::effective().is_root() {
        true => ROOT_KEEPS & effective(),
        false => CapabilitySet::empty(),
    };
    bound_to(kept);
    setup.user.as_ref().map_or(Ok(()), User::assume)?;
    keep_only(kept).context("drop capabilities")?;
    prctl::set_no_new_privs().context("forbid new privileges")?;

    let sockets = setup.confinement.scope_sockets;
    let domain = match level {
        IsolationLevel::Nothing => None,
        IsolationLevel::Landlock => Some(
            landlock_domain(sockets)
                .ok_or(Errno::ENOSYS)
                .context("use Landlock")?,
        ),
        // Landlock's signal scope, where the kernel has it, keeps `kill 0` from reaching mcp-valet.
        IsolationLevel::Mounts | IsolationLevel::Namespaces => scoped_domain(sockets),
    };
    if let Some(domain) = domain {
        let entered = domain.restrict_self().map_err(std::io::Error::other);
        entered.context("enter a Landlock domain")?;
    }
    if setup.io == Io::Inherit {
        seccomp::forbid_typing().context("keep the agent from typing on the terminal")?;
    }
    Ok(())
}

/// Any domain keeps a process from reading those outside it, so this one restricts all but nothing.
pub(super) fn landlock_domain(sockets: bool) -> Option<RulesetCreated> {
    scoped_domain(sockets).or_else(file_domain)
}

/// Before Linux 6.12 a domain needs a file rule. Any such rule also forbids mounts, and moving
/// files between folders unless `Refer` is granted.
fn file_domain() -> Option<RulesetCreated> {
    let rules = strict().handle_access(AccessFs::MakeBlock | AccessFs::Refer);
    let everywhere = PathBeneath::new(PathFd::new("/").ok()?, AccessFs::Refer);
    rules.ok()?.create().ok()?.add_rule(everywhere).ok()
}

pub(super) fn scoped_domain(sockets: bool) -> Option<RulesetCreated> {
    let scopes = match sockets {
        true => Scope::Signal | Scope::AbstractUnixSocket,
        false => Scope::Signal.into(),
    };
    strict().scope(scopes).ok()?.create().ok()
}

/// By default the crate silently leaves out what the kernel lacks.
fn strict() -> Ruleset {
    Ruleset::default().set_compatibility(CompatLevel::HardRequirement)
}

/// Our effective capabilities.
pub(super) fn effective() -> CapabilitySet {
    capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective)
}

/// Shrinks the bounding set to `kept` where we may. `no_new_privs` does the same job anyway.
fn bound_to(kept: CapabilitySet) {
    // By number, since the kernel may have capabilities that rustix has no name for.
    let all = (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
    let mut others = all.filter(|capability| !kept.contains(*capability));
    let _ = others.try_for_each(remove_capability_from_bounding_set);
}

/// Leaves nothing inheritable, which empties the ambient set too.
fn keep_only(kept: CapabilitySet) -> rustix::io::Result<()> {
    let sets = CapabilitySets {
        effective: kept,
        permitted: kept,
        inheritable: CapabilitySet::empty(),
    };
    set_capabilities(None, sets)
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
                keep_only(CapabilitySet::empty()).unwrap();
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
