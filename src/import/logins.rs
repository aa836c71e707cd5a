//! Finds the logins of the owner's tools, and writes a table for each. No tool is run.

use std::path::Path;

use crate::catalog::logins::forge::{Forge, GITHUB, GITLAB};
use crate::catalog::logins::{aws, npmrc, pgpass, text_of, tools, variable};
use crate::config::{Config, Host, Isolation, SecretSource, Service, host_and_port};
use crate::egress::{DatabaseUrl, Reach};
use crate::isolation::exposure::short;
use crate::isolation::project;
use crate::process;
use crate::scrub::is_common_default;
use crate::text::harmless;
use crate::vault::dotenv;
use crate::wire::quote;

const HEAD: &str = "
# The agent's own tools work with these logins of yours, which it never holds. Each request is decided
# as a tool call is.";

pub(crate) struct Found {
    service: Service,
    /// Where the login is, for people to read.
    from: String,
    /// The table's lines before its rules.
    keys: String,
    /// The table of a secret that it needs.
    secret: String,
}

/// Adds a table for each login that an attempt file's text lacks. `here` is the workspace, and `base`
/// the file's folder.
pub(crate) fn append(mut text: String, here: &Path, base: &Path) -> (String, Vec<Found>) {
    let config = Config::parse("", text.as_bytes(), Some(base.join("valet.toml")));
    let config = config
        .ok()
        .filter(|it| it.agent.isolation != Isolation::None);
    let mut found = config.map_or_else(Vec::new, |config| find(&config, here, base));
    // With such a table, no agent would start on this host.
    if !found.is_empty() && Reach::Anywhere.mechanism().is_err() {
        found.clear();
    }
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    text += &tables(&found).replace('\n', line_end);
    (text, found)
}

fn find(config: &Config, here: &Path, base: &Path) -> Vec<Found> {
    let remotes = text_of(&here.join(".git/config"));
    let all = [
        forge(Service::Github, &GITHUB, &remotes),
        forge(Service::Gitlab, &GITLAB, &remotes),
        npm(),
        aws(),
        database_url(config, here, base).or_else(pgpass),
    ];
    let is_new = |found: &Found| config.logins.iter().all(|it| it.service != found.service);
    all.into_iter().flatten().filter(is_new).collect()
}

fn tables(found: &[Found]) -> String {
    let tables = found.iter().map(|Found { service, keys, secret, .. }| {
        format!(
            "\n{secret}[logins.{}]  # {}\n{keys}allow = [\"risk:read\"]\ndefault = \"confirm\"\n",
            service.name(),
            tools(*service)
        )
    });
    let head = found.first().map(|_| HEAD.to_owned());
    head.into_iter().chain(tables).collect()
}

/// What `init` says of them.
pub(crate) fn summary(found: &[Found]) -> Vec<String> {
    let head = "\nThe agent may use these logins, without holding them. Reads are allowed, and you \
                are asked about the rest:";
    let lines = found.iter().map(|Found { service, from, .. }| {
        let from = harmless(from);
        format!(
            "  login:{:8}  from {from}, for {}",
            service.name(),
            tools(*service)
        )
    });
    let head = found.first().map(|_| head.to_owned());
    head.into_iter().chain(lines).collect()
}

impl Found {
    fn new(service: Service, from: String) -> Self {
        Self {
            service,
            from,
            keys: String::new(),
            secret: String::new(),
        }
    }

    fn with(mut self, key: &str, value: &str) -> Self {
        self.keys += &format!("{key} = {}\n", quote(value));
        self
    }
}

/// Of several hosts, the one that this repository has a remote at.
fn forge(service: Service, forge: &Forge, remotes: &str) -> Option<Found> {
    let is_host = |host: &String| host_and_port::<Host>(host).is_ok();
    let in_its_file = || {
        let hosts = forge.logged_in_at().into_iter().filter(is_host);
        let host = hosts.min_by_key(|host| (!remotes.contains(host), host != forge.host))?;
        Some((short(&forge.config_file()), host))
    };
    let in_a_variable = || {
        let hosts = [forge.current_host(), forge.host.into()].into_iter();
        let named = |host: String| Some((format!("${}", forge.token_variable(&host)?), host));
        hosts.filter(is_host).find_map(named)
    };
    let in_gits_store = || {
        let is_there = forge.is_in_git_credentials();
        is_there.then(|| ("~/.git-credentials".into(), forge.host.into()))
    };
    let (from, host) = in_its_file()
        .or_else(in_a_variable)
        .or_else(in_gits_store)?;
    let found = Found::new(service, from);
    Some(if host == forge.host {
        found
    } else {
        found.with("host", &host)
    })
}

fn npm() -> Option<Found> {
    let has_login = npmrc::entries(&npmrc::FILE.text()).any(|entry| entry.secret().is_some());
    has_login.then(|| Found::new(Service::Npm, short(&npmrc::FILE.path())))
}

/// Of several profiles none is chosen but the current one, since another may be production's.
fn aws() -> Option<Found> {
    let mut profiles = aws::profiles();
    profiles.sort();
    profiles.dedup();
    let current = aws::current_profile();
    let of = |profile: &str| Found::new(Service::Aws, format!("the AWS profile {profile}"));
    let key_variable = aws::KEYS[1].to_uppercase();
    match &profiles[..] {
        _ if variable(&key_variable).is_some() => {
            Some(Found::new(Service::Aws, format!("${key_variable}")))
        }
        all if all.contains(&current) => Some(of(&current).with("profile", &current)),
        [only] => Some(of(only).with("profile", only)),
        _ => None,
    }
}

fn pgpass() -> Option<Found> {
    let has_host = |entry: pgpass::Entry| entry.host.parse::<Host>().is_ok();
    let has_login = pgpass::entries(&pgpass::FILE.text()).any(has_host);
    has_login.then(|| Found::new(Service::Postgres, short(&pgpass::FILE.path())))
}

/// A URL with a password in the project's `.env`, if the agent can be shown that file with a mask.
fn database_url(config: &Config, here: &Path, base: &Path) -> Option<Found> {
    let file = here.join(".env");
    if !process::support().level.hides_files() || project::is_tracked(&file) {
        return None;
    }
    let text = text_of(&file);
    let urls = dotenv::parse(&text).into_iter().filter_map(|(key, value)| {
        let value = value.ok().filter(|it| DatabaseUrl::is_one(it.expose()))?;
        let url = DatabaseUrl::parse(value.expose()).ok()?;
        let password = url.password.expose().as_bytes();
        (!password.is_empty() && !is_common_default(password)).then_some((key, url))
    });
    let (key, url) = urls.min_by_key(|(key, _)| *key != "DATABASE_URL")?;
    let found = Found::new(Service::Postgres, format!("{key} in .env"));
    let is_it = |source: &SecretSource| matches!(source, SecretSource::Dotenv { path, key: own } if *path == file && own == key);
    if let Some((name, _)) = config.secrets.iter().find(|(_, spec)| is_it(&spec.source)) {
        return Some(found.with("secret", name));
    }
    let name = super::secrets::unique("database", '_', |name| config.secrets.contains_key(name));
    let secret = format!(
        "[secrets.{name}]\ndotenv = {}\nkey = {}\nhosts = [\"{}:{}\"]\n\n",
        quote(file.strip_prefix(base).unwrap_or(&file).to_str()?),
        quote(key),
        url.host,
        url.port
    );
    Some(Found { secret, ..found }.with("secret", &name))
}
