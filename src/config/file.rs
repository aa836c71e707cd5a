//! The attempt file as it is written. The comments here become the JSON Schema's descriptions.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::login_keys::Logins;
use super::restrict_keys::{RestrictKeys, Strings};
use super::server_keys::Servers;
use super::syntax::{Argv, Open, Table, Text};
use super::{Context, Decision, Entry, GrantSnapshot, Granularity, Group, Isolation, Section};
use crate::secret::Secret;

/// One run of one agent: its servers, their secrets and what it may call.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    /// The MCP servers: a table by slug, or a list of registry rows.
    pub servers: Servers,
    /// What every server gets beside its own keys.
    pub defaults: DefaultKeys,
    /// Where each secret comes from. A server uses one as `${secret:NAME}`.
    pub secrets: Table<SecretKeys>,
    /// The owner's logins that the agent's own tools may use, with a placeholder.
    pub logins: Logins,
    /// A folder with one file per secret, as a mounted Kubernetes Secret has.
    pub credentials_dir: Option<String>,
    /// If given, the only secrets that may be read.
    pub credential_references: Option<Vec<String>>,
    /// The grants that a control plane issued.
    pub grant_snapshot: Option<Open<GrantSnapshot>>,
    /// Servers that the owner has said yes to, each as `mcp:SLUG`.
    pub consented: Vec<String>,
    /// Servers that the owner has said no to, each as `mcp:SLUG`.
    pub declined: Vec<String>,
    /// The host's deny list.
    pub runner_limit: Option<RunnerLimit>,
    /// Copied into the evidence. The runner enforces it.
    pub egress_allow_list: Vec<String>,
    /// Whether a server is granted as a whole or call by call.
    pub granularity: Option<Granularity>,
    /// Where the agent's bearer comes from. By default it is random.
    pub bearer: Option<SecretKeys>,
    /// The variable that holds the agent's bearer.
    pub bearer_token_env: Option<String>,
    /// Nobody is there to ask: whatever needs confirming is refused at once.
    pub unattended: bool,
    /// Under `run` on a terminal, questions appear there, over the agent's screen.
    pub ask_on_terminal: bool,
    /// A command that gets each question as JSON on stdin. Exit status 0 allows the call.
    pub approver: Option<Argv>,
    /// How long a question waits before it counts as a no.
    pub confirm_timeout_seconds: Option<f64>,
    /// `false` withholds every stdio server under `servers`.
    pub stdio: Option<bool>,
    /// How the agent is confined.
    pub agent: AgentKeys,
    /// Bounds on sizes, counts and time.
    pub limits: LimitKeys,
    /// Named sets of tools, which rules refer to as `group:NAME`.
    pub groups: BTreeMap<String, Group>,
    /// Named sets of rules, by slug, that only narrow.
    pub profiles: Table<Table<RuleKeys>>,
    /// The profile to apply.
    pub profile: Option<String>,
    /// Who the attempt is for. A server uses a value as `${caller:NAME}`.
    pub caller: Table<Option<Text>>,
    /// Texts by which `audit --label` finds this attempt's log.
    pub labels: Table<Text>,
    /// With no `renew` from the runner for this long, every call and every request with a
    /// placeholder is refused until the next one.
    pub lease_seconds: Option<f64>,
    /// A call that cannot be written to the audit log is refused.
    pub audit_required: bool,
    /// Sends a span for the attempt and for each call to an OpenTelemetry collector.
    pub otlp: Option<OtlpKeys>,
    /// Background for the agent's prompt.
    pub context: Context,
    /// How attachments are reached.
    pub bridge: Option<Bridge>,
    /// First-party servers behind the bridge, by slug.
    pub attachments: Table<Attachment>,
    /// Adds the server `valet-messages`.
    pub messages: Option<MessageKeys>,
    /// Adds the server `valet-memory`.
    pub memory: Option<MemoryKeys>,
    /// For editors.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct DefaultKeys {
    /// Variables that every stdio server inherits.
    pub pass_env: Vec<String>,
    /// A PEM file of further certificate authorities, for remote servers, bound hosts and logins.
    pub ca_file: Option<String>,
    /// Paths that every stdio server may read.
    pub read: Vec<String>,
}

/// A secret's source: exactly one of `stored`, `env`, `file`, `dotenv`, `command` and `value`.
#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct SecretKeys {
    /// The name that `mcp-valet secret set` stored it under.
    pub stored: Option<String>,
    /// A .env file that sets `key`.
    pub dotenv: Option<String>,
    /// The key in the `dotenv` file.
    pub key: Option<String>,
    /// The name of an environment variable.
    pub env: Option<String>,
    /// A file that holds the value.
    pub file: Option<String>,
    /// A command that prints the value.
    pub command: Option<Argv>,
    /// The value itself.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub value: Option<Secret>,
    /// Read the source again this often.
    pub refresh_seconds: Option<f64>,
    /// Binds it: programs get a placeholder, and the value goes only into HTTPS requests that match
    /// an entry, `[METHOD ]HOST[:PORT][/PATH-PREFIX]`.
    /// A PostgreSQL URL's password goes only into logins at an entry `HOST:PORT`.
    /// With `"ask"`, alone or in the list, the owner is asked about any other host.
    pub hosts: Option<Strings>,
    /// With `hosts`: the one query parameter, or top-level field of a form or JSON body, that may
    /// also carry it.
    pub field: Option<String>,
    /// With `hosts`: it is a key that signs requests, and mcp-valet signs with it.
    pub sign: Option<super::Sign>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct OtlpKeys {
    /// The OTLP/HTTP traces URL, which usually ends in `/v1/traces`.
    pub url: String,
    /// Headers to send it. Values may use `${secret:NAME}`.
    #[serde(default)]
    pub headers: Table<Text>,
    /// Allows plain http:// to a host that is not loopback.
    #[serde(default)]
    pub allow_http: bool,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct RuleKeys {
    pub allow: Option<Vec<String>>,
    pub confirm: Option<Vec<String>>,
    pub deny: Option<Vec<String>>,
    pub default: Option<Decision>,
    pub restrict: Vec<RestrictKeys>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct RunnerLimit {
    /// Entries whose `deny` verbs no grant can lift.
    pub tools: Vec<Entry>,
    /// Left to the runner.
    #[serde(rename = "networks")]
    #[cfg_attr(test, schemars(with = "serde_json::Value"))]
    _networks: serde::de::IgnoredAny,
    /// Left to the runner.
    #[serde(rename = "folders")]
    #[cfg_attr(test, schemars(with = "serde_json::Value"))]
    _folders: serde::de::IgnoredAny,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct AgentKeys {
    /// The user that the agent runs as.
    pub user: Option<String>,
    /// `auto` takes the best that the host allows, and starts no agent that could read a secret.
    /// `require` starts nothing without namespaces, and `none` confines nothing.
    pub isolation: Option<Isolation>,
    /// More paths that the agent must not read. `*` and `?` match within a name.
    pub hide: Vec<String>,
    /// What to keep the agent and the servers from. The default is all three sets.
    pub protect: Option<Vec<super::Protect>>,
    /// Variables that `run` keeps although they look like credentials.
    pub pass_env: Vec<String>,
    /// Paths that the agent may read.
    pub read: Vec<String>,
    /// Paths that the agent may read and write.
    pub reveal: Vec<String>,
    /// All that it may reach, each as `HOST[:PORT]`, besides its servers and the hosts of its CLI,
    /// its secrets and its logins.
    pub network: Option<Vec<String>>,
    /// With `network`: whether any other host is refused, or the owner is asked about it.
    pub other_hosts: Option<super::OtherHosts>,
    /// With `network`: ports that it listens on, which this machine's loopback can then reach.
    pub ports: Vec<u64>,
    /// More variables for it. A `${secret:NAME}` must have `hosts`, and becomes a placeholder.
    pub env: Table<Text>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct LimitKeys {
    /// One request from the agent.
    pub request_bytes: Option<u64>,
    /// One message from a server.
    pub reply_bytes: Option<u64>,
    /// The depth of a message's JSON, from the agent or from a server.
    pub nesting: Option<u64>,
    /// One request's headers.
    pub header_bytes: Option<u64>,
    /// Open connections to one server's endpoint.
    pub connections: Option<u64>,
    /// Unanswered calls to one server.
    pub calls_in_flight: Option<u64>,
    /// MCP sessions with one server.
    pub sessions: Option<u64>,
    /// All the messages that the attempt holds at one time.
    pub buffered_bytes: Option<u64>,
    /// The time that a client gets to send a request.
    pub slow_sender_seconds: Option<u64>,
    /// How far progress may extend a call.
    pub call_max_seconds: Option<u64>,
    /// Failed or short-lived starts in a row before a server is given up.
    pub restarts: Option<u64>,
    /// This file.
    pub attempt_file_bytes: Option<u64>,
    /// All attempts' audit logs together.
    pub audit_bytes: Option<u64>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct Bridge {
    /// Each attachment is at this URL plus its route. Absent or empty: `command` is used.
    pub url: Option<String>,
    /// The name of the secret to send as the bearer.
    pub secret: Option<String>,
    /// Allows plain http:// to a host that is not loopback.
    pub allow_http: bool,
    /// A PEM file of further certificate authorities to trust.
    pub ca_file: Option<String>,
    /// The stdio server to start for each attachment when there is no URL.
    pub command: Option<Argv>,
    /// Variables for it to inherit besides PATH, HOME, LANG and TZ.
    pub pass_env: Vec<String>,
    /// The folder that it starts in.
    pub cwd: Option<String>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct Attachment {
    /// Appended to the bridge's URL.
    pub route: String,
    /// Sent to the bridge's URL.
    pub headers: Table<Text>,
    /// Given to the bridge's command.
    pub env: Table<Text>,
    /// Its part of the prompt.
    pub section: Option<Section>,
    /// The loopback port of its endpoint. By default any free one.
    pub port: Option<u64>,
    /// How long it may take to answer its first request.
    pub startup_timeout_seconds: Option<f64>,
    /// How long a call may stay silent.
    pub call_timeout_seconds: Option<f64>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct MessageKeys {
    /// The UUID of the work that the agents share.
    pub work_record_id: String,
    /// The roles whose messages this agent gets.
    #[serde(default)]
    pub roles: Vec<String>,
    /// A UUID. A snapshot's takes its place.
    pub contract_id: Option<String>,
    /// A UUID. A snapshot's takes its place.
    pub agent_id: Option<String>,
    /// Without a snapshot, the UUIDs of the channels to read and write.
    #[serde(default)]
    pub channels: Vec<String>,
    /// The loopback port of its endpoint. By default any free one.
    pub port: Option<u64>,
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct MemoryKeys {
    /// The memories that the agent may read and write.
    pub attach: Vec<String>,
    /// `contract` keeps each contract's memories apart. By default the state folder has one set.
    pub scope: Option<MemoryScope>,
    /// For that scope, a UUID. A snapshot's takes its place.
    pub contract_id: Option<String>,
    /// The loopback port of its endpoint. By default any free one.
    pub port: Option<u64>,
}

#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(super) enum MemoryScope {
    Shared,
    Contract,
}
