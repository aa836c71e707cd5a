//! The owner's settings that git, ssh and package managers need, less their credentials.

use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::git_config;
use super::git_global::GlobalConfig;
use super::places::{Variables, real, text_of};
use crate::process::{ssh_config, unfollowed};

pub(super) const GIT: &str = "~/.gitconfig ~/.config/git/config $GIT_CONFIG_GLOBAL";
/// The keys of git's config that name a file or a folder which git reads.
const GIT_PATHS: [(&str, &str); 8] = [
    ("http", "sslcainfo"),
    ("core", "excludesfile"),
    ("core", "attributesfile"),
    ("core", "hookspath"),
    ("commit", "template"),
    ("init", "templatedir"),
    ("gpg", "allowedsignersfile"),
    ("user", "signingkey"),
];

/// These hold no credential.
const PLAIN: &str = "\
    ~/.config/git/ignore ~/.config/git/attributes ~/.ssh/config ~/.ssh/known_hosts ~/.ssh/*.pub \
    ~/.terminfo";

/// A company's certificate authority, without which no HTTPS request gets through its proxy.
const AUTHORITIES: &str = "\
    $SSL_CERT_FILE $SSL_CERT_DIR $NODE_EXTRA_CA_CERTS $REQUESTS_CA_BUNDLE $CURL_CA_BUNDLE \
    $GIT_SSL_CAINFO $AWS_CA_BUNDLE $PIP_CERT $CARGO_HTTP_CAINFO $DENO_CERT";
/// The keys with which npm, pip and cargo name such a file.
const AUTHORITY_KEYS: [&str; 3] = ["cafile", "cert", "cainfo"];

/// Without these, a private package's name would be fetched from the public registry.
const REGISTRIES: &str = "\
    ~/.npmrc ~/.yarnrc ~/.yarnrc.yml ~/.bunfig.toml ~/.config/pnpm/rc ~/.config/pip/pip.conf \
    ~/.pip/pip.conf ~/.config/uv/uv.toml ~/.condarc ~/.cargo/config.toml $CARGO_HOME/config.toml \
    ~/.config/go/env ~/.config/mise/config.toml $NPM_CONFIG_USERCONFIG $PIP_CONFIG_FILE";

/// A setting whose name has one of these holds a credential.
const CREDENTIALS: [&str; 9] = [
    "_auth",
    "api_key",
    "apikey",
    "access_key",
    "authident",
    "pass",
    "token",
    "secret",
    "extraheader",
];

/// `copied` are the git configs that the program has a copy of.
pub(super) fn show(draft: &mut Draft, variables: Variables, copied: &[GlobalConfig]) {
    let home = variables.home().unwrap_or_default();
    for path in variables.paths(PLAIN) {
        draft.show(&path);
    }
    let ssh = home.join(".ssh");
    let is_owners = |path: &Path| draft.is_owners(path);
    for path in ssh_config::included(&ssh.join("config"), &home, is_owners) {
        draft.show(&path);
    }
    for path in variables.paths(AUTHORITIES) {
        show_unless_key(draft, &path);
    }
    for path in variables.paths(REGISTRIES) {
        let text = Some(&path).filter(|it| draft.is_owners(it));
        let settings = git_config::parse(&text.map(|it| text_of(it)).unwrap_or_default());
        for setting in settings
            .iter()
            .filter(|it| AUTHORITY_KEYS.contains(&&*it.key))
        {
            show_named(draft, &setting.value, &home);
        }
        show_filtered(draft, &path);
    }
    let mut configs = variables.paths(GIT);
    // git gives up at the same depth.
    for _ in 0..10 {
        let mut included = Vec::new();
        for config in &configs {
            included.extend(show_named_by_git(draft, config, &home));
            if copied.iter().all(|it| it.path != unfollowed(config)) {
                show_filtered(draft, config);
            }
        }
        configs = included;
    }
}

/// Returns the configs that this one includes.
fn show_named_by_git(draft: &mut Draft, config: &Path, home: &Path) -> Vec<PathBuf> {
    let mut included = Vec::new();
    let text = Some(config).filter(|it| draft.is_owners(it)).map(text_of);
    for setting in git_config::parse(&text.unwrap_or_default()) {
        let path = match setting.value.strip_prefix("~/") {
            Some(rest) => home.join(rest),
            None => config.with_file_name(&setting.value),
        };
        if setting.is("include", "path") || setting.is("includeif", "path") {
            included.push(path);
        } else if GIT_PATHS
            .iter()
            .any(|(section, key)| setting.is(section, key))
        {
            show_named(draft, &setting.value, home);
        }
    }
    included
}

/// For a setting's value, which counts only if it is a whole path.
fn show_named(draft: &mut Draft, value: &str, home: &Path) {
    match value.strip_prefix("~/") {
        Some(rest) => show_unless_key(draft, &home.join(rest)),
        None if value.starts_with('/') => show_unless_key(draft, value.as_ref()),
        None => {}
    }
}

fn show_unless_key(draft: &mut Draft, path: &Path) {
    if draft.policy.shows(&real(path)) || !text_of(path).contains("PRIVATE KEY") {
        draft.show(path);
    }
}

fn show_filtered(draft: &mut Draft, path: &Path) {
    let filtered = without_credentials(path);
    if filtered == text_of(path) || draft.policy.shows(&real(path)) {
        draft.show(path);
    } else {
        draft.replace(path, filtered.into());
    }
}

/// The text of a file of `name = value` lines, less those that hold a credential, and less the user
/// and password of each HTTP URL.
pub(crate) fn without_credentials(path: &Path) -> String {
    let holds_one = |line: &&str| {
        let line = line.trim_start().to_lowercase();
        let name = line.split_once('=').or_else(|| line.split_once(": "));
        // npm's names begin with the registry's address.
        let name = name.map_or("", |(name, _)| {
            name.rsplit(['/', ':']).next().unwrap_or(name)
        });
        let has = |text: &str| CREDENTIALS.iter().any(|word| text.contains(word));
        // git's helper may be a script, and a TOML table may stand in one line.
        has(name)
            || line.contains("private key")
            || (name.trim() == "helper" || line.contains('{')) && has(&line)
    };
    let text = text_of(path);
    let lines = text.split_inclusive('\n').filter(|line| !holds_one(line));
    lines.map(without_logins).collect()
}

fn without_logins(line: &str) -> String {
    let mut parts = line.split("://");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let authority = part.split(['/', ' ', '"', '\'']).next().unwrap_or(part);
        let is_http = plain.ends_with("http") || plain.ends_with("https");
        let login = authority.rfind('@').filter(|_| is_http);
        plain.extend(["://", &part[login.map_or(0, |at| at + 1)..]]);
    }
    plain
}

/// A file in which one of the agent's tools finds the placeholder of a login.
pub(crate) struct LentFile {
    pub in_home: &'static str,
    pub text: String,
    /// The same text for this attempt alone, which a variable of the agent's names.
    pub copy: PathBuf,
}

/// Files for the agent's own home that make up for what it does not see of the owner's.
pub(super) fn add_for_agent(draft: &mut Draft, variables: Variables, lent: &[LentFile]) {
    if let Some(home) = variables.home() {
        for file in lent {
            draft.replace(&home.join(file.in_home), file.text.clone().into());
        }
    }
    let mut supply = |entry: &str, text: &dyn Fn(&Path) -> String| {
        let path = variables.paths(entry).pop().unwrap_or_default();
        if !draft.policy.shows(&real(&path)) {
            draft.replace(&path, text(&path).into());
        }
    };
    // `/etc/profile` resets `PATH`, and CLIs run their commands in a login shell.
    let path = variables.get("PATH").unwrap_or_default().to_string_lossy();
    let path = path.replace('\'', r"'\''");
    if !path.is_empty() {
        supply("~/.profile", &|_| format!("export PATH='{path}'\n"));
    }
    // pnpm would start another store in the workspace, which is another mount, and then refuse the
    // project's `node_modules`, which records the usual one.
    let folders = variables.folders("PATH");
    let store = variables.paths("~/.local/share/pnpm/store $PNPM_HOME/store");
    if let Some(store) = store.last()
        && folders.iter().any(|folder| folder.join("pnpm").exists())
    {
        let store = store.display();
        supply("~/.config/pnpm/rc", &|path| {
            format!("store-dir={store}\n{}", without_credentials(path))
        });
    }
}
