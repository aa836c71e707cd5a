//! The hosted servers of one attempt: how each is reached, started, re-granted, rotated and stopped.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinSet;

use super::confinement::Confiner;
use super::lockfile::Lock;
use super::reporter::Reporter;
use super::secrets::Values;
use super::{Error, Options, environment};
use crate::builtin;
use crate::config::{Config, GrantSnapshot, Server, Template, Transport};
use crate::hosted::{Host, Hosted, Remote, Source};
use crate::plan::Granted;
use crate::process::{Io, Spawn, Value};
use crate::secret::Secret;
use crate::vault::Live;

pub(super) struct Servers {
    options: Options,
    reporter: Arc<Reporter>,
    caller: BTreeMap<String, String>,
    /// Shared with the messages server.
    snapshot: Arc<Mutex<Option<Arc<GrantSnapshot>>>>,
    roster: Mutex<Roster>,
    pub direct: OnceLock<Vec<Granted>>,
}

#[derive(Default)]
struct Roster {
    members: Vec<Arc<Member>>,
    /// The runner's latest snapshot, if it has replaced the file's.
    regranted: Option<Arc<GrantSnapshot>>,
    awaited: Vec<String>,
}

pub(super) struct Member {
    pub granted: Granted,
    pub hosted: Hosted,
    /// What it runs with. After a rotation that it did not survive, this differs from its peers'.
    values: Mutex<Values>,
    /// Shares its header values with the server's links.
    remote: Option<Remote>,
}

impl Servers {
    pub(super) fn new(config: &Config, options: &Options, reporter: Arc<Reporter>) -> Self {
        Self {
            options: options.clone(),
            reporter,
            caller: config.caller.clone(),
            snapshot: Arc::new(Mutex::new(config.grant_snapshot.clone().map(Arc::new))),
            roster: Mutex::default(),
            direct: OnceLock::new(),
        }
    }

    pub(super) fn members(&self) -> Vec<Arc<Member>> {
        self.roster.lock().members.clone()
    }

    pub(super) fn awaited(&self) -> Vec<String> {
        self.roster.lock().awaited.clone()
    }

    pub(super) fn set_awaited(&self, awaited: Vec<String>) {
        self.roster.lock().awaited = awaited;
    }

    /// Binds a server's endpoint. Nothing starts yet.
    pub(super) fn enlist(
        &self,
        host: &Arc<Host>,
        granted: &Granted,
        all: &Values,
        confiner: &Confiner,
        lock: &Lock,
    ) -> Result<(), Error> {
        let server = granted.server();
        let own = server
            .secrets()
            .filter_map(|name| Some((name.to_owned(), all.get(name)?.clone())));
        let values: Values = own.collect();
        let source = self.source(server, &values, confiner);
        let remote = match &source {
            Source::Remote(remote) => Some(remote.clone()),
            _ => None,
        };
        let slug = &server.slug;
        let hosted = Hosted::bind(host, granted, source, lock.digests(slug)).map_err(|error| {
            let why = match server.port {
                Some(port) => format!(" on port {port}: {error}; free the port or change `port`"),
                None => format!(": {error}"),
            };
            Error::new("bind_failed", format!("{slug}: cannot host it{why}")).of_server(slug)
        })?;
        let mut roster = self.roster.lock();
        if let Some(snapshot) = &roster.regranted {
            hosted.set_policy(granted.policy().with_snapshot(snapshot));
        }
        roster.members.push(Arc::new(Member {
            granted: granted.clone(),
            hosted,
            values: Mutex::new(values),
            remote,
        }));
        Ok(())
    }

    fn source(&self, server: &Server, values: &Values, confiner: &Confiner) -> Source {
        let render = |template: &Template| template.render(values, &self.caller);
        match &server.transport {
            Transport::Stdio {
                command,
                args,
                env,
                pass_env,
                ..
            } => Source::Stdio(Spawn {
                program: command.into(),
                args: args.iter().filter_map(render).map(Value::Secret).collect(),
                env: environment::for_server(
                    pass_env,
                    confiner.server_path(server),
                    env.iter().map(|(name, value)| (name, render(value))),
                ),
                cwd: confiner.server_cwd(server),
                user: confiner.server_user(server),
                confinement: confiner.server(server),
                io: Io::Piped,
            }),
            Transport::Remote {
                url,
                headers,
                ca_file,
            } => Source::Remote(Remote {
                url: url.clone(),
                headers: headers
                    .iter()
                    .filter_map(|(name, value)| Some((name.clone(), Live::new(render(value)?))))
                    .collect(),
                secret_names: values.keys().cloned().collect(),
                ca_file: ca_file.clone(),
            }),
            Transport::Messages(messages) => {
                let reporter = self.reporter.clone();
                let emit = move |event| reporter.relay(&event);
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

    /// Starts them all side by side. `next_started` gives each result as it comes.
    pub(super) fn start_all(&self) -> Starts {
        let members = self.members();
        self.set_awaited(
            members
                .iter()
                .map(|member| member.hosted.slug().to_owned())
                .collect(),
        );
        let start = |member: Arc<Member>| async move {
            let result = member.hosted.start().await;
            (member, result)
        };
        members.into_iter().map(start).collect()
    }

    pub(super) async fn next_started(
        &self,
        starts: &mut Starts,
        confiner: &Confiner,
    ) -> Option<Started> {
        let (member, result) = starts
            .join_next()
            .await?
            .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        self.roster
            .lock()
            .awaited
            .retain(|slug| slug != member.hosted.slug());
        let result = result.map_err(|why| match confiner.server_hint(member.granted.server()) {
            Some(hint) => format!("{why}\n{hint}"),
            None => why,
        });
        Some((member, result))
    }

    /// Takes a server out of the attempt for good.
    pub(super) async fn dismiss(&self, member: &Arc<Member>) {
        member.hosted.stop().await;
        self.roster
            .lock()
            .members
            .retain(|other| !Arc::ptr_eq(other, member));
    }

    pub(super) fn set_grants(&self, snapshot: Arc<GrantSnapshot>) {
        let mut roster = self.roster.lock();
        *self.snapshot.lock() = Some(snapshot.clone());
        for member in &roster.members {
            member
                .hosted
                .set_policy(member.granted.policy().with_snapshot(&snapshot));
        }
        roster.regranted = Some(snapshot);
        let direct = self.direct.get().into_iter().flatten();
        let unchecked: Vec<_> = direct
            .map(|granted| granted.server().slug.as_str())
            .collect();
        if !unchecked.is_empty() {
            let slugs = unchecked.join(", ");
            self.reporter.notice(&format!(
                "the new grants do not reach servers that are not hosted ({slugs}); granularity = \"tool\" hosts every server"
            ));
        }
        self.reporter
            .note("grants", &json!({"not_hosted": unchecked}));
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
            let mut values = member.values.lock().clone();
            match values.get_mut(name) {
                Some(old) if !old.matches(value.expose().as_bytes()) => *old = value.clone(),
                _ => continue,
            }
            let source = self.source(member.granted.server(), &values, confiner);
            replacements.spawn(async move {
                let replaced = match (&member.remote, source) {
                    (Some(remote), Source::Remote(rotated)) => {
                        remote.rotate(&rotated).map_err(|why| why.to_string())
                    }
                    (_, source) => member.hosted.replace(source).await,
                };
                let replaced = replaced.map(|()| *member.values.lock() = values);
                (member.hosted.slug().to_owned(), replaced)
            });
        }
        let (mut moved, mut kept) = (Vec::new(), BTreeMap::new());
        for (slug, replaced) in replacements.join_all().await {
            match replaced {
                Ok(()) => moved.push(slug),
                Err(why) => drop(kept.insert(slug, why)),
            }
        }
        self.reporter.note(
            "rotation",
            &json!({"secret": name, "moved": moved, "kept": kept.keys().collect::<Vec<_>>()}),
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
        let members = std::mem::take(&mut self.roster.lock().members);
        let stop = |member: Arc<Member>| async move { member.hosted.stop().await };
        members
            .into_iter()
            .map(stop)
            .collect::<JoinSet<()>>()
            .join_all()
            .await;
    }
}

pub(super) type Started = (Arc<Member>, Result<(), String>);
pub(super) type Starts = JoinSet<Started>;
