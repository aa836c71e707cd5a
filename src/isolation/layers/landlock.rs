//! Landlock can take a right away inside a folder only by forbidding new files in that folder.
//! Where a program must be able to make them, such a rule is dropped.

use std::path::{Path, PathBuf};

use super::Layers;
use crate::isolation::places::real;
use crate::isolation::terms::Role;
use crate::process::Access;

impl Layers<'_> {
    /// Returns the paths that the dropped rules hid, or that `read` made read-only.
    pub(super) fn fit_to_landlock(&mut self) -> Vec<PathBuf> {
        let added = self.program.needs.projects.iter().map(|it| real(it));
        let own = self.repository.common_dir.iter().chain([&self.draft.root]);
        let projects = own.cloned().chain(added);
        let projects: Vec<_> = projects.filter(|it| !self.holds_home(it)).collect();
        let asked = self.terms.agent.read.iter().chain(self.program.read);
        let asked: Vec<_> = asked.map(|it| real(it)).collect();

        let mut policy = self.draft.policy.clone();
        let mut uncovered = Vec::new();
        policy.retain(|path, access| {
            let is_in_project = projects.iter().any(|it| path.starts_with(it));
            match access {
                Access::Write | Access::Socket => true,
                Access::Link(_) => !is_in_project,
                Access::Read if !asked.iter().any(|it| it == path) => {
                    !is_in_project && !self.is_among_new_files(path)
                }
                _ if is_in_project && !self.must_stay_hidden(path) => {
                    uncovered.extend(Some(path.to_owned()).filter(|it| it.exists()));
                    false
                }
                _ => true,
            }
        });
        self.draft.policy = policy;
        uncovered
    }

    /// An agent that could read such a path is not started. A server is, so it gives up making files
    /// beside that path.
    fn must_stay_hidden(&self, path: &Path) -> bool {
        let is_secret = self.terms.own.iter().any(|it| real(it) == path);
        let user = self.program.user.as_ref().filter(|user| user.is_other());
        self.program.role != Role::Agent
            && (is_secret || self.draft.is_closed(path))
            && user.map_or(path.exists(), |user| user.may_read(path))
    }

    /// Whether the path lies in a folder that the program is given for making files in. A folder
    /// with the home in it takes no new file anyway, since its dot files are hidden.
    fn is_among_new_files(&self, path: &Path) -> bool {
        let (folder, access) = self.draft.policy.enclosing(path);
        let is_system = folder.parent().is_none() || folder == Path::new("/proc");
        let is_temporary = self.temporary.iter().any(|it| it == folder);
        *access == Access::Write && !is_system && (is_temporary || !self.holds_home(folder))
    }
}
