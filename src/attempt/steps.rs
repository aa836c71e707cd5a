//! The steps that each start-up is made of, in their order. None of them knows the mode.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;
use tokio::task::JoinSet;

use super::Error;
use super::approvals::AgentContext;
use super::context::Context;
use super::hooks::Hooks;
use super::logins;
use super::network::AgentAccess;
use super::servers::{Hosting, Member, Servers};
use super::source::{self, Sources};
use crate::catalog::launcher;
use crate::config::{Otlp, SecretSource, Server};
use crate::hosted::{Answer, Host, ServerError};
use crate::isolation::confinement::Confiner;
use crate::isolation::{environment, hints};
use crate::plan::{Consent, Plan, malformed_grant, plan};
use crate::secret::Secret;
use crate::trust::lockfile::Lock;
use crate::vault::{Unavailable, Values, random_bearer};

/// All that is settled before any secret is read.
pub(super) struct Planned {
    pub lock: Lock,
    pub confiner: Confiner,
    pub plan: Plan,
}

impl Context {
    /// Reads the pins, and works out how this host confines each program.
    pub(super) fn load(&self, mut warn: impl FnMut(&str)) -> Result<(Lock, Confiner), Error> {
        let config = &*self.config;
        if let Some(why) = malformed_grant(config) {
            return Err(Error::new("invalid_attempt", why));
        }
        config.warnings.iter().for_each(|warning| warn(warning));
        let lock = Lock::read(config).map_err(|why| Error::new("invalid_lock", why))?;
        let confiner = Confiner::new(config, &self.options.state_dir)
            .map_err(|error| Error::new("isolation_unavailable", error))?;
        confiner.warnings().iter().for_each(|warning| warn(warning));
        for server in &config.servers {
            hints::for_settings(&confiner, server).inspect(|warning| warn(warning));
        }
        Ok((lock, confiner))
    }

    /// For the modes in which our folder is the agent's.
    pub(super) fn warn_of_workspace(&self, confiner: &Confiner, mut warn: impl FnMut(&str)) {
        for warning in confiner.agent_warnings() {
            warn(&warning);
        }
        if let Some(warning) = self.servers.networks.unenforced() {
            warn(warning);
        }
    }

    /// Makes the plan, with every question about a whole server answered.
    pub(super) async fn decide(&self, lock: Lock, confiner: Confiner) -> Result<Planned, Error> {
        let mut plan = plan(&lock.enforceable(&self.config));
        let mut questions = JoinSet::new();
        for decision in plan.to_confirm() {
            let approvals = self.approvals.clone();
            let slug = decision.server.clone();
            let reason = decision.reason.clone();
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
        self.reporter
            .note("plan", json!({ "evidence": plan.evidence() }));
        self.servers.networks.enforceable(&plan)?;
        Ok(Planned {
            lock,
            confiner,
            plan,
        })
    }

    /// Reads the granted servers' secrets, and the agent's bound ones. `missing` says whether the
    /// start-up goes on without one.
    pub(super) async fn fetch(
        &self,
        plan: &Plan,
        mut missing: impl FnMut(Unavailable) -> Result<(), Error>,
    ) -> Result<Values, Error> {
        let servers = plan.granted().iter().map(|granted| granted.server());
        let of_servers = servers.flat_map(|server| server.secrets());
        let of_otlp = self.config.otlp.iter().flat_map(Otlp::secrets);
        let of_logins = plan.lent().filter_map(|it| it.login.secret.as_deref());
        let of_agent = self.config.agent.secrets().chain(of_logins);
        let mut seen = BTreeSet::new();
        let mut sources = Vec::new();
        for name in of_servers.chain(of_agent).chain(of_otlp) {
            if seen.insert(name) {
                match self.vault.locate(name) {
                    Ok(source) => sources.push((name.to_owned(), source)),
                    Err(why) => missing(why)?,
                }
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
                match fetched {
                    Ok(secret) => values.extend([secret]),
                    Err(why) => missing(why)?,
                }
            }
        }
        self.reporter.set_secrets(&values);
        Ok(values)
    }

    /// Sets up what all hosted servers share. Without a `bearer` it makes one.
    pub(super) fn open_host(
        &self,
        bearer: Option<Secret>,
        values: &Values,
        agent_confined: bool,
    ) -> Result<Hosting<'_>, Error> {
        let bearer = bearer.or_else(random_bearer);
        let bearer =
            bearer.ok_or_else(|| Error::new("internal", "the system gave no random bytes"))?;
        let scrubber = &self.reporter.scrubber;
        let inherited = self.env.vars.clone();
        self.approvals.agent.get_or_init(|| AgentContext {
            approver_env: environment::cleaned(inherited, &self.config, values, scrubber),
            agent_confined,
        });
        let hooks = Arc::new(Hooks {
            reporter: self.reporter.clone(),
            networks: self.servers.networks.clone(),
            approvals: self.approvals.clone(),
        });
        let host = Host::new(
            bearer.clone(),
            scrubber.clone(),
            self.config.limits,
            self.servers.networks.egress.budget.clone(),
            self.options.keeper.clone(),
            self.authority.clone(),
            hooks,
        );
        let _ = self.host.set(host.clone());
        let sources = Arc::new(Sources {
            config: self.config.clone(),
            options: self.options.clone(),
            reporter: self.reporter.clone(),
            vault: self.vault.clone(),
            authority: self.authority.clone(),
            bound_variables: source::bound_variables(&self.config, values, &self.env),
        });
        Ok(Hosting {
            env: &self.env,
            host,
            bearer,
            sources,
            values: values.clone(),
        })
    }

    pub(super) fn refuse_namesake(
        &self,
        server: &Server,
        confiner: &Confiner,
    ) -> Result<(), Error> {
        launcher::refuse_namesake(server, &confiner.server_cwd(server))
            .map_err(|why| Error::new("server_failed", why).of_server(&server.slug))
    }

    /// Starts them side by side.
    pub(super) fn start_servers<'a>(
        &'a self,
        members: Vec<Arc<Member>>,
        confiner: &'a Confiner,
    ) -> Starts<'a> {
        let slugs = members.iter().map(|member| member.hosted.slug().to_owned());
        self.servers.set_awaited(slugs.collect());
        let start = |member: Arc<Member>| async move { (member.hosted.start().await, member) };
        Starts {
            servers: &self.servers,
            confiner,
            running: members.into_iter().map(start).collect(),
        }
    }

    /// Gives the agent its network and its placeholders.
    pub(super) fn admit_agent(
        &self,
        host: &Host,
        plan: &Plan,
        values: &Values,
        confiner: &mut Confiner,
    ) -> Result<AgentAccess, Error> {
        let members = self.servers.members();
        let urls = members.iter().map(|member| member.hosted.url());
        let lent = logins::lend(self, host, plan, values, confiner)?;
        let access = self.servers.networks.agent(plan, values, lent, urls)?;
        confiner.projects_mut().placeholders = access.placeholders();
        Ok(access)
    }
}

/// The first starts that are under way.
pub(super) struct Starts<'a> {
    servers: &'a Servers,
    confiner: &'a Confiner,
    running: JoinSet<(Result<(), ServerError>, Arc<Member>)>,
}

pub(super) struct FailedStart {
    pub member: Arc<Member>,
    /// It completes "The server …".
    pub why: String,
}

impl Starts<'_> {
    /// `None` once every server is up or has failed.
    pub(super) async fn next_failure(&mut self) -> Result<Option<FailedStart>, Error> {
        while let Some(joined) = self.running.join_next().await {
            let (result, member) = joined.map_err(|panic| Error::new("internal", panic))?;
            let server = member.granted.server();
            let mut awaited = self.servers.awaited();
            awaited.retain(|other| *other != server.slug);
            self.servers.set_awaited(awaited);
            if let Err(why) = result {
                let hint = hints::for_failure(self.confiner, server, &why.to_string());
                let why = format!("{why}{}", hint.unwrap_or_default());
                return Ok(Some(FailedStart { member, why }));
            }
        }
        Ok(None)
    }
}

impl FailedStart {
    pub(super) fn error(&self) -> Error {
        let Server { slug, required, .. } = self.member.granted.server();
        let required = if *required { "required " } else { "" };
        let message = format!("the {required}server {slug} {}", self.why);
        Error::new("server_failed", message).of_server(slug)
    }
}
