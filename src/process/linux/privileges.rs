//! What a program gives up just before it is executed.

use nix::sys::prctl;
use nix::unistd::Uid;
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, remove_capability_from_bounding_set,
    set_capabilities,
};

use super::{file_rules, seccomp};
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
    // While we may still open every path that it names.
    let domain = file_rules::domain(setup).context("use Landlock")?;
    let kept = match setup.user.is_none() && Uid::effective().is_root() {
        true => ROOT_KEEPS & effective(),
        false => CapabilitySet::empty(),
    };
    bound_to(kept);
    setup.user.as_ref().map_or(Ok(()), User::assume)?;
    keep_only(kept).context("drop capabilities")?;
    prctl::set_no_new_privs().context("forbid new privileges")?;

    if let Some(domain) = domain {
        let entered = domain.restrict_self().map_err(std::io::Error::other);
        entered.context("enter a Landlock domain")?;
    }
    if setup.io == Io::Inherit {
        seccomp::forbid_typing().context("keep the agent from typing on the terminal")?;
    }
    Ok(())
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
