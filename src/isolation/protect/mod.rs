//! `agent.protect`: what its sets come to on this host, and for these servers.

pub(crate) mod caches;
pub(crate) mod code;
pub(crate) mod sets;

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use self::code::{Code, Command, real};
use crate::config::{Config, Protect, SecretSource, Server, Transport};
use crate::process::{self, Confinement};

/// Variables that name folders of code.
const SEARCH_PATHS: [&str; 2] = ["PYTHONPATH", "NODE_PATH"];

#[derive(Default)]
pub(crate) struct Protection {
    /// What the sets and the patterns of `agent.hide` hide.
    pub hidden: Vec<PathBuf>,
    pub read_only: Vec<PathBuf>,
    /// Those of `read_only` that do not exist yet. No mount can keep the agent from making one.
    pub absent: Vec<PathBuf>,
    /// By slug, the servers that are given what the agent is not.
    pub trusted: BTreeMap<String, Trusted>,
    /// The approver and the secrets' commands.
    pub helpers: Vec<(String, Code)>,
    /// `agent.reveal`.
    pub revealed: Vec<PathBuf>,
    patterns: Vec<PathBuf>,
    npmrc: Option<(PathBuf, Vec<u8>)>,
    pub sockets: bool,
}

pub(crate) struct Trusted {
    /// Its program and arguments, with an empty one for each that holds a reference.
    pub words: Vec<String>,
    pub code: Code,
    /// Its own package cache, and the variables that point there.
    pub cache: Option<(PathBuf, Vec<&'static str>)>,
}

/// How a server with a secret is started.
pub(crate) struct Launch<'a> {
    pub server: &'a Server,
    /// `None` for a private empty folder.
    pub cwd: Option<PathBuf>,
    /// Its `PATH`, unless the file gives one.
    pub path: OsString,
}

impl Protection {
    pub(crate) fn new(config: &Config, state_dir: &Path, launches: &[Launch]) -> Self {
        let agent = &config.agent;
        let startup = agent.protect.contains(&Protect::Startup);
        let trusted = launches.iter().filter_map(|launch| {
            let trusted = Trusted::new(launch, startup.then_some(state_dir))?;
            Some((launch.server.slug.clone(), trusted))
        });
        let mut all = Self {
            trusted: trusted.collect(),
            helpers: helpers(config),
            revealed: agent.reveal.clone(),
            patterns: agent.hide_patterns.clone(),
            sockets: agent.protect.contains(&Protect::Sockets),
            ..Self::default()
        };
        if agent.protect.contains(&Protect::Credentials) {
            all.hidden.extend(sets::credentials());
            all.hidden.extend(sets::logins(|_| true));
            all.npmrc = sets::npmrc_without_tokens();
        }
        if all.sockets {
            all.hidden.extend(sets::sockets());
        }
        // A variable may name the home folder itself.
        all.hidden.retain(|path| !code::is_shared(path));
        for pattern in &agent.hide_patterns {
            let found = process::wildcard::matches(pattern, |_| ()).into_iter();
            all.hidden.extend(found.filter(|path| path.exists()));
        }
        all.hidden.retain(|path| !is_within(path, &agent.reveal));
        if startup {
            all.read_only = all.startup();
            all.read_only.retain(|path| !is_within(path, &agent.reveal));
            let absent = all.read_only.iter().filter(|path| !path.exists());
            all.absent = absent.cloned().collect();
        }
        all
    }

    fn startup(&self) -> Vec<PathBuf> {
        let (path, workspace) = (env::var_os("PATH").unwrap_or_default(), env::current_dir());
        // The agent could put its own `node` or `mcp-valet` into any folder of PATH.
        let programs = env::split_paths(&path).filter(|folder| {
            let in_workspace = |workspace: &PathBuf| real(folder).starts_with(workspace);
            let at_home = |workspace| env::home_dir().is_some_and(|it| it.starts_with(workspace));
            let is_agents = workspace
                .as_ref()
                .is_ok_and(|it| in_workspace(it) && !at_home(it));
            folder.is_absolute() && !is_agents && !code::is_system(&real(folder))
        });
        let servers = self.trusted.values().map(|trusted| &trusted.code);
        let code = servers.chain(self.helpers.iter().map(|(_, code)| code));
        let code = code.flat_map(|code| code.binaries.iter().chain(&code.sources));
        let all = [sets::shell_files(), sets::loaded()].concat().into_iter();
        let all = all.chain(programs).chain(env::current_exe());
        let all = all.chain(code.cloned()).filter(|it| !code::is_shared(it));
        Vec::from_iter(all.collect::<BTreeSet<_>>())
    }

    /// Adds all but the hidden paths, for a program with these exceptions of its own.
    pub(crate) fn apply(&self, to: &mut Confinement, reveal: &[PathBuf], slug: Option<&str>) {
        let trusted = slug.and_then(|slug| self.trusted.get(slug));
        to.spared = [&self.revealed, reveal].concat();
        to.patterns.clone_from(&self.patterns);
        // A server may keep data beside its code.
        let own = trusted.map_or(&[][..], |trusted| &trusted.code.sources);
        let stays = |path: &&PathBuf| !is_within(path, reveal) && !own.contains(path);
        to.read_only = self.read_only.iter().filter(stays).cloned().collect();
        // With no link below the hidden folder: the agent could make one to something else.
        let inside = |path: &&PathBuf| {
            let mut above = to.hide.iter();
            above.any(|it| {
                (path.strip_prefix(it)).is_ok_and(|rest| real(path) == real(it).join(rest))
            })
        };
        let kept: Vec<_> = self.revealed.iter().filter(inside).cloned().collect();
        to.keep.extend(kept);
        if let Some((path, text)) = self.npmrc.as_ref().filter(|it| to.hide.contains(&it.0)) {
            to.copies.push((path.into(), text.clone()));
        }
        if let Some(trusted) = trusted {
            // Whatever appears there may be the agent's.
            to.hide.extend(self.absent.iter().filter(stays).cloned());
            (to.keep).extend(trusted.cache.iter().map(|(folder, _)| folder.clone()));
        }
    }
}

impl Trusted {
    fn new(Launch { server, cwd, path }: &Launch, state_dir: Option<&Path>) -> Option<Self> {
        let Transport::Stdio {
            env,
            pass_env,
            user,
            ..
        } = &server.transport
        else {
            return None;
        };
        let setting = |name: &str| {
            let given = env
                .iter()
                .find(|(given, _)| given.eq_ignore_ascii_case(name));
            let passed = pass_env.iter().find(|it| it.eq_ignore_ascii_case(name));
            let given = given.map(|(_, value)| value.plain().unwrap_or_default().into());
            given.or_else(|| env::var_os(passed?))
        };
        let words = words_of(server);
        let command = Command {
            words: &words,
            cwd: cwd.as_deref(),
            path: &setting("PATH").unwrap_or_else(|| path.clone()),
        };
        let mut code = command.code();
        let (given, unset): (Vec<_>, Vec<_>) =
            caches::variables(command.name()).partition(|name| setting(name).is_some());
        for folders in given.into_iter().chain(SEARCH_PATHS).filter_map(setting) {
            let folders = env::split_paths(&folders).filter(|folder| folder.is_absolute());
            folders.for_each(|folder| code.add_folder(folder));
        }
        // Another user has a home of its own, and may not reach our state folder.
        let state_dir = state_dir.filter(|_| user.is_none());
        let cache = state_dir.map(|state| (caches::folder(state, &server.slug, &words), unset));
        Some(Self { words, code, cache })
    }
}

pub(crate) fn words_of(server: &Server) -> Vec<String> {
    let Transport::Stdio { command, args, .. } = &server.transport else {
        return Vec::new();
    };
    let args = args.iter().map(|arg| arg.plain().unwrap_or_default());
    [command.clone()].into_iter().chain(args).collect()
}

/// The owner's own commands, which run unconfined, each with a name for it.
fn helpers(config: &Config) -> Vec<(String, Code)> {
    let sources = config.secrets.iter();
    let sources = sources.map(|(name, spec)| (format!("the secret {name:?}"), &spec.source));
    let sources = sources.chain(config.bearer.iter().map(|it| ("the bearer".into(), it)));
    let fetchers = sources.filter_map(|(whose, source)| match source {
        SecretSource::Command(words) => Some((whose, words)),
        _ => None,
    });
    let approver = config.approver.iter().map(|it| ("the approver".into(), it));
    let (cwd, path) = (env::current_dir(), env::var_os("PATH").unwrap_or_default());
    let (cwd, path) = (cwd.as_deref().ok(), path.as_os_str());
    let helpers = approver.chain(fetchers);
    let code = |words: &Vec<String>| Command { words, cwd, path }.code();
    helpers.map(|(whose, words)| (whose, code(words))).collect()
}

/// Whether the path is one of `folders` or inside one. A link as the last name is not followed.
pub(crate) fn is_within(path: &Path, folders: &[PathBuf]) -> bool {
    let unfollowed = |path: &Path| Some(real(path.parent()?).join(path.file_name()?));
    folders.iter().any(|folder| {
        let both = unfollowed(path).zip(unfollowed(folder));
        path.starts_with(folder) || both.is_some_and(|(path, folder)| path.starts_with(folder))
    })
}
