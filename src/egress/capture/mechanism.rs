//! Chooses how to capture a program's connections on this host.

use crate::config::{HostPattern, Network, NetworkEntry};
use crate::process::{self, IsolationLevel};

/// What a program is to reach, besides its secrets' hosts.
#[derive(Clone, Copy)]
pub(crate) enum Reach<'a> {
    /// The file gives it a `network`.
    Listed(&'a Network),
    /// A server with a bound secret and no `network`: public web sites, where that can be enforced.
    PublicWeb,
    /// An agent with a placeholder and no `network`: all that it would reach without us.
    Anywhere,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Mechanism {
    Namespace,
    /// Landlock refuses every connection, and a seccomp listener makes those that are allowed.
    Landlock,
    /// A seccomp listener diverts what may be for a secret's host, and nothing is refused.
    Listener,
}

impl Reach<'_> {
    /// The error says what the host lacks.
    pub(crate) fn mechanism(self) -> Result<Mechanism, String> {
        match self {
            Self::Listed(_) => limit(),
            Self::PublicWeb => limit().or_else(|_| listener()),
            Self::Anywhere => listener().or_else(|_| limit()),
        }
    }

    pub(in crate::egress) fn entries(self, mechanism: Mechanism) -> Network {
        match (self, mechanism) {
            (Self::Listed(network), _) => network.clone(),
            (_, Mechanism::Listener) => Vec::new(),
            _ => vec![NetworkEntry {
                host: HostPattern::Any,
                port: None,
            }],
        }
    }
}

fn limit() -> Result<Mechanism, String> {
    let Some(no_namespace) = process::namespace_network_lack() else {
        return Ok(Mechanism::Namespace);
    };
    let no_landlock = match process::support().level {
        IsolationLevel::Nothing => return Err(no_namespace),
        _ => process::landlock_network_lack(),
    };
    no_landlock.map_or(Ok(Mechanism::Landlock), |lack| {
        Err(format!("{no_namespace}, and {lack}"))
    })
}

fn listener() -> Result<Mechanism, String> {
    let host = process::support();
    // A placeholder is of no use where its program could read the value.
    if host.level == IsolationLevel::Nothing {
        return Err(host.lack.clone());
    }
    process::listener_lack().map_or(Ok(Mechanism::Listener), |lack| {
        Err(format!("{}, and {lack}", host.lack))
    })
}
