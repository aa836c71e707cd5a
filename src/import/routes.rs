//! Where one drafted server sends each of its secrets, by the catalog or by what its settings show.

use toml::{Table, Value};
use url::Url;

use super::settings::{Setting, references, settings, strings};
use crate::catalog::launcher::{Invocation, is_container};
use crate::catalog::sensitive::{is_address_name, is_api_key_name, is_identifier_name, last_word};
use crate::catalog::servers::{KnownSecret, KnownServer, recognise};
use crate::catalog::variables::CA_FILES;
use crate::config::{Host, HostPattern};
use crate::secret::Secret;

pub(super) const ASK: &str = "ask";

/// A secret's `hosts`, `field` and `sign`.
#[derive(Clone, Default)]
pub(super) struct Route {
    pub hosts: Vec<String>,
    pub field: Option<String>,
    pub sign: Option<String>,
}

impl Route {
    fn to(hosts: Vec<String>) -> Self {
        Self {
            hosts,
            ..Self::default()
        }
    }
}

/// Its words complete the sentence "The secret is not bound, since …".
pub(super) type Why = String;
/// Reads a secret by its name, if its value is at hand.
pub(super) type Peek<'a> = &'a dyn Fn(&str) -> Option<Secret>;

#[derive(Default)]
pub(super) struct Routes {
    pub secrets: Vec<(String, Result<Route, Why>)>,
    /// The server's `network`, if the catalog knows all that it needs.
    pub closed: Option<Vec<String>>,
    /// The hosts that its settings name. They may be private, which `*` would refuse.
    pub named: Vec<String>,
    /// mcp-valet will check the hosts' certificates in the server's place.
    pub ca_file: Option<String>,
}

/// mcp-valet itself sends a remote server's secrets, and to its `url` alone.
pub(super) fn of_remote(keys: &Table) -> Routes {
    let url = keys.get("url").and_then(Value::as_str).unwrap_or_default();
    let route = https_host(url).filter(|_| !keys.contains_key("oauth"));
    let route = route.map(|host| Route::to(vec![host]));
    let route = route.ok_or("a remote server uses it too, with plain HTTP or OAuth".to_owned());
    let text = serde_json::json!(keys).to_string();
    let secrets = references(&text).map(|name| (name.to_owned(), route.clone()));
    Routes {
        secrets: secrets.collect(),
        ..Routes::default()
    }
}

pub(super) fn of_stdio(keys: &Table, peek: Peek<'_>) -> Routes {
    let program = keys.get("command").and_then(Value::as_str);
    let line = Vec::from_iter(program.into_iter().chain(strings(keys, "args")));
    let (known, args) = recognise(&line);
    let env = keys.get("env").and_then(Value::as_table);
    let pass_env = strings(keys, "pass_env");
    let server = Stdio {
        settings: settings(env.unwrap_or(&Table::new()), &pass_env, args),
        known,
        peek,
    };
    let named = match program {
        Some(program) if is_container(program) => Err(
            "it runs in a container, whose requests do not pass mcp-valet; start it with npx, uvx \
             or its own program"
                .into(),
        ),
        _ if pass_env.contains(&"DISPLAY") => Err("it opens a browser".into()),
        _ => server.named_hosts(),
    };
    let mut routes = Routes::default();
    let launchers = line[..line.len() - args.len()].iter();
    let why = "it is an argument of the launcher";
    let launchers = launchers.flat_map(|word| references(word));
    routes.secrets = Vec::from_iter(launchers.map(|name| (name.into(), Err(why.into()))));
    for setting in &server.settings {
        let route = named.clone().and_then(|_| server.route(setting));
        let is_plain = is_identifier_name(&setting.name);
        let names = setting.secrets().filter(|_| !is_plain);
        (routes.secrets).extend(names.map(|name| (name.to_owned(), route.clone())));
    }
    let is_sure = |route: &Route| !route.hosts.iter().any(|host| host == ASK);
    let is_complete = (routes.secrets.iter()).all(|(_, route)| route.as_ref().is_ok_and(is_sure))
        && Invocation::parse(&line).is_none_or(|invocation| !invocation.needs_registry());
    routes.closed = known.filter(|_| is_complete).map(|it| it.network.clone());
    routes.named = named.unwrap_or_default();
    let ca_file = server.own().find(|it| CA_FILES.contains(&&*it.name));
    routes.ca_file = ca_file.map(|it| it.value.clone());
    routes
}

struct Stdio<'a> {
    settings: Vec<Setting>,
    known: Option<&'static KnownServer>,
    peek: Peek<'a>,
}

impl Stdio<'_> {
    fn own(&self) -> impl Iterator<Item = &Setting> {
        self.settings.iter().filter(|it| !it.is_inherited)
    }

    /// A setting's value, which may be a secret's.
    fn value(&self, setting: &Setting) -> Option<Secret> {
        match setting.whole_secret() {
            Some(name) => (self.peek)(name),
            None => Some(Secret::new(setting.value.clone())),
        }
    }

    /// A bound secret limits its server's network to HTTPS, so each address must fit into that.
    fn named_hosts(&self) -> Result<Vec<String>, Why> {
        let changes_tls = |it: &&Setting| {
            let name = it.name.to_uppercase();
            let is_word = |word| name.contains(word);
            ["PROXY", "SSL", "TLS", "CERT"].into_iter().any(is_word)
                && !CA_FILES.contains(&&*name)
                && it.secrets().next().is_none()
        };
        if let Some(setting) = self.own().find(changes_tls) {
            return Err(format!("{} changes how it connects", setting.name));
        }
        let mut hosts = Vec::new();
        for setting in self.settings.iter().filter(|it| !is_proxy(it)) {
            let label = label(setting);
            let Some(value) = self.value(setting) else {
                match is_address_name(&setting.name) {
                    true => return Err(format!("the address in {label} is not known yet")),
                    false => continue,
                }
            };
            let value = value.expose();
            let is_address = match last_word(&setting.name).as_str() {
                "port" | "pgport" => value.parse::<u16>().is_ok(),
                last => last.ends_with("host") || value.contains("://") && !value.contains(' '),
            };
            let is_name = |host: &String| !matches!(host.parse(), Ok(Host::Address(_)));
            let host = https_host(value).filter(|host| value.contains("://") || is_name(host));
            match host {
                _ if !is_address || value.starts_with("file:") || postgres(value).is_some() => {}
                Some(host) if host != "localhost" || value.contains("://") => hosts.push(host),
                _ => return Err(format!("it connects to {label}, which is no https:// URL")),
            }
        }
        hosts.sort();
        hosts.dedup();
        Ok(hosts)
    }

    fn route(&self, setting: &Setting) -> Result<Route, Why> {
        let label = label(setting);
        let known = self.known.and_then(|known| known.secret(&setting.name));
        if setting.whole_secret().is_none() {
            return Err(format!("it is only a part of {label}"));
        }
        if let Some(known) = known {
            return self.known_route(known);
        }
        let value = self.value(setting);
        let value = value.as_ref().map_or("", Secret::expose);
        if let Some(host) = postgres(value) {
            return Ok(Route::to(vec![host]));
        }
        if setting.name.starts_with("AWS_") {
            return Err("its server signs with it; add `hosts` and sign = \"aws\"".into());
        }
        let is_key = is_api_key_name(&setting.name) || setting.value.contains("Bearer ");
        match is_key && !value.contains(['{', '\n']) && !value.contains("://") {
            true => Ok(Route::to(vec![ASK.into()])),
            false => Err(format!(
                "{label} may not be sent in a header; if it is, add hosts = \"ask\""
            )),
        }
    }

    fn known_route(&self, secret: &KnownSecret) -> Result<Route, Why> {
        if let Some(why) = &secret.cannot {
            return Err(why.clone());
        }
        let mut hosts = secret.hosts.clone();
        let mut settings = self.settings.iter().rev();
        if let Some(setting) = settings.find(|it| secret.address.contains(&it.name)) {
            let host = self.value(setting).and_then(|it| https_host(it.expose()));
            let host = host.ok_or(format!("{} is no https:// URL", label(setting)))?;
            let host = secret.subdomain.clone() + &host;
            if !hosts.iter().any(|usual| covers(usual, &host)) {
                hosts = vec![host];
            }
        }
        if hosts.is_empty() {
            return Err("none of its settings names its host".into());
        }
        if self.own().any(|it| self.is_unknown_address(it)) && secret.sign.is_none() {
            hosts.push(ASK.into());
        }
        Ok(Route {
            hosts,
            field: secret.field.clone(),
            sign: secret.sign.clone(),
        })
    }

    /// Whether it may send a known server to a host that none of its secrets is bound to.
    fn is_unknown_address(&self, setting: &Setting) -> bool {
        let secrets = self.settings.iter();
        let mut secrets = secrets.filter_map(|it| self.known?.secret(&it.name));
        (is_address_name(&setting.name) || setting.value.contains("://"))
            && !secrets.any(|secret| secret.address.contains(&setting.name))
    }
}

/// mcp-valet uses an inherited proxy in the server's place.
fn is_proxy(setting: &Setting) -> bool {
    setting.is_inherited && last_word(&setting.name) == "proxy"
}

fn label(setting: &Setting) -> &str {
    match setting.name.as_str() {
        "" => "an argument",
        name => name,
    }
}

fn covers(entry: &str, host: &str) -> bool {
    matches!((entry.parse::<HostPattern>(), host.parse()), (Ok(entry), Ok(host)) if entry.matches(&host))
}

/// `HOST[:PORT]` of an https:// URL, or of an address without a scheme.
fn https_host(text: &str) -> Option<String> {
    let scheme = if text.contains("://") { "" } else { "https://" };
    let url = Url::parse(&format!("{scheme}{text}")).ok()?;
    let host = host_of(&url).filter(|_| url.scheme() == "https")?;
    let port = url.port().map(|port| format!(":{port}"));
    Some(format!("{host}{}", port.unwrap_or_default()))
}

/// `HOST:PORT` of a PostgreSQL URL that has a password.
fn postgres(text: &str) -> Option<String> {
    let url = Url::parse(text).ok()?;
    let has_login = matches!(url.scheme(), "postgres" | "postgresql")
        && url.password().is_some_and(|it| !it.contains('$'));
    let host = host_of(&url).filter(|_| has_login)?;
    Some(format!("{host}:{}", url.port().unwrap_or(5432)))
}

fn host_of(url: &Url) -> Option<Host> {
    url.host_str()?.parse().ok()
}
