//! The ssh and gpg agents, which sign for a program that cannot read the owner's keys.

use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::git_config::{self, Setting};
use super::places::{Variables, is_within, real, text_of};
use super::repository::Repository;
use super::settings;

const GPG_HOMES: &str = "~/.gnupg $GNUPGHOME";
/// Where gpg puts its sockets if the session has a runtime folder.
const GPG_RUNTIME: &str = "\
    /run/user/UID/gnupg /run/user/UID/gnupg/d.* $XDG_RUNTIME_DIR/gnupg $XDG_RUNTIME_DIR/gnupg/d.*";
/// These hold no private key.
const GPG_PUBLIC: [&str; 6] = [
    "pubring.kbx",
    "pubring.gpg",
    "public-keys.d/pubring.db",
    "trustdb.gpg",
    "gpg.conf",
    "common.conf",
];
/// Through this socket gpg's agent exports keys, and starts programs with the caller's variables.
const GPG_SOCKET: &str = "S.gpg-agent";
/// This one is meant for other machines, and only signs and decrypts.
const GPG_RESTRICTED_SOCKET: &str = "S.gpg-agent.extra";

pub(super) fn show(draft: &mut Draft, variables: Variables) {
    for socket in variables.paths("$SSH_AUTH_SOCK") {
        draft.show(&socket);
    }
    for home in variables.paths(GPG_HOMES) {
        for name in GPG_PUBLIC {
            draft.show(&home.join(name));
        }
    }
    for restricted in gpg_sockets(variables) {
        let usual = restricted.with_file_name(GPG_SOCKET);
        if !draft.policy.shows(&real(&usual)) {
            draft.show(&restricted);
            // gpg follows such a file as it would a link, and the path of a socket must be short.
            let target = real(&restricted).into_os_string().into_encoded_bytes();
            draft.replace(&usual, [b"%Assuan%\nsocket=", &*target, b"\n"].concat());
        }
    }
}

fn gpg_sockets(variables: Variables) -> Vec<PathBuf> {
    let folders = [GPG_HOMES, GPG_RUNTIME].map(|it| variables.paths(it));
    let sockets = folders.iter().flatten();
    let sockets = sockets.map(|folder| folder.join(GPG_RESTRICTED_SOCKET));
    sockets.filter(|socket| socket.exists()).collect()
}

/// Says why the agent's commits will fail, if git is to sign them and nothing can. git itself would
/// only say that it finds no key. `shown` are the paths of `agent.read` and `agent.reveal`.
pub(super) fn warning(
    variables: Variables,
    repository: &Repository,
    shown: &[PathBuf],
) -> Option<String> {
    let mut files = variables.paths(settings::GIT);
    files.push(repository.common_dir.as_ref()?.join("config"));
    let settings = files.iter().flat_map(|it| git_config::parse(&text_of(it)));
    let settings: Vec<Setting> = settings.collect();
    let value = |section, key| {
        let last = settings.iter().rfind(|it| it.is(section, key));
        last.map_or("", |it| it.value.as_str())
    };
    let is_on = |word: &&str| value("commit", "gpgsign").eq_ignore_ascii_case(word);
    ["true", "yes", "on", "1"].into_iter().find(is_on)?;
    let is_shown = |path: &Path| is_within(path, shown);
    let remedy = if value("gpg", "format") == "ssh" {
        let key = value("user", "signingkey");
        let has_key = variables.paths(key).iter().any(|it| is_shown(it));
        let has_agent = variables
            .paths("$SSH_AUTH_SOCK")
            .iter()
            .any(|it| it.exists());
        (!has_key && !has_agent).then_some("Start ssh-agent and add your key with `ssh-add`")
    } else {
        let has_key = variables.paths(GPG_HOMES).iter().any(|it| is_shown(it));
        let has_agent = !gpg_sockets(variables).is_empty();
        (!has_key && !has_agent).then_some("Start gpg's agent with `gpgconf --launch gpg-agent`")
    }?;
    Some(format!(
        "the agent's commits will fail, since git signs them and the agent cannot read your keys. \
         {remedy}, and then run mcp-valet again"
    ))
}
