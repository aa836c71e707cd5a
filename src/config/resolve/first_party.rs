//! The runner's own servers: attachments behind its bridge, messages and memory.

use uuid::Uuid;

use super::scope::Scope;
use super::servers::pass_env;
use super::values;
use crate::config::file::{Attachment, Bridge, MemoryKeys, MemoryScope, MessageKeys};
use crate::config::server_keys::ServerKeys;
use crate::config::syntax::{Argv, Key, Problem, Table};
use crate::config::{GrantSnapshot, Memory, Messages, ROLE_CHARS, Role, Server, Transport};

const MESSAGES: &str = "valet-messages";
const MEMORY: &str = "valet-memory";

impl Scope {
    pub(super) fn attachments(
        &mut self,
        bridge: Option<Bridge>,
        attachments: Table<Attachment>,
    ) -> Result<Vec<Server>, Problem> {
        let bridge = bridge.unwrap_or_default();
        let mut all = Vec::new();
        for (slug, attachment) in attachments.0 {
            let key = Key::top("attachments").child(&slug);
            values::slug(&slug, &key)?;
            if [MESSAGES, MEMORY].contains(&slug.as_str()) {
                return key.refuse("this slug belongs to a built-in server; choose another");
            }
            if let Some(section) = &attachment.section {
                values::slug(&section.tag, &key.child("section").child("tag"))?;
            }
            let url = bridge
                .url
                .as_deref()
                .map(str::trim)
                .filter(|url| !url.is_empty());
            let transport = match (url, &bridge.command) {
                (Some(url), _) => self.bridge_url(url, &bridge, &attachment, &key)?,
                (None, Some(command)) => {
                    self.bridge_command(command, &bridge, &attachment, &key)?
                }
                (None, None) => {
                    return key
                        .refuse("an attachment needs `bridge.url` or `bridge.command`; add one");
                }
            };
            let keys = ServerKeys {
                port: attachment.port,
                startup_timeout_seconds: attachment.startup_timeout_seconds,
                call_timeout_seconds: attachment.call_timeout_seconds,
                ..ServerKeys::default()
            };
            all.push(Server {
                role: Role::Attachment(attachment.section),
                ..self.server(slug, transport, keys, &key)?
            });
        }
        Ok(all)
    }

    fn bridge_url(
        &mut self,
        url: &str,
        bridge: &Bridge,
        attachment: &Attachment,
        key: &Key,
    ) -> Result<Transport, Problem> {
        let at = Key::top("bridge");
        let base = values::url(url, bridge.allow_http, &at.child("url"))?;
        if base.contains(['?', '#']) {
            return at
                .child("url")
                .refuse("routes are appended to this URL, so it cannot have a ? or #");
        }
        let url = format!(
            "{}/{}",
            base.trim_end_matches('/'),
            attachment.route.trim_matches('/')
        );
        let mut transport = Transport::Remote {
            url: values::url(
                url.trim_end_matches('/'),
                bridge.allow_http,
                &key.child("route"),
            )?,
            query: None,
            headers: self.headers(&attachment.headers, &key.child("headers"))?,
            ca_files: Vec::from_iter(
                self.optional_path(bridge.ca_file.clone(), &at.child("ca_file"))?,
            ),
        };
        if let Some(name) = bridge.secret.clone().filter(|name| !name.is_empty()) {
            self.known_secret(&name, &at.child("secret"))?;
            transport.add_credential(name);
        }
        Ok(transport)
    }

    fn bridge_command(
        &mut self,
        command: &Argv,
        bridge: &Bridge,
        attachment: &Attachment,
        key: &Key,
    ) -> Result<Transport, Problem> {
        let at = Key::top("bridge");
        let mut words = self
            .argv(Argv(command.0.clone()), &at.child("command"))?
            .into_iter();
        let command = words.next().unwrap_or_default();
        let args = (1..)
            .zip(words)
            .map(|(index, word)| self.arg(&word, false, &at.child("command").item(index)));
        Ok(Transport::Stdio {
            ca_files: Vec::new(),
            command,
            args: args.collect::<Result<_, _>>()?,
            env: self.env(&attachment.env, &key.child("env"))?,
            pass_env: pass_env(bridge.pass_env.clone(), &at.child("pass_env"))?,
            cwd: self.optional_path(bridge.cwd.clone(), &at.child("cwd"))?,
            user: None,
        })
    }

    pub(super) fn messages(
        &mut self,
        keys: MessageKeys,
        snapshot: Option<&GrantSnapshot>,
    ) -> Result<Server, Problem> {
        let key = Key::top("messages");
        let unfit = |role: &String| !(1..=ROLE_CHARS).contains(&role.chars().count());
        if let Some(index) = keys.roles.iter().position(unfit) {
            return key
                .child("roles")
                .item(index)
                .refuse(format!("a role has 1 to {ROLE_CHARS} characters"));
        }
        let channels = keys.channels.iter().enumerate();
        let channels = channels.map(|(index, id)| uuid(id, &key.child("channels").item(index)));
        let messages = Messages {
            work_record_id: uuid(&keys.work_record_id, &key.child("work_record_id"))?,
            contract_id: identity(
                &key,
                "contract_id",
                snapshot.and_then(|s| s.contract_id.as_ref()),
                keys.contract_id,
            )?,
            agent_id: identity(
                &key,
                "agent_id",
                snapshot.and_then(|s| s.agent_id.as_ref()),
                keys.agent_id,
            )?,
            roles: keys.roles,
            channels: channels.collect::<Result<_, _>>()?,
        };
        if snapshot.is_some() && !messages.channels.is_empty() {
            self.warn(
                &key.child("channels"),
                "the grant_snapshot decides on channels, so this is not used",
            );
        }
        self.builtin(MESSAGES, Transport::Messages(messages), keys.port, &key)
    }

    pub(super) fn memory(
        &mut self,
        keys: MemoryKeys,
        snapshot: Option<&GrantSnapshot>,
    ) -> Result<Server, Problem> {
        let key = Key::top("memory");
        let contract_id = match (keys.scope, keys.contract_id) {
            (Some(MemoryScope::Contract), given) => {
                let issued = snapshot.and_then(|s| s.contract_id.as_ref());
                Some(identity(&key, "contract_id", issued, given)?)
            }
            (Some(MemoryScope::Shared) | None, None) => None,
            (Some(MemoryScope::Shared) | None, Some(_)) => {
                let why =
                    "all contracts would still share these memories; add scope = \"contract\"";
                return key.child("contract_id").refuse(why);
            }
        };
        let mut attach = Vec::new();
        for (index, name) in keys.attach.into_iter().enumerate() {
            // A memory's name becomes a file's.
            values::slug(&name, &key.child("attach").item(index))?;
            if !attach.contains(&name) {
                attach.push(name);
            }
        }
        self.builtin(
            MEMORY,
            Transport::Memory(Memory {
                attach,
                contract_id,
            }),
            keys.port,
            &key,
        )
    }

    fn builtin(
        &mut self,
        slug: &str,
        transport: Transport,
        port: Option<u64>,
        key: &Key,
    ) -> Result<Server, Problem> {
        let keys = ServerKeys {
            port,
            ..ServerKeys::default()
        };
        Ok(Server {
            role: Role::Builtin,
            ..self.server(slug.to_owned(), transport, keys, key)?
        })
    }
}

/// The id that the snapshot has `issued`, or else the one that is `given` under `key`.
fn identity(
    key: &Key,
    name: &str,
    issued: Option<&String>,
    given: Option<String>,
) -> Result<Uuid, Problem> {
    match (issued, given) {
        (Some(id), _) => uuid(id, &Key::top("grant_snapshot").child(name)),
        (None, Some(id)) => uuid(&id, &key.child(name)),
        (None, None) => key.refuse(format!(
            "the key `{name}` is missing; add it, or a grant_snapshot that has it"
        )),
    }
}

fn uuid(text: &str, key: &Key) -> Result<Uuid, Problem> {
    Uuid::parse_str(text.trim())
        .or_else(|_| key.refuse("expected a UUID, such as `uuidgen` prints"))
}
