//! GitHub and GitLab, with their command-line tools.

use std::path::PathBuf;

use super::{in_home, text_of, variable};

pub(crate) struct Forge {
    /// The public service.
    pub host: &'static str,
    /// Beside the host itself, which serves git.
    pub subdomains: &'static [&'static str],
    /// The variables in which the tool takes a token for the public service.
    pub variables: &'static [&'static str],
    /// The same for a self-hosted one.
    self_hosted_variables: &'static [&'static str],
    pub host_variable: &'static str,
    /// Answers git's credential protocol from wherever the tool keeps its login.
    pub helper: &'static [&'static str],
    /// The user that git sends beside a token.
    pub user: &'static str,
    /// What a placeholder looks like.
    pub token_form: &'static str,
    /// They keep the tool from making requests of its own with the login.
    pub settings: &'static [(&'static str, &'static str)],
    /// The variable that names its folder, that folder's usual name, and the list of hosts in it.
    config: [&'static str; 3],
}

pub(crate) const GITHUB: Forge = Forge {
    host: "github.com",
    subdomains: &["api", "uploads"],
    variables: &["GH_TOKEN", "GITHUB_TOKEN"],
    self_hosted_variables: &["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"],
    host_variable: "GH_HOST",
    helper: &["gh", "auth", "git-credential", "get"],
    user: "x-access-token",
    token_form: "ghp_Xy0Xy0Xy0Xy0Xy0Xy0Xy0Xy0Xy0Xy0Xy0Xy0",
    settings: &[("GH_NO_UPDATE_NOTIFIER", "1")],
    config: ["GH_CONFIG_DIR", "gh", "hosts.yml"],
};

pub(crate) const GITLAB: Forge = Forge {
    host: "gitlab.com",
    subdomains: &[],
    variables: &["GITLAB_TOKEN"],
    self_hosted_variables: &["GITLAB_TOKEN"],
    host_variable: "GITLAB_HOST",
    helper: &["glab", "auth", "git-credential", "get"],
    user: "oauth2",
    token_form: "glpat-Xy0Xy0Xy0Xy0Xy0Xy0Xy",
    settings: &[
        ("GLAB_SEND_TELEMETRY", "false"),
        ("GLAB_CHECK_UPDATE", "false"),
    ],
    config: ["GLAB_CONFIG_DIR", "glab-cli", "config.yml"],
};

impl Forge {
    /// gh counts GitHub's own hosting of enterprises as the public service.
    pub(crate) fn variables_for(&self, host: &str) -> &'static [&'static str] {
        match host == self.host || host.ends_with(".ghe.com") {
            true => self.variables,
            false => self.self_hosted_variables,
        }
    }

    /// The host that the owner's own commands use.
    pub(crate) fn current_host(&self) -> String {
        let host = variable(self.host_variable).unwrap_or_else(|| self.host.into());
        let host = host.trim_start_matches("https://");
        host.trim_end_matches('/').into()
    }

    /// The owner's variable that holds a token for this host. One that is meant for the current host
    /// must not be sent to another.
    pub(crate) fn token_variable(&self, host: &str) -> Option<&'static str> {
        let current = self.current_host();
        let names = self.variables_for(host);
        let is_meant =
            host == current || host == self.host && names != self.variables_for(&current);
        let mut names = names.iter().copied();
        names.find(|name| is_meant && variable(name).is_some())
    }

    pub(crate) fn config_file(&self) -> PathBuf {
        let [folder_variable, folder, file] = self.config;
        let base = variable("XDG_CONFIG_HOME").map_or_else(|| in_home(".config"), PathBuf::from);
        let named = variable(folder_variable).map(PathBuf::from);
        named.unwrap_or_else(|| base.join(folder)).join(file)
    }

    /// The hosts at which the tool is logged in.
    pub(crate) fn logged_in_at(&self) -> Vec<String> {
        hosts_with_a_login(&text_of(&self.config_file()))
    }

    /// Whether git's own store has a login for the public service.
    pub(crate) fn is_in_git_credentials(&self) -> bool {
        let stored = text_of(&in_home(".git-credentials"));
        let places = stored.lines().filter_map(|line| line.rsplit_once('@'));
        let mut hosts = places.filter_map(|(_, place)| place.split('/').next());
        hosts.any(|host| host == self.host)
    }
}

/// In both tools' YAML a host is a key with a dot, and under it is a token or, if that is in the
/// keyring, a user.
fn hosts_with_a_login(yaml: &str) -> Vec<String> {
    let mut hosts = Vec::new();
    let mut current = None;
    let lines = yaml.lines().map(str::trim);
    for line in lines.filter(|line| !line.starts_with('#')) {
        match (line.strip_suffix(':'), line.split_once(": ")) {
            (Some(key), None) if key.contains('.') => current = Some(key.trim_matches('"')),
            (_, Some(("oauth_token" | "token" | "user", value)))
                if !matches!(value.trim(), "\"\"" | "null" | "!!null") =>
            {
                hosts.extend(current.take().map(String::from));
            }
            _ => {}
        }
    }
    hosts
}
