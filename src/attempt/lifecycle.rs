//! The order of start-up and tear-down: plan, ask, fetch, bind, start, announce; then stop and flush.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::approvals::{Approvals, Setting};
use super::confinement::Confiner;
use super::environment::{self, Env};
use super::lockfile::Lock;
use super::reporter::Reporter;
use super::secrets::{self, Values};
use super::servers::Servers;
use super::{Driver, Error, Event, Options, hooks, ready};
use crate::agents::{self, Offer, Scratch, Setup};
use crate::config::{Config, Role, SecretSource};
use crate::hosted::Answer;
use crate::plan::{Consent, Plan, plan};
use crate::process::User;
use crate::secret::Secret;

pub(super) struct Core {
    pub config: Config,
    pub options: Options,
    pub reporter: Arc<Reporter>,
    pub approvals: Arc<Approvals>,
    pub servers: Servers,
    pub phase: watch::Sender<Phase>,
    pub stopping: watch::Sender<bool>,
    /// Rotations take turns, in the order in which they came.
    pub rotating: tokio::sync::Mutex<()>,
}

pub(super) enum Phase {
    Starting,
    Running(Arc<Stage>),
    Ending,
    Ended,
}

/// What the agent is started with.
pub(crate) struct Stage {
    pub confiner: Confiner,
    pub env: Env,
    offers: Vec<Offer>,
    prompt: String,
    bearer_env: String,
    registry: bool,
    workspace: std::path::PathBuf,
    user: Option<String>,
    /// Files that the `clients` of `ready` point to.
    client_files: Option<Scratch>,
}

impl Stage {
    pub(crate) fn setup(&self) -> Setup<'_> {
        Setup {
            offers: &self.offers,
            bearer_env: &self.bearer_env,
            prompt: &self.prompt,
            registry: self.registry,
            workspace: &self.workspace,
            env: &self.env,
            user: self.user.as_deref(),
            hidden: self.confiner.hidden(),
        }
    }
}

impl Core {
    pub(super) fn new(config: Config, options: Options) -> Arc<Self> {
        let reporter = Reporter::new(&options, Some(config.limits.audit_bytes));
        Arc::new(Self {
            approvals: Arc::new(Approvals::new(&config, &options, reporter.clone())),
            servers: Servers::new(&config, &options, reporter.clone()),
            phase: watch::Sender::new(Phase::Starting),
            stopping: watch::Sender::new(false),
            rotating: tokio::sync::Mutex::default(),
            config,
            options,
            reporter,
        })
    }

    pub(super) async fn live(self: Arc<Self>) {
        // A task of its own, so that even a panic is followed by the tear-down.
        let mut life = tokio::spawn(self.clone().start_and_serve());
        let mut stopping = self.stopping.subscribe();
        let stop = async { drop(stopping.wait_for(|stop| *stop).await) };
        let failure = tokio::select! {
            biased;
            failed = &mut life => Some(failed.unwrap_or_else(|panic| Error::new("internal", panic))),
            () = stop => {
                life.abort();
                life.await.ok()
            }
        };
        self.stopping.send_replace(true);
        self.servers.stop().await;
        // This drops the stage, and its files must be gone before the runner hears of the end.
        self.phase.send_replace(Phase::Ending);
        self.reporter.close(failure).await;
        self.phase.send_replace(Phase::Ended);
    }

    /// Returns only if the start fails.
    async fn start_and_serve(self: Arc<Self>) -> Error {
        let values = match self.start().await {
            Ok(values) => values,
            Err(error) => return error,
        };
        let mut refreshers = JoinSet::new();
        for (name, value) in values {
            if let Some(spec) = self.config.secrets.get(&name)
                && let Some(every) = spec.refresh
            {
                refreshers.spawn(
                    self.clone()
                        .refresh(name, spec.source.clone(), every, value),
                );
            }
        }
        std::future::pending().await
    }

    async fn start(&self) -> Result<Values, Error> {
        let (config, reporter) = (&self.config, &self.reporter);
        config
            .warnings
            .iter()
            .for_each(|warning| reporter.notice(warning));
        let lock = Lock::read(config)?;
        let confiner = Confiner::new(config, &self.options.state_dir)
            .map_err(|error| Error::new("isolation_unavailable", error))?;
        let mut warnings = confiner.warnings();
        // Only under `run` is our folder known to be the agent's.
        if self.options.driver == Driver::Run {
            warnings.extend(confiner.editable_helpers(config));
        }
        warnings.iter().for_each(|warning| reporter.notice(warning));
        let plan = self.decide(&lock).await;
        reporter.planned(&plan.evidence());

        let (values, bearer) = self.fetch(&plan).await?;
        let clean_env = environment::without_secrets(config, &values, &reporter.scrubber);
        let agent_confined = self.options.driver == Driver::Run && confiner.agent_confined();
        self.approvals.setting.get_or_init(|| Setting {
            approver_env: clean_env.clone(),
            agent_confined,
        });

        let host = hooks::host(
            bearer.clone(),
            config.limits,
            self.options.keeper.clone(),
            reporter.clone(),
            self.approvals.clone(),
        );
        let (hosted, direct): (Vec<_>, Vec<_>) = plan
            .granted()
            .iter()
            .cloned()
            .partition(|granted| granted.hosted());
        self.servers.direct.get_or_init(|| direct);
        for granted in &hosted {
            self.servers
                .enlist(&host, granted, &values, &confiner, &lock)?;
        }
        let down = self.start_servers(&confiner).await?;

        let offers = ready::offers(config, &plan, &self.servers.members());
        let mut stage = Stage {
            env: environment::for_agent(clean_env, &config.bearer_token_env, &bearer, &offers),
            prompt: reporter.scrub(&ready::prompt(config, &plan, &offers, &down)),
            offers,
            confiner,
            bearer_env: config.bearer_token_env.clone(),
            registry: config.origin.registry,
            workspace: std::env::current_dir().unwrap_or_default(),
            user: config.agent.user.clone(),
            client_files: None,
        };
        if let Some(Ok(user)) = stage.user.as_deref().map(User::find) {
            user.adopt(&mut stage.env);
        }
        let mut ready = ready::event(&stage.setup(), &bearer, &plan, reporter);
        if self.options.driver == Driver::Runner {
            let (clients, files) = agents::describe(&stage.setup(), &bearer);
            (ready.clients, stage.client_files) = (reporter.scrub_value(&clients), files);
        }
        self.phase.send_replace(Phase::Running(Arc::new(stage)));
        reporter.outbox.push(Event::Ready(ready));
        reporter.release_health().await;
        Ok(values)
    }

    /// The plan, with every question about a whole server answered.
    async fn decide(&self, lock: &Lock) -> Plan {
        let mut plan = plan(&lock.enforceable(&self.config));
        let mut questions = JoinSet::new();
        for decision in plan.to_confirm() {
            let (approvals, slug, reason) = (
                self.approvals.clone(),
                decision.server.clone(),
                decision.reason.clone(),
            );
            questions
                .spawn(async move { (approvals.ask_about_server(&slug, &reason).await, slug) });
        }
        for (answer, slug) in questions.join_all().await {
            let (consent, by) = match answer {
                Answer::Yes { by } => (Consent::Yes, Some(by)),
                Answer::No { by } => (Consent::No, Some(by)),
                Answer::TimedOut => {
                    self.reporter
                        .notice(&format!("{slug} is withheld: nobody answered in time"));
                    (Consent::No, None)
                }
                Answer::NobodyToAsk => {
                    self.reporter.notice(&format!("{slug} is withheld: it needs a yes and there is nobody to ask; add \"mcp:{slug}\" to `consented`"));
                    (Consent::NobodyToAsk, None)
                }
            };
            self.reporter.note(
                "consent",
                &json!({"server": slug, "allow": matches!(consent, Consent::Yes), "approver": by}),
            );
            plan.answer(&slug, consent);
        }
        plan
    }

    /// The granted servers' secrets, and the bearer.
    async fn fetch(&self, plan: &Plan) -> Result<(Values, Secret), Error> {
        let mut seen = BTreeSet::new();
        let names = plan
            .granted()
            .iter()
            .flat_map(|granted| granted.server().secrets());
        let sources = (names.filter(|name| seen.insert(*name)))
            .map(|name| Ok((name.to_owned(), secrets::locate(&self.config, name)?)))
            .collect::<Result<Vec<_>, Error>>()?;
        // Nobody should unlock a password manager only to hear that a variable is not set.
        let (commands, plain): (Vec<_>, Vec<_>) = sources
            .into_iter()
            .partition(|(_, source)| matches!(source, SecretSource::Command(_)));
        let (keeper, mut values) = (&self.options.keeper, Values::new());
        for sources in [plain, commands] {
            self.servers.set_awaited(
                sources
                    .iter()
                    .map(|(name, _)| format!("the secret {name}"))
                    .collect(),
            );
            for (name, value) in secrets::fetch(sources, keeper, &self.reporter).await {
                values.insert(name, value?);
            }
        }
        let bearer = secrets::bearer(self.config.bearer.as_ref(), keeper, &self.reporter).await?;
        Ok((values, bearer))
    }

    /// Returns the slugs of the optional servers that did not come up.
    async fn start_servers(&self, confiner: &Confiner) -> Result<BTreeSet<String>, Error> {
        let mut down = BTreeSet::new();
        let mut starts = self.servers.start_all();
        while let Some((member, result)) = self.servers.next_started(&mut starts, confiner).await {
            let Err(why) = result else { continue };
            let server = member.granted.server();
            let slug = &server.slug;
            if server.required {
                return Err(Error::new(
                    "server_failed",
                    format!("the required server {slug} {why}"),
                )
                .of_server(slug));
            } else if let Role::Attachment(_) = server.role {
                self.reporter.notice(&format!(
                    "the attachment {slug} {why}\nThe attempt goes on without it."
                ));
                self.servers.dismiss(&member).await;
            } else {
                self.reporter.notice(&format!(
                    "the server {slug} {why}\nIt is tried again when it is called."
                ));
                down.insert(slug.clone());
            }
        }
        Ok(down)
    }
}
