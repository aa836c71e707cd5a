//! What a program is shown: its workspace, what the attempt file names, and what it needs to run.

use std::env;
use std::path::{Path, PathBuf};

use super::Layers;
use crate::isolation::code::{Command, virtual_environments};
use crate::isolation::git_global::GlobalConfig;
use crate::isolation::places::{is_dot_file, is_within, real};
use crate::isolation::project::Rules;
use crate::isolation::terms::Role;
use crate::isolation::{settings, signing, toolchains};
use crate::process::{Access, unfollowed, wildcard};

impl Layers<'_> {
    pub(super) fn open_workspace(&mut self) {
        let root = self.draft.root.clone();
        let policy = &mut self.draft.policy;
        if let Some((_, inside)) = policy.own(&root) {
            // A write beside the workspace is meant for the owner, so it must fail.
            let first = root
                .ancestors()
                .nth(inside.iter().count().saturating_sub(1));
            let first = first.filter(|it| !is_dot_file(it) && !it.ends_with("go"));
            first
                .into_iter()
                .for_each(|it| policy.set(it, Access::Hidden));
        }
        let outside = self
            .repository
            .common_dir
            .iter()
            .filter(|it| !it.starts_with(&root));
        for folder in outside.chain([&root]) {
            self.draft.open_real(folder);
        }
        if self.program.role != Role::TrustedServer && self.terms.limits_writes() {
            for folder in virtual_environments(self.program.variables) {
                self.draft.open(&folder);
            }
        }
    }

    /// `agent.hide`, `read` and `reveal`.
    pub(super) fn apply_file(&mut self, projects: &[Rules]) {
        let agent = &self.terms.agent;
        let program = self.program;
        let lent = |paths| {
            if program.role == Role::TrustedServer {
                &[][..]
            } else {
                paths
            }
        };
        let read = [lent(&agent.read), program.read].concat();
        let reveal = [lent(&agent.reveal), program.reveal].concat();
        let spared = [&agent.read, &agent.reveal, program.read, program.reveal].concat();
        let own = [program.read, program.reveal].concat();
        let is_lifted = |path: &PathBuf| own.iter().any(|it| it == path || real(it) == real(path));
        let mut hide = self.terms.given.clone();
        hide.retain(|path| !is_lifted(path));
        let matched = agent.hide_patterns.iter();
        let matched = matched.flat_map(|pattern| wildcard::matches(pattern, |_| ()));
        let matched = matched.filter(|path| path.exists() && !is_within(path, &spared));
        let matched = matched.filter(|path| !projects.iter().any(|it| it.spared.contains(path)));
        let closed: Vec<_> = hide
            .iter()
            .cloned()
            .chain(matched)
            .map(|it| real(&it))
            .collect();
        for path in &closed {
            self.draft.cover(path, Access::Hidden);
        }
        read.iter().for_each(|path| self.draft.read(path));
        reveal.iter().for_each(|path| self.draft.reveal(path));
        // What is hidden inside a shown folder stays so.
        let opened: Vec<_> = read.iter().chain(&reveal).map(|it| real(it)).collect();
        for path in closed.iter().filter(|it| is_within(it, &opened)) {
            self.draft.cover(path, Access::Hidden);
        }
        self.draft.closed = closed;
        self.confinement.hide = hide;
        // What comes to match in the workspace during a run is the agent's own work, or git's.
        let root = &self.draft.root;
        let is_watched = |it: &&PathBuf| self.holds_home(root) || !real(it).starts_with(root);
        self.confinement.patterns = agent
            .hide_patterns
            .iter()
            .filter(is_watched)
            .cloned()
            .collect();
        self.confinement.spared = spared.iter().map(|it| unfollowed(it)).collect();
    }

    /// What the program cannot do without.
    pub(super) fn show_needs(&mut self) {
        let needs = &self.program.needs;
        let variables = self.program.variables;
        let draft = &mut self.draft;
        for path in &needs.private {
            draft.lead_to(path);
        }
        for (path, text) in &needs.texts {
            draft.replace(path, text.clone());
        }
        needs.write.iter().for_each(|path| draft.open(path));
        for path in &needs.read {
            draft.show(path);
            draft.lock(path);
        }
        signing::show(draft, variables);
        if self.terms.limits_writes() {
            self.show_code(self.program.command.words);
            for words in &self.terms.direct {
                if self.program.role == Role::Agent {
                    self.show_code(words);
                }
            }
            toolchains::show(&mut self.draft, variables);
            if self.program.role == Role::Agent {
                self.copy_global_configs();
            }
            settings::show(&mut self.draft, variables, &self.global_configs);
            if self.program.role == Role::Agent {
                settings::add_for_agent(&mut self.draft, variables, &self.terms.lent_files);
            }
        }
    }

    /// Only where a private folder stands in for the config's, and the attempt file does not show it.
    fn copy_global_configs(&mut self) {
        let secrets: Vec<_> = self.terms.own.iter().map(|it| real(it)).collect();
        let user = self.program.user.as_ref().filter(|it| it.is_other());
        for named in self.program.variables.paths(settings::GIT) {
            let path = unfollowed(&named);
            let homes = &self.confinement.homes;
            let is_private = homes.iter().any(|it| path.starts_with(&it.outside));
            if !is_private || self.draft.policy.shows(&path) || !self.draft.is_owners(&named) {
                continue;
            }
            // Another user's link must not lead us to a file that only we can read.
            let is_withheld = self.draft.is_closed(&path)
                || is_within(&real(&path), &secrets)
                || path.is_symlink() && user.is_some_and(|it| !it.may_read(&path));
            let text = match is_withheld {
                true => String::new(),
                false => settings::without_credentials(&path),
            };
            if let Some(folder) = named.parent().filter(|_| !text.is_empty()) {
                self.draft.lead_to(folder);
            }
            self.global_configs.push(GlobalConfig { path, text });
        }
    }

    /// What an agent can write has no say here, or it could have any path shown to its next run.
    fn show_code(&mut self, words: &[String]) {
        let program = self.program;
        let draft = &mut self.draft;
        let words = words.iter().map(|word| {
            let value = word.split_once('=').map_or(&**word, |(_, value)| value);
            match program.command.existing(value) {
                Some(path) if !draft.is_owners(&path) => String::new(),
                _ => word.clone(),
            }
        });
        let words: Vec<_> = words.collect();
        let folders = program.variables.folders("PATH").into_iter();
        let path = env::join_paths(folders.filter(|it| draft.is_owners(it))).unwrap_or_default();
        let command = Command {
            words: &words,
            path: &path,
            ..program.command
        };
        let code = command.code_with(program.variables);
        let paths = [&code.binaries, &code.sources, &self.terms.binaries];
        for path in paths.into_iter().flatten() {
            draft.show(path);
        }
        let holds_home = |cwd: &Path| self.home.iter().any(|it| it.starts_with(cwd));
        if let Some(cwd) = command.cwd.filter(|cwd| !holds_home(cwd)) {
            draft.show(cwd);
        }
    }
}
