//! Decides how the agent is confined, and whether it may start. `layers` draws up its policy.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::cleanup::Cleanup;
use super::code::Command;
use super::enforced::{self, Enforced};
use super::environment::Env;
use super::git_config::GitConfig;
use super::hidden::{own_paths, to_cover};
use super::homes::Homes;
use super::layers::{self, Drawn};
use super::places::{Variables, is_within, real};
use super::project::Projects;
use super::repository::Repository;
use super::settings::LentFile;
use super::terms::{Program, Role, Terms, TrustedCode, helpers};
use super::{shortfall, signing};
use crate::agents::{Client, Own, Start};
use crate::config::{Config, Isolation, Protect};
use crate::files;
use crate::process::{self, Confinement, HiddenFile, IsolationLevel, Policy, User};

#[derive(Debug, thiserror::Error)]
pub(crate) enum IsolationError {
    #[error(
        "agent.isolation is \"require\", but files cannot be hidden with mounts: {0}. Use a host \
         that allows user namespaces, or \"auto\" to take the best that this one has"
    )]
    Unsupported(&'static str),
    #[error("agent.user: {0}")]
    User(#[from] process::SpawnError),
    #[error("cannot hide {0:?}, the root folder; name the folders that hold secrets")]
    Root(PathBuf),
    #[error("cannot hide {0:?}: {1}")]
    Hide(PathBuf, std::io::Error),
    #[error("{0}: {1:?} is a secret's or mcp-valet's own, and is never shown; remove it")]
    Reveal(String, PathBuf),
    #[error("cannot copy {0:?} into the agent's own home, which is in the state folder: {1}")]
    Copy(PathBuf, std::io::Error),
    #[error("{0}")]
    Uncovered(String),
    #[error(
        "{0} runs unconfined and loads code from {1:?}, which the agent can write. Move its script \
         out of the workspace, or into a folder of its own"
    )]
    Helper(String, PathBuf),
}

/// How an agent is to be started.
pub(crate) struct Launch<'a> {
    pub client: Option<Client>,
    pub program: &'a OsStr,
    pub args: &'a [OsString],
    pub env: &'a [(OsString, OsString)],
    pub workspace: &'a Path,
}

impl Launch<'_> {
    pub(crate) fn start(&self) -> Start<'_> {
        Start {
            workspace: self.workspace,
            args: self.args,
            env: self.env,
        }
    }
}

pub(crate) struct Confiner {
    pub(super) terms: Terms,
    pub(super) agent_user: Option<User>,
    pub(super) workspace: PathBuf,
    hidden: Vec<PathBuf>,
    pub(super) notes: Vec<String>,
    pub(super) registry: bool,
}

impl Confiner {
    /// Fails if the host cannot give what the file insists on.
    pub(crate) fn new(config: &Config, state_dir: &Path) -> Result<Self, IsolationError> {
        let level = match config.agent.isolation {
            Isolation::None => IsolationLevel::Nothing,
            _ => process::support().level,
        };
        if config.agent.isolation == Isolation::Require && !level.hides_files() {
            return Err(IsolationError::Unsupported(&process::support().lack));
        }
        // A folder that exists is hidden from the first instant. The logs report a failure.
        let _ = files::private_dir(state_dir);
        let given = config.agent.hide.iter().cloned();
        let own = own_paths(config, state_dir);
        let terms = Terms {
            level,
            agent: config.agent.clone(),
            own: own.into_iter().filter_map(to_cover).collect(),
            given: given.filter_map(to_cover).collect(),
            held: Vec::new(),
            homes: Homes::open(state_dir),
            direct: Vec::new(),
            projects: Projects::new(config),
            code: helpers(config),
            binaries: Vec::from_iter(env::current_exe()),
            lent_files: Vec::new(),
        };
        let mut confiner = Self {
            hidden: [&terms.own[..], &terms.given].concat(),
            terms,
            agent_user: config.agent.user.as_deref().map(User::find).transpose()?,
            workspace: env::current_dir().unwrap_or_else(|_| "/".into()),
            notes: Vec::new(),
            registry: config.origin.registry,
        };
        confiner.check_exceptions(config)?;
        confiner.hold_hidden_files()?;
        confiner.learn_servers(config);
        Ok(confiner)
    }

    fn check_exceptions(&mut self, config: &Config) -> Result<(), IsolationError> {
        let real_own: Vec<_> = self.terms.own.iter().map(|path| real(path)).collect();
        let agent = [("agent".to_owned(), &config.agent.read, &config.agent.reveal)];
        let servers = config.servers.iter();
        let servers = servers.map(|it| (format!("servers.{}", it.slug), &it.read, &it.reveal));
        for (whose, read, reveal) in agent.into_iter().chain(servers) {
            let read = read.iter().map(|path| ("read", path));
            for (key, path) in read.chain(reveal.iter().map(|path| ("reveal", path))) {
                if is_within(path, &self.terms.own) || is_within(&real(path), &real_own) {
                    return Err(IsolationError::Reveal(
                        format!("{whose}.{key}"),
                        path.clone(),
                    ));
                }
                let is_at_home = env::home_dir().is_some_and(|home| path.starts_with(home));
                let is_replaced = is_at_home && !path.starts_with(&self.workspace);
                if key == "reveal" && self.terms.limits_writes() && is_replaced && !path.exists() {
                    self.notes.push(format!(
                        "{whose}.reveal: {path:?} does not exist, so what is written there stays \
                         in the program's own home; create it first"
                    ));
                }
            }
        }
        Ok(())
    }

    /// The hidden paths, and what the patterns of `agent.hide` match now.
    fn hidden_now(&self) -> Vec<PathBuf> {
        let patterns = self.terms.agent.hide_patterns.iter();
        let matched = patterns.flat_map(|pattern| process::wildcard::matches(pattern, |_| ()));
        self.hidden.iter().cloned().chain(matched).collect()
    }

    fn hold_hidden_files(&mut self) -> Result<(), IsolationError> {
        let paths = self.hidden_now();
        for path in paths
            .into_iter()
            .filter(|_| self.terms.level != IsolationLevel::Nothing)
        {
            if real(&path).parent().is_none() {
                return Err(IsolationError::Root(path));
            }
            let found = HiddenFile::open(&path).map_err(|it| IsolationError::Hide(path, it))?;
            self.terms.held.extend(found);
        }
        Ok(())
    }

    pub(crate) fn lend(&mut self, file: LentFile) {
        self.terms.lent_files.push(file);
    }

    pub(crate) fn projects(&self) -> &Projects {
        &self.terms.projects
    }

    pub(crate) fn projects_mut(&mut self) -> &mut Projects {
        &mut self.terms.projects
    }

    /// Whether each program has a home of its own, and writes little else.
    pub(crate) fn limits_writes(&self) -> bool {
        self.terms.limits_writes()
    }

    /// Where an agent keeps its own copy of one of the owner's files, unless the file hides that.
    pub(crate) fn own_copy(&self, confinement: &Confinement, path: &Path) -> Option<Own> {
        let path = process::unfollowed(path);
        let hidden = self.hidden_now();
        let (folder, place) = confinement.own(&path)?;
        (!is_within(&path, &hidden)).then(|| (folder.into(), place.into()))
    }

    /// The paths that the file and its secrets name, whether or not this host can hide them.
    pub(crate) fn hidden(&self) -> &[PathBuf] {
        &self.hidden
    }

    /// Whether the agent is kept from the terminal and the socket on which questions are answered.
    pub(crate) fn agent_confined(&self) -> bool {
        self.terms.level.hides_files() || self.agent_user.iter().any(User::is_other)
    }

    /// For an agent that is no known CLI, started here with our variables.
    pub(crate) fn agent(&self) -> Drawn {
        let mut env: Env = env::vars_os().collect();
        self.agent_user.iter().for_each(|user| user.adopt(&mut env));
        self.draw_agent(&Launch {
            client: None,
            program: "".as_ref(),
            args: &[],
            env: &env,
            workspace: &self.workspace,
        })
    }

    fn draw_agent(&self, launch: &Launch) -> Drawn {
        // A CLI's arguments name files to work on, and not its code.
        let args = launch.args.iter().filter(|_| launch.client.is_none());
        let words = [launch.program]
            .into_iter()
            .chain(args.map(OsString::as_os_str));
        let words: Vec<_> = words.map(|word| word.to_string_lossy().into()).collect();
        let variables = Variables(launch.env);
        let client = launch.client.filter(|_| self.terms.limits_writes());
        let needs = client.map(|client| client.needs(launch.start()));
        layers::draw(
            &self.terms,
            &Program {
                role: Role::Agent,
                name: "agent",
                identity: format!("{:?}", launch.client),
                user: self.agent_user.clone(),
                workspace: launch.workspace,
                variables,
                command: Command {
                    words: &words,
                    cwd: Some(launch.workspace),
                    path: variables.get("PATH").unwrap_or_default(),
                },
                needs: needs.unwrap_or_default(),
                read: &[],
                reveal: &[],
            },
        )
    }

    /// Fails if the agent could read a secret.
    pub(crate) fn agent_as(
        &self,
        launch: &Launch,
    ) -> Result<(Confinement, Cleanup), IsolationError> {
        let drawn = self.draw_agent(launch);
        self.admit(&drawn)?;
        let mut confinement = drawn.confinement;
        for config in drawn.global_configs {
            let updated = config.update(&confinement);
            updated.map_err(|error| IsolationError::Copy(config.path, error))?;
        }
        let git_dir = drawn.repository.common_dir;
        let git_dir = git_dir.filter(|it| !is_within(&it.join("config"), &self.terms.agent.reveal));
        let git_dir = git_dir.filter(|_| self.terms.protects(Protect::Startup));
        let config = git_dir.map(|folder| GitConfig::lend(&folder, &mut confinement));
        let cleanup = Cleanup::begin(&confinement, config);
        Ok((confinement, cleanup))
    }

    /// Refuses an agent that could read what this attempt keeps from it, or have a helper run its code.
    pub(crate) fn admit(&self, drawn: &Drawn) -> Result<(), IsolationError> {
        let refusal = shortfall::refusal(&self.terms, self.agent_user.as_ref(), &drawn.uncovered);
        let helper = self.editable_helpers(&drawn.confinement.policy).next();
        let helper = helper.filter(|_| self.terms.protects(Protect::Startup));
        refusal
            .or_else(|| shortfall::socket_refusal(&self.terms, &drawn.open_sockets))
            .map(IsolationError::Uncovered)
            .or(helper)
            .map_or(Ok(()), Err)
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        let shortfall = shortfall::warning(&self.terms, &self.workspace);
        shortfall.into_iter().chain(self.notes.clone()).collect()
    }

    /// A fault for each of the owner's helpers that would run what the agent writes.
    fn editable_helpers(&self, policy: &Policy) -> impl Iterator<Item = IsolationError> {
        let helpers = self.terms.code.iter().filter(|it| it.slug.is_none());
        helpers.filter_map(|TrustedCode { whose, code, .. }| {
            let paths = code
                .binaries
                .iter()
                .chain(&code.sources)
                .chain(&code.shared);
            // Without the limit on writes, every file of the owner's would count.
            let counts = |it: &PathBuf| self.limits_writes() || it.starts_with(&self.workspace);
            let mut paths = paths.map(|path| real(path)).filter(counts);
            let path = paths.find(|path| policy.lets_write(path))?;
            Some(IsolationError::Helper(whose.clone(), path))
        })
    }

    /// What an agent that starts in our folder should be known to lack, or to be able to do.
    pub(crate) fn agent_warnings(&self) -> Vec<String> {
        let shortfall = shortfall::of_workspace(&self.terms, &self.workspace);
        let mut warnings = Vec::from_iter(shortfall);
        // With the set, such a helper is refused.
        if !self.terms.protects(Protect::Startup) {
            let policy = self.agent().confinement.policy;
            warnings.extend(self.editable_helpers(&policy).map(|it| it.to_string()));
        }
        if self.limits_writes() {
            let env: Env = env::vars_os().collect();
            let repository = Repository::around(&self.workspace);
            let shown = [&self.terms.agent.read[..], &self.terms.agent.reveal].concat();
            warnings.extend(signing::warning(Variables(&env), &repository, &shown));
        }
        warnings
    }

    /// What would let this host use mounts, if that is known.
    pub(crate) fn remedy(config: &Config) -> Option<String> {
        let binary = env::current_exe().ok()?;
        let applies = config.agent.isolation != Isolation::None && process::support().apparmor;
        applies.then(|| shortfall::apparmor_remedy(&binary))
    }

    /// The isolation that this attempt gets, for `check`.
    pub(crate) fn describe(&self) -> String {
        shortfall::describe(&self.terms)
    }

    /// This host's column of the table of what each enforces. Without isolation none applies.
    pub(crate) fn enforced(&self) -> Vec<Enforced> {
        match self.terms.agent.isolation {
            Isolation::None => Vec::new(),
            _ => enforced::on(self.terms.level),
        }
    }
}
