//! What is taken from a program where it is otherwise shown: sockets, secrets, and the right to
//! write what runs later.

use std::env;

use super::Layers;
use crate::config::Protect;
use crate::isolation::code::{is_system, virtual_environments};
use crate::isolation::places::{Variables, is_within, real};
use crate::isolation::project::Rules;
use crate::isolation::terms::Role;
use crate::isolation::{second_mounts, session};
use crate::process::Access;

impl Layers<'_> {
    pub(super) fn hide_session(&mut self) {
        let ours: Vec<_> = env::vars_os().collect();
        for variables in [Variables(&ours), self.program.variables] {
            let mut found = Vec::new();
            if self.terms.limits_writes() {
                let mut logins = session::moved_logins(variables, self.program.workspace);
                logins.retain(|path| self.terms.lent_files.iter().all(|it| it.copy != *path));
                found.extend(logins.into_iter().map(|it| (it, Access::Hidden)));
            }
            if self.terms.protects(Protect::Sockets) {
                let mut sockets = session::sockets(variables);
                sockets.extend(variables.paths(session::OTHER_AGENTS));
                found.extend(sockets.into_iter().map(|it| (it, Access::Socket)));
            }
            if self.terms.limits_writes() || self.terms.protects(Protect::Sockets) {
                let folders = variables.paths(session::RUNTIME_FOLDERS).into_iter();
                found.extend(folders.map(|it| (it, Access::Hidden)));
            }
            for (path, access) in found {
                let path = real(&path);
                let is_device = path.starts_with("/dev") && !path.starts_with("/dev/shm");
                if self.draft.policy.shows(&path) && !self.is_shared(&path) && !is_device {
                    self.draft.cover(&path, access);
                }
            }
        }
    }

    /// Makes read-only what later runs with secrets, wherever the program could write it.
    pub(super) fn lock_code(&mut self) {
        let program = self.program;
        let root = &self.draft.root;
        let holds_home = self.holds_home(root);
        let agents = virtual_environments(program.variables);
        let path = env::var_os("PATH").unwrap_or_default();
        let programs = env::split_paths(&path).filter(|folder| {
            let is_agents =
                is_within(folder, &agents) || real(folder).starts_with(root) && !holds_home;
            folder.is_absolute() && !is_agents && !is_system(&real(folder))
        });
        let mut paths: Vec<_> = programs.chain(self.terms.binaries.clone()).collect();
        for trusted in &self.terms.code {
            paths.extend(trusted.code.binaries.iter().cloned());
            // A server may keep data beside its code.
            if program.role != Role::TrustedServer || trusted.slug.as_deref() != Some(program.name)
            {
                paths.extend(trusted.code.sources.iter().cloned());
            }
        }
        paths.extend(self.repository.git_settings());
        paths.extend(
            self.repository
                .common_dir
                .iter()
                .map(|it| it.join("config")),
        );
        // Most servers share their launcher, and this is done for each of them.
        paths.sort();
        paths.dedup();
        paths.retain(|path| !self.is_shared(&real(path)));
        for path in paths {
            if path.exists() {
                self.draft.lock(&path);
            } else if !is_within(&path, &self.draft.revealed) {
                self.absent.push(path);
            }
        }
    }

    /// Nothing opens these.
    pub(super) fn hide_secrets(&mut self) {
        for path in &self.terms.own {
            self.draft.cover(&real(path), Access::Hidden);
        }
        self.confinement.hide.extend(self.terms.own.clone());
    }

    /// Masks a project's `.env` files, a secret's own included, and locks its hooks.
    pub(super) fn guard(&mut self, project: Rules) {
        // A folder above the project is shown for the sake of its other contents.
        let spared = self.confinement.spared.iter().map(|it| real(it));
        let spared: Vec<_> = spared.filter(|it| it.starts_with(&project.root)).collect();
        for (path, access) in project.masks {
            let is_source = self.terms.own.iter().any(|it| real(it) == path);
            let is_in_sight = match is_source {
                true => self.draft.policy.enclosing(&path).1.shows(),
                false => self.draft.policy.shows(&path) && !is_within(&path, &spared),
            };
            if is_in_sight && !self.draft.is_closed(&path) {
                self.draft.policy.set(path, access);
            }
        }
        project.read_only.iter().for_each(|it| self.draft.lock(it));
    }

    pub(super) fn cover_second_mounts(&mut self) {
        let secret = self.terms.own.iter().map(|it| real(it));
        let secret: Vec<_> = secret.chain(self.draft.closed.clone()).collect();
        second_mounts::cover(&mut self.draft.policy, &secret);
    }
}
