//! The file's `servers`, as a table or as registry rows. The comments here go into the JSON Schema.

use std::fmt;

use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};

use super::oauth_keys::OAuthKey;
use super::restrict_keys::RestrictKeys;
use super::syntax::{Open, Table, Text};
use super::{Decision, Protocol};

/// A person's table, or a runner's list of registry rows.
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(untagged))]
pub(super) enum Servers {
    Table(Table<ServerKeys>),
    /// `None` stands for a row that cannot be read.
    Registry(#[cfg_attr(test, schemars(with = "Vec<Row>"))] Vec<Option<Row>>),
}

impl Default for Servers {
    fn default() -> Self {
        Self::Table(Table::default())
    }
}

impl<'de> Deserialize<'de> for Servers {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Shape;
        impl<'de> Visitor<'de> for Shape {
            type Value = Servers;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a table of servers by slug, or a list of registry rows")
            }
            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Servers, A::Error> {
                Table::deserialize(MapAccessDeserializer::new(map)).map(Servers::Table)
            }
            fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Servers, A::Error> {
                let rows = std::iter::from_fn(|| list.next_element().transpose());
                Ok(Servers::Registry(rows.map(Result::ok).collect()))
            }
        }
        deserializer.deserialize_any(Shape)
    }
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct ServerKeys {
    /// The program of a stdio server.
    pub command: Option<String>,
    /// Its arguments.
    pub args: Vec<Text>,
    /// Its environment. Values may use `${secret:NAME}`, `${secret_file:NAME}` and `${caller:NAME}`.
    pub env: Table<Text>,
    /// Variables to inherit besides PATH, HOME, LANG and TZ.
    pub pass_env: Vec<String>,
    /// The folder that it starts in.
    pub cwd: Option<String>,
    /// The user that it runs as.
    pub user: Option<String>,
    /// Paths that this server may read.
    pub read: Vec<String>,
    /// Paths that this server may read and write.
    pub reveal: Vec<String>,
    /// Allows secrets without `hosts` in `args`, where `ps` shows them.
    pub secret_args: bool,
    /// All that it may reach besides its secrets' `hosts`, each as `HOST[:PORT]`.
    pub network: Option<Vec<String>>,
    /// The endpoint of a remote server. Its path and query may use `${secret:NAME}`.
    pub url: Option<String>,
    /// Headers to send it. Values may use `${secret:NAME}` and `${caller:NAME}`.
    pub headers: Table<Text>,
    /// Allows plain http:// to a host that is not loopback.
    pub allow_http: bool,
    /// A PEM file of further certificate authorities to trust.
    pub ca_file: Option<String>,
    /// Signs in with OAuth: `true`, or a table.
    pub oauth: Option<OAuthKey>,
    /// What the agent may call.
    pub allow: Option<Vec<String>>,
    /// What it may call once the owner agrees.
    pub confirm: Option<Vec<String>>,
    /// What it may not call.
    pub deny: Option<Vec<String>>,
    /// The decision for what no rule names.
    pub default: Option<Decision>,
    /// The class of its tools, whatever their annotations say: names or patterns under `read`,
    /// `write`, `destructive` or `external`.
    pub risk: Table<Vec<String>>,
    /// Conditions on the arguments and the number of calls.
    pub restrict: Vec<RestrictKeys>,
    /// The arguments whose values go into the audit log.
    pub audit_arguments: Vec<String>,
    /// The attempt fails if the server does not come up.
    pub required: bool,
    /// The registered names of its tools.
    pub tools: Vec<String>,
    /// The loopback port of its endpoint. By default any free one.
    pub port: Option<u64>,
    /// How long it may take to answer its first request.
    pub startup_timeout_seconds: Option<f64>,
    /// How long a call may stay silent.
    pub call_timeout_seconds: Option<f64>,
    /// The MCP era to speak to it.
    pub protocol: Option<Protocol>,
    /// What it may ask of the agent's client.
    pub client_features: Option<Vec<ClientFeature>>,
    /// It starts at its first use.
    pub lazy: bool,
}

#[derive(Deserialize, PartialEq)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(super) enum ClientFeature {
    Elicitation,
    Sampling,
    Roots,
}

/// A server as a runner's registry has it.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct Row {
    pub slug: String,
    /// All that a stdio server may reach besides its secrets' `hosts`, each as `HOST[:PORT]`.
    pub network: Option<Vec<String>>,
    pub transport: RowTransport,
    pub config: Open<ServerKeys>,
    /// It starts at its first use.
    #[serde(default)]
    pub lazy: bool,
    /// The secret that the server gets, as the variable of that name or as its bearer.
    pub credential_reference: Option<String>,
    /// Signs in with OAuth: `true`, or a table.
    pub oauth: Option<OAuthKey>,
    /// The class of its tools, whatever their annotations say.
    #[serde(default)]
    pub risk: Table<Vec<String>>,
    /// Conditions on the arguments and the number of calls.
    #[serde(default)]
    pub restrict: Vec<RestrictKeys>,
    /// The arguments whose values go into the audit log.
    #[serde(default)]
    pub audit_arguments: Vec<String>,
    #[serde(default)]
    pub required: bool,
    #[serde(default)]
    pub tools: Vec<String>,
}

#[derive(Deserialize, Clone, Copy, PartialEq)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(super) enum RowTransport {
    Stdio,
    StreamableHttp,
}
