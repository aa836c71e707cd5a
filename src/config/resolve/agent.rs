//! How the agent is confined, and the variable that holds its bearer.

use super::scope::Scope;
use super::values;
use crate::config::file::AgentKeys;
use crate::config::syntax::{Key, Problem};
use crate::config::{Agent, Isolation, is_variable};

impl Scope {
    pub(super) fn agent(&self, keys: AgentKeys) -> Result<Agent, Problem> {
        let key = Key::top("agent");
        Ok(Agent {
            user: values::user(keys.user, &key.child("user"))?,
            isolation: keys.isolation.unwrap_or(Isolation::Auto),
            hide: self.paths(&keys.hide, &key.child("hide"))?,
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
