//! Words for what a host's isolation lacks, and for the way out.

use std::path::{Path, PathBuf};

use super::places::{holds_home, real};
use super::repository::Repository;
use super::terms::Terms;
use crate::config::{Isolation, Protect};
use crate::process::{self, IsolationLevel, User};

/// The most files that a message names one by one.
const NAMED: usize = 12;
/// The first Landlock that can keep a program from a socket in the file system.
pub(super) const GUARDS_SOCKETS: u8 = 9;
const PROFILE: &str = include_str!("../../packaging/apparmor/mcp-valet");

/// Why the agent must not start, if it could read one of `uncovered`.
pub(super) fn refusal(terms: &Terms, user: Option<&User>, uncovered: &[PathBuf]) -> Option<String> {
    let is_open = |path: &&PathBuf| user.is_none_or(|it| !it.is_other() || it.may_read(path));
    let open: Vec<_> = uncovered.iter().filter(is_open).cloned().collect();
    if terms.agent.isolation == Isolation::None || open.is_empty() {
        return None;
    }
    let files = listed(&open);
    let lack = &process::support().lack;
    let ways = match terms.level {
        IsolationLevel::Landlock => {
            ", and Landlock cannot cover a path inside the workspace.\nStore a secret with \
             `mcp-valet secret set NAME`, or move its file out of the workspace. For a client's \
             config, run `mcp-valet init --add --move-secrets`. To let the agent read a file that \
             is no secret of this attempt, list it in agent.reveal, and not in agent.hide."
        }
        _ => ".\nRun as root with an agent.user who may not read them.",
    };
    Some(format!(
        "the agent is not started, since {files} cannot be kept from it: {lack}{ways} To run \
         without isolation, set agent.isolation = \"none\""
    ))
}

/// Why the agent must not start, if it could have the program behind one of `open` fetch a secret.
pub(super) fn socket_refusal(terms: &Terms, open: &[PathBuf]) -> Option<String> {
    open.first()?;
    let lack = match terms.level.hides_files() {
        true => "only Linux 6.12 or later can close an abstract socket".into(),
        false => format!(
            "{}, and only the Landlock of Linux 7.1 can close sockets",
            process::support().lack
        ),
    };
    let others = terms.agent.protect.iter();
    let others = others.filter(|it| **it != Protect::Sockets);
    let others: Vec<_> = others.map(|it| it.name()).collect();
    Some(format!(
        "the agent is not started, since through {} it could act outside its confinement and read \
         your secrets: {lack}.\nEnd the program behind each socket, and delete a socket that stays. \
         To accept a socket, list its path in agent.reveal. To accept all, set \
         agent.protect = {others:?}",
        listed(open)
    ))
}

fn listed(paths: &[PathBuf]) -> String {
    let named = paths.iter().take(NAMED);
    let mut named: Vec<_> = named.map(|it| format!("{it:?}")).collect();
    if paths.len() > NAMED {
        named.push(format!("and {} more", paths.len() - NAMED));
    }
    named.join(", ")
}

/// What `auto` cannot do on this host, in one line.
pub(super) fn warning(terms: &Terms, workspace: &Path) -> Option<String> {
    let host = (terms.agent.isolation != Isolation::None).then(process::support)?;
    let lack = &host.lack;
    match terms.level {
        IsolationLevel::Nothing => Some(format!(
            "{lack}: other processes are not protected, and only their permissions guard files"
        )),
        IsolationLevel::Landlock if !holds_home(workspace) => {
            let root = Repository::around(workspace).root;
            let mut hidden = terms.own.iter().chain(&terms.given);
            let path = hidden.find(|it| it.exists() && real(it).starts_with(&root))?;
            Some(format!(
                "{lack}: to keep {path:?} from a server, Landlock must forbid it new files in that \
                 folder and those above it. Move it out of the workspace"
            ))
        }
        _ => None,
    }
}

/// For an agent, which could not tell why it may edit its files but make no new one.
pub(super) fn of_workspace(terms: &Terms, workspace: &Path) -> Option<String> {
    let is_split = terms.level == IsolationLevel::Landlock && terms.limits_writes();
    (is_split && holds_home(workspace) && workspace.parent().is_some()).then(|| {
        "your home is in the workspace, and Landlock can hide its dot files only by forbidding new \
         files beside them. Start in a project's folder"
            .into()
    })
}

/// Whether the sockets that the policy names are out of reach.
pub(super) fn guards_sockets(terms: &Terms) -> bool {
    let can = terms.level.hides_files() || process::support().landlock_abi >= GUARDS_SOCKETS;
    terms.protects(Protect::Sockets) && can
}

pub(super) fn describe(terms: &Terms) -> String {
    let lack = || &process::support().lack;
    let isolation = match terms.level {
        _ if terms.agent.isolation == Isolation::None => {
            "none (agent.isolation is \"none\")".into()
        }
        IsolationLevel::Namespaces => "processes and files (pid and mount namespaces)".into(),
        IsolationLevel::Mounts => format!(
            "processes and files (user and mount namespaces; {})",
            lack()
        ),
        IsolationLevel::Landlock => format!("processes and files (Landlock; {})", lack()),
        IsolationLevel::Nothing => format!("none ({})", lack()),
    };
    match &terms.agent.user {
        Some(user) => format!("{isolation}; the agent runs as {user}"),
        None => isolation,
    }
}

/// How to make AppArmor allow namespaces to this very binary.
pub(crate) fn apparmor_remedy(binary: &Path) -> String {
    let mut pattern = String::new();
    for c in binary.to_string_lossy().chars() {
        pattern.extend("\\\"*?[]{}^@,".contains(c).then_some('\\'));
        pattern.push(c);
    }
    format!(
        "to let mcp-valet use namespaces, save this AppArmor profile as /etc/apparmor.d/mcp-valet and \
         run `sudo apparmor_parser -r /etc/apparmor.d/mcp-valet`:\n{}",
        PROFILE.trim_end().replace("/usr/bin/mcp-valet", &pattern)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_binarys_path_stays_text_in_the_profile() {
        let remedy = apparmor_remedy("/opt/a \"b\"/*".as_ref());
        assert!(remedy.contains(r#"mcp-valet "/opt/a \"b\"/\*" flags"#));
    }
}
