//! Decides what the agent and each server are kept from. `process` enforces it.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::protect::code::real;
use super::protect::{Launch, Protection, is_within, sets};
use super::shortfall;
use crate::agents::Client;
use crate::config::{Config, Isolation, SecretSource, Server, Transport};
use crate::files;
use crate::process::{self, Confinement, Cwd, HiddenFile, IsolationLevel, User};

#[derive(Debug, thiserror::Error)]
pub(crate) enum IsolationError {
    #[error(
        "agent.isolation is \"require\", but files cannot be hidden: {0}. Use a host that allows \
         user namespaces, or \"auto\" to go on without"
    )]
    Unsupported(&'static str),
    #[error("agent.user: {0}")]
    User(#[from] process::SpawnError),
    #[error("cannot hide {0:?}, the root folder; name the folders that hold secrets")]
    Root(PathBuf),
    #[error("cannot hide {0:?}: {1}")]
    Hide(PathBuf, std::io::Error),
    #[error("agent.reveal: {0:?} is a secret's or mcp-valet's own, and is never shown; remove it")]
    Reveal(PathBuf),
}

pub(crate) struct Confiner {
    level: IsolationLevel,
    /// Why `level` is no better.
    lack: &'static str,
    isolation: Isolation,
    hidden: Vec<PathBuf>,
    /// How many of `hidden` the file gives. The rest come from sets and patterns.
    given: usize,
    protection: Protection,
    /// What each hidden path named at the start.
    held: BTreeMap<PathBuf, HiddenFile>,
    workspace: Option<PathBuf>,
    /// The workspace holds `HOME`, and so the user's own programs.
    holds_home: bool,
    /// The servers that are kept out of the workspace, but would get `HOME` from us.
    inherit_home: Vec<String>,
    agent_user: Option<String>,
    agent_is_other: bool,
    /// Set once the endpoints that it leads to are bound.
    pub agent_network: Option<process::Network>,
    registry: bool,
}

impl Confiner {
    /// Fails if the host cannot give what the file insists on.
    pub(crate) fn new(config: &Config, state_dir: &Path) -> Result<Self, IsolationError> {
        let isolation = config.agent.isolation;
        let (level, lack) = match isolation {
            Isolation::None => (IsolationLevel::Nothing, ""),
            _ => (process::support().level, process::support().lack.as_str()),
        };
        if isolation == Isolation::Require && !level.hides_files() {
            return Err(IsolationError::Unsupported(lack));
        }
        let user = config.agent.user.as_deref().map(User::find).transpose()?;

        // A folder that exists is hidden from the first instant. The logs report a failure.
        let _ = files::private_dir(state_dir);
        let own = own_paths(config, state_dir);
        let real_own: Vec<_> = own.iter().map(|path| real(path)).collect();
        let is_own = |path: &&PathBuf| is_within(path, &own) || is_within(&real(path), &real_own);
        if let Some(path) = config.agent.reveal.iter().find(is_own) {
            return Err(IsolationError::Reveal(path.clone()));
        }
        let workspace = env::current_dir().ok();
        let home = env::var_os("HOME").map(|home| real(home.as_ref()));
        let holds_home = home.zip(workspace.as_ref());
        let holds_home = holds_home.is_some_and(|(home, workspace)| home.starts_with(workspace));
        let mut confiner = Self {
            level,
            lack,
            isolation,
            hidden: Vec::new(),
            given: 0,
            protection: Protection::default(),
            held: BTreeMap::new(),
            workspace,
            holds_home,
            inherit_home: Vec::new(),
            agent_user: config.agent.user.clone(),
            agent_network: None,
            agent_is_other: user.is_some_and(|user| user.is_other()),
            registry: config.origin.registry,
        };
        let inherit = config.servers.iter();
        let inherit = inherit.filter(|server| confiner.is_kept_out(server, "HOME"));
        confiner.inherit_home = inherit.map(|server| server.slug.clone()).collect();
        confiner.protection = confiner.protect(config, state_dir);
        confiner.hide(own.into_iter().chain(config.agent.hide.clone()))?;
        confiner.given = confiner.hidden.len();
        let found = confiner.protection.hidden.clone();
        let linked: Vec<_> = found.iter().flat_map(|it| linked_from(it)).collect();
        // A link may lead to a file that the agent needs, or to all of them.
        let linked = linked.into_iter().filter(|path| path.is_file());
        confiner.hide(found.into_iter().chain(linked))?;
        Ok(confiner)
    }

    fn protect(&self, config: &Config, state_dir: &Path) -> Protection {
        let trusted = config.servers.iter().filter(|server| is_trusted(server));
        let launches = trusted.map(|server| Launch {
            server,
            cwd: match self.server_cwd(server) {
                Cwd::At(folder) => Some(folder),
                Cwd::Inherit => self.workspace.clone(),
                Cwd::PrivateEmpty => None,
            },
            path: (self.server_path(server).or_else(|| env::var_os("PATH"))).unwrap_or_default(),
        });
        Protection::new(config, state_dir, &launches.collect::<Vec<_>>())
    }

    fn hide(&mut self, paths: impl Iterator<Item = PathBuf>) -> Result<(), IsolationError> {
        let mut seen: BTreeSet<_> = self.hidden.iter().cloned().collect();
        for path in paths
            .filter_map(to_cover)
            .filter(|it| seen.insert(it.clone()))
        {
            if self.hides_files() {
                if real(&path).parent().is_none() {
                    return Err(IsolationError::Root(path));
                }
                let found = HiddenFile::open(&path);
                let found = found.map_err(|error| IsolationError::Hide(path.clone(), error))?;
                self.held.extend(found.map(|found| (path.clone(), found)));
            }
            self.hidden.push(path);
        }
        Ok(())
    }

    pub(crate) fn protection(&self) -> &Protection {
        &self.protection
    }

    /// The paths that the agent is not to read, whether or not this host can hide them.
    pub(crate) fn hidden(&self) -> &[PathBuf] {
        &self.hidden
    }

    fn hides_files(&self) -> bool {
        self.level.hides_files()
    }

    /// Whether the agent is kept out of the state folder, where questions are answered.
    pub(crate) fn agent_confined(&self) -> bool {
        self.hides_files() || self.agent_is_other
    }

    /// For an agent that is no known CLI, and so has no login.
    pub(crate) fn agent(&self) -> Confinement {
        self.agent_as(None)
    }

    pub(crate) fn agent_as(&self, client: Option<Client>) -> Confinement {
        Confinement {
            network: self.agent_network.clone(),
            ..self.confine(None, &sets::logins(|whose| Some(whose) == client))
        }
    }

    pub(crate) fn server(&self, server: &Server) -> Confinement {
        let mut confinement = self.confine(Some(server), &server.reveal);
        let caches = self.server_caches(server).into_iter();
        confinement.folders = caches.map(|(_, folder)| folder.into()).collect();
        confinement
    }

    /// The variables that lead a server's launcher to its own package cache.
    pub(crate) fn server_caches(&self, server: &Server) -> Vec<(OsString, OsString)> {
        let trusted = self.protection.trusted.get(&server.slug);
        let Some((folder, names)) = trusted.and_then(|trusted| trusted.cache.as_ref()) else {
            return Vec::new();
        };
        let variable = |name: &&str| (name.into(), folder.join(name.to_lowercase()).into());
        names.iter().map(variable).collect()
    }

    /// `exceptions` are to the sets and patterns. Only a server's `reveal` also lifts the rest.
    fn confine(&self, server: Option<&Server>, exceptions: &[PathBuf]) -> Confinement {
        let mut confinement = Confinement {
            level: self.level,
            scope_sockets: self.protection.sockets,
            ..Confinement::default()
        };
        if self.hides_files() {
            let reveal = server.map_or(&[][..], |server| &server.reveal);
            let revealed: BTreeSet<_> = reveal.iter().map(|path| real(path)).collect();
            let stays = |path: &&PathBuf| revealed.is_empty() || !revealed.contains(&real(path));
            let (given, found) = self.hidden.split_at(self.given);
            let linked = exceptions.iter().flat_map(|folder| linked_from(folder));
            let linked: Vec<_> = linked.filter(|_| server.is_some()).collect();
            let found =
                (found.iter()).filter(|it| !is_within(it, exceptions) && !linked.contains(it));
            confinement.hide = given.iter().chain(found).filter(stays).cloned().collect();
            let held = confinement
                .hide
                .iter()
                .filter_map(|path| self.held.get(path));
            confinement.held = held.cloned().collect();
            // Not by its name, which the agent could turn into a link to something hidden.
            let workspace = self.workspace.as_ref().map(|_| PathBuf::from("."));
            confinement.keep = workspace.into_iter().chain(reveal.to_vec()).collect();
            let slug = server.map(|server| server.slug.as_str());
            self.protection.apply(&mut confinement, reveal, slug);
        }
        confinement
    }

    /// A server with a secret must not load code from the workspace, which the agent writes.
    pub(crate) fn server_cwd(&self, server: &Server) -> Cwd {
        match &server.transport {
            Transport::Stdio { cwd: Some(cwd), .. } => Cwd::At(cwd.clone()),
            Transport::Stdio { .. } if !self.registry && is_trusted(server) => Cwd::PrivateEmpty,
            _ => Cwd::Inherit,
        }
    }

    /// It starts in a private folder, and the file leaves this variable to us.
    fn is_kept_out(&self, server: &Server, variable: &str) -> bool {
        let inherits = matches!(&server.transport,
            Transport::Stdio { env, .. } if env.iter().all(|(name, _)| name != variable));
        inherits && self.server_cwd(server) == Cwd::PrivateEmpty
    }

    /// Our `PATH` without its folders in the workspace, if it has any and this server must not.
    /// The agent could put its own `node` or `python` there.
    pub(crate) fn server_path(&self, server: &Server) -> Option<OsString> {
        let workspace = self.workspace.as_ref()?;
        if self.holds_home || workspace.parent().is_none() || !self.is_kept_out(server, "PATH") {
            return None;
        }
        // A folder that is still to be made is wherever the nearest one above it is.
        let is_inside = |folder: &PathBuf| {
            let mut real = folder
                .ancestors()
                .filter_map(|it| fs::canonicalize(it).ok());
            folder.is_absolute() && real.any(|real| real.starts_with(workspace))
        };
        let (inside, outside): (Vec<_>, Vec<_>) =
            env::split_paths(&env::var_os("PATH")?).partition(is_inside);
        env::join_paths(outside).ok().filter(|_| !inside.is_empty())
    }

    /// A server with no secret has the agent's rights and no more.
    pub(crate) fn server_user(&self, server: &Server) -> Option<String> {
        match &server.transport {
            Transport::Stdio {
                user: Some(user), ..
            } => Some(user.clone()),
            _ => self.agent_user.clone().filter(|_| !is_trusted(server)),
        }
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let exposed = self.holds_home && !self.inherit_home.is_empty();
        let home = exposed.then(|| {
            format!(
                "HOME is inside the workspace, so the agent can plant code and settings for these \
                 servers, which have secrets: {}. Start in another folder, or set their `env.HOME`",
                self.inherit_home.join(", ")
            )
        });
        self.shortfall().into_iter().chain(home).collect()
    }

    /// What `auto` could not do here, in one line.
    fn shortfall(&self) -> Option<String> {
        if self.isolation == Isolation::None || self.hides_files() {
            return None;
        }
        let (given, found) = self.hidden.split_at(self.given);
        let found = found.iter().filter(|path| path.exists());
        let files: Vec<_> = given.iter().chain(found).cloned().collect();
        Some(shortfall::warning(process::support(), &files))
    }

    /// What would let this host hide files, if that is known.
    pub(crate) fn remedy(config: &Config) -> Option<String> {
        let binary = env::current_exe().ok()?;
        let applies = config.agent.isolation != Isolation::None && process::support().apparmor;
        applies.then(|| shortfall::apparmor_remedy(&binary))
    }

    /// Names each of the owner's helpers that the agent could rewrite and so run unconfined.
    pub(crate) fn editable_helpers(&self) -> Vec<String> {
        let Some(workspace) = self.workspace.as_ref().filter(|dir| dir.parent().is_some()) else {
            return Vec::new();
        };
        let agent = self.agent();
        let is_covered = |path: &Path| {
            let mut covers = agent.hide.iter().chain(&agent.read_only).map(|it| real(it));
            covers.any(|cover| path.starts_with(&cover) && !workspace.starts_with(&cover))
        };
        let is_editable =
            |path: &PathBuf| path.starts_with(workspace) && path.is_file() && !is_covered(path);
        let warnings = self.protection.helpers.iter().filter_map(|(whose, code)| {
            let files = code.binaries.iter().chain(&code.sources);
            let path = files.map(|path| real(path)).find(is_editable)?;
            Some(format!(
                "{whose} runs {path:?} unconfined, and the agent can rewrite it; move it out of \
                 the workspace, or add it to agent.hide"
            ))
        });
        warnings.collect()
    }

    /// The isolation that this attempt gets, for `check`.
    pub(crate) fn describe(&self) -> String {
        let lack = self.lack;
        let isolation = match self.level {
            IsolationLevel::Namespaces => "processes and files (pid and mount namespaces)".into(),
            IsolationLevel::Mounts => {
                format!("processes and files (user and mount namespaces; {lack})")
            }
            IsolationLevel::Landlock => format!("processes only (Landlock; {lack})"),
            IsolationLevel::Nothing if lack.is_empty() => {
                "none (agent.isolation is \"none\")".into()
            }
            IsolationLevel::Nothing => format!("none ({lack})"),
        };
        match &self.agent_user {
            Some(user) => format!("{isolation}; the agent runs as {user}"),
            None => isolation,
        }
    }
}

/// It is given something that the agent is not.
fn is_trusted(server: &Server) -> bool {
    server.secrets().next().is_some() || !server.reveal.is_empty()
}

/// A withheld server's secret is never read, but is hidden like the rest.
fn own_paths(config: &Config, state_dir: &Path) -> Vec<PathBuf> {
    let files = config.secret_sources().filter_map(|source| match source {
        SecretSource::File(path) | SecretSource::Dotenv { path, .. } => Some(path.clone()),
        _ => None,
    });
    let attempt_file = config
        .origin
        .path
        .clone()
        .filter(|_| config.origin.holds_values);
    let paths = files
        .chain(config.credentials_dir.clone())
        .chain(
            config
                .credentials_dir
                .iter()
                .flat_map(|folder| linked_from(folder)),
        )
        .chain(attempt_file)
        .chain(std::path::absolute(state_dir));
    paths.collect()
}

/// What the links in a folder point to outside it.
fn linked_from(folder: &Path) -> Vec<PathBuf> {
    let inside = real(folder);
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    let targets = links.filter_map(|link| fs::canonicalize(link.path()).ok());
    targets
        .filter(|target| !target.starts_with(&inside))
        .collect()
}

/// The path to cover so that `path` is hidden; `None` if it names nothing that could be.
fn to_cover(path: PathBuf) -> Option<PathBuf> {
    // These mean something else in every process.
    if ["/dev/fd", "/dev/stdin", "/proc/self"]
        .iter()
        .any(|own| path.starts_with(own))
    {
        return fs::canonicalize(path).ok().filter(|path| path.is_file());
    }
    // Everybody needs `/dev/null` and the terminal, and neither keeps what was read from it.
    if fs::metadata(&path).is_ok_and(|found| found.file_type().is_char_device()) {
        return None;
    }
    // Kubernetes rotates a Secret by writing a new `..<time>` folder beside the old and pointing
    // `..data` at it, so only hiding the whole volume hides the next value too.
    let target = real(&path);
    let volume = target.ancestors().find_map(|folder| {
        let versioned = folder.file_name()?.as_encoded_bytes().starts_with(b"..");
        folder
            .parent()
            .filter(|volume| versioned && volume.join("..data").is_symlink())
    });
    Some(volume.map_or(path, Path::to_owned))
}
