//! The hosted servers of one attempt: how each is reached, re-granted, rotated and stopped.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinSet;

use super::approvals::Approvals;
use super::network::Networks;
use super::report::reporter::Reporter;
use super::source::Sources;
use super::{Error, lazy};
use crate::authority::{Authority, Regrant};
use crate::builtin;
use crate::config::{Config, Transport};
use crate::egress::Access;
use crate::host_env::HostEnv;
use crate::hosted::{Digests, Extensions, GateOptions, Host, Hosted, Remote, Source, StartOptions};
use crate::isolation::confinement::Confiner;
use crate::plan::Granted;
use crate::secret::Secret;
use crate::vault::{Identity, Values};

pub(super) struct Servers {
    pub networks: Arc<Networks>,
    reporter: Arc<Reporter>,
    authority: Arc<Authority>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    members: Vec<Arc<Member>>,
    /// The slugs of the servers that are not hosted.
    direct: Vec<String>,
    awaited: Vec<String>,
}

/// What it takes to bind a server, once the secrets are known.
pub(super) struct Hosting<'a> {
    pub env: &'a HostEnv,
    pub host: Arc<Host>,
    pub bearer: Secret,
    pub sources: Arc<Sources>,
    pub values: Values,
}

pub(super) struct Member {
    pub granted: Granted,
    pub hosted: Hosted,
    sources: Arc<Sources>,
    /// Its secrets. After a rotation that it did not survive, they differ from its peers'.
    values: Mutex<Values>,
    /// Its network and its placeholders, which no rotation changes.
    access: Option<Access>,
    /// Shares its header values with the server's links.
    remote: Option<Remote>,
}

impl Servers {
    pub(super) fn new(
        config: &Arc<Config>,
        reporter: Arc<Reporter>,
        authority: Arc<Authority>,
        approvals: Arc<Approvals>,
    ) -> Self {
        Self {
            networks: Networks::new(
                config.clone(),
                reporter.clone(),
                authority.clone(),
                approvals,
            ),
            reporter,
            authority,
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
        if self.authority.is_regranted() {
            self.warn_not_hosted(slug);
        }
    }

    /// Binds a server's endpoint, unless one of its secrets is missing. Nothing starts yet.
    pub(super) fn bind(
        &self,
        hosting: &Hosting,
        granted: &Granted,
        confiner: &Confiner,
        pins: Option<Digests>,
    ) -> Result<(), Error> {
        let Hosting { host, sources, .. } = hosting;
        let server = granted.server();
        let fetched = |name: &str| Some((name.to_owned(), hosting.values.get(name)?.clone()));
        let Some(values) = server.secrets().map(fetched).collect::<Option<Values>>() else {
            return Ok(());
        };
        let access = self.networks.server(server, &values)?;
        for (name, placeholder) in access.iter().flat_map(|access| &access.placeholders) {
            self.reporter.scrubber.add_placeholder(name, placeholder);
        }
        let source = sources.of(server, &values, confiner, access.as_ref());
        let remote = match &source {
            Source::Remote(remote) => Some(remote.clone()),
            _ => None,
        };
        let slug = &server.slug;
        let Sources {
            config, options, ..
        } = &**sources;
        let start = StartOptions {
            identity: Identity::of(&values),
            lazy: lazy::files(&options.state_dir, server, &config.caller, hosting.env),
            // Pins are of the tools that the server offers to `check`, which declares no extension.
            extensions: pins
                .as_ref()
                .map(|_| Extensions::default())
                .or(options.extensions.clone()),
            client: options.mode.run().and_then(|run| run.client_features),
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
        if self.authority.is_regranted() {
            hosted.authority_changed();
        }
        state.members.push(Arc::new(Member {
            granted: granted.clone(),
            hosted,
            sources: sources.clone(),
            values: Mutex::new(values),
            access,
            remote,
        }));
        Ok(())
    }

    /// Who the agent is to the messages server, if it has that.
    pub(super) fn reader(&self) -> Option<serde_json::Value> {
        let snapshot = self.authority.snapshot();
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
        self.authority.regrant(regrant);
        self.decide_again();
        let state = self.state.lock();
        if !state.direct.is_empty() {
            self.warn_not_hosted(&state.direct.join(", "));
        }
        state.direct.clone()
    }

    /// Takes back the calls that are still queued, and has each decided again.
    pub(super) fn decide_again(&self) {
        for member in &self.state.lock().members {
            member.hosted.authority_changed();
        }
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
            let source = (member.sources).of(member.granted.server(), &values, confiner, access);
            replacements.spawn(async move {
                let identity = Identity::of(&values);
                let replaced = match (&member.remote, source) {
                    (Some(remote), Source::Remote(rotated)) => {
                        let rotated = remote.rotate(&rotated).map_err(|why| why.to_string());
                        rotated.map(|()| member.hosted.rekey(&identity))
                    }
                    (_, source) => member
                        .hosted
                        .replace(source, identity)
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
                let mut values = member.values.lock();
                values.insert(name.to_owned(), value.clone());
                member.hosted.rekey(&Identity::of(&values));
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
