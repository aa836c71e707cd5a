//! One program's policy, drawn up in layers. Each later one knows what the earlier ones allow.

mod guarded;
mod home;
mod landlock;
mod shown;
mod worktrees;

use std::env;
use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::git_global::GlobalConfig;
use super::open_sockets;
use super::places::real;
use super::repository::Repository;
use super::terms::{Program, Role, Terms};
use crate::config::{Isolation, Protect};
use crate::process::{Confinement, IsolationLevel, Policy, User, unfollowed, wildcard};

const TEMPORARY: &str = "/tmp /var/tmp /dev/shm $TMPDIR";

pub(crate) struct Drawn {
    pub confinement: Confinement,
    /// What is to be kept from the program, and on this host is not.
    pub uncovered: Vec<PathBuf>,
    /// What would run by itself later. No mount can keep the program from making it.
    pub absent: Vec<PathBuf>,
    /// The sockets that are to be closed to an agent, and on this host are not.
    pub(super) open_sockets: Vec<PathBuf>,
    pub(super) global_configs: Vec<GlobalConfig>,
    pub(super) repository: Repository,
}

struct Layers<'a> {
    terms: &'a Terms,
    program: &'a Program<'a>,
    repository: Repository,
    draft: Draft,
    temporary: Vec<PathBuf>,
    /// The owner's home, or that of the program's user.
    home: Option<PathBuf>,
    /// The folder for this program's private folders, if it could be made.
    store: Option<PathBuf>,
    confinement: Confinement,
    absent: Vec<PathBuf>,
    global_configs: Vec<GlobalConfig>,
}

pub(super) fn draw(terms: &Terms, program: &Program) -> Drawn {
    let repository = Repository::around(program.workspace);
    if terms.level == IsolationLevel::Nothing {
        return Drawn {
            confinement: terms.base(),
            uncovered: all_to_cover(terms, program),
            absent: Vec::new(),
            open_sockets: open_sockets::find(terms, program, &Policy::default()),
            global_configs: Vec::new(),
            repository,
        };
    }
    let temporary = program.variables.paths(TEMPORARY).into_iter();
    let temporary = temporary.chain([env::temp_dir()]).map(|it| real(&it));
    let mut layers = Layers {
        terms,
        program,
        draft: Draft {
            policy: Policy::default(),
            root: repository.root.clone(),
            homes: Vec::new(),
            closed: Vec::new(),
            revealed: Vec::new(),
        },
        repository,
        temporary: temporary.filter(|it| it.parent().is_some()).collect(),
        home: program.variables.home().map(|home| real(&home)),
        store: None,
        confinement: terms.base(),
        absent: Vec::new(),
        global_configs: Vec::new(),
    };
    if terms.limits_writes() {
        layers.limit_writes();
        layers.replace_homes();
    }
    layers.open_workspace();
    layers.hide_session();
    let folders = program.needs.projects.iter().map(PathBuf::as_path);
    let rules = |it| {
        terms
            .projects
            .rules(it, &terms.homes, program.role == Role::Agent)
    };
    let projects: Vec<_> = folders.chain([program.workspace]).map(rules).collect();
    layers.apply_file(&projects);
    layers.show_needs();
    layers.guard_other_worktrees();
    if terms.protects(Protect::Startup) {
        layers.lock_code();
    }
    layers.hide_secrets();
    projects.into_iter().for_each(|it| layers.guard(it));
    layers.cover_second_mounts();
    layers.finish()
}

/// What would be kept from an agent, on a host that can keep nothing from it.
fn all_to_cover(terms: &Terms, program: &Program) -> Vec<PathBuf> {
    let agent = &terms.agent;
    let mut paths = terms.given.clone();
    if program.role == Role::Agent && agent.isolation != Isolation::None {
        let project = terms.projects.rules(program.workspace, &terms.homes, true);
        let patterns = agent.hide_patterns.iter();
        let matched = patterns.flat_map(|pattern| wildcard::matches(pattern, |_| ()));
        paths.extend(matched.filter(|it| !project.spared.contains(it)));
        paths.extend(project.masks.into_keys());
    }
    let shown = agent.read.iter().chain(&agent.reveal);
    let shown: Vec<_> = shown.map(|it| real(it)).collect();
    paths.retain(|path| !shown.contains(&real(path)));
    paths.extend(terms.own.clone());
    paths.retain(|path| path.exists());
    paths.sort();
    paths.dedup();
    paths
}

impl Layers<'_> {
    fn is_landlock(&self) -> bool {
        self.confinement.level == IsolationLevel::Landlock
    }

    fn holds_home(&self, folder: &Path) -> bool {
        self.home.iter().any(|home| home.starts_with(folder))
    }

    fn is_other_user(&self) -> bool {
        self.program.user.as_ref().is_some_and(User::is_other)
    }

    /// It is or holds a folder in which the program works.
    fn is_shared(&self, folder: &Path) -> bool {
        let own = self.temporary.iter().chain(&self.home);
        (own.chain([&self.draft.root])).any(|own| own.starts_with(folder))
    }

    fn finish(mut self) -> Drawn {
        let uncovered = match self.is_landlock() {
            true => self.fit_to_landlock(),
            false => Vec::new(),
        };
        self.place_homes();
        self.redirect_variables();
        self.give_temporary_folder();
        let policy = self.draft.policy;
        let is_in_reach = |path: &PathBuf| policy.own(&unfollowed(path)).is_none();
        self.confinement.hide.retain(is_in_reach);
        self.confinement.patterns.retain(is_in_reach);
        self.absent
            .retain(|it| it.symlink_metadata().is_err() && policy.lets_write(&real(it)));
        let held = self.terms.held.iter();
        let held =
            held.filter(|it| !policy.shows(it.path()) && self.confinement.level.hides_files());
        self.confinement.held = held.cloned().collect();
        self.confinement.policy = policy;
        Drawn {
            open_sockets: open_sockets::find(self.terms, self.program, &self.confinement.policy),
            global_configs: self.global_configs,
            confinement: self.confinement,
            uncovered,
            absent: self.absent,
            repository: self.repository,
        }
    }
}
