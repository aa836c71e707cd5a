//! The paths of the sets in `agent.protect`. `docs/isolation.md` lists them, and a test compares.
//!
//! An entry may begin with `~` or a variable. One in a standard XDG folder also stands for the same
//! path in the folder that the XDG variable names.

use std::env;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use nix::unistd::Uid;

use crate::agents::Client;

const CREDENTIALS: &str = "\
    ~/.aws $AWS_SHARED_CREDENTIALS_FILE ~/.azure $AZURE_CONFIG_DIR ~/.config/gcloud \
    $CLOUDSDK_CONFIG $GOOGLE_APPLICATION_CREDENTIALS ~/.kube $KUBECONFIG ~/.config/doctl ~/.oci \
    ~/.terraform.d/credentials.tfrc.json ~/.vault-token ~/.config/gh $GH_CONFIG_DIR \
    ~/.config/glab-cli ~/.config/hub ~/.git-credentials ~/.config/git/credentials \
    ~/.git-credential-cache ~/.cache/git/credential ~/.netrc ~/.pgpass ~/.my.cnf \
    ~/.docker/config.json $DOCKER_CONFIG/config.json ~/.config/containers/auth.json \
    /run/user/UID/containers/auth.json ~/.pypirc ~/.cargo/credentials.toml ~/.cargo/credentials \
    ~/.gem/credentials ~/.cache/huggingface/token ~/.cache/huggingface/stored_tokens \
    ~/.gnupg/private-keys-v1.d ~/.password-store ~/.local/share/keyrings ~/.config/op \
    ~/.config/sops/age ~/.mcp-auth ~/.ssh/id_rsa ~/.ssh/id_ecdsa ~/.ssh/id_ed25519";

const SOCKETS: &str = "\
    /tmp/tmux-UID $TMUX_TMPDIR/tmux-UID /run/screen ~/.screen $SCREENDIR /run/user/UID/zellij \
    /run/docker.sock /var/run/docker.sock /run/user/UID/docker.sock ~/.docker/run \
    ~/.docker/desktop /run/containerd /run/podman /run/user/UID/podman /run/user/UID/bus \
    /run/dbus/system_bus_socket /run/user/UID/systemd /run/systemd/private";

/// Variables that hold a socket's path, each with what precedes it. A comma ends it.
const ADDRESSES: [(&str, &str); 4] = [
    ("TMUX", ""),
    ("DOCKER_HOST", "unix://"),
    ("CONTAINER_HOST", "unix://"),
    ("DBUS_SESSION_BUS_ADDRESS", "unix:path="),
];

const SHELL_FILES: &str = "\
    ~/.profile ~/.bashrc ~/.bash_profile ~/.bash_login ~/.bash_logout ~/.bash_aliases ~/.bashrc.d \
    ~/.zshenv ~/.zprofile ~/.zshrc ~/.zlogin ~/.zlogout $ZDOTDIR ~/.oh-my-zsh/custom \
    ~/.config/fish/config.fish ~/.config/fish/conf.d ~/.config/fish/functions ~/.cargo/env \
    ~/.nvm/nvm.sh $BASH_ENV";

/// What else a session, mcp-valet or a server's runtime loads without being told to.
const LOADED: &str = "\
    ~/.config/environment.d ~/.config/systemd/user ~/.config/autostart ~/.tmux.conf \
    ~/.config/tmux ~/.ssh/rc ~/.config/mcp-valet ~/.npmrc ~/.bunfig.toml ~/.config/uv \
    ~/.config/pip ~/.pip ~/.local/lib ~/node_modules ~/.node_modules";

const LOGINS: [(Client, &str); 4] = [
    (
        Client::Claude,
        "~/.claude/.credentials.json $CLAUDE_CONFIG_DIR/.credentials.json",
    ),
    (Client::Codex, "~/.codex/auth.json $CODEX_HOME/auth.json"),
    (
        Client::Gemini,
        "~/.gemini/oauth_creds.json ~/.gemini/gemini-credentials.json",
    ),
    (Client::Opencode, "~/.local/share/opencode/auth.json"),
];

const XDG: [(&str, &str); 4] = [
    ("~/.config/", "$XDG_CONFIG_HOME/"),
    ("~/.local/share/", "$XDG_DATA_HOME/"),
    ("~/.cache/", "$XDG_CACHE_HOME/"),
    ("/run/user/UID/", "$XDG_RUNTIME_DIR/"),
];

pub(crate) fn credentials() -> Vec<PathBuf> {
    let mut all = paths(CREDENTIALS);
    for folder in paths("~/.ssh") {
        private_keys(&folder, 3, &mut all);
    }
    all.extend(npmrc_without_tokens().map(|(path, _)| path));
    all
}

pub(crate) fn sockets() -> Vec<PathBuf> {
    let named = ADDRESSES.iter().filter_map(|(variable, start)| {
        let address = env::var(variable).ok()?;
        let path = PathBuf::from(address.strip_prefix(start)?.split(',').next()?);
        path.is_absolute().then_some(path)
    });
    paths(SOCKETS).into_iter().chain(named).collect()
}

pub(crate) fn shell_files() -> Vec<PathBuf> {
    paths(SHELL_FILES)
}

pub(super) fn loaded() -> Vec<PathBuf> {
    paths(LOADED)
}

/// The logins of the CLIs that `wanted` picks.
pub(crate) fn logins(wanted: impl Fn(Client) -> bool) -> Vec<PathBuf> {
    let logins = LOGINS.iter().filter(|(client, _)| wanted(*client));
    logins.flat_map(|(_, entries)| paths(entries)).collect()
}

/// `~/.npmrc` and its settings, if it also holds a token. Were it simply empty, npm would fetch a
/// private package's name from the public registry.
pub(super) fn npmrc_without_tokens() -> Option<(PathBuf, Vec<u8>)> {
    let path = paths("~/.npmrc").pop()?;
    let bytes = start_of(&path, 1 << 20)?;
    let text = String::from_utf8_lossy(&bytes);
    let is_token = |line: &&str| line.contains("_auth") || line.contains("_password");
    let (tokens, settings): (Vec<_>, Vec<_>) = text.split_inclusive('\n').partition(is_token);
    (!tokens.is_empty()).then(|| (path, settings.concat().into_bytes()))
}

/// `None` for what is no plain file: opening a named pipe would wait.
pub(crate) fn start_of(path: &Path, most: u64) -> Option<zeroize::Zeroizing<Vec<u8>>> {
    let mut bytes = zeroize::Zeroizing::new(Vec::new());
    let file = path.is_file().then(|| File::open(path).ok())??;
    file.take(most).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// A key can have any name, and `config`, `known_hosts` and public keys must stay.
fn private_keys(folder: &Path, depth: u8, found: &mut Vec<PathBuf>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let path = entry.path();
        if let Some(start) = start_of(&path, 1024) {
            let start = String::from_utf8_lossy(&start);
            if start.contains("PRIVATE KEY--") || start.starts_with("PuTTY-User-Key") {
                found.push(path);
            }
        } else if depth > 0 {
            private_keys(&path, depth - 1, found);
        }
    }
}

pub(crate) fn paths(entries: &str) -> Vec<PathBuf> {
    let mut all = Vec::new();
    for entry in entries.split_whitespace() {
        let moved = XDG.iter().find_map(|(usual, variable)| {
            Some(format!("{variable}{}", entry.strip_prefix(usual)?))
        });
        for entry in [Some(entry), moved.as_deref()].into_iter().flatten() {
            let entry = entry.replace("UID", &Uid::effective().to_string());
            let (first, rest) = entry.split_once('/').unwrap_or((&entry, ""));
            let starts = match first.strip_prefix('$') {
                Some(variable) => {
                    env::split_paths(&env::var_os(variable).unwrap_or_default()).collect()
                }
                None if first == "~" => Vec::from_iter(env::home_dir()),
                None => vec![PathBuf::from("/")],
            };
            let starts = starts.into_iter().filter(|start| start.is_absolute());
            all.extend(starts.map(|start| start.join(rest).components().collect::<PathBuf>()));
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_entry() {
        let manual = include_str!("../../../docs/isolation.md");
        let lists = [CREDENTIALS, SOCKETS, SHELL_FILES, LOADED].into_iter();
        let lists = lists.chain(LOGINS.map(|(_, entries)| entries));
        let entries = lists.flat_map(str::split_whitespace);
        // It gives the usual places, and says that their variables are followed too.
        let entries = entries.filter(|entry| !entry.starts_with('$') && !entry.contains("/id_"));
        let missing: Vec<_> = entries
            .filter(|entry| !manual.contains(&format!("`{entry}`")))
            .collect();
        assert_eq!(missing, [""; 0]);
    }
}
