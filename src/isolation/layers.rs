//! One program's policy, drawn up in layers. Each later one knows what the earlier ones allow.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::code::{Command, is_system};
use super::draft::Draft;
use super::homes;
use super::places::{Variables, entries, is_dot_file, is_within, real};
use super::project::Rules;
use super::repository::Repository;
use super::terms::{Program, Role, Terms};
use super::{second_mounts, session, settings, toolchains};
use crate::config::Protect;
use crate::process::{
    Access, Confinement, Home, IsolationLevel, Policy, User, unfollowed, wildcard,
};

const TEMPORARY: &str = "/tmp /var/tmp /dev/shm $TMPDIR";
/// The kernel's own folders, which hold no file of the owner's.
const KERNELS: [&str; 3] = ["/proc", "/dev/pts", "/dev/mqueue"];
/// Through these root could have the kernel run a program outside.
const KERNEL_SETTINGS: [&str; 2] = ["/proc/sys", "/proc/sysrq-trigger"];

/// Variables that move a part of the home elsewhere, as container images do with `CARGO_HOME`.
const MORE_HOMES: &str = "\
    $XDG_CONFIG_HOME $XDG_DATA_HOME $XDG_STATE_HOME $XDG_CACHE_HOME $CARGO_HOME $GOPATH $GOMODCACHE \
    $GOCACHE $npm_config_cache $NPM_CONFIG_CACHE $UV_CACHE_DIR $PIP_CACHE_DIR";

/// What a shell runs. Where the home is the workspace, nothing keeps the agent from making one.
const SHELL_FILES: &str = "\
    ~/.profile ~/.bashrc ~/.bash_profile ~/.bash_login ~/.bash_aliases ~/.zshenv ~/.zprofile \
    ~/.zshrc ~/.zlogin ~/.gitconfig ~/.npmrc ~/.config ~/.ssh";

pub(crate) struct Drawn {
    pub confinement: Confinement,
    /// What is to be kept from the program, and on this host is not.
    pub uncovered: Vec<PathBuf>,
    /// What would run by itself later. No mount can keep the program from making it.
    pub absent: Vec<PathBuf>,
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
}

pub(super) fn draw(terms: &Terms, program: &Program) -> Drawn {
    let repository = Repository::around(program.workspace);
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
    if terms.protects(Protect::Startup) {
        layers.lock_code();
    }
    layers.hide_secrets();
    projects.into_iter().for_each(|it| layers.guard(it));
    layers.finish()
}

impl Layers<'_> {
    fn is_landlock(&self) -> bool {
        self.confinement.level == IsolationLevel::Landlock
    }

    fn is_at_home(&self) -> bool {
        self.home
            .iter()
            .any(|home| home.starts_with(&self.draft.root))
    }

    fn is_other_user(&self) -> bool {
        self.program.user.as_ref().is_some_and(User::is_other)
    }

    /// It is or holds a folder in which the program works.
    fn is_shared(&self, folder: &Path) -> bool {
        let own = self.temporary.iter().chain(&self.home);
        (own.chain([&self.draft.root])).any(|own| own.starts_with(folder))
    }

    fn limit_writes(&mut self) {
        let is_root = nix::unistd::geteuid().is_root() && !self.is_other_user();
        let policy = &mut self.draft.policy;
        policy.set("/", Access::Read);
        for folder in (self.temporary.iter().cloned()).chain(KERNELS.map(PathBuf::from)) {
            policy.set(folder, Access::Write);
        }
        for path in KERNEL_SETTINGS.into_iter().filter(|_| is_root) {
            policy.set(path, Access::Read);
        }
    }

    fn replace_homes(&mut self) {
        let program = self.program;
        let user = program.user.as_ref().map(|user| user.uid);
        let identity = format!("{user:?} {}", program.identity);
        let project = self.repository.main_folder();
        // Without a mount, another user cannot reach into the state folder.
        if !(self.is_landlock() && self.is_other_user()) {
            let homes = &self.terms.homes;
            self.store = homes.of_program(project, program.name, &identity).ok();
        }
        let ours = env::home_dir().map(|home| real(&home));
        for home in BTreeSet::from_iter(ours.iter().chain(&self.home.clone())) {
            let is_programs = Some(home) == self.home.as_ref();
            if *home == self.draft.root || self.temporary.contains(home) || home.parent().is_none()
            {
                self.hide_dot_files(home);
            } else if home.is_dir() {
                self.draft.policy.set(home, Access::Hidden);
                self.draft.homes.push(home.clone());
            }
            for path in session::linked_out_of(home) {
                if !self.is_shared(&path) && !path.starts_with(&self.draft.root) {
                    self.draft.cover(&path, Access::Hidden);
                }
            }
            if is_programs && self.store.is_none() && Some(home) != ours.as_ref() {
                self.draft.policy.set(home, Access::Write);
            }
        }
        // An account such as `nobody` has no home, and gets none.
        if let Some(home) = (self.home.clone()).filter(|it| it.is_dir() || !self.is_other_user()) {
            self.add_home(&home, "home");
        }
        let more = [MORE_HOMES, session::RUNTIME_FOLDERS].map(|it| program.variables.paths(it));
        for path in more.iter().flatten().chain(&program.needs.private) {
            let path = real(path);
            let is_agents =
                program.role != Role::TrustedServer && path.starts_with(&self.draft.root);
            let is_needed = path.is_dir() || program.needs.private.contains(&path);
            let is_at_home = self.home.iter().any(|home| path.starts_with(home));
            if !is_at_home
                && self.draft.policy.own(&path).is_none()
                && !self.is_shared(&path)
                && !is_agents
                && is_needed
            {
                self.draft.policy.set(&path, Access::Hidden);
                self.add_home(
                    &path,
                    &homes::label("at", path.as_os_str().as_encoded_bytes()),
                );
            }
        }
    }

    /// For a home that must stay in sight, since it is the workspace.
    fn hide_dot_files(&mut self, home: &Path) {
        for path in entries(home).filter(|it| is_dot_file(it)) {
            let target = real(&path);
            if target.starts_with(home) && !self.is_shared(&target) {
                self.draft.policy.set(target, Access::Hidden);
            }
        }
        self.absent
            .extend(self.program.variables.paths(SHELL_FILES));
    }

    /// Without a private folder the place stays hidden, so that a write there fails.
    fn add_home(&mut self, outside: &Path, name: &str) {
        let Some(folder) = self.store.as_ref().map(|store| real(store).join(name)) else {
            return;
        };
        if homes::make_for(&folder, self.program.user.as_ref()).is_ok() {
            if self.draft.policy.rule(outside) == (outside, &Access::Hidden) && outside.is_dir() {
                self.draft.policy.set(outside, Access::Own(folder.clone()));
            }
            self.confinement.homes.push(Home {
                outside: outside.to_owned(),
                folder,
                is_mounted: false,
            });
        }
    }

    fn open_workspace(&mut self) {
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
            for folder in super::code::virtual_environments(self.program.variables) {
                self.draft.open(&folder);
            }
        }
    }

    fn hide_session(&mut self) {
        let ours: Vec<_> = env::vars_os().collect();
        for variables in [Variables(&ours), self.program.variables] {
            let mut found = Vec::new();
            if self.terms.limits_writes() {
                let logins = session::moved_logins(variables, self.program.workspace);
                found.extend(logins.into_iter().map(|it| (it, Access::Hidden)));
            }
            if self.terms.protects(Protect::Sockets) {
                found.extend(
                    session::sockets(variables)
                        .into_iter()
                        .map(|it| (it, Access::Socket)),
                );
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

    /// `agent.hide`, `read` and `reveal`.
    fn apply_file(&mut self, projects: &[Rules]) {
        let (agent, program) = (&self.terms.agent, self.program);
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
        self.cover_all(&closed, |_| true);
        read.iter().for_each(|path| self.draft.read(path));
        reveal.iter().for_each(|path| self.draft.reveal(path));
        // What is hidden inside a shown folder stays so.
        let opened: Vec<_> = read.iter().chain(&reveal).map(|it| real(it)).collect();
        self.cover_all(&closed, |path| opened.iter().any(|it| path.starts_with(it)));
        self.draft.closed = closed;
        self.confinement.hide = hide;
        // What comes to match in the workspace during a run is the agent's own work, or git's.
        let is_watched = |it: &&PathBuf| self.is_at_home() || !it.starts_with(&self.draft.root);
        self.confinement.patterns = agent
            .hide_patterns
            .iter()
            .filter(is_watched)
            .cloned()
            .collect();
        self.confinement.spared = spared.iter().map(|it| unfollowed(it)).collect();
    }

    fn cover_all(&mut self, paths: &[PathBuf], wanted: impl Fn(&Path) -> bool) {
        for path in paths.iter().filter(|path| wanted(path)) {
            self.draft.cover(path, Access::Hidden);
        }
    }

    /// What the program cannot do without.
    fn show_needs(&mut self) {
        let program = self.program;
        let (draft, variables) = (&mut self.draft, program.variables);
        // What the agent writes must not choose what is shown.
        let words = program.command.words.iter().map(|word| {
            let value = word.split_once('=').map_or(&**word, |(_, value)| value);
            let named = program.command.existing(value);
            let is_agents = named.is_some_and(|path| !draft.is_owners(&path));
            if is_agents {
                String::new()
            } else {
                word.clone()
            }
        });
        let words: Vec<_> = words.collect();
        for path in &program.needs.private {
            draft.lead_to(path);
        }
        for (path, text) in &program.needs.texts {
            draft.replace(path, text.clone());
        }
        program.needs.write.iter().for_each(|path| draft.open(path));
        for path in &program.needs.read {
            draft.show(path);
            draft.lock(path);
        }
        for path in variables.paths(session::KEY_AGENTS) {
            draft.show(&path);
        }
        if self.terms.limits_writes() {
            let folders = variables.folders("PATH").into_iter();
            let path =
                env::join_paths(folders.filter(|it| draft.is_owners(it))).unwrap_or_default();
            let command = Command {
                words: &words,
                path: &path,
                ..program.command
            };
            let code = command.code_with(variables);
            let cwd = program
                .command
                .cwd
                .filter(|cwd| !self.home.iter().any(|it| it.starts_with(cwd)));
            let code = code
                .binaries
                .into_iter()
                .chain(code.sources)
                .chain(cwd.map(Path::to_owned));
            code.chain(self.terms.binaries.clone())
                .for_each(|path| draft.show(&path));
            toolchains::show(draft, variables);
            settings::show(draft, variables);
            if program.role == Role::Agent {
                settings::add_for_agent(draft, variables);
            }
        }
        let for_agent = self
            .terms
            .for_agent
            .iter()
            .filter(|_| program.role == Role::Agent);
        for (path, access) in self.terms.for_all.iter().chain(for_agent) {
            match access {
                _ if is_within(path, &self.confinement.spared) => {}
                Access::Text(text) => draft.replace(path, text.clone()),
                Access::Write => draft.open(path),
                Access::Read => {
                    draft.show(path);
                    draft.lock(path);
                }
                _ => draft.cover(&real(path), Access::Hidden),
            }
        }
    }

    /// Makes read-only what later runs with secrets, wherever the program could write it.
    fn lock_code(&mut self) {
        let (program, root) = (self.program, self.draft.root.clone());
        let holds_home = self
            .home
            .as_ref()
            .is_some_and(|home| home.starts_with(&root));
        let agents = super::code::virtual_environments(program.variables);
        let path = env::var_os("PATH").unwrap_or_default();
        let programs = env::split_paths(&path).filter(|folder| {
            let is_agents =
                is_within(folder, &agents) || real(folder).starts_with(&root) && !holds_home;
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
    fn hide_secrets(&mut self) {
        let secret: Vec<_> = self.terms.own.iter().map(|it| real(it)).collect();
        self.cover_all(&secret, |_| true);
        self.confinement.hide.extend(self.terms.own.clone());
        let secret = [secret, self.draft.closed.clone()].concat();
        second_mounts::cover(&mut self.draft.policy, &secret);
    }

    /// Masks a project's `.env` files, a secret's own included, and locks its hooks.
    fn guard(&mut self, project: Rules) {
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

    /// Mounts each private folder in its place, or else leads the program's variables to it.
    fn place_homes(&mut self) {
        let mounts = self.confinement.level.hides_files();
        let policy = &mut self.draft.policy;
        let (closed, revealed) = (&self.draft.closed, &self.draft.revealed);
        let homes = &mut self.confinement.homes;
        homes.retain(|home| {
            !closed
                .iter()
                .chain(revealed)
                .any(|it| home.outside.starts_with(it))
        });
        for home in homes.iter_mut() {
            home.is_mounted = mounts && policy.own(&home.outside).is_some();
            self.confinement.folders.push(home.folder.clone());
            if !home.is_mounted {
                policy.set(&home.folder, Access::Write);
            }
        }
        let variables = self.program.variables;
        let home = self.home.iter().map(|home| ("HOME".into(), home.into()));
        let all: Vec<(OsString, OsString)> = variables.0.iter().cloned().chain(home).collect();
        for (name, value) in all {
            let path = Path::new(&value);
            let is_one_path = path.is_absolute() && !value.as_encoded_bytes().contains(&b':');
            let path = Some(path)
                .filter(|_| is_one_path)
                .map(real)
                .unwrap_or_default();
            let moved = homes
                .iter()
                .rfind(|it| !it.is_mounted && path.starts_with(&it.outside));
            if let Some(home) = moved
                && let Ok(rest) = path.strip_prefix(&home.outside)
                && (name == "HOME" || !policy.shows(&path))
            {
                let moved: PathBuf = home.folder.join(rest).components().collect();
                self.confinement.variables.push((name, moved.into()));
            }
        }
    }

    /// `bunx` runs packages from the temporary folder. And under Landlock, nothing can be made in
    /// one that holds a hidden path.
    fn give_temporary_folder(&mut self) {
        let usual = self.program.variables.folders("TMPDIR").pop();
        let usual = real(&usual.unwrap_or_else(|| "/tmp".into()));
        let is_open =
            |(_, access): (&Path, &Access)| matches!(access, Access::Write | Access::Socket);
        let is_split = self.is_landlock() && !self.draft.policy.below(&usual).all(is_open);
        let runs_from_it = self.program.role == Role::TrustedServer
            && ["bun", "bunx"].contains(&self.program.command.name());
        if let Some(home) = self
            .confinement
            .homes
            .first()
            .filter(|_| is_split || runs_from_it)
        {
            self.confinement
                .variables
                .push(("TMPDIR".into(), home.path().into()));
        }
    }

    /// Drops the rules that Landlock could enforce only by forbidding new files in the workspace.
    fn fit_to_landlock(&mut self) -> Vec<PathBuf> {
        let holds_home = |folder: &&PathBuf| self.home.iter().any(|it| it.starts_with(folder));
        let whole = self.repository.common_dir.iter().chain([&self.draft.root]);
        let whole: Vec<_> = whole.filter(|it| !holds_home(it)).cloned().collect();
        let asked = self.terms.agent.read.iter().chain(self.program.read);
        let asked: Vec<_> = asked.map(|it| real(it)).collect();
        let before = self.draft.policy.clone();
        let mut uncovered = Vec::new();
        self.draft.policy.retain(|path, access| {
            let is_inside = whole.iter().any(|it| path.starts_with(it));
            let (around, _) = before.enclosing(path);
            let is_lock = *access == Access::Read && !asked.iter().any(|it| it == path);
            match access {
                Access::Write | Access::Socket => true,
                Access::Link(_) => !is_inside,
                _ if is_lock => !is_inside && !self.temporary.iter().any(|it| it == around),
                _ if is_inside => {
                    uncovered.extend(Some(path.to_owned()).filter(|it| it.exists()));
                    false
                }
                _ => true,
            }
        });
        uncovered
    }

    fn finish(mut self) -> Drawn {
        let uncovered = match self.is_landlock() {
            true => self.fit_to_landlock(),
            false => Vec::new(),
        };
        self.place_homes();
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
            confinement: self.confinement,
            uncovered,
            absent: self.absent,
            repository: self.repository,
        }
    }
}
