//! The limit on writes, and the private folders that stand in for the owner's home.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use super::Layers;
use crate::isolation::homes::{self, Homes};
use crate::isolation::places::{entries, is_dot_file, real};
use crate::isolation::session;
use crate::isolation::terms::Role;
use crate::process::{Access, Home};

/// The kernel's own folders, which hold no file of the owner's.
const KERNELS: [&str; 3] = ["/proc", "/dev/pts", "/dev/mqueue"];
/// Through these root could have the kernel run a program outside.
const KERNEL_SETTINGS: [&str; 2] = ["/proc/sys", "/proc/sysrq-trigger"];

/// Variables that move a part of the home elsewhere, as container images do with `CARGO_HOME`.
const MORE_HOMES: &str = "\
    $XDG_CONFIG_HOME $XDG_DATA_HOME $XDG_STATE_HOME $XDG_CACHE_HOME $CARGO_HOME $GOPATH $GOMODCACHE \
    $GOCACHE $npm_config_cache $NPM_CONFIG_CACHE $UV_CACHE_DIR $PIP_CACHE_DIR $GNUPGHOME";

/// What a shell runs. Where the home is the workspace, nothing keeps the agent from making one.
const SHELL_FILES: &str = "\
    ~/.profile ~/.bashrc ~/.bash_profile ~/.bash_login ~/.bash_aliases ~/.zshenv ~/.zprofile \
    ~/.zshrc ~/.zlogin ~/.gitconfig ~/.npmrc ~/.config ~/.ssh";

impl Layers<'_> {
    pub(super) fn limit_writes(&mut self) {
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

    pub(super) fn replace_homes(&mut self) {
        let program = self.program;
        self.store = self.make_store().ok();
        let of_others = Path::new(homes::FOR_OTHER_USERS);
        if self.is_landlock() && (nix::unistd::geteuid().is_root() || of_others.exists()) {
            self.draft.policy.set(real(of_others), Access::Hidden);
        }
        let ours = env::home_dir().map(|home| real(&home));
        let programs = self.home.clone();
        for home in BTreeSet::from_iter(ours.iter().chain(&programs)) {
            self.hide_home(home);
        }
        // An account such as `nobody` has no home, and gets none.
        if let Some(home) = programs.filter(|it| it.is_dir() || !self.is_other_user()) {
            if self.store.is_none() && Some(&home) != ours.as_ref() {
                self.draft.policy.set(&home, Access::Write);
            }
            self.add_home(&home, "home");
        }
        let moved = [MORE_HOMES, session::RUNTIME_FOLDERS].map(|it| program.variables.paths(it));
        for path in moved.iter().flatten().filter(|it| it.is_dir()) {
            self.replace_moved_part(&real(path));
        }
        for path in &program.needs.private {
            self.replace_moved_part(&real(path));
        }
    }

    fn make_store(&self) -> io::Result<PathBuf> {
        let program = self.program;
        let user = program.user.as_ref().map(|user| user.uid);
        let identity = format!("{user:?} {}", program.identity);
        let project = self.repository.main_folder();
        if !(self.is_landlock() && self.is_other_user()) {
            return self
                .terms
                .homes
                .of_program(project, program.name, &identity);
        }
        // A bare image has no `/var/lib`, which must not become private.
        fs::create_dir_all(homes::FOR_OTHER_USERS)?;
        let homes = Homes::open(homes::FOR_OTHER_USERS.as_ref());
        let store = homes.of_program(project, program.name, &identity)?;
        homes::let_pass(&store).map(|()| store)
    }

    fn hide_home(&mut self, home: &Path) {
        let is_temporary = self.temporary.iter().any(|it| it == home);
        if home == self.draft.root || is_temporary || home.parent().is_none() {
            self.hide_dot_files(home);
        } else if home.is_dir() {
            self.draft.policy.set(home, Access::Hidden);
            self.draft.homes.push(home.to_owned());
        }
        for path in session::linked_out_of(home) {
            if !self.is_shared(&path) && !path.starts_with(&self.draft.root) {
                self.draft.cover(&path, Access::Hidden);
            }
        }
    }

    /// For a folder that belongs in the home, and that a variable may have put elsewhere.
    fn replace_moved_part(&mut self, path: &Path) {
        let is_agents =
            self.program.role != Role::TrustedServer && path.starts_with(&self.draft.root);
        let is_at_home = self.home.iter().any(|home| path.starts_with(home));
        let is_replaced = is_at_home || self.draft.policy.own(path).is_some();
        if !is_replaced && !is_agents && !self.is_shared(path) {
            self.draft.policy.set(path, Access::Hidden);
            let name = homes::label("at", path.as_os_str().as_encoded_bytes());
            self.add_home(path, &name);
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

    /// Mounts each private folder in its place if that can be done, and else opens it where it lies.
    pub(super) fn place_homes(&mut self) {
        let mounts = self.confinement.level.hides_files();
        let policy = &mut self.draft.policy;
        let decided = [&self.draft.closed[..], &self.draft.revealed].concat();
        let homes = &mut self.confinement.homes;
        homes.retain(|home| !decided.iter().any(|it| home.outside.starts_with(it)));
        for home in homes.iter_mut() {
            home.is_mounted = mounts && policy.own(&home.outside).is_some();
            self.confinement.folders.push(home.folder.clone());
            if !home.is_mounted {
                // The keeper tries again, and reports a failure.
                let _ = homes::make_for(&home.texts(), self.program.user.as_ref());
                self.confinement.folders.push(home.texts());
                policy.set(home.texts(), Access::Read);
                policy.set(&home.folder, Access::Write);
            }
        }
    }

    /// Leads `HOME`, and each variable that names a hidden path in a home, to the private folder.
    pub(super) fn redirect_variables(&mut self) {
        let home = self.home.iter().map(|home| ("HOME".into(), home.into()));
        let all = self.program.variables.0.iter().cloned().chain(home);
        for (name, value) in all {
            if !Path::new(&value).is_absolute() || value.as_encoded_bytes().contains(&b':') {
                continue;
            }
            let mut unmounted = self.confinement.homes.iter().filter(|it| !it.is_mounted);
            let path = real(value.as_ref());
            if let Some(home) = unmounted.rfind(|it| path.starts_with(&it.outside))
                && let Ok(rest) = path.strip_prefix(&home.outside)
                && (name == "HOME" || !self.draft.policy.shows(&path))
            {
                let moved: PathBuf = home.folder.join(rest).components().collect();
                self.confinement.variables.push((name, moved.into()));
            }
        }
    }

    /// `bunx` runs packages from the temporary folder. And under Landlock, nothing can be made in
    /// one that holds a hidden path.
    pub(super) fn give_temporary_folder(&mut self) {
        let usual = self.program.variables.folders("TMPDIR").pop();
        let usual = real(&usual.unwrap_or_else(|| "/tmp".into()));
        let is_open =
            |(_, access): (&Path, &Access)| matches!(access, Access::Write | Access::Socket);
        let is_split = self.is_landlock() && !self.draft.policy.below(&usual).all(is_open);
        let runs_from_it = self.program.role == Role::TrustedServer
            && ["bun", "bunx"].contains(&self.program.command.name());
        let Some(home) = self.confinement.homes.first() else {
            return;
        };
        let folder = home.folder.with_file_name("tmp");
        let user = self.program.user.as_ref();
        if (is_split || runs_from_it) && homes::make_for(&folder, user).is_ok() {
            self.draft.policy.set(&folder, Access::Write);
            self.confinement.folders.push(folder.clone());
            let variable = ("TMPDIR".into(), folder.into());
            self.confinement.variables.push(variable);
        }
    }
}
