//! What a policy is drawn up from: the terms that all programs of an attempt share, and one program.

use std::path::{Path, PathBuf};

use super::code::{Code, Command};
use super::homes::Homes;
use super::places::Variables;
use super::project::Projects;
use super::settings::LentFile;
use crate::agents::Needs;
use crate::config::{Agent, Config, Protect, SecretSource};
use crate::process::{self, Confinement, HiddenFile, IsolationLevel, User, helper};

pub(super) struct Terms {
    pub level: IsolationLevel,
    pub agent: Agent,
    /// The secrets' files and the state folder.
    pub own: Vec<PathBuf>,
    /// The plain paths of `agent.hide`.
    pub given: Vec<PathBuf>,
    /// What the hidden paths named at the start.
    pub held: Vec<HiddenFile>,
    pub homes: Homes,
    pub projects: Projects,
    pub code: Vec<TrustedCode>,
    /// The command lines of the servers that the agent's CLI starts itself.
    pub direct: Vec<Vec<String>>,
    /// mcp-valet itself, which agents and servers run too.
    pub binaries: Vec<PathBuf>,
    pub lent_files: Vec<LentFile>,
}

impl Terms {
    pub(super) fn protects(&self, set: Protect) -> bool {
        self.level != IsolationLevel::Nothing && self.agent.protect.contains(&set)
    }

    /// Whether each program has a home of its own, and writes little else.
    pub(super) fn limits_writes(&self) -> bool {
        self.protects(Protect::Credentials) || self.protects(Protect::Startup)
    }

    /// What every program's confinement starts from.
    pub(super) fn base(&self) -> Confinement {
        let is_confined = self.level != IsolationLevel::Nothing;
        Confinement {
            level: self.level,
            landlock_abi: if is_confined {
                process::support().landlock_abi
            } else {
                0
            },
            scope_sockets: self.protects(Protect::Sockets),
            ..Confinement::default()
        }
    }
}

/// Code that runs with what the agent is not given.
pub(super) struct TrustedCode {
    /// Who runs it, in words.
    pub whose: String,
    /// `None` for the approver and the secrets' commands.
    pub slug: Option<String>,
    pub code: Code,
}

/// The owner's own commands, which run unconfined.
pub(super) fn helpers(config: &Config) -> Vec<TrustedCode> {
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

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Agent,
    /// A server with the agent's rights and no more.
    Server,
    /// A server that is given something that the agent is not.
    TrustedServer,
}

pub(super) struct Program<'a> {
    pub role: Role,
    /// With `identity`, the workspace and the user, this chooses its home.
    pub name: &'a str,
    pub identity: String,
    pub user: Option<User>,
    pub workspace: &'a Path,
    pub variables: Variables<'a>,
    pub command: Command<'a>,
    pub needs: Needs,
    /// A server's own `read` and `reveal`.
    pub read: &'a [PathBuf],
    pub reveal: &'a [PathBuf],
}
