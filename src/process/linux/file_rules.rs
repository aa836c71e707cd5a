//! A policy as Landlock rules, for hosts that refuse namespaces.
//!
//! Landlock only grants, and a right on a folder holds for all that is below it. So where the policy
//! takes a right away further down, the folders on the way do not get that right, and each of their
//! other entries does. An entry that appears in such a folder later has none.

use std::os::fd::AsFd;
use std::path::Path;
use std::{fs, io};

use landlock::{
    ABI, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, Scope, make_bitflags,
};
use nix::fcntl::OFlag;

use super::disks;
use super::mounts::Handle;
use crate::process::policy::{Access, Policy};
use crate::process::protocol::Setup;
use crate::process::spec::IsolationLevel;

pub(super) const FIRST_WITH_SCOPES: u8 = 6;

type Rights = BitFlags<AccessFs>;

/// Listing a folder is not limited: many programs list each folder above their own.
const READ: Rights = make_bitflags!(AccessFs::{Execute | ReadFile | ResolveUnix});
const CHANGE: Rights = make_bitflags!(AccessFs::{WriteFile | Truncate});
const ARRANGE: Rights = make_bitflags!(AccessFs::{
    RemoveDir | RemoveFile | MakeDir | MakeReg | MakeSock | MakeFifo | MakeSym | Refer
});
const NEVER: Rights = make_bitflags!(AccessFs::{MakeChar | MakeBlock});

struct Rules {
    policy: Policy,
    /// The rights that this kernel knows of.
    handled: Rights,
    created: RulesetCreated,
}

/// With mounts the domain has only scopes. `None` if there is nothing for Landlock to do.
pub(super) fn domain(setup: &Setup) -> io::Result<Option<RulesetCreated>> {
    let confinement = &setup.confinement;
    // By default the crate silently leaves out what the kernel lacks.
    let mut ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let has_scopes = confinement.landlock_abi >= FIRST_WITH_SCOPES;
    if has_scopes {
        // This keeps `kill 0` from reaching mcp-valet.
        let mut scopes = BitFlags::from(Scope::Signal);
        scopes.set(Scope::AbstractUnixSocket, confinement.scope_sockets);
        ruleset = ruleset.scope(scopes).map_err(io::Error::other)?;
    }
    if confinement.level == IsolationLevel::Landlock {
        // In the same ruleset, since a second one that granted no right would let no file move.
        return with_files(ruleset, setup).map(Some);
    }
    let created = has_scopes.then(|| ruleset.create());
    created.transpose().map_err(io::Error::other)
}

fn with_files(ruleset: Ruleset, setup: &Setup) -> io::Result<RulesetCreated> {
    let abi = ABI::from(i32::from(setup.confinement.landlock_abi));
    let known = AccessFs::from_read(abi) | AccessFs::from_write(abi);
    let handled = (READ | CHANGE | ARRANGE | NEVER) & known;
    let created = ruleset.handle_access(handled).and_then(Ruleset::create);
    let mut policy = setup.confinement.policy.clone();
    for disk in disks::readable(setup) {
        policy.set(disk, Access::Hidden);
    }
    let root = policy.access("/".as_ref()).clone();
    policy.set("/", root);
    // A device is written although its folder is read-only.
    let devices = policy.access("/dev".as_ref()).clone();
    policy.set("/dev", devices);
    let mut rules = Rules {
        policy: policy.clone(),
        handled,
        created: created.map_err(io::Error::other)?,
    };
    for (path, _) in policy.rules() {
        if let Some(handle) = Handle::exactly(path) {
            rules.grant(path, &handle, rules.rights(path))?;
        }
    }
    for output in [io::stdout().as_fd(), io::stderr().as_fd()] {
        // For `/dev/stdout`, if it leads to a file. The kernel takes no rule for a pipe.
        let _ = (&mut rules.created).add_rule(PathBeneath::new(output, CHANGE & handled));
    }
    Ok(rules.created)
}

impl Rules {
    fn rights(&self, path: &Path) -> Rights {
        let rights = match self.policy.rule(path) {
            (_, Access::Write) => READ | CHANGE | ARRANGE,
            (_, Access::Read) if path.starts_with("/dev") => READ | CHANGE,
            (_, Access::Read) => READ,
            (at, Access::Socket) => self.around(at) & !AccessFs::ResolveUnix,
            (at, Access::Link(_)) => self.around(at),
            _ => Rights::EMPTY,
        };
        rights & self.handled
    }

    fn around(&self, path: &Path) -> Rights {
        path.parent().map_or(Rights::EMPTY, |it| self.rights(it))
    }

    /// Grants those of `wanted` that hold for all below `path`, and the rest entry by entry.
    fn grant(&mut self, path: &Path, handle: &Handle, mut wanted: Rights) -> io::Result<()> {
        let found = handle.metadata()?;
        if found.is_symlink() {
            return Ok(());
        } else if !found.is_dir() {
            wanted &= READ | CHANGE;
        }
        let below = self.policy.below(path);
        let whole = below.fold(wanted, |whole, (path, _)| whole & self.rights(path));
        if !whole.is_empty() {
            let added = (&mut self.created).add_rule(PathBeneath::new(handle, whole));
            added.map_err(io::Error::other)?;
        }
        if whole == wanted {
            return Ok(());
        }
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            let inside = entry.path();
            let unmoved = handle.path().join(entry.file_name());
            if self.policy.rule(&inside).0 != inside
                && let Ok(handle) = Handle::open(&unmoved, OFlag::O_NOFOLLOW)
            {
                self.grant(&inside, &handle, wanted & !whole)?;
            }
        }
        Ok(())
    }
}
