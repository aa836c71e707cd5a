//! Gives each of the agent's tools what it expects, with placeholders. No login is fetched here.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::fetch::{Fetcher, Source, aws_credential};
use super::lender::{Desk, Kind, Lender, Origin};
use crate::catalog::logins::forge::{Forge, GITHUB, GITLAB};
use crate::catalog::logins::pgpass::{self, ANY};
use crate::catalog::logins::{ToolFile, aws, npmrc, variable};
use crate::config::{
    Config, Host, HostPattern, Login, SecretHost, SecretSource, SecretSpec, Service, Sign,
};
use crate::egress::{
    Account, Binding, DatabaseUrl, PASSWORD_FORM, POSTGRES_PORT, placeholder_like,
};
use crate::host_env::HostEnv;
use crate::hosted::RequestGate;
use crate::process::Keeper;
use crate::scrub::Scrubber;
use crate::secret::Secret;
use crate::vault::{Live, Values};

/// What lending needs of the attempt.
pub(crate) struct Lending<'a> {
    pub config: &'a Config,
    pub env: &'a HostEnv,
    pub values: &'a Values,
    pub keeper: &'a Keeper,
    pub scrubber: &'a Scrubber,
    pub notice: Arc<dyn Fn(&str) + Send + Sync>,
    /// The text of one of the owner's files, without the lines that hold a secret.
    pub settings_in: fn(&Path) -> String,
}

/// What the agent gets for all its logins.
#[derive(Default)]
pub(crate) struct Provision {
    pub bindings: Vec<Binding>,
    /// A variable without a value is taken away.
    pub env: BTreeMap<String, Option<String>>,
    pub files: Vec<(ToolFile, String)>,
    /// What a masked `.env` file shows for these variables.
    pub dotenv: Values,
}

/// One login, while it is added.
struct Setup<'a> {
    login: &'a Login,
    desk: Arc<Desk>,
    /// The value of its `secret`, with what the attempt file says of that.
    secret: Option<(&'a Secret, Option<&'a SecretSpec>)>,
    provision: &'a mut Provision,
}

impl Provision {
    /// The error completes "The login …".
    pub(crate) fn add(
        &mut self,
        lending: &Lending,
        login: &Login,
        gate: RequestGate,
    ) -> Result<(), String> {
        let secret = match &login.secret {
            Some(name) => match lending.values.get(name) {
                Some(value) => Some((value, lending.config.secrets.get(name))),
                // Only `check` gets this far, and it has reported that secret.
                None => return Ok(()),
            },
            None => None,
        };
        let desk = Arc::new(Desk {
            slug: login.slug.clone(),
            gate,
            fetcher: Fetcher {
                keeper: lending.keeper.clone(),
                env: lending.env.vars.clone(),
            },
            scrubber: lending.scrubber.clone(),
            notice: lending.notice.clone(),
            largest_body: lending.config.limits.request_bytes,
        });
        let mut setup = Setup {
            login,
            desk,
            secret,
            provision: self,
        };
        match (login.service, secret) {
            (Service::Github, _) => setup.forge(&GITHUB),
            (Service::Gitlab, _) => setup.forge(&GITLAB),
            (Service::Npm, _) => setup.npm(&(lending.settings_in)(&npmrc::FILE.path())),
            (Service::Aws, _) => setup.aws(),
            (Service::Postgres, Some((value, spec))) => setup.postgres_url(value, spec),
            (Service::Postgres, None) => setup.pgpass(),
        }
    }
}

impl Setup<'_> {
    fn set(&mut self, name: &str, value: impl Into<String>) {
        self.provision.env.insert(name.into(), Some(value.into()));
    }

    fn unset(&mut self, name: &str) {
        self.provision.env.insert(name.into(), None);
    }

    /// Else a script that loads `.env` would overwrite the tool's placeholder with a mask.
    fn show_in_dotenv(&mut self, name: &str, placeholder: &str) {
        let shown = self.provision.dotenv.entry(name.into());
        shown.or_insert_with(|| Secret::new(placeholder.into()));
    }

    /// The login's `host`, as it stands in a URL.
    fn place(&self) -> Option<String> {
        self.login.host.as_ref().map(|(host, port)| match port {
            None | Some(443) => host.to_string(),
            Some(port) => format!("{host}:{port}"),
        })
    }

    fn binding(
        &self,
        placeholder: String,
        hosts: Vec<SecretHost>,
        kind: Kind,
        own: Origin,
    ) -> Binding {
        let name = self.login.secret.as_ref().unwrap_or(&self.login.slug);
        let origin = match self.secret {
            Some((value, _)) => Origin::Secret(Live::new(value.clone())),
            None => own,
        };
        Binding::lent(
            name,
            placeholder,
            hosts,
            Lender::new(&self.desk, kind, origin),
        )
    }

    /// Makes a placeholder that works at `places` over HTTPS, and returns it.
    fn lend(
        &mut self,
        form: &str,
        places: &[String],
        kind: Kind,
        source: Source,
    ) -> Result<String, String> {
        let entry = |place: &String| {
            place
                .parse()
                .map_err(|why| format!("cannot use {place}: {why}"))
        };
        let mut hosts = places.iter().map(entry).collect::<Result<Vec<_>, _>>()?;
        let spec = self.secret.and_then(|(_, spec)| spec);
        if let Some(spec) = spec.filter(|spec| !spec.hosts.is_empty()) {
            hosts = within(&hosts, &spec.hosts);
        }
        if hosts.is_empty() {
            return Err(format!(
                "needs its secret at {places:?}; add that to the secret's `hosts`"
            ));
        }
        let placeholder = placeholder(form)?;
        let sign = matches!(kind, Kind::Aws).then_some(Sign::Aws);
        let binding = self.binding(placeholder.clone(), hosts, kind, Origin::Tool(source));
        self.provision.bindings.push(Binding { sign, ..binding });
        Ok(placeholder)
    }

    fn forge(&mut self, forge: &'static Forge) -> Result<(), String> {
        let place = self.place().unwrap_or_else(|| forge.host.into());
        let host = self.login.host.as_ref().map(|(host, _)| host.clone());
        let host = host.unwrap_or_else(|| Host::Name(forge.host.into()));
        let mut places = vec![place.clone()];
        if matches!(host, Host::Name(_)) && !host.is_localhost() {
            places.extend(forge.subdomains.iter().map(|it| format!("{it}.{place}")));
        }
        let source = Source::Forge(forge, place.clone());
        let placeholder = self.lend(forge.token_form, &places, Kind::Forge(host), source)?;
        for (index, name) in forge.variables_for(&place).iter().enumerate() {
            if index == 0 || variable(name).is_some() {
                self.set(name, &placeholder);
            }
            self.show_in_dotenv(name, &placeholder);
        }
        if place != forge.host {
            self.set(forge.host_variable, &place);
        }
        for (name, value) in forge.settings {
            self.set(name, *value);
        }
        // This is how `git -c` passes settings on. The first puts the owner's helpers aside.
        const SETTINGS: &str = "GIT_CONFIG_PARAMETERS";
        let key = format!("credential.https://{place}.helper");
        let helper = format!(
            "!echo username={}; echo password={placeholder}; :",
            forge.user
        );
        let earlier = self.provision.env.remove(SETTINGS).flatten();
        let earlier = earlier.or_else(|| variable(SETTINGS)).unwrap_or_default();
        let settings = format!("{earlier} '{key}=' '{key}={helper}'");
        self.set(SETTINGS, settings.trim_start());
        Ok(())
    }

    fn npm(&mut self, settings: &str) -> Result<(), String> {
        let place = self.place();
        let mut owners = npmrc::FILE.text();
        if self.secret.is_some() {
            let registry = place.as_deref().unwrap_or(npmrc::REGISTRY);
            *owners = format!("//{registry}/:_authToken=-");
        }
        let mut text = format!("{}\n", settings.trim_end());
        let mut by_variable = BTreeMap::new();
        let mut placeholders = Vec::new();
        for entry in npmrc::entries(&owners).filter(|entry| entry.secret().is_some()) {
            let end = entry.registry.find('/').unwrap_or(entry.registry.len());
            let (host, base) = entry.registry.split_at(end);
            if place
                .as_ref()
                .is_some_and(|place| place != host.trim_end_matches(":443"))
            {
                continue;
            }
            let kind = Kind::Npm(base.into());
            let source = Source::Npm(entry.key.into());
            let placeholder =
                self.lend(npmrc::TOKEN_FORM, &[entry.registry.into()], kind, source)?;
            let written = entry.written(&placeholder);
            text += &format!("{}={written}\n", entry.key);
            // A project's own .npmrc outranks the owner's, and may name the same variable.
            let usual = self.secret.map(|_| npmrc::VARIABLES).into_iter().flatten();
            for name in usual.chain(entry.variable()) {
                self.show_in_dotenv(name, &written);
                by_variable
                    .entry(name.to_owned())
                    .or_insert(Some(written.clone()));
            }
            placeholders.push(written);
        }
        // With several registries, a usual name does not tell which one it is for.
        if let [only] = &placeholders[..] {
            for name in npmrc::VARIABLES {
                self.show_in_dotenv(name, only);
            }
        }
        // gh and glab have no other way to their own placeholders, while npm has its file.
        for forge in [&GITHUB, &GITLAB] {
            let name = forge.variables[0];
            if self.provision.env.contains_key(name) {
                by_variable.remove(name);
            }
        }
        self.provision.env.extend(by_variable);
        self.unset(&npmrc::FILE.variable.to_lowercase());
        self.provision.files.push((npmrc::FILE, text));
        Ok(())
    }

    fn aws(&mut self) -> Result<(), String> {
        if (self.secret).is_some_and(|(value, _)| aws_credential(value.expose()).is_none()) {
            return Err(
                "needs a secret that holds what a credential_process prints: JSON with \
                 AccessKeyId and SecretAccessKey"
                    .into(),
            );
        }
        let place = self.place();
        let places = place
            .clone()
            .map_or_else(|| aws::HOSTS.map(String::from).into(), |it| vec![it]);
        let source = Source::Aws(self.login.profile.clone());
        let key = self.lend(aws::KEY_FORM, &places, Kind::Aws, source)?;
        let [id_name, key_name, _] = aws::KEYS;
        let keys = format!("{id_name} = {}\n{key_name} = {key}\n", aws::KEY_ID);
        let profile = self
            .login
            .profile
            .clone()
            .unwrap_or_else(aws::current_profile);
        let setting = |name| Some(format!("{name} = {}\n", aws::setting(&profile, name)?));
        let mut settings = String::from_iter(aws::SETTINGS.into_iter().filter_map(setting));
        settings.extend(place.map(|place| format!("endpoint_url = https://{place}\n")));
        let mut config = format!("[default]\n{settings}");
        let mut credentials = format!("[default]\n{keys}");
        if profile != "default" {
            config += &format!("[profile {profile}]\n{settings}");
            credentials += &format!("[{profile}]\n{keys}");
        }
        for name in aws::KEYS.into_iter().chain(aws::PROFILE_VARIABLES) {
            self.unset(&name.to_uppercase());
        }
        let files = [(aws::CONFIG, config), (aws::CREDENTIALS, credentials)];
        self.provision.files.extend(files);
        Ok(())
    }

    fn postgres_url(&mut self, value: &Secret, spec: Option<&SecretSpec>) -> Result<(), String> {
        let wrong = |why: &dyn std::fmt::Display| format!("has a secret that {why}");
        let url = Account::url_in(value.expose()).map_err(|why| wrong(&why))?;
        let url = url.ok_or_else(|| wrong(&"is not a postgres:// URL"))?;
        let placeholder = placeholder(PASSWORD_FORM)?;
        let (account, entry) =
            Account::of_url(&url, &placeholder, spec).map_err(|why| wrong(&why))?;
        let host = url.host.bare();
        let port = url.port.to_string();
        match spec.map(|spec| &spec.source) {
            Some(SecretSource::Env(name)) => self.set(name, url.with_password(&placeholder)),
            Some(SecretSource::Dotenv { .. }) => {}
            // The agent has no other way to learn where the database is.
            _ => {
                let names = ["PGHOST", "PGPORT", "PGUSER", "PGDATABASE"];
                for (name, value) in names
                    .into_iter()
                    .zip([&host, &port, &url.user, &url.database])
                {
                    self.set(name, value);
                }
            }
        }
        let line = pgpass::line([&host, &port, ANY, &url.user, &placeholder]);
        self.bind_database(placeholder, entry, account);
        self.give_pgpass(line);
        Ok(())
    }

    /// A line for any host counts only for the login's `host`, since each must be known beforehand.
    fn pgpass(&mut self) -> Result<(), String> {
        let (only_host, only_port) = self.login.host.clone().unzip();
        let mut text = String::new();
        for entry in pgpass::entries(&pgpass::FILE.text()) {
            let host = entry.host.parse().ok();
            let host = host.or(only_host.clone().filter(|_| entry.host == ANY));
            let is_wanted = |host: &Host| only_host.as_ref().is_none_or(|only| only.is(host));
            let Some(host) = host.filter(is_wanted) else {
                continue;
            };
            let port = entry.port.parse().ok().or(only_port.flatten());
            let port = port.unwrap_or(POSTGRES_PORT);
            if only_port.flatten().is_some_and(|only| only != port) {
                continue;
            }
            let url = pgpass::url(&entry.user, "", &format!("{host}:{port}"));
            let url = DatabaseUrl::parse(url.expose()).map_err(|why| {
                format!("cannot follow ~/.pgpass and your PG… variables, since their URL {why}")
            })?;
            let placeholder = placeholder(PASSWORD_FORM)?;
            let place = [host.bare(), port.to_string()];
            text += &pgpass::line([
                &place[0],
                &place[1],
                &entry.database,
                &entry.user,
                &placeholder,
            ]);
            let account = Account::new(Some(entry.user).filter(|user| user != ANY), &url);
            self.bind_database(placeholder, SecretHost::whole(host, port), account);
        }
        // These are for our way to the database, and would make psql reject our certificate.
        for (name, _) in pgpass::SECURITY_VARIABLES {
            match variable(name).filter(|_| name == "PGSSLMODE") {
                Some(mode) if mode.starts_with("verify") => self.set(name, "require"),
                Some(_) => {}
                None => self.unset(name),
            }
        }
        self.give_pgpass(text);
        Ok(())
    }

    fn bind_database(&mut self, placeholder: String, at: SecretHost, account: Account) {
        let binding = self.binding(placeholder, vec![at], Kind::Postgres, Origin::Pgpass);
        let account = Some(account);
        self.provision.bindings.push(Binding { account, ..binding });
    }

    fn give_pgpass(&mut self, text: String) {
        self.provision.files.push((pgpass::FILE, text));
        self.unset("PGPASSWORD");
    }
}

fn placeholder(form: &str) -> Result<String, String> {
    placeholder_like(form)
        .map_err(|_| "has no placeholder, since the system gave no random bytes".into())
}

/// A secret's own `hosts` still hold for it, at the hosts that the login is for.
fn within(login: &[SecretHost], secret: &[SecretHost]) -> Vec<SecretHost> {
    let narrowed = |wanted: &SecretHost, entry: &SecretHost| {
        let host = match (&wanted.host, &entry.host) {
            (HostPattern::Exact(host), pattern) | (pattern, HostPattern::Exact(host)) => pattern
                .matches(host)
                .then(|| HostPattern::Exact(host.clone())),
            (HostPattern::Under(wide), HostPattern::Under(narrow)) => {
                narrow.ends_with(wide).then(|| entry.host.clone())
            }
            (pattern, _) => Some(pattern.clone()),
        };
        let host = host.filter(|_| wanted.port == entry.port)?;
        Some(SecretHost {
            host,
            ..entry.clone()
        })
    };
    let pairs = login
        .iter()
        .flat_map(|wanted| secret.iter().map(move |entry| (wanted, entry)));
    pairs
        .filter_map(|(wanted, entry)| narrowed(wanted, entry))
        .collect()
}
