//! The user's servers, from a person's table or a runner's registry rows.

use std::collections::HashSet;
use std::time::Duration;

use super::malformed::Malformed;
use super::network::network;
use super::restrict::audit_arguments;
use super::scope::Scope;
use super::values::{self, user};
use crate::config::file::RuleKeys;
use crate::config::server_keys::{ClientFeature, Row, RowTransport, ServerKeys, Servers};
use crate::config::syntax::{Key, Node, Problem};
use crate::config::{ClientFeatures, Part, Protocol, Query, Role, Server, Template, Transport};

const STARTUP_TIMEOUT: Duration = Duration::from_secs(60);
const CALL_TIMEOUT: Duration = Duration::from_secs(300);

impl Scope {
    /// Leaves out any whose slug one of the `reserved` servers has.
    pub(super) fn servers(
        &mut self,
        servers: Servers,
        reserved: &[Server],
        root: &Node,
    ) -> Result<Vec<Server>, Problem> {
        let reserved: HashSet<&str> = reserved.iter().map(|server| server.slug.as_str()).collect();
        let mut seen = HashSet::new();
        let mut check = |slug: &str, key: &Key| {
            values::slug(slug, key)?;
            match seen.insert(slug.to_owned()) {
                true => Ok(()),
                false => key.refuse(format!("two servers have the slug {slug:?}; rename one")),
            }
        };
        let is_replaced = |scope: &mut Self, slug: &str, key: &Key| {
            if reserved.contains(slug) {
                let message = format!(
                    "the first-party server {slug:?} replaces this one; rename it to keep both"
                );
                scope.warn(key, message);
            }
            reserved.contains(slug)
        };
        let (key, mut all) = (Key::top("servers"), Vec::new());
        match servers {
            Servers::Table(table) => {
                for (slug, keys) in table.0 {
                    let key = key.child(&slug);
                    check(&slug, &key)?;
                    if !is_replaced(self, &slug, &key) {
                        all.push(self.listed(slug, keys, &key)?);
                    }
                }
            }
            Servers::Registry(rows) => {
                for (index, row) in rows.into_iter().enumerate() {
                    let key = key.item(index);
                    let node = root.nearest(&key);
                    let written = Malformed { node, key: &key };
                    let slug = row.as_ref().map(|row| row.slug.clone());
                    let slug = slug.or_else(|| written.slug());
                    let slug = slug.ok_or_else(|| written.problem())?;
                    if !is_replaced(self, &slug, &key.child("slug")) {
                        let server = check(&slug, &key.child("slug"))
                            .and_then(|()| row.ok_or_else(|| written.problem()))
                            .and_then(|row| self.registered(row, &key));
                        all.push(server.or_else(|why| self.stand_in(&slug, &written, why))?);
                    }
                }
            }
        }
        Ok(all)
    }

    fn listed(&mut self, slug: String, mut keys: ServerKeys, key: &Key) -> Result<Server, Problem> {
        let kind = match (&keys.command, &keys.url) {
            (Some(_), None) => RowTransport::Stdio,
            (None, Some(_)) => RowTransport::StreamableHttp,
            _ => {
                return key
                    .refuse("give either `command` (a stdio server) or `url` (a remote one)");
            }
        };
        let transport = self.transport(kind, &mut keys, key)?;
        self.server(slug, transport, keys, key)
    }

    fn registered(&mut self, row: Row, key: &Key) -> Result<Server, Problem> {
        refuse_doubled_keys(&row, key)?;
        let config = key.child("config");
        let mut keys = row.config.0;
        let mut transport = self.transport(row.transport, &mut keys, &config)?;
        if let Some(reference) = row.credential_reference.filter(|name| !name.is_empty()) {
            if row.transport == RowTransport::Stdio {
                values::variable(&reference, &key.child("credential_reference"))?;
            }
            transport.add_credential(reference);
        }
        keys.required |= row.required;
        keys.lazy |= row.lazy;
        keys.tools.splice(..0, row.tools);
        let mut server = self.server(row.slug, transport, keys, &config)?;
        if row.network.is_some() && row.transport != RowTransport::Stdio {
            let message = "this is only for a stdio server; a remote one is reached at its `url`";
            return key.child("network").refuse(message);
        }
        let oauth = self.oauth(row.oauth, &server.transport, &key.child("oauth"))?;
        server.oauth = server.oauth.or(oauth);
        server.network = server.network.or(network(row.network, key)?);
        server.risk.extend(self.classes(row.risk, key)?);
        server
            .restrict
            .extend(self.restrictions(row.restrict, key)?);
        let audited = audit_arguments(row.audit_arguments, key)?;
        server.audit_arguments.extend(audited);
        Ok(server)
    }

    /// Takes from `keys` what says how the server is reached.
    fn transport(
        &mut self,
        kind: RowTransport,
        keys: &mut ServerKeys,
        key: &Key,
    ) -> Result<Transport, Problem> {
        refuse_foreign_keys(kind, keys, key)?;
        let missing = |name| {
            key.problem(format!(
                "the key `{name}` is missing, and this transport needs it"
            ))
        };
        if kind == RowTransport::StreamableHttp {
            let url = keys.url.as_deref().ok_or_else(|| missing("url"))?;
            let (url, query) = self.url(url, keys.allow_http, &key.child("url"))?;
            return Ok(Transport::Remote {
                url,
                query,
                headers: self.headers(&keys.headers, &key.child("headers"))?,
                ca_files: Vec::from_iter(
                    self.optional_path(keys.ca_file.take(), &key.child("ca_file"))?,
                ),
            });
        }
        let command = keys.command.take().ok_or_else(|| missing("command"))?;
        let at = key.child("command");
        let command = if self.registry {
            values::plain(&command, &at)?;
            values::expand_home(&command, &at)?
        } else {
            self.program(&command, &at)?
        };
        let args = keys.args.iter().enumerate();
        let args = args
            .map(|(index, arg)| self.arg(&arg.0, keys.secret_args, &key.child("args").item(index)));
        Ok(Transport::Stdio {
            command,
            args: args.collect::<Result<_, _>>()?,
            env: self.env(&keys.env, &key.child("env"))?,
            pass_env: pass_env(std::mem::take(&mut keys.pass_env), &key.child("pass_env"))?,
            ca_files: Vec::from_iter(
                self.optional_path(keys.ca_file.take(), &key.child("ca_file"))?,
            ),
            cwd: self.optional_path(keys.cwd.take(), &key.child("cwd"))?,
            user: user(keys.user.take(), &key.child("user"))?,
        })
    }

    fn url(
        &self,
        text: &str,
        allow_http: bool,
        key: &Key,
    ) -> Result<(String, Option<Query>), Problem> {
        let text = text.trim();
        let before = text.split_once("${").map_or("", |(before, _)| before);
        // The first two slashes are the scheme's, and a host takes no secret.
        let segment = before.match_indices('/').skip(2).last().map(|(at, _)| at);
        let Some(at) = before.find('?').or(segment) else {
            return Ok((values::url(text, allow_http, key)?, None));
        };
        let base = &text[..at];
        let start = char::from(text.as_bytes()[at]);
        let template = self.template(&text[at + 1..], false, key)?;
        let sample = template.0.iter().map(|part| match part {
            Part::Text(text) => text,
            Part::Secret(_) => "0",
            _ => "${",
        });
        let sample = format!("{base}{start}{}", String::from_iter(sample));
        if values::url(&sample, allow_http, key)?.contains('#') {
            return key.refuse("what follows a # is never sent; remove it, or write %23");
        }
        Ok((base.to_owned(), Some(Query { start, template })))
    }

    /// Adds what all servers have, however they are reached.
    pub(super) fn server(
        &mut self,
        slug: String,
        transport: Transport,
        keys: ServerKeys,
        key: &Key,
    ) -> Result<Server, Problem> {
        let startup = values::seconds(
            keys.startup_timeout_seconds,
            &key.child("startup_timeout_seconds"),
        )?;
        let call = values::seconds(
            keys.call_timeout_seconds,
            &key.child("call_timeout_seconds"),
        )?;
        let needs_hosting =
            startup.or(call).is_some() || keys.protocol.is_some() || keys.client_features.is_some();
        let features = keys
            .client_features
            .unwrap_or_else(|| vec![ClientFeature::Elicitation]);
        let rules = match (keys.allow, keys.confirm, keys.deny, keys.default) {
            (None, None, None, None) => None,
            (allow, confirm, deny, default) => Some(self.rules(
                RuleKeys {
                    allow,
                    confirm,
                    deny,
                    default,
                    restrict: Vec::new(),
                },
                key,
            )?),
        };
        Ok(Server {
            slug,
            role: Role::User,
            oauth: self.oauth(keys.oauth, &transport, &key.child("oauth"))?,
            transport,
            required: keys.required,
            tools: keys.tools,
            rules,
            risk: self.classes(keys.risk, key)?,
            network: network(keys.network, key)?,
            restrict: self.restrictions(keys.restrict, key)?,
            audit_arguments: audit_arguments(keys.audit_arguments, key)?,
            read: self.paths(&keys.read, &key.child("read"))?,
            reveal: self.paths(&keys.reveal, &key.child("reveal"))?,
            port: keys
                .port
                .map(|port| self.port(port, &key.child("port")))
                .transpose()?,
            startup_timeout: startup.unwrap_or(STARTUP_TIMEOUT),
            call_timeout: call.unwrap_or(CALL_TIMEOUT),
            protocol: keys.protocol.unwrap_or(Protocol::Auto),
            client_features: ClientFeatures {
                elicitation: features.contains(&ClientFeature::Elicitation),
                sampling: features.contains(&ClientFeature::Sampling),
                roots: features.contains(&ClientFeature::Roots),
            },
            needs_hosting,
            lazy: keys.lazy,
        })
    }

    fn port(&mut self, port: u64, key: &Key) -> Result<u16, Problem> {
        match values::port(port, key)? {
            port if self.ports.insert(port) => Ok(port),
            port => key.refuse(format!("another server has port {port}; give each its own")),
        }
    }
}

/// A key of the other transport would have no effect.
fn refuse_foreign_keys(kind: RowTransport, keys: &ServerKeys, key: &Key) -> Result<(), Problem> {
    let stdio_only = [
        ("args", !keys.args.is_empty()),
        ("env", !keys.env.0.is_empty()),
        ("pass_env", !keys.pass_env.is_empty()),
        ("cwd", keys.cwd.is_some()),
        ("user", keys.user.is_some()),
        ("read", !keys.read.is_empty()),
        ("reveal", !keys.reveal.is_empty()),
        ("secret_args", keys.secret_args),
        ("network", keys.network.is_some()),
    ];
    let remote_only = [
        ("headers", !keys.headers.0.is_empty()),
        ("allow_http", keys.allow_http),
    ];
    let (foreign, owner) = match kind {
        RowTransport::Stdio => (&remote_only[..], "url"),
        RowTransport::StreamableHttp => (&stdio_only[..], "command"),
    };
    match foreign.iter().find(|(_, given)| *given) {
        Some((name, _)) => key.child(name).refuse(format!(
            "this is only for a server with a `{owner}`; a command takes its secret in `env`, a URL in `headers`"
        )),
        None => Ok(()),
    }
}

/// Lists beside `slug` and in `config` add up, but of these one would have to give way.
fn refuse_doubled_keys(row: &Row, key: &Key) -> Result<(), Problem> {
    let inside = &row.config.0;
    let doubled = [
        ("network", row.network.is_some() && inside.network.is_some()),
        ("oauth", row.oauth.is_some() && inside.oauth.is_some()),
    ];
    match doubled.iter().find(|(_, is_doubled)| *is_doubled) {
        Some((name, _)) => key
            .child(name)
            .refuse("this is in `config` too; keep one of the two"),
        None => Ok(()),
    }
}

pub(super) fn pass_env(names: Vec<String>, key: &Key) -> Result<Vec<String>, Problem> {
    for (index, name) in names.iter().enumerate() {
        values::variable(name, &key.item(index))?;
    }
    Ok(names)
}

impl Transport {
    /// Hands the server a secret as the variable of its name or as its bearer, in place of any other.
    pub(super) fn add_credential(&mut self, name: String) {
        let secret = Part::Secret(name.clone());
        match self {
            Self::Stdio { env, .. } => {
                env.retain(|(variable, _)| *variable != name);
                env.push((name, Template(vec![secret])));
            }
            Self::Remote { headers, .. } => {
                headers.retain(|(header, _)| !header.eq_ignore_ascii_case("authorization"));
                let bearer = Template(vec![Part::Text("Bearer ".into()), secret]);
                headers.push(("Authorization".into(), bearer));
            }
            Self::Messages(_) | Self::Memory(_) => {}
        }
    }
}
