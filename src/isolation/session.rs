//! What the owner's session offers outside the home: sockets, and files that variables name.

use std::path::{Path, PathBuf};

use super::places::{Variables, entries, is_dot_file, links_in, real};
use crate::agents::{Client, Start};

/// Where tools keep their logins when they are told not to use the home.
const MOVED_LOGINS: &str = "\
    $AWS_SHARED_CREDENTIALS_FILE $AZURE_CONFIG_DIR $CLOUDSDK_CONFIG $GOOGLE_APPLICATION_CREDENTIALS \
    $KUBECONFIG $GH_CONFIG_DIR $DOCKER_CONFIG/config.json $NETRC $PGPASSFILE";

/// The sockets of services that would act for a program outside its confinement.
const SOCKETS: &str = "\
    /tmp/tmux-UID $TMUX_TMPDIR/tmux-UID /run/screen ~/.screen $SCREENDIR /run/docker.sock \
    /var/run/docker.sock ~/.docker/run ~/.docker/desktop /run/containerd /run/podman \
    /run/systemd/private /run/WSL /tmp/zellij-UID /tmp/emacsUID";
pub(super) const SYSTEM_BUS: &str = "/run/dbus/system_bus_socket";

/// Where Claude Code takes messages from other sessions, if there is no runtime folder. Confined
/// agents listen there too, so these keep none from starting.
pub(super) const OTHER_AGENTS: &str = "/tmp/cc-socks /tmp/cc-socks-UID $TMPDIR/cc-socks";

/// Variables that hold a socket's path, each with what precedes it. A comma ends it.
const ADDRESSES: [(&str, &str); 10] = [
    ("TMUX", ""),
    ("NVIM", ""),
    ("KITTY_LISTEN_ON", "unix:"),
    ("WEZTERM_UNIX_SOCKET", ""),
    // VS Code's run commands in its window, and give out the logins of git.
    ("VSCODE_IPC_HOOK_CLI", ""),
    ("VSCODE_GIT_IPC_HANDLE", ""),
    ("REMOTE_CONTAINERS_IPC", ""),
    ("DOCKER_HOST", "unix://"),
    ("CONTAINER_HOST", "unix://"),
    ("DBUS_SESSION_BUS_ADDRESS", "unix:path="),
];

pub(super) const RUNTIME_FOLDERS: &str = "/run/user/UID $XDG_RUNTIME_DIR";

/// A dot file may be a link into one of these, as with Nix, and is then no secret.
const PUBLIC: [&str; 9] = [
    "/usr", "/etc", "/opt", "/nix", "/gnu", "/snap", "/dev", "/proc", "/sys",
];

pub(super) fn moved_logins(variables: Variables, workspace: &Path) -> Vec<PathBuf> {
    let clients = Client::all_folders(Start {
        workspace,
        args: &[],
        env: variables.0,
    });
    [&variables.paths(MOVED_LOGINS)[..], &clients].concat()
}

pub(super) fn sockets(variables: Variables) -> Vec<PathBuf> {
    let named = ADDRESSES.iter().filter_map(|(variable, start)| {
        let address = variables.get(variable)?.to_str()?;
        let path = PathBuf::from(address.strip_prefix(start)?.split(',').next()?);
        path.is_absolute().then_some(path)
    });
    let usual = variables.paths(SOCKETS).into_iter();
    usual.chain([SYSTEM_BUS.into()]).chain(named).collect()
}

/// The session's bus, as `@NAME`, if it is an abstract socket.
pub(super) fn abstract_bus(variables: Variables) -> Option<PathBuf> {
    let address = variables.get("DBUS_SESSION_BUS_ADDRESS")?.to_str()?;
    let name = address.strip_prefix("unix:abstract=")?.split(',').next()?;
    Some(format!("@{name}").into())
}

/// What the home's dot files, and the entries of its dot folders, lead to outside it. Under WSL,
/// `~/.aws` is often a link to the folder of Windows.
pub(super) fn linked_out_of(home: &Path) -> Vec<PathBuf> {
    let dot_files: Vec<_> = entries(home).filter(|it| is_dot_file(it)).collect();
    let inner = dot_files.iter().flat_map(|folder| links_in(folder));
    let targets = dot_files.iter().cloned().chain(inner).map(|it| real(&it));
    let is_public = |path: &Path| PUBLIC.iter().any(|folder| path.starts_with(folder));
    let outside = targets.filter(|it| !it.starts_with(home) && !is_public(it) && it.exists());
    outside.collect()
}
