//! What a policy is drawn up from: the terms that all programs of an attempt share, and one program.

use std::path::{Path, PathBuf};

use super::code::{Code, Command};
use super::homes::Homes;
use super::places::Variables;
use super::project::Projects;
use crate::agents::Needs;
use crate::config::{Agent, Protect};
use crate::process::{self, Access, Confinement, HiddenFile, IsolationLevel, User};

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
    /// mcp-valet itself, which agents and servers run too.
    pub binaries: Vec<PathBuf>,
    pub for_all: Vec<(PathBuf, Access)>,
    pub for_agent: Vec<(PathBuf, Access)>,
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
