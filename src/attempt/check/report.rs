//! What `check` has found.

use std::path::PathBuf;

use serde::Serialize;

use crate::config::{Decision, Risk};
use crate::egress::NetworkUse;
use crate::isolation::enforced::Enforced;
use crate::isolation::exposure::Exposure;
use crate::plan::PlannedLogin;
use crate::scrub::{Scrub, Scrubber};
use crate::trust::lockfile::Change;

/// The shape of `check --json`.
#[derive(Default, Serialize)]
pub(crate) struct Report {
    pub ok: bool,
    pub isolation: Option<String>,
    /// What this kind of host enforces.
    pub enforced: Vec<Enforced>,
    /// The sets of `agent.protect`.
    pub protect: Vec<&'static str>,
    pub hidden: Vec<String>,
    pub read_only: Vec<String>,
    pub exposed: Vec<Exposure>,
    pub secrets: Vec<SecretReport>,
    pub servers: Vec<ServerReport>,
    pub logins: Vec<PlannedLogin>,
    /// What the servers with a limited network reached or were refused while they started.
    pub network: Vec<NetworkUse>,
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
    /// The lock file, if it was written.
    pub pinned: Option<PathBuf>,
}

#[derive(Serialize)]
pub(crate) struct SecretReport {
    pub name: String,
    pub ok: bool,
    /// Its `hosts`, with `ask` last. `None` if it is not bound.
    pub hosts: Option<Vec<String>>,
}

#[derive(Serialize)]
pub(crate) struct ServerReport {
    pub slug: String,
    pub status: Status,
    pub hosted: bool,
    /// The plan's reason for the server as a whole.
    pub reason: Option<String>,
    pub tools: Vec<ToolReport>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Up,
    Failed,
    Withheld,
}

#[derive(Serialize)]
pub(crate) struct ToolReport {
    pub name: String,
    pub decision: Decision,
    pub risk: Risk,
    pub rule: String,
    /// `pinned`, `changed` or `new`; `None` if the server has no pins.
    pub pin: Option<&'static str>,
    /// How it differs from what was pinned before this check.
    pub changes: Vec<Change>,
}

impl Scrub for Report {
    fn scrub(self, scrubber: &Scrubber) -> Self {
        Self {
            ok: self.ok,
            isolation: self.isolation,
            enforced: self.enforced,
            protect: self.protect,
            hidden: self.hidden.scrub(scrubber),
            read_only: self.read_only.scrub(scrubber),
            exposed: self.exposed.scrub(scrubber),
            secrets: self.secrets,
            servers: self.servers.scrub(scrubber),
            logins: self.logins,
            network: self.network.scrub(scrubber),
            problems: self.problems.scrub(scrubber),
            warnings: self.warnings.scrub(scrubber),
            pinned: self.pinned,
        }
    }
}

impl Scrub for Exposure {
    fn scrub(self, scrubber: &Scrubber) -> Self {
        Self {
            path: self.path.scrub(scrubber),
            why: self.why.scrub(scrubber),
        }
    }
}

impl Scrub for ServerReport {
    fn scrub(self, scrubber: &Scrubber) -> Self {
        Self {
            slug: self.slug,
            status: self.status,
            hosted: self.hosted,
            reason: self.reason.scrub(scrubber),
            tools: self.tools.scrub(scrubber),
        }
    }
}

impl Scrub for ToolReport {
    fn scrub(self, scrubber: &Scrubber) -> Self {
        Self {
            name: self.name.scrub(scrubber),
            decision: self.decision,
            risk: self.risk,
            rule: self.rule.scrub(scrubber),
            pin: self.pin,
            changes: self.changes.scrub(scrubber),
        }
    }
}

impl Scrub for Change {
    fn scrub(self, scrubber: &Scrubber) -> Self {
        Self {
            at: self.at.scrub(scrubber),
            pinned: self.pinned.scrub(scrubber),
            now: self.now.scrub(scrubber),
        }
    }
}
