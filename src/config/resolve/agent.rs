//! How the agent is confined, and the variable that holds its bearer.

use super::scope::Scope;
use super::{network, values};
use crate::config::file::AgentKeys;
use crate::config::syntax::{Key, Problem};
use crate::config::{Agent, Isolation, OtherHosts, Protect, is_variable};

impl Scope {
    pub(super) fn agent(&mut self, keys: AgentKeys) -> Result<Agent, Problem> {
        let key = Key::top("agent");
        let is_bare = keys.isolation == Some(Isolation::None);
        let protect = keys.protect.clone().unwrap_or_else(|| match is_bare {
            true => Vec::new(),
            false => Protect::ALL.into(),
        });
        if is_bare && !protect.is_empty() {
            let message = "this has no effect with isolation = \"none\"; remove one of the two";
            return key.child("protect").refuse(message);
        }
        let (mut hide, mut hide_patterns) = (Vec::new(), Vec::new());
        for (index, text) in keys.hide.iter().enumerate() {
            let key = key.child("hide").item(index);
            if text.contains("**") {
                self.warn(
                    &key,
                    "`**` matches within one name, as `*` does; add an entry for each depth",
                );
            }
            let path = values::path(text, &self.base, &key)?;
            match text.contains(['*', '?']) {
                true => hide_patterns.push(path),
                false => hide.push(path),
            }
        }
        let exceptions = |name: &str, texts: &[String]| {
            let paths = self.paths(texts, &key.child(name))?;
            for (index, (text, path)) in texts.iter().zip(&paths).enumerate() {
                let key = key.child(name).item(index);
                if hide.contains(path) {
                    return key.refuse("this is in agent.hide too; remove one of the two");
                }
                if text.contains(['*', '?']) {
                    return key.refuse("this takes no pattern; name each path");
                }
            }
            Ok(paths)
        };
        let read = exceptions("read", &keys.read)?;
        let reveal = exceptions("reveal", &keys.reveal)?;
        Ok(Agent {
            ports: network::ports(&keys, &key)?,
            other_hosts: keys.other_hosts.unwrap_or(OtherHosts::Deny),
            network: network::network(keys.network, &key)?,
            env: self.env(&keys.env, &key.child("env"))?,
            user: values::user(keys.user, &key.child("user"))?,
            isolation: keys.isolation.unwrap_or(Isolation::Auto),
            ca_file: None,
            hide,
            hide_patterns,
            pass_env: super::servers::pass_env(keys.pass_env, &key.child("pass_env"))?,
            protect,
            read,
            reveal,
        })
    }
}

/// The name goes into the clients' configs as `${NAME}`, so it is held to what a shell accepts.
pub(super) fn bearer_variable(name: Option<String>) -> Result<String, Problem> {
    let key = Key::top("bearer_token_env");
    let name = name.unwrap_or_else(|| "MCP_VALET_BEARER".into());
    if !is_variable(&name) {
        return key
            .refuse("expected a variable's name: letters, digits and _, with no digit first");
    }
    if ["PATH", "HOME", "NO_PROXY", "no_proxy", "MCP_VALET_SERVERS"].contains(&name.as_str()) {
        return key.refuse("the agent needs this variable for something else; choose another name");
    }
    Ok(name)
}
