//! What the agent could still read or reach, for `check` and for `run`'s one line. It only looks at
//! files: no socket is connected to.

use std::collections::BTreeSet;
use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::confinement::Confiner;
use super::protect::code::{Code, Command, real};
use super::protect::{Protection, caches, is_within, sets};
use crate::agents;
use crate::config::{Config, Protect};
use crate::process::{self, User};
use crate::scrub::Scrubber;

/// Claude Code's config also holds its history, which can be large.
const MOST_BYTES: u64 = 64 << 20;
/// The most paths that `run`'s line names.
const NAMED: usize = 3;
const HISTORIES: &str = "~/.bash_history ~/.zsh_history ~/.local/share/fish/fish_history";
const READ: u32 = 4;
const WRITE: u32 = 2;

#[derive(Serialize)]
pub(crate) struct Exposure {
    pub path: String,
    /// What is at stake, and the line that closes it.
    pub why: String,
}

pub(crate) struct Survey<'a> {
    config: &'a Config,
    confiner: &'a Confiner,
    protection: &'a Protection,
    agent: User,
    /// The real paths of what is hidden and of what is read-only, if this host can do that.
    covers: Vec<PathBuf>,
    read_only: Vec<PathBuf>,
    seen: BTreeSet<PathBuf>,
    found: Vec<Exposure>,
}

impl<'a> Survey<'a> {
    pub(crate) fn new(config: &'a Config, confiner: &'a Confiner) -> Option<Self> {
        let user = config.agent.user.clone();
        let user = user.unwrap_or_else(|| nix::unistd::geteuid().to_string());
        let agent = confiner.agent();
        let real = |paths: &[PathBuf]| paths.iter().map(|path| real(path)).collect();
        Some(Self {
            config,
            confiner,
            protection: confiner.protection(),
            agent: User::find(&user).ok()?,
            covers: real(&agent.hide),
            read_only: real(&agent.read_only),
            seen: BTreeSet::new(),
            found: Vec::new(),
        })
    }

    /// Also names what the file hides, where this host cannot.
    pub(crate) fn with_own_files(mut self) -> Self {
        let hides_nothing = self.covers.is_empty();
        for path in self.confiner.hidden().iter().filter(|_| hides_nothing) {
            self.add(path, READ, "is meant to be hidden", String::new());
        }
        self
    }

    pub(crate) fn finish(mut self, scrubber: &Scrubber) -> Vec<Exposure> {
        self.secrets(scrubber);
        let stores = sets::credentials();
        let revealed = self.protection.revealed.iter();
        for path in stores
            .iter()
            .chain(revealed.filter(|it| is_within(it, &stores)))
        {
            self.add(
                path,
                READ,
                "holds credentials",
                self.adding(Protect::Credentials),
            );
        }
        self.key_files();
        for path in sets::sockets() {
            let what = "lets the agent act outside its confinement";
            self.add(&path, WRITE, what, self.adding(Protect::Sockets));
        }
        let bus = env::var("DBUS_SESSION_BUS_ADDRESS").unwrap_or_default();
        if let Some(name) = bus.strip_prefix("unix:abstract=")
            && !self.agent.is_other()
            && !(self.protection.sockets && process::support().scopes)
        {
            self.found.push(Exposure {
                path: format!("@{}", name.split(',').next().unwrap_or(name)),
                why: format!(
                    "it is the session bus; on Linux 6.12 or later, {}",
                    self.adding(Protect::Sockets)
                ),
            });
        }
        self.startup();
        self.found
    }

    fn secrets(&mut self, scrubber: &Scrubber) {
        let workspace = env::current_dir().unwrap_or_default();
        let beside = self.config.origin.path.as_deref().and_then(Path::parent);
        let folders = beside.into_iter().chain([&*workspace]);
        let dotenv = |folder: &Path| process::wildcard::matches(&folder.join(".env*"), |_| ());
        let configs = agents::usual_places().into_iter();
        let configs = configs.map(|path| workspace.join(path));
        let shell = [sets::shell_files(), sets::paths(HISTORIES)].concat();
        for path in folders.flat_map(dotenv).chain(configs).chain(shell) {
            let holds = |bytes: &[u8]| scrubber.text(bytes) != String::from_utf8_lossy(bytes);
            if !self.is_open(&path, READ)
                || !sets::start_of(&path, MOST_BYTES).is_some_and(|bytes| holds(&bytes))
            {
                continue;
            }
            let fix = match path.ends_with(".claude.json") {
                // Claude Code does not start without this file.
                true => "take it out, as `mcp-valet init --move-secrets` does".into(),
                false => format!("take it out, or add {:?} to agent.hide", short(&path)),
            };
            self.add(&path, READ, "holds a secret of this attempt", fix);
        }
    }

    /// A server's `reveal` hides nothing, and `init --add` leaves `agent.hide` as it is.
    fn key_files(&mut self) {
        let config = self.config;
        if !config.agent.protect.contains(&Protect::Credentials) {
            return;
        }
        for server in &config.servers {
            let what = format!("is meant for the server {} alone", server.slug);
            for path in &server.reveal {
                // A read-only file is revealed so that the server can write it.
                if path.is_file() && !is_within(path, &self.protection.read_only) {
                    let fix = format!("add {:?} to agent.hide", short(path));
                    self.add(path, READ, &what, fix);
                }
            }
        }
    }

    fn startup(&mut self) {
        let (protection, fix) = (self.protection, self.adding(Protect::Startup));
        for path in sets::shell_files() {
            let what = "can be edited by the agent, and your next shell runs it";
            self.add(&path, WRITE, what, fix.clone());
        }
        for (slug, trusted) in &protection.trusted {
            let whose = format!("the server {slug}, which has a secret");
            self.code(&trusted.code, &whose);
            let command = Command {
                words: &trusted.words,
                cwd: None,
                path: "".as_ref(),
            };
            let usual = caches::usual(command.name()).filter(|_| trusted.cache.is_none());
            for path in sets::paths(usual.unwrap_or_default()) {
                let what = format!("is a cache that the agent writes, loaded by {whose}");
                self.add(&path, WRITE, &what, fix.clone());
            }
        }
        // Without the set, a helper in the workspace has a warning of its own.
        let startup = self.config.agent.protect.contains(&Protect::Startup);
        for (whose, code) in protection.helpers.iter().filter(|_| startup) {
            self.code(code, &format!("{whose}, which is not confined"));
        }
    }

    fn code(&mut self, code: &Code, whose: &str) {
        let what = format!("can be edited by the agent, and has code for {whose}");
        for path in &code.shared {
            let fix = "install that code in a folder of its own, and start it from there";
            self.add(path, WRITE, &what, fix.into());
        }
        for path in &code.sources {
            self.add(path, WRITE, &what, self.adding(Protect::Startup));
        }
    }

    /// The line that adds a set to those that the file has.
    fn adding(&self, set: Protect) -> String {
        let wanted = |it: &&Protect| **it == set || self.config.agent.protect.contains(it);
        let names: Vec<_> = Protect::ALL
            .iter()
            .filter(wanted)
            .map(|it| it.name())
            .collect();
        format!("set agent.protect = {names:?}")
    }

    fn add(&mut self, path: &Path, access: u32, what: &str, fix: String) {
        let real = real(path);
        if !self.is_open(path, access) || self.seen.contains(&real) {
            return;
        }
        let fix = if self.covers.is_empty() {
            "nothing can be hidden with this isolation, so change that or set agent.user".into()
        } else if is_within(path, &self.protection.revealed) {
            "take it out of agent.reveal".into()
        } else {
            fix
        };
        self.seen.insert(real);
        self.found.push(Exposure {
            path: path.display().to_string(),
            why: format!("it {what}; {fix}"),
        });
    }

    fn is_open(&self, path: &Path, access: u32) -> bool {
        let (real, workspace) = (real(path), env::current_dir().unwrap_or_default());
        // The workspace stays in sight inside a hidden folder.
        let hides = |cover: &PathBuf| {
            real.starts_with(cover)
                && !(real.starts_with(&workspace) && workspace.starts_with(cover))
        };
        let is_covered = self.covers.iter().any(hides);
        let is_locked = access == WRITE && self.read_only.iter().any(|it| real.starts_with(it));
        let permits = |path: &Path, access: u32| {
            path.metadata().is_ok_and(|found| {
                let owns = self.agent.uid == 0 || self.agent.uid == found.uid();
                let group = nix::unistd::Gid::from_raw(found.gid());
                let in_group = self.agent.gid == found.gid()
                    || !self.agent.is_other() && our_groups().contains(&group);
                owns || found.mode() >> if in_group { 3 } else { 0 } & access != 0
            })
        };
        (is_within(path, &self.protection.revealed) && !self.covers.contains(&real)
            || !is_covered && !is_locked)
            && permits(&real, access)
            && real.ancestors().skip(1).all(|folder| permits(folder, 1))
    }
}

fn our_groups() -> Vec<nix::unistd::Gid> {
    let groups = rustix::process::getgroups().unwrap_or_default();
    groups.iter().map(|group| group.as_raw().into()).collect()
}

/// A path as a person would write it in the attempt file.
pub(crate) fn short(path: &Path) -> String {
    let within = |folder: Option<PathBuf>| {
        let rest = path.strip_prefix(folder.filter(|it| it.parent().is_some())?);
        rest.ok().map(Path::display)
    };
    match (within(env::home_dir()), within(env::current_dir().ok())) {
        (Some(rest), _) => format!("~/{rest}"),
        (_, Some(rest)) => format!("${{workspace}}/{rest}"),
        _ => path.display().to_string(),
    }
}

/// What `run` says.
pub(crate) fn in_one_line(exposed: &[Exposure]) -> Option<String> {
    let named = exposed.iter().take(NAMED);
    let named: Vec<_> = named.map(|it| short(it.path.as_ref())).collect();
    let more = match exposed.len().checked_sub(named.len())? {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    (!named.is_empty()).then(|| {
        let named = named.join(", ");
        format!("exposed to the agent: {named}{more}; `mcp-valet check` says how to close each")
    })
}
