//! What each kind of host enforces. `check` prints a column, and docs/containers.md has them all.

use serde::Serialize;

use super::shortfall::GUARDS_SOCKETS;
use crate::process::{self, IsolationLevel};

const SOCKETS: &str = "Sockets such as Docker's and tmux's";
const PLACEHOLDERS: &str = "Placeholders";
const NETWORK: &str = "`network`";

const UNREADABLE: &str = "Unreadable, but their arguments show";
const NOT_STARTED: &str = "The agent does not start, unless permissions keep it out";
const OWN_HOME: &str = "Replaced by one of its own";
const ONLY_PORTS: &str = "Only `agent.ports` can be reached, from this machine";

/// Each row's subject, and its cells for namespaces, mounts, Landlock and nothing.
const TABLE: [(&str, [&str; 4]); 11] = [
    (
        "Other processes",
        ["Invisible", UNREADABLE, UNREADABLE, "Readable"],
    ),
    (
        "The state folder and secrets' files",
        [
            "Hidden",
            "Hidden",
            "Unreadable, but their names show",
            NOT_STARTED,
        ],
    ),
    (
        "A file with secrets in the workspace",
        [
            "Hidden or masked",
            "Hidden or masked",
            NOT_STARTED,
            NOT_STARTED,
        ],
    ),
    (
        "Your home folder",
        [
            OWN_HOME,
            OWN_HOME,
            "Unreadable, and `HOME` names one of its own",
            "As outside",
        ],
    ),
    (
        "Writes outside the workspace",
        [
            "Limited",
            "Limited",
            "Limited, but for a file's mode, owner and times",
            "As outside",
        ],
    ),
    (
        "git's config and hooks, and the CLIs' hooks",
        [
            "Read-only",
            "Read-only",
            "Writable in the workspace, and a change is named",
            "Writable",
        ],
    ),
    (
        SOCKETS,
        [
            "Hidden",
            "Hidden",
            "Closed from Linux 7.1. Before, the agent does not start while one exists",
            NOT_STARTED,
        ],
    ),
    (PLACEHOLDERS, ["Work", "Work", "Work", "Refused"]),
    (
        NETWORK,
        [
            "Enforced",
            "Enforced",
            "Enforced from Linux 6.7, and refused before",
            "Refused",
        ],
    ),
    (
        "With `network`, ports that the program listens on",
        [
            ONLY_PORTS,
            ONLY_PORTS,
            "All can be reached, from this machine",
            "No limit",
        ],
    ),
    (
        "A CLI's own sandbox",
        [
            "Starts",
            "Starts, if it needs no new `/proc`",
            "Cannot start",
            "As outside",
        ],
    ),
];

#[derive(Serialize)]
pub(crate) struct Enforced {
    pub what: &'static str,
    pub here: String,
    /// A host with namespaces does better.
    #[serde(skip)]
    pub is_weaker: bool,
}

pub(super) fn on(level: IsolationLevel) -> Vec<Enforced> {
    let column = match level {
        IsolationLevel::Namespaces => 0,
        IsolationLevel::Mounts => 1,
        IsolationLevel::Landlock => 2,
        IsolationLevel::Nothing => 3,
    };
    let row = |(what, cells): (&'static str, [&str; 4])| {
        let lack = lack(what, level);
        let is_by_version = [SOCKETS, NETWORK].contains(&what) && level == IsolationLevel::Landlock;
        Enforced {
            what,
            is_weaker: lack.is_some() || cells[column] != cells[0] && !is_by_version,
            here: lack.unwrap_or_else(|| cells[column].into()),
        }
    };
    TABLE.into_iter().map(row).collect()
}

/// What holds in place of a cell, where this very host falls short of its kind.
fn lack(what: &str, level: IsolationLevel) -> Option<String> {
    let refused = |lack| format!("Refused, since {lack}");
    match (what, level) {
        (_, IsolationLevel::Nothing) => None,
        (SOCKETS, IsolationLevel::Landlock) if process::support().landlock_abi < GUARDS_SOCKETS => {
            Some(
                "The agent does not start while one exists, since it takes Linux 7.1 to close them"
                    .into(),
            )
        }
        (PLACEHOLDERS, IsolationLevel::Landlock) => process::listener_lack().map(refused),
        (NETWORK, IsolationLevel::Landlock) => process::landlock_network_lack().map(refused),
        (NETWORK, _) => process::namespace_network_lack()
            .and_then(|_| process::landlock_network_lack())
            .map(refused),
        _ => None,
    }
}
