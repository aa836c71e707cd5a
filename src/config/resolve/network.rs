//! `network`, a secret's `hosts`, and what follows from them for the programs that use them.

use std::collections::BTreeMap;
use std::str::FromStr;

use super::scope::Scope;
use crate::config::file::AgentKeys;
use crate::config::syntax::{Key, Problem};
use crate::config::{
    Agent, Config, HostError, HostPattern, Network, SecretHost, SecretSpec, Server, Transport,
    covers_url,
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

/// `agent.ports`. Neither it nor `other_hosts` means anything without a limit.
pub(super) fn ports(keys: &AgentKeys, key: &Key) -> Result<Vec<u16>, Problem> {
    for (name, is_given) in [
        ("other_hosts", keys.other_hosts.is_some()),
        ("ports", !keys.ports.is_empty()),
    ] {
        if is_given && keys.network.is_none() {
            let why = "this needs agent.network, without which the agent's network is as it is \
                       outside; add `network = []`, or remove this";
            return key.child(name).refuse(why);
        }
    }
    let mut ports = Vec::new();
    for (index, &port) in keys.ports.iter().enumerate() {
        match u16::try_from(port) {
            Ok(port @ 1..) if ports.contains(&port) => {}
            Ok(port @ 1..) => ports.push(port),
            _ => {
                return key
                    .child("ports")
                    .item(index)
                    .refuse(HostError::Port.to_string());
            }
        }
    }
    Ok(ports)
}

/// In `hosts`, it has the owner asked about any other host.
const ASK: &str = "ask";

impl Scope {
    /// The entries, and whether `"ask"` is among them.
    pub(super) fn hosts(
        &mut self,
        list: Option<Vec<String>>,
        key: &Key,
    ) -> Result<(Vec<SecretHost>, bool), Problem> {
        if list.as_ref().is_some_and(Vec::is_empty) {
            return key.refuse("the list is empty, so the secret could go nowhere; name its hosts");
        }
        let list = list.unwrap_or_default();
        let all = list.iter().zip(entries::<SecretHost>(&list, key)?);
        let hosts = Vec::from_iter(all.filter_map(|(text, entry)| (text != ASK).then_some(entry)));
        if hosts.iter().any(|entry| entry.host == HostPattern::Any) {
            self.warn(
                key,
                "* lets a program send this secret anywhere; name its hosts",
            );
        }
        Ok((hosts, list.iter().any(|text| text == ASK)))
    }
}

/// Needs the whole model, since a secret's `hosts` change each program that uses it.
pub(super) fn bind_secrets(config: &Config) -> Result<(), Problem> {
    for server in &config.servers {
        bind_server(server, &config.secrets)?;
        // A registry serves many agents, and a `ca_file` that is not needed must not stop them all.
        if let Transport::Stdio { ca_files, .. } = &server.transport
            && !ca_files.is_empty()
            && server.network.is_none()
            && !server
                .secrets()
                .any(|name| bound(name, &config.secrets).is_some())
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
        if bound(name, &config.secrets).is_some_and(|spec| !covers(spec, &otlp.url)) {
            let why = "`otlp` sends this secret to its `url`, which no entry covers";
            return Key::top("secrets").child(name).child("hosts").refuse(why);
        }
    }
    bind_agent(&config.agent, &config.secrets, &config.bearer_token_env)
}

fn bound<'a>(name: &str, secrets: &'a BTreeMap<String, SecretSpec>) -> Option<&'a SecretSpec> {
    secrets.get(name).filter(|spec| spec.is_bound())
}

fn bind_server(server: &Server, secrets: &BTreeMap<String, SecretSpec>) -> Result<(), Problem> {
    let own = server.secrets();
    let own = own.filter_map(|name| Some((name.to_owned(), bound(name, secrets)?)));
    for (name, spec) in Vec::from_iter(own) {
        if (server.oauth.iter()).any(|oauth| oauth.client_secret.as_ref() == Some(&name)) {
            return Key::top("secrets").child(&name).child("hosts").refuse(
                "an OAuth client's secret goes to the token endpoint that its server names, and \
                 to no program; remove this",
            );
        }
        match &server.transport {
            Transport::Remote { .. } if spec.sign.is_some() => {
                return Key::top("secrets").child(&name).child("sign").refuse(format!(
                    "the server {:?} would send this key to its `url`; only a stdio server can sign",
                    server.slug
                ));
            }
            Transport::Remote { url, .. } if covers(spec, url) => {}
            Transport::Remote { .. } => {
                return Key::top("secrets").child(&name).child("hosts").refuse(format!(
                    "the server {:?} sends this secret to its `url`, which no entry covers; the \
                     URL must be https://, and the entry have no method",
                    server.slug
                ));
            }
            _ => {}
        }
    }
    Ok(())
}

fn covers(spec: &SecretSpec, url: &str) -> bool {
    spec.sign.is_none() && url.parse().is_ok_and(|url| covers_url(&spec.hosts, &url))
}

fn bind_agent(
    agent: &Agent,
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
            if bound(name, secrets).is_none() {
                return key.refuse(
                    "the agent could read this secret; give it `hosts` under `secrets`, so that \
                     the agent gets a placeholder",
                );
            }
        }
    }
    Ok(())
}
