//! A policy while it is drawn up. Paths are named as the owner sees them, links and all.

use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::places::{entries, is_dot_file, real};
use crate::files;
use crate::process::{Access, Policy, unfollowed};

pub(super) struct Draft {
    pub policy: Policy,
    /// The checkout's top folder.
    pub root: PathBuf,
    /// The homes that are kept from the program.
    pub homes: Vec<PathBuf>,
    /// What the attempt file hides, and what it reveals. No default overrides either.
    pub closed: Vec<PathBuf>,
    pub revealed: Vec<PathBuf>,
}

impl Draft {
    /// Where the path leads, and the links on the way with their targets. `None` if an agent could
    /// have made one of them, and so have chosen what is opened.
    fn resolve(&self, path: &Path) -> Option<(PathBuf, Vec<(PathBuf, PathBuf)>)> {
        let real = files::follow_links(path).ok()?;
        let links = links_on(path);
        let is_loose = |(link, _): &(PathBuf, PathBuf)| {
            let folder = link.parent().unwrap_or(link);
            self.policy.lets_write(folder) && access(folder, AccessFlags::W_OK).is_ok()
        };
        (!links.iter().any(is_loose)).then_some((real, links))
    }

    /// Whether the agent has no say in what is at this path.
    pub(super) fn is_owners(&self, path: &Path) -> bool {
        let resolved = self.resolve(path);
        resolved.is_some_and(|(real, _)| !self.policy.lets_write(&real))
    }

    /// Makes the links on the way to a path again, and returns where it leads.
    pub(super) fn lead_to(&mut self, path: &Path) -> Option<PathBuf> {
        let (real, links) = self.resolve(path)?;
        for (link, target) in links {
            if !self.policy.shows(&link) {
                self.policy.set(link, Access::Link(target));
            }
        }
        Some(real)
    }

    pub(super) fn is_closed(&self, path: &Path) -> bool {
        let real = real(path);
        self.closed.iter().any(|closed| real.starts_with(closed))
    }

    fn is_revealed(&self, real: &Path) -> bool {
        // A folder above the workspace is revealed for the sake of its other contents.
        let reaches = |it: &PathBuf| it.starts_with(&self.root) || !real.starts_with(&self.root);
        (self.revealed.iter()).any(|it| real.starts_with(it) && reaches(it))
    }

    /// Lets the program read a path that exists, unless it can already or the file hides it.
    pub(super) fn show(&mut self, path: &Path) {
        if path.exists()
            && !self.is_closed(path)
            && let Some(real) = self.lead_to(path)
            && !self.policy.shows(&real)
            && !self.homes.iter().any(|home| home.starts_with(&real))
        {
            self.policy.set(real, Access::Read);
        }
    }

    /// Lets the program write a path that exists, unless the file hides it.
    pub(super) fn open(&mut self, path: &Path) {
        if path.exists()
            && !self.is_closed(path)
            && let Some(real) = self.lead_to(path)
        {
            self.open_real(&real);
        }
    }

    /// Of a home in it, only what is no dot file is opened.
    pub(super) fn open_real(&mut self, real: &Path) {
        for home in self.homes.iter().filter(|home| home.starts_with(real)) {
            let plain = entries(home).filter(|it| !is_dot_file(it) && !it.is_symlink());
            let plain: Vec<_> = plain.filter(|it| !self.is_closed(it)).collect();
            plain
                .into_iter()
                .for_each(|it| self.policy.set(it, Access::Write));
        }
        // Programs that have no workspace are started in `/`.
        if real.parent().is_some() && !self.homes.iter().any(|home| home == real) {
            self.policy.set(real, Access::Write);
        }
    }

    /// Keeps the program from writing a path, which need not exist, unless the file reveals it.
    pub(super) fn lock(&mut self, path: &Path) {
        let real = real(path);
        if self.policy.lets_write(&real)
            && !self.is_revealed(&real)
            && !self.root.starts_with(&real)
        {
            let revealed = &self.revealed;
            self.policy.retain(|it, access| {
                !it.starts_with(&real)
                    || *access != Access::Write
                    || revealed.iter().any(|own| own == it)
            });
            self.policy.set(real, Access::Read);
        }
    }

    /// Puts a file with this text at the path, unless the attempt file decides about that path.
    pub(super) fn replace(&mut self, path: &Path, text: Vec<u8>) {
        let Some((folder, name)) = path.parent().zip(path.file_name()) else {
            return;
        };
        let named = self.lead_to(folder).unwrap_or_else(|| real(folder));
        let named = named.join(name);
        let place = match self.policy.shows(&named) {
            true => real(&named),
            false => named,
        };
        if !self.is_closed(&place) && !self.is_revealed(&place) {
            self.policy.set(place, Access::Text(text));
        }
    }

    /// Covers a path and all that is shown in it, but for the workspace.
    pub(super) fn cover(&mut self, real: &Path, access: Access) {
        self.clear_below(real);
        match self.policy.rule(real) {
            (at, Access::Own(_) | Access::Hidden) if at != real => {}
            // Nothing leads to it any more, and the place is free for the program's own use.
            (at, _) if at == real && self.policy.own(real.parent().unwrap_or(real)).is_some() => {
                self.policy.retain(|path, _| path != real);
            }
            _ => self.policy.set(real, access),
        }
    }

    fn clear_below(&mut self, real: &Path) {
        let root = &self.root;
        let stays = |path: &Path| path.starts_with(root) && !real.starts_with(root);
        (self.policy).retain(|path, _| path == real || !path.starts_with(real) || stays(path));
    }

    /// `reveal`: the path is as it is outside.
    pub(super) fn reveal(&mut self, path: &Path) {
        if let Some(real) = self.lead_to(path).filter(|it| it.exists()) {
            if real != self.root {
                self.clear_below(&real);
            }
            self.policy.set(&real, Access::Write);
            self.revealed.push(real);
        }
    }

    /// `read`: the path is shown, read-only.
    pub(super) fn read(&mut self, path: &Path) {
        if let Some(real) = self.lead_to(path).filter(|it| it.exists()) {
            self.policy.set(real, Access::Read);
        }
    }
}

/// The links on the way to a path that has no loop, each at its real place and with its target.
fn links_on(path: &Path) -> Vec<(PathBuf, PathBuf)> {
    let mut links = Vec::new();
    for step in path.ancestors().filter(|step| step.is_symlink()) {
        let link = unfollowed(step);
        if let Ok(target) = link.read_link() {
            links.extend(links_on(&link.with_file_name(&target)));
            links.push((link, target));
        }
    }
    links
}
