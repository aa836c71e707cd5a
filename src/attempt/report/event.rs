//! What an attempt tells its runner. Serialised, these are the lines of `serve`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fmt;
use std::process::Command;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::attempt::Error;
use crate::audit::Call;
use crate::egress::NetworkUse;
use crate::health::HealthEntry;
use crate::scrub::{Scrub, Scrubber};

/// Something that happened in an attempt. No event holds a secret.
#[derive(Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// The servers are up and the agent may start.
    Ready(Ready),
    /// A question for the owner: see [`Attempt::answer`](crate::attempt::Attempt::answer).
    Confirm(Confirm),
    /// A question ended without the runner's answer.
    Withdrawn {
        /// The question's [`Confirm::id`].
        id: u64,
    },
    /// A server started, or failed to.
    Health {
        /// The host's whole health log.
        tool_servers: Vec<HealthEntry>,
    },
    /// A call ended.
    Call(Call),
    /// `Call` events were dropped because the runner did not take them in time.
    Dropped {
        /// How many.
        calls: u64,
    },
    /// The agent sent a message: its metadata, never its body.
    Message(Value),
    /// The `workflow_id`, `signal` and `payload` with which to wake a message's readers.
    Wake(Value),
    /// A program with a limited network reached a host, or was refused it.
    Network(NetworkUse),
    /// A failure. After a fatal one no event follows.
    Error(Error),
    /// The last event of an attempt that was ready.
    End(End),
}

/// What a runner should keep of an attempt.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct End {
    /// The hash of the audit log's last record, which stands for the whole log. `None` if no
    /// record could be written.
    pub audit_head: Option<String>,
}

/// All that a runner needs to start the agent.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Ready {
    /// What the agent presents to each hosted server.
    pub bearer: String,
    /// The servers to give the agent.
    pub servers: Vec<Endpoint>,
    /// A program and its first arguments, which run the command after them as the confined agent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub confine: Vec<String>,
    /// Each known CLI's `args` and `env`, and `acp` with its `mcpServers`.
    pub clients: Value,
    /// What was granted and withheld, and why.
    pub evidence: Value,
    /// Text to add to the agent's system prompt.
    pub prompt: String,
    /// If the attempt has `messages`: its `contract_id`, `work_record_id`, `agent_id` and `roles`,
    /// and the `channels` that the agent may read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub messages: Option<Value>,
}

impl Ready {
    /// Starts `program` confined, as `mcp-valet run` does, and ends it with the attempt. The agent
    /// gets the command's arguments, pipes and folder, and its environment without any secret.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut words = self.confine.iter().map(String::as_str);
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).arg(program);
        command
    }
}

impl fmt::Debug for Ready {
    /// Leaves out the fields that hold the bearer.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ready")
            .field("servers", &self.servers)
            .finish_non_exhaustive()
    }
}

/// How the agent reaches one server: by `url`, or by starting `command` itself.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Endpoint {
    /// The server's name.
    pub slug: String,
    /// The agent should not start without it.
    pub required: bool,
    /// How it stood when the attempt became ready.
    pub status: Status,
    /// Its Streamable HTTP address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// For a hosted server, the variable in which the agent expects the bearer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bearer_token_env: Option<String>,
    /// The program of a stdio server that is not hosted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
    /// That program's arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Vec<String>>,
}

/// How a server stands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It is hosted, and has answered.
    #[default]
    Up,
    /// It is hosted, and did not start. A client that insists on all its servers should not get it.
    Failed,
    /// It is hosted, and starts at its first use.
    Lazy,
    /// The agent starts or calls it by itself.
    Direct,
}

/// A question about one call, a whole server, or a host.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Confirm {
    /// Unique within the attempt.
    pub id: u64,
    /// The [`Call::call`] of the call that waits. `None` for a whole server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<u64>,
    /// The server's slug, or `agent` when it is the agent that wants a host.
    pub server: String,
    /// `None` for a whole server, and `host:HOST[:PORT]` for a host.
    pub tool: Option<String>,
    /// The call's arguments, as they will be sent.
    pub arguments: Option<Box<RawValue>>,
    /// The rule that asked.
    pub rule: String,
    /// The tool's class: `read`, `write`, `destructive` or `external`.
    pub risk: Option<String>,
    /// If a restriction asked: each argument that the tool's restrictions name, with its value.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restricted: Option<BTreeMap<String, Option<Box<RawValue>>>>,
    /// If the question is about a host: its `HOST[:PORT]`. A yes holds for the rest of the attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// With [`Confirm::host`]: the name of the secret that would go there, if one would.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
}

/// Which later questions of the attempt an answer also settles.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Remember {
    /// Those about this tool.
    Tool,
    /// Those about this server's tools of the same risk class.
    Risk,
    /// Those about this server.
    Server,
    /// All of them.
    All,
    /// Those about this tool with the same [`Confirm::restricted`], or if that names none, the
    /// same arguments.
    Values,
}

// Slugs, our own addresses and the bearer stay as they are: programs act on them.
impl Scrub for Event {
    fn scrub(self, scrubber: &Scrubber) -> Self {
        match self {
            Self::Ready(ready) => Self::Ready(Ready {
                bearer: ready.bearer,
                confine: ready.confine,
                servers: ready.servers.scrub(scrubber),
                clients: ready.clients.scrub(scrubber),
                evidence: ready.evidence.scrub(scrubber),
                prompt: ready.prompt.scrub(scrubber),
                messages: ready.messages.scrub(scrubber),
            }),
            Self::Confirm(question) => Self::Confirm(question.scrub(scrubber)),
            Self::Call(call) => Self::Call(call.scrub(scrubber)),
            Self::Message(fields) => Self::Message(fields.scrub(scrubber)),
            Self::Network(record) => Self::Network(record.scrub(scrubber)),
            Self::Wake(fields) => Self::Wake(fields.scrub(scrubber)),
            Self::Error(error) => Self::Error(error.scrub(scrubber)),
            Self::End(_) | Self::Withdrawn { .. } | Self::Health { .. } | Self::Dropped { .. } => {
                self
            }
        }
    }
}

impl Scrub for Endpoint {
    fn scrub(self, scrubber: &Scrubber) -> Self {
        if self.bearer_token_env.is_some() {
            return self;
        }
        Self {
            slug: self.slug,
            required: self.required,
            status: self.status,
            url: self.url.scrub(scrubber),
            bearer_token_env: self.bearer_token_env,
            command: self.command.scrub(scrubber),
            args: self.args.scrub(scrubber),
        }
    }
}

impl Scrub for Confirm {
    fn scrub(self, scrubber: &Scrubber) -> Self {
        Self {
            id: self.id,
            call: self.call,
            server: self.server,
            tool: self.tool.scrub(scrubber),
            arguments: self.arguments.scrub(scrubber),
            rule: self.rule.scrub(scrubber),
            risk: self.risk,
            host: self.host.scrub(scrubber),
            secret: self.secret,
            restricted: self.restricted.map(|values| {
                let scrub = |(name, value): (_, Option<_>)| (name, value.scrub(scrubber));
                values.into_iter().map(scrub).collect()
            }),
        }
    }
}
