//! Decides how the agent and each server are confined. `layers` draws up each one's policy.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::code::{Command, virtual_environments, words_of};
use super::environment::Env;
use super::git_config::GitConfig;
use super::hidden::{own_paths, to_cover};
use super::homes::Homes;
use super::layers::{self, Drawn};
use super::places::{Variables, holds_home, is_within, real};
use super::project::Projects;
use super::repository::Repository;
use super::shortfall;
use super::terms::{Program, Role, Terms, TrustedCode};
use crate::agents::{Client, Needs, Own, Start};
use crate::config::{Config, Isolation, Protect, SecretSource, Server, Transport};
use crate::files;
use crate::process::{
    self, Access, Confinement, Cwd, HiddenFile, IsolationLevel, Policy, User, helper,
};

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
    notes: Vec<String>,
    registry: bool,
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
            projects: Projects::new(config),
            code: helpers(config),
            binaries: Vec::from_iter(env::current_exe()),
            for_all: Vec::new(),
            for_agent: Vec::new(),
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
        for server in config.servers.iter().filter(|server| is_trusted(server)) {
            let code = confiner.with_program(server, |it| it.command.code_with(it.variables));
            confiner.terms.code.push(TrustedCode {
                whose: format!("the server {}, which has a secret", server.slug),
                slug: Some(server.slug.clone()),
                code,
            });
        }
        let inherit = config
            .servers
            .iter()
            .filter(|it| confiner.is_kept_out(it, "HOME"));
        let inherit: Vec<_> = inherit.map(|server| server.slug.as_str()).collect();
        if holds_home(&confiner.workspace) && !confiner.terms.limits_writes() && !inherit.is_empty()
        {
            confiner.notes.push(format!(
                "HOME is inside the workspace, so the agent can plant code and settings for these \
                 servers, which have secrets: {}. Start in another folder, or set their `env.HOME`",
                inherit.join(", ")
            ));
        }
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

    fn hold_hidden_files(&mut self) -> Result<(), IsolationError> {
        let patterns = self.terms.agent.hide_patterns.iter();
        let matched = patterns.flat_map(|pattern| process::wildcard::matches(pattern, |_| ()));
        let paths: Vec<_> = self.hidden.iter().cloned().chain(matched).collect();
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

    /// Adds a rule for the agent and for each server that is bound from now on.
    pub(crate) fn add_for_all(&mut self, path: PathBuf, access: Access) {
        self.terms.for_all.push((path, access));
    }

    pub(crate) fn add_for_agent(&mut self, path: PathBuf, access: Access) {
        self.terms.for_agent.push((path, access));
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
        let patterns = self.terms.agent.hide_patterns.iter();
        let matched = patterns.flat_map(|pattern| process::wildcard::matches(pattern, |_| ()));
        let hidden: Vec<_> = self.hidden.iter().cloned().chain(matched).collect();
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

    fn draw(&self, program: &Program) -> Drawn {
        if self.terms.level != IsolationLevel::Nothing {
            return layers::draw(&self.terms, program);
        }
        let masked = self.terms.for_all.iter().chain(&self.terms.for_agent);
        let masked = masked.filter(|(_, access)| matches!(access, Access::Text(_)));
        let masked = masked.map(|(path, _)| path.clone());
        let masked = masked.filter(|it| it.starts_with(program.workspace));
        let mut uncovered: Vec<_> = self.hidden.iter().cloned().chain(masked).collect();
        uncovered.retain(|it| it.exists() && !self.terms.agent.reveal.contains(it));
        Drawn {
            confinement: self.terms.base(),
            uncovered,
            absent: Vec::new(),
            repository: Repository::around(program.workspace),
        }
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
        self.draw(&Program {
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
        })
    }

    /// Fails if the agent could read a secret. The config is to be finished when the agent has ended.
    pub(crate) fn agent_as(
        &self,
        launch: &Launch,
    ) -> Result<(Confinement, Option<GitConfig>), IsolationError> {
        let drawn = self.draw_agent(launch);
        self.admit(&drawn)?;
        let mut confinement = drawn.confinement;
        let git_dir = drawn.repository.common_dir;
        let git_dir = git_dir.filter(|it| !is_within(&it.join("config"), &self.terms.agent.reveal));
        let git_dir = git_dir.filter(|_| self.terms.protects(Protect::Startup));
        let config = git_dir.map(|folder| GitConfig::lend(&folder, &mut confinement));
        Ok((confinement, config))
    }

    /// Refuses an agent that could read what this attempt keeps from it, or have a helper run its code.
    pub(crate) fn admit(&self, drawn: &Drawn) -> Result<(), IsolationError> {
        let refusal = shortfall::refusal(&self.terms, self.agent_user.as_ref(), &drawn.uncovered);
        let helper = self.editable_helpers(&drawn.confinement.policy).next();
        let helper = helper.filter(|_| self.terms.protects(Protect::Startup));
        refusal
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

    /// Without the set `startup`, such a helper only gets a warning.
    pub(crate) fn helper_warnings(&self) -> Vec<String> {
        if self.terms.protects(Protect::Startup) {
            return Vec::new();
        }
        let policy = self.agent().confinement.policy;
        self.editable_helpers(&policy)
            .map(|it| it.to_string())
            .collect()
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

    pub(crate) fn server(&self, server: &Server) -> Confinement {
        self.with_program(server, |program| self.draw(program).confinement)
    }

    fn with_program<T>(&self, server: &Server, then: impl FnOnce(&Program) -> T) -> T {
        let user = self.server_user(server).and_then(|it| User::find(&it).ok());
        let mut env = Env::new();
        if let Transport::Stdio {
            env: own, pass_env, ..
        } = &server.transport
        {
            let names = pass_env.iter().map(String::as_str).chain(["HOME", "PATH"]);
            env.extend(names.filter_map(|name| Some((name.into(), env::var_os(name)?))));
            env.extend(self.server_path(server).map(|path| ("PATH".into(), path)));
            user.iter().for_each(|user| user.adopt(&mut env));
            env.extend(
                (own.iter()).filter_map(|(name, it)| Some((name.into(), it.plain()?.into()))),
            );
        }
        let cwd = match self.server_cwd(server) {
            Cwd::At(folder) => Some(folder),
            Cwd::Inherit => Some(self.workspace.clone()),
            Cwd::PrivateEmpty => None,
        };
        let (words, variables) = (words_of(server), Variables(&env));
        let is_trusted = is_trusted(server);
        then(&Program {
            role: if is_trusted {
                Role::TrustedServer
            } else {
                Role::Server
            },
            name: &server.slug,
            // Another file's server of the same name must not write this one's packages.
            identity: format!("server {is_trusted} {words:?}"),
            user,
            workspace: &self.workspace,
            variables,
            command: Command {
                words: &words,
                cwd: cwd.as_deref(),
                path: variables.get("PATH").unwrap_or_default(),
            },
            needs: Needs::default(),
            read: &server.read,
            reveal: &server.reveal,
        })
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

    /// Our `PATH` without the folders that the agent writes, if it has any and this server must not.
    /// The agent could put its own `node` or `python` there.
    pub(crate) fn server_path(&self, server: &Server) -> Option<OsString> {
        let ours: Env = env::vars_os().collect();
        let mut agents = virtual_environments(Variables(&ours));
        if !holds_home(&self.workspace) && self.workspace.parent().is_some() {
            agents.push(Repository::around(&self.workspace).root);
        }
        let is_agents = |folder: &PathBuf| {
            let leads_into =
                |it: &PathBuf| folder.ancestors().any(|up| real(up).starts_with(real(it)));
            folder.is_absolute() && agents.iter().any(leads_into)
        };
        let path = env::var_os("PATH").filter(|_| self.is_kept_out(server, "PATH"))?;
        let (inside, outside): (Vec<_>, Vec<_>) = env::split_paths(&path).partition(is_agents);
        env::join_paths(outside).ok().filter(|_| !inside.is_empty())
    }

    /// A server with no secret has the agent's rights and no more.
    pub(crate) fn server_user(&self, server: &Server) -> Option<String> {
        match &server.transport {
            Transport::Stdio {
                user: Some(user), ..
            } => Some(user.clone()),
            _ => self
                .terms
                .agent
                .user
                .clone()
                .filter(|_| !is_trusted(server)),
        }
    }
}

/// It is given something that the agent is not. What it may only `read` is code or settings.
fn is_trusted(server: &Server) -> bool {
    server.secrets().next().is_some() || !server.reveal.is_empty()
}

/// The owner's own commands, which run unconfined.
fn helpers(config: &Config) -> Vec<TrustedCode> {
    let sources = config.secrets.iter();
    let sources = sources.map(|(name, spec)| (format!("the secret {name:?}"), &spec.source));
    let sources = sources.chain(config.bearer.iter().map(|it| ("the bearer".into(), it)));
    let fetchers = sources.filter_map(|(whose, source)| match source {
        SecretSource::Command(words) => Some((whose, words)),
        _ => None,
    });
    let approver = config.approver.iter().map(|it| ("the approver".into(), it));
    let path = &helper::search_path();
    let trusted = |(whose, words): (String, &Vec<String>)| TrustedCode {
        whose,
        slug: None,
        code: Command {
            words,
            cwd: None,
            path,
        }
        .code(),
    };
    approver.chain(fetchers).map(trusted).collect()
}
