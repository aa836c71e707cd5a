//! The hosted servers of one attempt: how each is reached, re-granted, rotated and stopped.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinSet;

use super::lease::Lease;
use super::network::{self, Networks};
use super::regrant::Regrant;
use super::report::reporter::Reporter;
use super::{Error, Options, lazy};
use crate::builtin;
use crate::config::{Config, GrantSnapshot, Server, Template, Transport};
use crate::egress::Access;
use crate::hosted::{GateOptions, Host, Hosted, Remote, Source, StartOptions};
use crate::isolation::confinement::Confiner;
use crate::isolation::environment;
use crate::plan::Granted;
use crate::process::{Io, Spawn, Value};
use crate::secret::Secret;
use crate::vault::oauth::{Authorizer, Target};
use crate::vault::{Live, Values, Vault};

pub(super) struct Servers {
    pub networks: Arc<Networks>,
    options: Options,
    reporter: Arc<Reporter>,
    vault: Vault,
    caller: BTreeMap<String, String>,
    /// Shared with the messages server.
    snapshot: Arc<Mutex<Option<Arc<GrantSnapshot>>>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    members: Vec<Arc<Member>>,
    regranted: Regrant,
    /// The slugs of the servers that are not hosted.
    direct: Vec<String>,
    awaited: Vec<String>,
}

impl State {
    fn set_policies(&self) {
        for member in &self.members {
            member
                .hosted
                .set_policy(self.regranted.over(member.granted.policy()));
        }
    }
}

pub(super) struct Member {
    pub granted: Granted,
    pub hosted: Hosted,
    /// What it runs with. After a rotation that it did not survive, this differs from its peers'.
    values: Mutex<Values>,
    /// Its network. Its placeholders stand in `values`, and no rotation changes them.
    access: Option<Access>,
    /// Shares its header values with the server's links.
    remote: Option<Remote>,
}

impl Servers {
    pub(super) fn new(
        config: &Arc<Config>,
        options: &Options,
        reporter: Arc<Reporter>,
        vault: Vault,
        lease: Arc<Lease>,
    ) -> Self {
        Self {
            networks: Networks::new(config.clone(), reporter.clone(), lease),
            options: options.clone(),
            reporter,
            vault,
            caller: config.caller.clone(),
            snapshot: Arc::new(Mutex::new(config.grant_snapshot.clone().map(Arc::new))),
            state: Mutex::default(),
        }
    }

    pub(super) fn members(&self) -> Vec<Arc<Member>> {
        self.state.lock().members.clone()
    }

    pub(super) fn awaited(&self) -> Vec<String> {
        self.state.lock().awaited.clone()
    }

    pub(super) fn set_awaited(&self, awaited: Vec<String>) {
        self.state.lock().awaited = awaited;
    }

    pub(super) fn add_direct(&self, slug: &str) {
        let mut state = self.state.lock();
        state.direct.push(slug.to_owned());
        if !state.regranted.is_empty() {
            self.warn_not_hosted(slug);
        }
    }

    /// False once the runner has revoked all of it.
    pub(super) fn is_usable(&self, granted: &Granted) -> bool {
        let regranted = self.state.lock().regranted.clone();
        regranted.is_empty() || regranted.over(granted.policy()).usable()
    }

    /// Binds a server's endpoint. Nothing starts yet.
    pub(super) fn bind(
        &self,
        host: &Arc<Host>,
        granted: &Granted,
        all: &Values,
        confiner: &Confiner,
        pins: Option<BTreeMap<String, String>>,
    ) -> Result<(), Error> {
        let server = granted.server();
        let own = server
            .secrets()
            .filter_map(|name| Some((name.to_owned(), all.get(name)?.clone())));
        let real: Values = own.collect();
        let mut values = real.clone();
        let access = self.networks.server(server, &mut values)?;
        let source = self.source(server, &values, confiner, access.as_ref());
        let remote = match &source {
            Source::Remote(remote) => Some(remote.clone()),
            _ => None,
        };
        let slug = &server.slug;
        let start = StartOptions {
            keep_at: lazy::kept_at(&self.options.state_dir, server, &self.caller, &real),
            client: self.options.client_features,
        };
        let hosted =
            Hosted::bind(host, granted, source, GateOptions { pins, start }).map_err(|error| {
                let why = match server.port {
                    Some(port) => {
                        format!(" on port {port}: {error}; free the port or change `port`")
                    }
                    None => format!(": {error}"),
                };
                Error::new("bind_failed", format!("{slug}: cannot host it{why}")).of_server(slug)
            })?;
        let mut state = self.state.lock();
        if !state.regranted.is_empty() {
            hosted.set_policy(state.regranted.over(granted.policy()));
        }
        state.members.push(Arc::new(Member {
            granted: granted.clone(),
            hosted,
            values: Mutex::new(values),
            access,
            remote,
        }));
        Ok(())
    }

    fn source(
        &self,
        server: &Server,
        values: &Values,
        confiner: &Confiner,
        access: Option<&Access>,
    ) -> Source {
        let mut source = self.unlimited(server, values, confiner);
        if let (Source::Stdio(spawn), Some(access)) = (&mut source, access) {
            network::confine(spawn, server, access);
        }
        source
    }

    /// The source, but for the limit on its network.
    fn unlimited(&self, server: &Server, values: &Values, confiner: &Confiner) -> Source {
        let render = |template: &Template| template.render(values, &self.caller);
        match &server.transport {
            Transport::Stdio {
                command,
                args,
                env,
                pass_env,
                ..
            } => Source::Stdio(Box::new(Spawn {
                program: command.into(),
                args: args.iter().filter_map(render).map(Value::Secret).collect(),
                env: Value::plain_env(confiner.server_caches(server))
                    .into_iter()
                    .chain(environment::for_server(
                        pass_env,
                        confiner.server_path(server),
                        env.iter().map(|(name, value)| (name, render(value))),
                    ))
                    .collect(),
                files: (args.iter().chain(env.iter().map(|(_, value)| value)))
                    .flat_map(Template::files)
                    .filter_map(|name| Some((name.to_owned(), values.get(name)?.clone())))
                    .collect(),
                cwd: confiner.server_cwd(server),
                user: confiner.server_user(server),
                confinement: confiner.server(server),
                io: Io::Piped,
            })),
            Transport::Remote {
                url,
                query,
                headers,
                ca_file,
            } => Source::Remote(Remote {
                url: url.clone(),
                query: query
                    .as_ref()
                    .and_then(|query| query.render(values))
                    .map(Live::new),
                startup_timeout: server.startup_timeout,
                call_timeout: server.call_timeout,
                headers: headers
                    .iter()
                    .filter_map(|(name, value)| Some((name.clone(), Live::new(render(value)?))))
                    .collect(),
                secret_names: values.keys().cloned().collect(),
                oauth: Target::new(server, values, &self.caller)
                    .map(|target| Arc::new(Authorizer::new(target, &self.vault))),
                ca_file: ca_file.clone(),
            }),
            Transport::Messages(messages) => {
                let reporter = self.reporter.clone();
                let emit = move |event| reporter.relay(event);
                Source::InProcess(builtin::messages(
                    &self.options.state_dir,
                    messages,
                    self.snapshot.clone(),
                    emit,
                ))
            }
            Transport::Memory(memory) => {
                Source::InProcess(builtin::memory(&self.options.state_dir, memory))
            }
        }
    }

    /// Who the agent is to the messages server, if it has that.
    pub(super) fn reader(&self) -> Option<serde_json::Value> {
        let snapshot = self.snapshot.lock().clone();
        self.members()
            .iter()
            .find_map(|member| match &member.granted.server().transport {
                Transport::Messages(own) => {
                    Some(builtin::messages::reader(own, snapshot.as_deref()))
                }
                _ => None,
            })
    }

    /// Takes a server out of the attempt for good.
    pub(super) async fn remove(&self, member: &Arc<Member>) {
        member.hosted.stop().await;
        self.state
            .lock()
            .members
            .retain(|other| !Arc::ptr_eq(other, member));
    }

    /// Returns the slugs of the servers that it does not reach.
    pub(super) fn set_grants(&self, regrant: Regrant) -> Vec<String> {
        let mut state = self.state.lock();
        if let Some(snapshot) = &regrant.snapshot {
            *self.snapshot.lock() = Some(snapshot.clone());
        }
        state.regranted.update(regrant);
        state.set_policies();
        if !state.direct.is_empty() {
            self.warn_not_hosted(&state.direct.join(", "));
        }
        state.direct.clone()
    }

    /// Takes back the calls that are still queued, and has each decided again.
    pub(super) fn decide_again(&self) {
        self.state.lock().set_policies();
    }

    fn warn_not_hosted(&self, slugs: &str) {
        self.reporter.notice(&format!(
            "the new grants do not reach servers that are not hosted ({slugs}); granularity = \"tool\" hosts every server"
        ));
    }

    /// What `applied` waits for after new grants. It must not wait for a rotation.
    pub(super) async fn settled(&self) {
        for member in self.members() {
            member.hosted.settled().await;
        }
    }

    /// Moves every server that uses the secret to the new value, side by side. The caller must not
    /// rotate twice at once.
    pub(super) async fn rotate(
        &self,
        name: &str,
        value: &Secret,
        confiner: &Confiner,
    ) -> Result<(), Error> {
        let mut replacements = JoinSet::new();
        for member in self.members() {
            let access = member.access.as_ref();
            if access.is_some_and(|access| access.placeholders.contains_key(name)) {
                continue;
            }
            let mut values = member.values.lock().clone();
            match values.get_mut(name) {
                Some(old) if !old.matches(value.expose().as_bytes()) => *old = value.clone(),
                _ => continue,
            }
            let source = self.source(member.granted.server(), &values, confiner, access);
            replacements.spawn(async move {
                let replaced = match (&member.remote, source) {
                    (Some(remote), Source::Remote(rotated)) => {
                        let rotated = remote.rotate(&rotated).map_err(|why| why.to_string());
                        rotated.map(|()| member.hosted.key_changed())
                    }
                    (_, source) => member
                        .hosted
                        .replace(source)
                        .await
                        .map_err(|why| why.to_string()),
                };
                let replaced = replaced.map(|()| *member.values.lock() = values);
                (member.hosted.slug().to_owned(), replaced)
            });
        }
        let (mut moved, mut kept) = (self.networks.egress.rotate(name, value), BTreeMap::new());
        for member in self.members() {
            if moved.iter().any(|slug| slug == member.hosted.slug()) {
                member.hosted.key_changed();
            }
        }
        for (slug, replaced) in replacements.join_all().await {
            match replaced {
                Ok(()) => moved.push(slug),
                Err(why) => drop(kept.insert(slug, why)),
            }
        }
        self.reporter.note(
            "rotation",
            json!({"secret": name, "moved": moved, "kept": kept.keys().collect::<Vec<_>>()}),
        );
        let Some(first) = kept.keys().next() else {
            return Ok(());
        };
        let lines: Vec<_> = kept
            .iter()
            .map(|(slug, why)| {
                format!(
                    "the server {slug} keeps the old value of {name:?}; with the new one it {why}"
                )
            })
            .collect();
        Err(Error::new("rotation_failed", lines.join("\n"))
            .of_server(first)
            .of_secret(name))
    }

    pub(super) async fn stop(&self) {
        let stop = |member: Arc<Member>| async move { member.hosted.stop().await };
        let stops: JoinSet<()> = self.members().into_iter().map(stop).collect();
        stops.join_all().await;
        // Only now, so that `settled` sees the servers that are still ending.
        self.state.lock().members.clear();
    }
}
