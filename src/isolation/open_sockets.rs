//! The sockets that an agent could reach on a host that cannot close them. Only files are looked at,
//! since a connection could start the service behind one.

use std::collections::BTreeSet;
use std::env;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::environment::Env;
use super::places::{Variables, entries, is_within, real};
use super::terms::{Program, Role, Terms};
use super::{session, shortfall};
use crate::config::{Isolation, Protect};
use crate::process::{self, IsolationLevel, Policy, User};

/// screen, zellij and Podman keep their sockets this far below the folder that is known.
const DEPTH: usize = 2;

/// An abstract socket is named with a leading `@`.
pub(super) fn find(terms: &Terms, program: &Program, policy: &Policy) -> Vec<PathBuf> {
    let agent = &terms.agent;
    let is_asked = agent.isolation != Isolation::None && agent.protect.contains(&Protect::Sockets);
    if program.role != Role::Agent || !is_asked {
        return Vec::new();
    }
    let ours: Env = env::vars_os().collect();
    let both = [Variables(&ours), program.variables];
    let mut open = BTreeSet::new();
    if !program.user.iter().any(User::is_other) && !process::support().scopes {
        open.extend(both.into_iter().filter_map(session::abstract_bus));
    }
    if shortfall::guards_sockets(terms) {
        return Vec::from_iter(open);
    }
    let user = program.user.clone().or_else(User::current);
    let mut accepted: Vec<_> = agent.reveal.iter().map(|it| real(it)).collect();
    if user.as_ref().is_some_and(|it| it.uid != 0) {
        // Every user may connect to it, and only root is obeyed without a password.
        accepted.push(real(session::SYSTEM_BUS.as_ref()));
    }
    let is_open = |path: &PathBuf| {
        let is_shown = terms.level != IsolationLevel::Nothing && policy.shows(path);
        !is_shown && !is_within(path, &accepted) && user.iter().all(|it| it.may_write(path))
    };
    let places = both.map(|it| [session::sockets(it), it.paths(session::RUNTIME_FOLDERS)]);
    let places: BTreeSet<_> = places
        .iter()
        .flatten()
        .flatten()
        .map(|it| real(it))
        .collect();
    let found = places.iter().flat_map(|it| sockets_at(it, DEPTH));
    open.extend(found.filter(is_open));
    Vec::from_iter(open)
}

fn sockets_at(path: &Path, depth: usize) -> Vec<PathBuf> {
    match path.symlink_metadata().map(|it| it.file_type()) {
        Ok(kind) if kind.is_socket() => vec![path.to_owned()],
        Ok(kind) if kind.is_dir() && depth > 0 => entries(path)
            .flat_map(|it| sockets_at(&it, depth - 1))
            .collect(),
        _ => Vec::new(),
    }
}
