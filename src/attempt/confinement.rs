//! Decides what the agent and each server are kept from. `process` enforces it.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use crate::config::{Config, Isolation, SecretSource, Server, Transport};
use crate::files;
use crate::process::{self, Confinement, Cwd, HiddenFile, IsolationLevel, User};

/// The most files that the warning names one by one.
const NAMED: usize = 12;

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
}

pub(crate) struct Confiner {
    level: IsolationLevel,
    /// Why `level` is no better.
    lack: &'static str,
    isolation: Isolation,
    hidden: Vec<PathBuf>,
    /// What each hidden path named at the start.
    held: BTreeMap<PathBuf, HiddenFile>,
    workspace: Option<PathBuf>,
    /// The workspace holds `HOME`, and so the user's own programs.
    holds_home: bool,
    /// The servers that are kept out of the workspace, but would get `HOME` from us.
    inherit_home: Vec<String>,
    agent_user: Option<String>,
    agent_is_other: bool,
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
        let hidden = hidden(config, state_dir);
        let is_root = |path: &&PathBuf| real(path).parent().is_none();
        if let Some(path) = hidden.iter().find(is_root).filter(|_| level.hides_files()) {
            return Err(IsolationError::Root(path.clone()));
        }
        let mut held = BTreeMap::new();
        for path in hidden.iter().filter(|_| level.hides_files()) {
            let found =
                HiddenFile::open(path).map_err(|error| IsolationError::Hide(path.clone(), error));
            held.extend(found?.map(|found| (path.clone(), found)));
        }
        let workspace = env::current_dir().ok();
        let home = env::var_os("HOME").map(|home| real(home.as_ref()));
        let holds_home = home.zip(workspace.as_ref());
        let holds_home = holds_home.is_some_and(|(home, workspace)| home.starts_with(workspace));
        let mut confiner = Self {
            level,
            lack,
            isolation,
            hidden,
            held,
            workspace,
            holds_home,
            inherit_home: Vec::new(),
            agent_user: config.agent.user.clone(),
            agent_is_other: user.is_some_and(|user| user.is_other()),
            registry: config.origin.registry,
        };
        let inherit = config.servers.iter();
        let inherit = inherit.filter(|server| confiner.is_kept_out(server, "HOME"));
        confiner.inherit_home = inherit.map(|server| server.slug.clone()).collect();
        Ok(confiner)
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

    pub(crate) fn agent(&self) -> Confinement {
        self.revealing(&[])
    }

    pub(crate) fn server(&self, server: &Server) -> Confinement {
        self.revealing(&server.reveal)
    }

    fn revealing(&self, reveal: &[PathBuf]) -> Confinement {
        let mut confinement = Confinement {
            level: self.level,
            ..Confinement::default()
        };
        if self.hides_files() {
            let revealed: BTreeSet<_> = reveal.iter().map(|path| real(path)).collect();
            let stays = |path: &&PathBuf| revealed.is_empty() || !revealed.contains(&real(path));
            confinement.hide = self.hidden.iter().filter(stays).cloned().collect();
            let held = confinement
                .hide
                .iter()
                .filter_map(|path| self.held.get(path));
            confinement.held = held.cloned().collect();
            // Not by its name, which the agent could turn into a link to something hidden.
            let workspace = self.workspace.as_ref().map(|_| PathBuf::from("."));
            confinement.keep = workspace.into_iter().chain(reveal.to_vec()).collect();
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

    /// What to add when the server fails to start.
    pub(crate) fn server_hint(&self, server: &Server) -> Option<String> {
        let Transport::Stdio { command, cwd, .. } = &server.transport else {
            return None;
        };
        let confinement = self.server(server);
        let within = |path: &Path, folders: &[PathBuf]| folders.iter().any(|f| path.starts_with(f));
        let mut needed = [Path::new(command)].into_iter().chain(cwd.as_deref());
        let shown =
            |path: &Path| within(path, self.workspace.as_slice()) || within(path, &server.reveal);
        if let Some(path) = needed.find(|path| within(path, &confinement.hide) && !shown(path)) {
            return Some(format!(
                "Hint: {path:?} is hidden from it; list that in the server's `reveal`."
            ));
        }
        let without = match self.server_path(server) {
            Some(_) => ", and its PATH leaves out the folders in the workspace",
            None => "",
        };
        (self.server_cwd(server) == Cwd::PrivateEmpty).then(|| {
            format!(
                "Hint: a server with a secret starts in a private empty folder{without}. If it \
                 needs files from another, set `cwd`."
            )
        })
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
        let named = self.hidden.iter().take(NAMED);
        let mut files: Vec<_> = named.map(|path| path.display().to_string()).collect();
        if self.hidden.len() > NAMED {
            files.push(format!("and {} more", self.hidden.len() - NAMED));
        }
        let processes = match self.level {
            IsolationLevel::Nothing => "other processes are not protected, and",
            _ => "other processes are protected, but",
        };
        let (lack, files) = (self.lack, files.join(", "));
        Some(format!(
            "{lack}: {processes} only their permissions guard these files: {files}"
        ))
    }

    /// Names each of the owner's helpers that the agent could rewrite and so run unconfined.
    pub(crate) fn editable_helpers(&self, config: &Config) -> Vec<String> {
        let Some(workspace) = self.workspace.as_ref().filter(|dir| dir.parent().is_some()) else {
            return Vec::new();
        };
        let is_covered = |path: &Path| {
            let mut covers = self.hidden.iter().map(|hidden| real(hidden));
            self.hides_files()
                && covers.any(|cover| path.starts_with(&cover) && !workspace.starts_with(&cover))
        };
        let is_editable =
            |path: &PathBuf| path.starts_with(workspace) && path.is_file() && !is_covered(path);
        let fetchers = config
            .secrets
            .iter()
            .filter_map(|(name, spec)| match &spec.source {
                SecretSource::Command(words) => Some((format!("the secret {name:?}"), words)),
                _ => None,
            });
        let approver = config
            .approver
            .iter()
            .map(|words| ("the approver".to_owned(), words));
        let warnings = approver.chain(fetchers).filter_map(|(whose, words)| {
            let path = code_of(words).map(real).find(is_editable)?;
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

/// The program if it is given as a path, and the arguments that look like scripts.
fn code_of(words: &[String]) -> impl Iterator<Item = &Path> {
    const SCRIPTS: [&str; 9] = ["sh", "bash", "py", "js", "mjs", "cjs", "ts", "rb", "pl"];
    let is_script = |word: &&String| {
        word.rsplit_once('.')
            .is_some_and(|(_, end)| SCRIPTS.contains(&end))
    };
    let program = words.first().filter(|program| program.contains('/'));
    program
        .into_iter()
        .chain(words.iter().skip(1).filter(is_script))
        .map(Path::new)
}

fn real(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())
}

/// A withheld server's secret is never read, but is hidden like the rest.
fn hidden(config: &Config, state_dir: &Path) -> Vec<PathBuf> {
    let sources = config.secrets.values().map(|spec| &spec.source);
    let files = sources
        .chain(&config.bearer)
        .filter_map(|source| match source {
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
        .chain(config.agent.hide.iter().cloned())
        .chain(std::path::absolute(state_dir));
    let mut seen = BTreeSet::new();
    paths
        .filter_map(to_cover)
        .filter(|path| seen.insert(path.clone()))
        .collect()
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
