//! `logins`, as it is written. The comments here become the JSON Schema's descriptions.

use serde::Deserialize;

use super::Decision;

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct Logins {
    /// For gh, and git over HTTPS.
    pub github: Option<LoginKeys>,
    /// For glab, and git over HTTPS.
    pub gitlab: Option<LoginKeys>,
    /// For npm and pnpm.
    pub npm: Option<LoginKeys>,
    /// For the AWS CLI and SDKs.
    pub aws: Option<LoginKeys>,
    /// For psql and other clients of PostgreSQL.
    pub postgres: Option<LoginKeys>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct LoginKeys {
    /// The requests that the agent may make.
    pub allow: Option<Vec<String>>,
    /// Those that it may make once the owner agrees.
    pub confirm: Option<Vec<String>>,
    /// Those that it may not make.
    pub deny: Option<Vec<String>>,
    /// The decision for what no rule names.
    pub default: Option<Decision>,
    /// The name of a secret to use in place of the login that the tool has.
    pub secret: Option<String>,
    /// A self-hosted service, as `HOST[:PORT]`.
    pub host: Option<String>,
    /// For `aws`: the profile whose credentials to use.
    pub profile: Option<String>,
}
