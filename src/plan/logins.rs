//! Which of the owner's logins the agent may use.

use std::sync::Arc;

use serde::Serialize;

use super::groups::Groups;
use super::policy::Policy;
use crate::config::{Config, Decision, Login};

#[derive(Debug, Clone, Serialize)]
pub(crate) struct PlannedLogin {
    #[serde(rename = "login")]
    name: &'static str,
    /// Some request could pass. Otherwise the agent gets no placeholder.
    pub lent: bool,
    pub reason: String,
    #[serde(skip)]
    pub login: Login,
    #[serde(skip)]
    pub policy: Policy,
}

pub(super) fn plan(config: &Config, groups: &Arc<Groups>) -> Vec<PlannedLogin> {
    let decide = |login: &Login| {
        let policy = Policy::of_login(config, login, groups);
        let reason = match policy.best() {
            (Decision::Deny, Some((_, rule))) => rule.words.to_string(),
            (Decision::Deny, None) => "the rules leave nothing to use".into(),
            _ => "decided request by request".into(),
        };
        PlannedLogin {
            name: login.service.name(),
            lent: policy.usable(),
            reason,
            login: login.clone(),
            policy,
        }
    };
    config.logins.iter().map(decide).collect()
}
