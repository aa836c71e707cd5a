//! `network`, a secret's `hosts`, and what follows from them for the programs that use them.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::scope::Scope;
use crate::config::syntax::{Key, Problem};
use crate::config::{
    Agent, Config, Host, HostError, HostPattern, Network, NetworkEntry, SecretHost, SecretSpec,
    Server, Transport,
};

fn entries<T: FromStr<Err = HostError>>(list: &[String], key: &Key) -> Result<Vec<T>, Problem> {
    let entry = |(index, text): (usize, &String)| {
        let refuse = |error: HostError| key.item(index).problem(error.to_string());
        text.parse().map_err(refuse)
    };
    list.iter().enumerate().map(entry).collect()
}

/// `key` is that of the table which holds `network`.
pub(super) fn network(list: Option<Vec<String>>, key: &Key) -> Result<Option<Network>, Problem> {
    list.map(|list| entries(&list, &key.child("network")))
        .transpose()
}

impl Scope {
    pub(super) fn hosts(
        &mut self,
        list: Option<Vec<String>>,
        key: &Key,
    ) -> Result<Vec<SecretHost>, Problem> {
        if list.as_ref().is_some_and(Vec::is_empty) {
            return key.refuse("the list is empty, so the secret could go nowhere; name its hosts");
        }
        let hosts: Vec<SecretHost> = entries(&list.unwrap_or_default(), key)?;
        if hosts.iter().any(|entry| entry.host == HostPattern::Any) {
            self.warn(
                key,
                "* lets a program send this secret anywhere; name its hosts",
            );
        }
        Ok(hosts)
    }
}

/// Needs the whole model, since a secret's `hosts` change each program that uses it.
pub(super) fn bind_secrets(config: &mut Config) -> Result<(), Problem> {
    for server in &mut config.servers {
        bind_server(server, &config.secrets)?;
        // In a registry row, a key that does not apply has always been ignored.
        if let Transport::Stdio {
            ca_file: Some(_), ..
        } = server.transport
            && server.network.is_none()
            && !config.origin.registry
        {
            let key = Key::top("servers").child(&server.slug).child("ca_file");
            return key
                .refuse("this is only for a server with a `url`, a `network` or a bound secret");
        }
    }
    for (otlp, name) in config
        .otlp
        .iter()
        .flat_map(|otlp| otlp.secrets().map(move |name| (otlp, name)))
    {
        let hosts = hosts_of(name, &config.secrets);
        if !hosts.is_empty() && !hosts.iter().any(|entry| covers(entry, &otlp.url)) {
            let why = "`otlp` sends this secret to its `url`, which no entry covers";
            return Key::top("secrets").child(name).child("hosts").refuse(why);
        }
    }
    bind_agent(&mut config.agent, &config.secrets, &config.bearer_token_env)
}

/// A bound secret needs a relay, so its program has `["*"]` unless it says otherwise.
fn anywhere() -> Network {
    let (host, port) = (HostPattern::Any, None);
    vec![NetworkEntry { host, port }]
}

fn hosts_of<'a>(name: &str, secrets: &'a BTreeMap<String, SecretSpec>) -> &'a [SecretHost] {
    secrets.get(name).map_or(&[], |spec| &spec.hosts)
}

fn bind_server(server: &mut Server, secrets: &BTreeMap<String, SecretSpec>) -> Result<(), Problem> {
    let bound = server
        .secrets()
        .map(|name| (name.to_owned(), hosts_of(name, secrets)));
    let bound: Vec<_> = bound.filter(|(_, hosts)| !hosts.is_empty()).collect();
    for (name, hosts) in bound {
        if (server.oauth.iter()).any(|oauth| oauth.client_secret.as_ref() == Some(&name)) {
            return Key::top("secrets").child(&name).child("hosts").refuse(
                "an OAuth client's secret goes to the token endpoint that its server names, and \
                 to no program; remove this",
            );
        }
        match &server.transport {
            Transport::Remote { url, .. } if hosts.iter().any(|entry| covers(entry, url)) => {}
            Transport::Remote { .. } => {
                return Key::top("secrets").child(&name).child("hosts").refuse(format!(
                    "the server {:?} sends this secret to its `url`, which no entry covers; the \
                     URL must be https://, and the entry have no method",
                    server.slug
                ));
            }
            _ => drop(server.network.get_or_insert_with(anywhere)),
        }
    }
    Ok(())
}

/// MCP uses several methods. A path that a server might read otherwise is not covered.
fn covers(entry: &SecretHost, url: &str) -> bool {
    let Ok(url) = url.parse::<hyper::Uri>() else {
        return false;
    };
    let host = url.host().and_then(|host| host.parse::<Host>().ok());
    let within = url.path().strip_prefix(&entry.path).is_some_and(|rest| {
        (rest.is_empty() || rest.starts_with('/') || entry.path.ends_with('/'))
            && (entry.path.is_empty() || !(rest.contains("..") || rest.contains('%')))
    });
    url.scheme_str() == Some("https")
        && entry.method.is_none()
        && host.is_some_and(|host| entry.host.matches(&host))
        && entry.port == url.port_u16().unwrap_or(443)
        && within
}

fn bind_agent(
    agent: &mut Agent,
    secrets: &BTreeMap<String, SecretSpec>,
    bearer_variable: &str,
) -> Result<(), Problem> {
    for (variable, template) in &agent.env {
        let key = Key::top("agent").child("env").child(variable);
        if variable == bearer_variable || variable.starts_with("MCP_VALET_") {
            return key.refuse("mcp-valet sets this variable itself; remove it");
        }
        if template.files().next().is_some() {
            return key.refuse("only a stdio server can be given a file; use ${secret:NAME}");
        }
        for name in template.secrets() {
            if hosts_of(name, secrets).is_empty() {
                return key.refuse(
                    "the agent could read this secret; give it `hosts` under `secrets`, so that \
                     the agent gets a placeholder",
                );
            }
            agent.network.get_or_insert_with(anywhere);
        }
    }
    Ok(())
}
