//! How each stdio server is confined: its folder, its `PATH`, its user and its policy.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use super::code::{Command, virtual_environments, words_of};
use super::confinement::Confiner;
use super::environment::Env;
use super::layers;
use super::places::{Variables, holds_home, real};
use super::repository::Repository;
use super::terms::{Program, Role, TrustedCode};
use crate::agents::Needs;
use crate::config::{Config, Server, Transport};
use crate::process::{Confinement, Cwd, User};

impl Confiner {
    /// Notes the code of the servers with a secret, which no other program may write.
    pub(super) fn learn_servers(&mut self, config: &Config) {
        for server in config.servers.iter().filter(|server| is_trusted(server)) {
            let code = self.with_program(server, |it| it.command.code_with(it.variables));
            self.terms.code.push(TrustedCode {
                whose: format!("the server {}, which has a secret", server.slug),
                slug: Some(server.slug.clone()),
                code,
            });
        }
        let inherit = config
            .servers
            .iter()
            .filter(|it| self.is_kept_out(it, "HOME"));
        let inherit: Vec<_> = inherit.map(|server| server.slug.as_str()).collect();
        if holds_home(&self.workspace) && !self.terms.limits_writes() && !inherit.is_empty() {
            self.notes.push(format!(
                "HOME is inside the workspace, so the agent can plant code and settings for these \
                 servers, which have secrets: {}. Start in another folder, or set their `env.HOME`",
                inherit.join(", ")
            ));
        }
    }

    /// A direct server runs within the agent's confinement, which must then show its code.
    pub(crate) fn add_direct(&mut self, server: &Server) {
        self.terms.direct.push(words_of(server));
    }

    pub(crate) fn server(&self, server: &Server) -> Confinement {
        self.with_program(server, |program| {
            layers::draw(&self.terms, program).confinement
        })
    }

    pub(super) fn with_program<T>(&self, server: &Server, then: impl FnOnce(&Program) -> T) -> T {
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
        let words = words_of(server);
        let variables = Variables(&env);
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
