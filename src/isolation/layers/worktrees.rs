//! The owner's other checkouts of the repository, whose records lie in the git folder that a
//! program can write.

use super::Layers;
use crate::config::Protect;
use crate::process::Access;

impl Layers<'_> {
    pub(super) fn guard_other_worktrees(&mut self) {
        for (git_dir, pointer) in self.repository.other_worktrees() {
            let checkout = pointer.parent().unwrap_or(&pointer);
            // `git worktree remove` must be able to delete the record of one that is the agent's.
            if self.draft.policy.lets_write(checkout) {
                continue;
            }
            if self.draft.policy.own(checkout).is_some() && !self.holds_home(checkout) {
                self.draft.policy.set(checkout, Access::Hidden);
            }
            // `git worktree prune` deletes the index and HEAD of a checkout that it cannot find.
            self.draft.show(&pointer);
            if self.terms.protects(Protect::Startup) {
                for name in ["commondir", "config.worktree"] {
                    self.draft.lock(&git_dir.join(name));
                }
            }
        }
    }
}
