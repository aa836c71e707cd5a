//! The start-up of an attempt, and of `check`: plan, ask, fetch, bind, start.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::SetOnce;
use tokio::task::JoinSet;

use super::approvals::{AgentContext, Approvals};
use super::hooks::Hooks;
use super::lease::Lease;
use super::network::AgentAccess;
use super::report::reporter::Reporter;
use super::servers::{Member, Servers};
use super::{Driver, Error, Options};
use crate::catalog::launcher;
use crate::config::{Config, Otlp, Role, SecretSource};
use crate::hosted::{Answer, Host};
use crate::isolation::confinement::Confiner;
use crate::isolation::exposure::{self, Survey};
use crate::isolation::{environment, hints};
use crate::plan::{Consent, Plan, malformed_grant, plan};
use crate::secret::Secret;
use crate::trust::lockfile::Lock;
use crate::vault::{Unavailable, Values, Vault, random_bearer};

/// The parts of an attempt that exist before its start-up and outlast it.
pub(super) struct Context {
    pub config: Arc<Config>,
    pub options: Options,
    pub reporter: Arc<Reporter>,
    pub approvals: Arc<Approvals>,
    pub lease: Arc<Lease>,
    pub vault: Vault,
    pub servers: Servers,
    pub host: SetOnce<Arc<Host>>,
    /// The failures that `check` went past.
    pub problems: Mutex<Vec<Error>>,
}

pub(super) struct Started {
    pub lock: Lock,
    pub confiner: Confiner,
    pub plan: Plan,
    pub values: Values,
    pub bearer: Secret,
    pub agent_access: AgentAccess,
    /// The slugs of the servers that did not come up.
    pub down: BTreeSet<String>,
    /// The slugs of the lazy servers that were not waited for.
    pub lazy: BTreeSet<String>,
}

impl Context {
    pub(super) fn new(config: Config, options: Options) -> Self {
        let config = Arc::new(config);
        let reporter = Reporter::new(&options, &config);
        let lease = Arc::new(Lease::new(config.lease));
        let vault = Vault {
            config: config.clone(),
            keeper: options.keeper.clone(),
            state_dir: options.state_dir.clone(),
            scrubber: reporter.scrubber.clone(),
            warn: reporter.log.clone(),
        };
        Self {
            approvals: Arc::new(Approvals::new(&config, &options, reporter.clone())),
            servers: Servers::new(
                &config,
                &options,
                reporter.clone(),
                vault.clone(),
                lease.clone(),
            ),
            lease,
            vault,
            problems: Mutex::default(),
            host: SetOnce::new(),
            config,
            options,
            reporter,
        }
    }

    pub(super) async fn start(&self, mut warn: impl FnMut(&str)) -> Result<Started, Error> {
        let (config, reporter, driver) = (&*self.config, &self.reporter, self.options.driver);
        self.lease.suits(driver)?;
        if let Some(why) = malformed_grant(config) {
            return Err(Error::new("invalid_attempt", why));
        }
        config.warnings.iter().for_each(|warning| warn(warning));
        let lock = Lock::read(config).map_err(|why| Error::new("invalid_lock", why))?;
        let mut confiner = Confiner::new(config, &self.options.state_dir)
            .map_err(|error| Error::new("isolation_unavailable", error))?;
        let mut warnings = confiner.warnings();
        // Under `serve` our folder need not be the agent's.
        if matches!(driver, Driver::Run | Driver::Check) {
            warnings.extend(confiner.editable_helpers());
            warnings.extend(self.servers.networks.unenforced().map(String::from));
        }
        if driver == Driver::Nobody {
            let why = "since mcp-valet does not start the agent here; use `run`, or remove the key";
            if config.agent.network.is_some() {
                let why = format!("agent.network cannot be enforced, {why}");
                return Err(Error::new("isolation_unavailable", why));
            }
            if !config.agent.env.is_empty() {
                warnings.push(format!("agent.env has no effect, {why}"));
            }
        }
        warnings.iter().for_each(|warning| warn(warning));
        let plan = self.decide(&lock).await;
        reporter.note("plan", json!({ "evidence": plan.evidence() }));

        let networks = &self.servers.networks;
        networks.enforceable(&plan)?;
        let values = self.fetch(&plan).await?;
        reporter.set_secrets(&values);
        let bearer = self.bearer().await?;
        if driver == Driver::Run {
            let exposed = Survey::new(config, &confiner).map(|it| it.finish(&reporter.scrubber));
            let line = exposure::in_one_line(&exposed.unwrap_or_default());
            line.iter().for_each(|line| warn(line));
        }
        let clean_env = environment::without_secrets(config, &values, &reporter.scrubber);
        self.approvals.agent.get_or_init(|| AgentContext {
            approver_env: clean_env,
            agent_confined: driver == Driver::Run && confiner.agent_confined(),
        });

        let hooks = Arc::new(Hooks {
            reporter: reporter.clone(),
            networks: networks.clone(),
            approvals: self.approvals.clone(),
            lease: self.lease.clone(),
        });
        let (scrubber, keeper) = (reporter.scrubber.clone(), self.options.keeper.clone());
        let host = Host::new(bearer.clone(), scrubber, config.limits, keeper, hooks);
        let _ = self.host.set(host.clone());
        // `check` lists every tool, whatever the pins, and those of direct servers too.
        let check = driver == Driver::Check;
        for granted in plan.granted() {
            let server = granted.server();
            let meant = launcher::refuse_namesake(server, &confiner.server_cwd(server))
                .map_err(|why| Error::new("server_failed", why).of_server(&server.slug));
            if self.tolerate(meant)?.is_none() {
                continue;
            }
            if !granted.hosted() && !check {
                self.servers.add_direct(&server.slug);
            } else if server.secrets().all(|name| values.contains_key(name)) {
                let pins = lock.digests(&server.slug).filter(|_| !check);
                self.tolerate(self.servers.bind(&host, granted, &values, &confiner, pins))?;
            }
        }
        let mut members = self.servers.members();
        members.retain(|member| self.servers.is_usable(&member.granted));
        let lazy = members.extract_if(.., |member| !check && self.start_lazily(member));
        let lazy = lazy.map(|member| member.hosted.slug().to_owned()).collect();
        let down = self.start_servers(members, &confiner).await?;
        let urls = self
            .servers
            .members()
            .into_iter()
            .map(|member| member.hosted.url());
        let agent_access = networks.agent(&values, urls)?;
        confiner.agent_network = agent_access.network();
        Ok(Started {
            agent_access,
            lock,
            confiner,
            plan,
            values,
            bearer,
            down,
            lazy,
        })
    }

    /// An attempt ends at its first failure. `check` notes it, and goes on to find the others.
    fn tolerate<T>(&self, result: Result<T, impl Into<Error>>) -> Result<Option<T>, Error> {
        match result {
            Ok(value) => return Ok(Some(value)),
            Err(error) if self.options.driver != Driver::Check => return Err(error.into()),
            Err(error) => self.problems.lock().push(error.into()),
        }
        Ok(None)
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
                Answer::No { by, .. } => (Consent::No, Some(by)),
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
                json!({"server": slug, "allow": matches!(consent, Consent::Yes), "approver": by}),
            );
            plan.answer(&slug, consent);
        }
        plan
    }

    /// The granted servers' secrets, and the agent's bound ones.
    async fn fetch(&self, plan: &Plan) -> Result<Values, Error> {
        let (mut seen, mut sources) = (BTreeSet::new(), Vec::new());
        let servers = plan.granted().iter().map(|granted| granted.server());
        let names = servers.flat_map(|server| server.secrets());
        let of_otlp = self.config.otlp.iter().flat_map(Otlp::secrets);
        for name in names.chain(self.config.agent.secrets()).chain(of_otlp) {
            if seen.insert(name)
                && let Some(source) = self.do_without(plan, self.vault.locate(name))?
            {
                sources.push((name.to_owned(), source));
            }
        }
        // Nobody should unlock a password manager only to hear that a variable is not set.
        let (commands, plain): (Vec<_>, Vec<_>) = sources
            .into_iter()
            .partition(|(_, source)| matches!(source, SecretSource::Command(_)));
        let mut values = Values::new();
        for sources in [plain, commands] {
            let awaited = sources.iter().map(|(name, _)| format!("the secret {name}"));
            self.servers.set_awaited(awaited.collect());
            for fetched in self.vault.fetch(sources).await {
                values.extend(self.do_without(plan, fetched)?);
            }
        }
        Ok(values)
    }

    /// A secret that only attachments use costs only them, as any other failure of theirs does.
    fn do_without<T>(
        &self,
        plan: &Plan,
        result: Result<T, Unavailable>,
    ) -> Result<Option<T>, Error> {
        let Err(error) = &result else {
            return self.tolerate(result);
        };
        let servers = plan.granted().iter().map(|granted| granted.server());
        let users: Vec<_> = servers
            .filter(|server| server.secrets().any(|name| name == error.name))
            .collect();
        let attached = users
            .iter()
            .all(|server| matches!(server.role, Role::Attachment(_)));
        let for_agent = self.config.agent.secrets().any(|name| name == error.name);
        if users.is_empty() || !attached || for_agent || self.options.driver == Driver::Check {
            return self.tolerate(result);
        }
        let slugs: Vec<_> = users.iter().map(|server| server.slug.as_str()).collect();
        self.reporter.notice(&format!(
            "{error}\nThe attempt goes on without these attachments: {}",
            slugs.join(", ")
        ));
        Ok(None)
    }

    async fn bearer(&self) -> Result<Secret, Error> {
        let given = self.tolerate(self.vault.bearer().await)?.flatten();
        // Nobody learns the bearer of `check`, so its endpoints stay shut.
        let given = given.filter(|_| self.options.driver != Driver::Check);
        let bearer = given.or_else(random_bearer);
        bearer.ok_or_else(|| Error::new("internal", "the system gave no random bytes"))
    }

    /// `false` if the attempt must wait for this server.
    fn start_lazily(&self, member: &Member) -> bool {
        let (server, hosted, reporter) = (
            member.granted.server(),
            member.hosted.clone(),
            self.reporter.clone(),
        );
        let is_asleep = hosted.is_asleep();
        let in_background = server.lazy && !is_asleep && !server.required;
        if in_background {
            tokio::spawn(async move {
                if let Err(why) = hosted.start().await
                    && !why.is_stop()
                {
                    reporter.notice(&format!(
                        "the server {} {why}\nIt is tried again when it is called.",
                        hosted.slug()
                    ));
                }
            });
        }
        is_asleep || in_background
    }

    /// Starts them side by side, and returns the slugs of those that did not come up.
    async fn start_servers(
        &self,
        members: Vec<Arc<Member>>,
        confiner: &Confiner,
    ) -> Result<BTreeSet<String>, Error> {
        let (mut down, mut starts) = (BTreeSet::new(), JoinSet::new());
        let mut awaited: Vec<_> = members.iter().map(|m| m.hosted.slug().to_owned()).collect();
        self.servers.set_awaited(awaited.clone());
        for member in members {
            starts.spawn(async move { (member.hosted.start().await, member) });
        }
        while let Some(joined) = starts.join_next().await {
            let (result, member) = joined.map_err(|panic| Error::new("internal", panic))?;
            let server = member.granted.server();
            let slug = &server.slug;
            awaited.retain(|other| other != slug);
            self.servers.set_awaited(awaited.clone());
            let Err(why) = result else { continue };
            let hint = hints::for_failure(confiner, server, &why.to_string());
            let why = format!("{why}{}", hint.unwrap_or_default());
            if server.required || self.options.driver == Driver::Check {
                let required = if server.required { "required " } else { "" };
                let error = Error::new(
                    "server_failed",
                    format!("the {required}server {slug} {why}"),
                );
                self.tolerate::<()>(Err(error.of_server(slug)))?;
            } else if let Role::Attachment(_) = server.role {
                self.reporter.notice(&format!(
                    "the attachment {slug} {why}\nThe attempt goes on without it."
                ));
                self.servers.remove(&member).await;
                continue;
            } else {
                self.reporter.notice(&format!(
                    "the server {slug} {why}\nIt is tried again when it is called."
                ));
            }
            down.insert(slug.clone());
        }
        Ok(down)
    }
}
