//! The validated attempt. Paths are absolute, defaults are filled in and names resolve.

mod decimal;
mod grants;
mod hosts;
mod logins;
mod oauth;
mod protect;
mod query;
mod restrict;
mod target;
mod template;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use uuid::Uuid;

pub(crate) use self::decimal::Decimal;
pub(crate) use self::grants::*;
pub(crate) use self::hosts::*;
pub(crate) use self::logins::{Login, Service};
pub(crate) use self::oauth::{OAuth, OAuthGrant, OAuthResource, RedirectHost, is_scope};
pub(crate) use self::protect::Protect;
pub(crate) use self::query::Query;
pub(crate) use self::restrict::*;
pub(crate) use self::target::{HttpsRequest, covers_url, decoded_fully, may_climb};
pub(crate) use self::template::{Part, Template};
use crate::secret::Secret;

/// The most that `limits.attempt_file_bytes` can be, and so the most that is ever read.
pub(crate) const MAX_ATTEMPT_FILE_BYTES: usize = 128 << 20;
/// The longest name of a role in `messages`.
pub(crate) const ROLE_CHARS: usize = 32;

/// A validated attempt file.
#[derive(Debug, Clone)]
pub struct Config {
    pub(crate) origin: Origin,
    /// The user's servers in file order, then the first-party ones.
    pub(crate) servers: Vec<Server>,
    pub(crate) secrets: BTreeMap<String, SecretSpec>,
    pub(crate) logins: Vec<Login>,
    pub(crate) credentials_dir: Option<PathBuf>,
    pub(crate) credential_references: Option<Vec<String>>,
    pub(crate) grant_snapshot: Option<GrantSnapshot>,
    pub(crate) consented: Vec<String>,
    pub(crate) declined: Vec<String>,
    pub(crate) runner_limit: Option<Grant>,
    pub(crate) egress_allow_list: Vec<String>,
    pub(crate) granularity: Granularity,
    pub(crate) bearer: Option<SecretSource>,
    pub(crate) bearer_token_env: String,
    pub(crate) unattended: bool,
    pub(crate) ask_on_terminal: bool,
    pub(crate) approver: Option<Vec<String>>,
    pub(crate) confirm_timeout: Duration,
    pub(crate) stdio: bool,
    pub(crate) agent: Agent,
    pub(crate) limits: Limits,
    pub(crate) groups: BTreeMap<String, Group>,
    pub(crate) profiles: BTreeMap<String, BTreeMap<String, Profile>>,
    pub(crate) profile: Option<String>,
    pub(crate) caller: BTreeMap<String, String>,
    pub(crate) context: Context,
    pub(crate) audit_required: bool,
    pub(crate) otlp: Option<Otlp>,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) lease: Option<Duration>,
    /// What is wrong with each registry row that `servers` has only a stand-in for, by slug.
    pub(crate) malformed: BTreeMap<String, String>,
    pub(crate) warnings: Vec<String>,
}

/// Where the attempt file came from.
#[derive(Debug, Clone)]
pub(crate) struct Origin {
    /// `None` when it came over a pipe.
    pub path: Option<PathBuf>,
    /// If it was found and not named: the nearer places that had no file.
    pub passed_over: Option<Vec<PathBuf>>,
    /// SHA-256 of the bytes that were parsed, in hex.
    pub digest: String,
    /// It holds a secret's value, so the agent must not read it.
    pub holds_values: bool,
    /// `servers` is a runner's list of registry rows, not a person's table.
    pub registry: bool,
    /// It is that of `demo`, whose agent is our own code.
    pub is_demo: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Server {
    pub slug: String,
    pub role: Role,
    pub transport: Transport,
    pub oauth: Option<OAuth>,
    pub required: bool,
    pub tools: Vec<String>,
    pub rules: Option<Rules>,
    /// The tools that the file puts into each class.
    pub risk: Vec<(Risk, Vec<String>)>,
    pub restrict: Vec<Restriction>,
    pub audit_arguments: Vec<String>,
    /// Paths that this server may read, and those that it may also write.
    pub read: Vec<PathBuf>,
    pub reveal: Vec<PathBuf>,
    /// Only a stdio server has one. `None` is no limit.
    pub network: Option<Network>,
    pub port: Option<u16>,
    pub startup_timeout: Duration,
    pub call_timeout: Duration,
    pub protocol: Protocol,
    pub client_features: ClientFeatures,
    /// It has pins, or the file sets one of the four keys above: their values cannot show that.
    pub needs_hosting: bool,
    pub lazy: bool,
}

impl Config {
    /// Those of all its secrets, used or not, and the bearer's.
    pub(crate) fn secret_sources(&self) -> impl Iterator<Item = &SecretSource> {
        let sources = self.secrets.values().map(|spec| &spec.source);
        sources.chain(&self.bearer)
    }
}

impl Server {
    /// The names of the secrets in its arguments, environment, URL, headers and `oauth`, with any repeats.
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &str> {
        let client = (self.oauth.iter()).filter_map(|oauth| oauth.client_secret.as_deref());
        self.templates().flat_map(Template::secrets).chain(client)
    }

    pub(crate) fn templates(&self) -> impl Iterator<Item = &Template> {
        let (args, named): (&[_], &[_]) = match &self.transport {
            Transport::Stdio { args, env, .. } => (args, env),
            Transport::Remote { query, headers, .. } => (
                query
                    .as_ref()
                    .map_or(&[][..], |query| std::slice::from_ref(&query.template)),
                headers,
            ),
            Transport::Messages(_) | Transport::Memory(_) => (&[], &[]),
        };
        args.iter().chain(named.iter().map(|(_, value)| value))
    }
}

impl Agent {
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &str> {
        self.env.iter().flat_map(|(_, value)| value.secrets())
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Otlp {
    pub url: String,
    pub headers: Vec<(String, Template)>,
}

impl Otlp {
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &str> {
        self.headers.iter().flat_map(|(_, value)| value.secrets())
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Role {
    User,
    Attachment(Option<Section>),
    Builtin,
}

/// How a server is reached. A `credential_reference` is already folded into `env` or `headers`.
#[derive(Debug, Clone)]
pub(crate) enum Transport {
    Stdio {
        command: String,
        args: Vec<Template>,
        env: Vec<(String, Template)>,
        pass_env: Vec<String>,
        /// Counts only with a `network`.
        ca_files: Vec<PathBuf>,
        cwd: Option<PathBuf>,
        user: Option<String>,
    },
    Remote {
        /// Without its query, if that holds a secret.
        url: String,
        query: Option<Query>,
        headers: Vec<(String, Template)>,
        ca_files: Vec<PathBuf>,
    },
    Messages(Messages),
    Memory(Memory),
}

#[derive(Debug, Clone)]
pub(crate) struct SecretSpec {
    pub source: SecretSource,
    pub refresh: Option<Duration>,
    /// With any, or with `ask`, the secret is bound, and programs get a placeholder for it.
    pub hosts: Vec<SecretHost>,
    /// The owner is asked about any other host.
    pub ask: bool,
    /// The query parameter, or top-level field of a body, that may also carry it.
    pub field: Option<String>,
    pub sign: Option<Sign>,
}

impl SecretSpec {
    /// No program gets the value of a bound secret.
    pub(crate) fn is_bound(&self) -> bool {
        self.ask || !self.hosts.is_empty()
    }
}

#[derive(Debug, Clone)]
pub(crate) enum SecretSource {
    Env(String),
    File(PathBuf),
    /// A name in the state folder's store.
    Stored(String),
    Dotenv {
        path: PathBuf,
        key: String,
    },
    Command(Vec<String>),
    Value(Secret),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(crate) enum Granularity {
    Server,
    Tool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(crate) enum Protocol {
    Auto,
    Legacy,
    Modern,
}

/// What a server may ask of the agent's client.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct ClientFeatures {
    pub elicitation: bool,
    pub sampling: bool,
    pub roots: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Agent {
    /// That of `[defaults]`, for the hosts that we connect to for the agent.
    pub ca_file: Option<PathBuf>,
    /// `None` is no limit.
    pub network: Option<Network>,
    pub other_hosts: OtherHosts,
    pub ports: Vec<u16>,
    /// Any secret in it is bound.
    pub env: Vec<(String, Template)>,
    pub user: Option<String>,
    pub isolation: Isolation,
    pub hide: Vec<PathBuf>,
    /// The entries of `hide` that have a `*` or a `?`.
    pub hide_patterns: Vec<PathBuf>,
    pub protect: Vec<Protect>,
    /// Variables that `run` keeps although they look like credentials.
    pub pass_env: Vec<String>,
    pub read: Vec<PathBuf>,
    pub reveal: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(crate) enum Isolation {
    Auto,
    Require,
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub(crate) enum OtherHosts {
    Deny,
    Confirm,
}

/// The keys of `limits`. Counts are per hosted server unless they say otherwise.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limits {
    pub request_bytes: usize,
    pub reply_bytes: usize,
    pub nesting: usize,
    pub header_bytes: usize,
    pub connections: usize,
    pub calls_in_flight: usize,
    pub sessions: usize,
    /// Over the whole attempt.
    pub buffered_bytes: usize,
    pub slow_sender_seconds: u64,
    /// How far progress may extend a call's deadline.
    pub call_max_seconds: u64,
    /// Starts in a row that may fail, or end early, before a server is given up.
    pub restarts: u32,
    pub attempt_file_bytes: usize,
    /// Over all attempts' audit logs.
    pub audit_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request_bytes: 16 << 20,
            reply_bytes: 64 << 20,
            nesting: 512,
            header_bytes: 64 << 10,
            connections: 512,
            calls_in_flight: 1024,
            sessions: 1024,
            buffered_bytes: 512 << 20,
            slow_sender_seconds: 30,
            call_max_seconds: 3600,
            restarts: 5,
            attempt_file_bytes: 16 << 20,
            audit_bytes: 256 << 20,
        }
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Context {
    /// How the caller likes things done.
    pub preferences: Vec<String>,
    /// What is remembered about the caller.
    pub facts: Vec<String>,
    /// What went before in this session.
    pub session: String,
}

/// An attachment's part of the prompt.
#[derive(Debug, Clone, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(crate) struct Section {
    /// The name of the tag around it.
    pub tag: String,
    /// The text before the items.
    #[serde(default)]
    pub intro: String,
    /// With none, the section is left out.
    #[serde(default)]
    pub items: Vec<String>,
}

/// `contract_id` and `agent_id` come from the snapshot when there is one.
#[derive(Debug, Clone)]
pub(crate) struct Messages {
    pub work_record_id: Uuid,
    pub contract_id: Uuid,
    pub agent_id: Uuid,
    pub roles: Vec<String>,
    pub channels: Vec<Uuid>,
}

#[derive(Debug, Clone)]
pub(crate) struct Memory {
    pub attach: Vec<String>,
    /// Set if the memories are this contract's own.
    pub contract_id: Option<Uuid>,
}
