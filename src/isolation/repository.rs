//! The repository that a workspace is in.
//!
//! The agent writes `.git`, so a git folder elsewhere counts only if it names this checkout in turn.

use std::env;
use std::path::{Path, PathBuf};

use super::git_config;
use super::places::{entries, real, text_of};

#[derive(Debug, Clone)]
pub(crate) struct Repository {
    /// The checkout's top folder. Outside any repository it is the workspace itself.
    pub root: PathBuf,
    /// The git folder of this checkout, which for a worktree or a submodule lies outside `root`.
    pub git_dir: Option<PathBuf>,
    /// The git folder that all worktrees share.
    pub common_dir: Option<PathBuf>,
}

impl Repository {
    /// `workspace` has no link in it.
    pub(crate) fn around(workspace: &Path) -> Self {
        // A repository of dot files does not make the whole home the workspace.
        let shared = [env::temp_dir(), "/tmp".into()].into_iter();
        let shared: Vec<_> = shared.chain(env::home_dir()).map(|it| real(&it)).collect();
        let is_project = |folder: &&Path| !shared.iter().any(|it| it.starts_with(folder));
        let mut above = workspace.ancestors().take_while(is_project);
        let root = above.find(|folder| folder.join(".git").exists());
        let (git_dir, common_dir) = root.and_then(git_dirs).unzip();
        Self {
            root: root.unwrap_or(workspace).to_owned(),
            git_dir,
            common_dir,
        }
    }

    /// What stands for the repository with all its worktrees.
    pub(crate) fn main_folder(&self) -> &Path {
        match self.common_dir.as_deref() {
            Some(folder) if folder.ends_with(".git") => folder.parent().unwrap_or(folder),
            other => other.unwrap_or(&self.root),
        }
    }

    /// The git folder of each other worktree, with the file in its checkout that names that folder.
    pub(super) fn other_worktrees(&self) -> Vec<(PathBuf, PathBuf)> {
        let folders = self.common_dir.iter();
        let folders = folders.flat_map(|it| entries(&it.join("worktrees")));
        let with_pointer = |git_dir: PathBuf| {
            let pointer = real(&git_dir.join(text_of(&git_dir.join("gitdir")).trim()));
            let (named, _) = git_dirs(pointer.parent()?)?;
            (named == git_dir).then_some((git_dir, pointer))
        };
        let others = folders.filter(|it| Some(it) != self.git_dir.as_ref());
        others.filter_map(with_pointer).collect()
    }

    /// The files that tell git what to run, whether or not they exist, apart from the main config.
    pub(crate) fn git_settings(&self) -> Vec<PathBuf> {
        let mut folders = Vec::from_iter(self.common_dir.clone());
        let mut found = Vec::new();
        while let Some(folder) = folders.pop() {
            found.extend(["hooks", "config.worktree", "commondir"].map(|name| folder.join(name)));
            for worktree in entries(&folder.join("worktrees")) {
                let common_dir = worktree.join("commondir");
                let config = worktree.join("config.worktree");
                let is_ours = Some(&worktree) == self.git_dir.as_ref();
                // Another's files count only if they are not as `git worktree add` leaves them.
                let is_usual = real(&worktree.join(text_of(&common_dir).trim())) == folder;
                let config = Some(config).filter(|it| is_ours || it.exists());
                found.extend(config);
                found.extend(Some(common_dir).filter(|it| is_ours || !is_usual && it.exists()));
            }
            let mut modules = vec![folder.join("modules")];
            while let Some(module) = modules.pop() {
                if module.is_symlink() {
                    continue;
                } else if module.join("HEAD").is_file() {
                    found.push(module.join("config"));
                    folders.push(module);
                } else {
                    modules.extend(entries(&module));
                }
            }
        }
        found.extend(Some(self.root.join(".git")).filter(|pointer| pointer.is_file()));
        found
    }
}

fn git_dirs(root: &Path) -> Option<(PathBuf, PathBuf)> {
    let dot_git = root.join(".git");
    if dot_git.symlink_metadata().ok()?.is_dir() {
        return Some((dot_git.clone(), dot_git));
    }
    let git_dir = real(&root.join(text_of(&dot_git).strip_prefix("gitdir:")?.trim()));
    if real(&git_dir.join(text_of(&git_dir.join("gitdir")).trim())) == dot_git {
        let worktrees = git_dir.parent().filter(|it| it.ends_with("worktrees"))?;
        let common_dir = worktrees.parent()?.to_owned();
        // An agent that writes `worktrees` must not be able to name the folder above it.
        let is_git_folder = common_dir.join("HEAD").is_file() && common_dir.join("refs").is_dir();
        return is_git_folder.then_some((git_dir, common_dir));
    }
    let config = git_config::parse(&text_of(&git_dir.join("config")));
    let checkout = config.iter().rfind(|it| it.is("core", "worktree"))?;
    (real(&git_dir.join(&checkout.value)) == root).then(|| (git_dir.clone(), git_dir))
}
