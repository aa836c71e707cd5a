//! What the agent could still read or reach, for `check` and for `run`'s one line. It only looks at
//! files: no socket is connected to.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::confinement::Confiner;
use super::environment::Env;
use super::layers::Drawn;
use super::places::{Variables, is_within, real, start_of};
use super::{session, shortfall};
use crate::agents;
use crate::config::{Config, Protect};
use crate::process::{self, Access, IsolationLevel, User};
use crate::scrub::Scrubber;

/// Claude Code's config also holds its history, which can be large.
const MOST_BYTES: u64 = 64 << 20;
/// The most paths that `run`'s line names.
const NAMED: usize = 3;

#[derive(Serialize)]
pub(crate) struct Exposure {
    pub path: String,
    /// What is at stake, and the line that closes it.
    pub why: String,
}

pub(crate) struct Survey<'a> {
    config: &'a Config,
    confiner: &'a Confiner,
    agent: Drawn,
    seen: BTreeSet<PathBuf>,
    found: Vec<Exposure>,
}

impl<'a> Survey<'a> {
    pub(crate) fn new(config: &'a Config, confiner: &'a Confiner) -> Self {
        Self {
            config,
            confiner,
            agent: confiner.agent(),
            seen: BTreeSet::new(),
            found: Vec::new(),
        }
    }

    /// The paths that exist and that the agent does not see, and those that it sees but cannot write.
    pub(crate) fn protected(&self) -> [Vec<String>; 2] {
        let policy = &self.agent.confinement.policy;
        let (mut hidden, mut read_only) = (BTreeSet::new(), BTreeSet::new());
        for (path, access) in policy.rules() {
            let around = policy.enclosing(path).1;
            match access {
                Access::Read if *around == Access::Write && !path.starts_with("/proc") => {
                    read_only.insert(path)
                }
                _ => !access.shows() && around.shows() && hidden.insert(path),
            };
        }
        let named = self.confiner.hidden();
        hidden.extend((named.iter().map(PathBuf::as_path)).filter(|it| !policy.shows(&real(it))));
        [hidden, read_only].map(|paths| {
            let existing = paths.into_iter().filter(|path| path.exists());
            existing.map(|path| path.display().to_string()).collect()
        })
    }

    /// Also names what the file hides, where this host cannot.
    pub(crate) fn with_own_files(mut self) -> Self {
        for path in self.agent.uncovered.clone() {
            if self.can_read(&path) {
                self.add(
                    &path,
                    "is meant to be hidden",
                    "move it out of the workspace",
                );
            }
        }
        self
    }

    pub(crate) fn finish(mut self, scrubber: &Scrubber) -> Vec<Exposure> {
        self.secrets(scrubber);
        self.home();
        self.key_files();
        self.sockets();
        self.code();
        self.found
    }

    fn secrets(&mut self, scrubber: &Scrubber) {
        let workspace = &self.confiner.workspace;
        let beside = self.config.origin.path.as_deref().and_then(Path::parent);
        let folders = beside.into_iter().chain([&**workspace]);
        let dotenv = |folder: &Path| process::wildcard::matches(&folder.join(".env*"), |_| ());
        let configs = agents::usual_places().into_iter();
        let configs = configs.map(|path| workspace.join(path));
        for path in folders.flat_map(dotenv).chain(configs) {
            let holds = |bytes: &[u8]| scrubber.text(bytes) != String::from_utf8_lossy(bytes);
            if !self.can_read(&path) || !start_of(&path, MOST_BYTES).is_some_and(|it| holds(&it)) {
                continue;
            }
            let fix = match path.ends_with(".claude.json") {
                // Claude Code does not start without this file.
                true => "take it out, as `mcp-valet init --move-secrets` does".into(),
                false => format!("take it out, or add {:?} to agent.hide", short(&path)),
            };
            self.add(&path, "holds a secret of this attempt", &fix);
        }
    }

    fn home(&mut self) {
        let Some(home) = env::home_dir().filter(|_| self.is_confined()) else {
            return;
        };
        let is_revealed = is_within(&home, &self.config.agent.reveal);
        if (is_revealed || !self.confiner.terms.limits_writes()) && self.can_read(&home) {
            let what = "holds your logins, and the files that your shell and git run";
            self.add(&home, what, &self.adding(Protect::Credentials));
        }
    }

    /// A server's `reveal` hides nothing that the agent sees.
    fn key_files(&mut self) {
        for server in &self.config.servers {
            let what = format!("is meant for the server {} alone", server.slug);
            for path in &server.reveal {
                let is_locked = self.agent.confinement.policy.rule(path) == (path, &Access::Read);
                // A read-only file is revealed so that the server can write it.
                if path.is_file() && self.can_read(path) && !is_locked {
                    self.add(path, &what, &format!("add {:?} to agent.hide", short(path)));
                }
            }
        }
    }

    fn sockets(&mut self) {
        let terms = &self.confiner.terms;
        let fix = match terms.protects(Protect::Sockets) {
            true => "this kernel's Landlock cannot close a socket, so end its program".into(),
            false => self.adding(Protect::Sockets),
        };
        let ours: Env = env::vars_os().collect();
        let variables = Variables(&ours);
        let buses = variables.paths("/run/user/UID/bus $XDG_RUNTIME_DIR/bus");
        for path in session::sockets(variables).into_iter().chain(buses) {
            let is_covered = terms.level.hides_files() && !self.can_read(&path)
                || shortfall::guards_sockets(terms);
            if !is_covered && self.user().is_some_and(|user| user.may_write(&path)) {
                self.add(&path, "lets the agent act outside its confinement", &fix);
            }
        }
        if let Some(bus) = session::abstract_bus(variables)
            && !self.confiner.agent_user.iter().any(User::is_other)
            && !(terms.protects(Protect::Sockets) && process::support().scopes)
        {
            let fix = self.adding(Protect::Sockets);
            self.found.push(Exposure {
                path: bus.display().to_string(),
                why: format!("it is the session bus; on Linux 6.12 or later, {fix}"),
            });
        }
    }

    fn code(&mut self) {
        let terms = &self.confiner.terms;
        let is_guarded = terms.protects(Protect::Startup);
        let move_it = "install that code in a folder of its own outside the workspace, and start it \
                       from there";
        let fix = if is_guarded {
            move_it.into()
        } else {
            self.adding(Protect::Startup)
        };
        // Without the set, a helper in the workspace has a warning of its own.
        for trusted in terms
            .code
            .iter()
            .filter(|it| it.slug.is_some() || is_guarded)
        {
            let what = format!(
                "can be edited by the agent, and has code for {}",
                trusted.whose
            );
            let shared = trusted.code.shared.iter().map(|path| (path, move_it));
            for (path, fix) in shared.chain(trusted.code.sources.iter().map(|it| (it, &*fix))) {
                if self.agent.confinement.policy.lets_write(&real(path))
                    && self.user().is_some_and(|user| user.may_write(path))
                {
                    self.add(path, &what, fix);
                }
            }
        }
    }

    /// The line that adds a set to those that the file has.
    fn adding(&self, set: Protect) -> String {
        let wanted = |it: &&Protect| **it == set || self.config.agent.protect.contains(it);
        let sets = Protect::ALL.iter().filter(wanted);
        let names: Vec<_> = sets.map(|it| it.name()).collect();
        format!("set agent.protect = {names:?}")
    }

    fn is_confined(&self) -> bool {
        self.confiner.terms.level != IsolationLevel::Nothing
    }

    fn user(&self) -> Option<User> {
        self.confiner.agent_user.clone().or_else(User::current)
    }

    fn can_read(&self, path: &Path) -> bool {
        self.agent.confinement.policy.shows(&real(path))
            && self.user().is_some_and(|user| user.may_read(path))
    }

    fn add(&mut self, path: &Path, what: &str, fix: &str) {
        let fix = if !self.is_confined() {
            "nothing can be hidden with this isolation, so change that or set agent.user"
        } else if is_within(path, &self.config.agent.reveal) {
            "take it out of agent.reveal"
        } else {
            fix
        };
        if self.seen.insert(real(path)) {
            self.found.push(Exposure {
                path: path.display().to_string(),
                why: format!("it {what}; {fix}"),
            });
        }
    }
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
