//! The start-up of an attempt: one straight function for each mode, made of `steps`.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::agent;
use super::context::Context;
use super::ready::{self, Prepared, Started};
use super::servers::Member;
use super::sockets::Listener;
use super::steps::Planned;
use super::{Error, Mode, Ready};
use crate::agents;
use crate::config::{Config, Otlp, Role, Server};
use crate::isolation::confinement::Confiner;
use crate::isolation::exposure::{self, Survey};
use crate::plan::Plan;
use crate::vault::{Unavailable, Values};

const NO_AGENT: &str =
    "since mcp-valet does not start the agent here; use `run`, or remove the key";

/// For a sidecar. The secrets in `agent.env` are then not fetched.
pub(super) fn drop_agent_env(config: &mut Config) {
    if !std::mem::take(&mut config.agent.env).is_empty() {
        config
            .warnings
            .push(format!("agent.env has no effect, {NO_AGENT}"));
    }
}

/// An attempt whose servers have started.
pub(super) struct Running {
    pub prepared: Prepared,
    pub ready: Ready,
    /// The socket behind `ready.confine`.
    pub listener: Option<Listener>,
}

impl Context {
    pub(super) async fn start(&self) -> Result<Running, Error> {
        match self.options.mode {
            Mode::Runner => self.start_for_runner().await,
            Mode::Sidecar => self.start_as_sidecar().await,
            Mode::Run(_) => self.start_for_run().await,
            Mode::Check => Err(Error::new("internal", "`check` starts no attempt")),
        }
    }

    async fn start_for_runner(&self) -> Result<Running, Error> {
        let (lock, confiner) = self.load(|text| self.reporter.notice(text))?;
        let mut planned = self.decide(lock, confiner).await?;
        let values = self.fetch_needed(&mut planned).await?;
        let (mut prepared, mut ready) = self.launch(planned, values, false).await?;
        (ready.clients, prepared.client_files) =
            agents::describe(&prepared.setup(), &prepared.bearer);
        let (listener, command) = agent::listen(&self.options, &self.reporter);
        ready.confine = command;
        Ok(Running {
            prepared,
            ready,
            listener,
        })
    }

    async fn start_as_sidecar(&self) -> Result<Running, Error> {
        self.refuse_lease()?;
        let (lock, confiner) = self.load(|text| self.reporter.notice(text))?;
        if self.config.agent.network.is_some() {
            let why = format!("agent.network cannot be enforced, {NO_AGENT}");
            return Err(Error::new("isolation_unavailable", why));
        }
        if !self.config.logins.is_empty() {
            self.reporter
                .notice(&format!("logins has no effect, {NO_AGENT}"));
        }
        let mut planned = self.decide(lock, confiner).await?;
        let values = self.fetch_needed(&mut planned).await?;
        let (prepared, ready) = self.launch(planned, values, false).await?;
        Ok(Running {
            prepared,
            ready,
            listener: None,
        })
    }

    async fn start_for_run(&self) -> Result<Running, Error> {
        let warn = |text: &str| self.reporter.notice(text);
        self.refuse_lease()?;
        let (lock, confiner) = self.load(warn)?;
        let admitted = confiner.admit(&confiner.agent());
        admitted.map_err(|why| Error::new("isolation_unavailable", why))?;
        self.warn_of_workspace(&confiner, warn);
        let mut planned = self.decide(lock, confiner).await?;
        let values = self.fetch_needed(&mut planned).await?;
        let survey = Survey::new(&self.config, &planned.confiner);
        let exposed = survey.finish(&self.reporter.scrubber);
        if let Some(line) = exposure::in_one_line(&exposed)
            && !self.config.origin.is_demo
        {
            warn(&line);
        }
        let agent_confined = planned.confiner.agent_confined();
        let (prepared, ready) = self.launch(planned, values, agent_confined).await?;
        Ok(Running {
            prepared,
            ready,
            listener: None,
        })
    }

    fn refuse_lease(&self) -> Result<(), Error> {
        let why = "lease_seconds needs a runner that sends `renew` to the stdin of `serve`, and \
                   here there is none; remove the key";
        match self.config.lease {
            Some(_) => Err(Error::new("invalid_attempt", why)),
            None => Ok(()),
        }
    }

    async fn fetch_needed(&self, planned: &mut Planned) -> Result<Values, Error> {
        let plan = &planned.plan;
        let values = self.fetch(plan, |it| self.do_without(plan, it)).await?;
        let projects = planned.confiner.projects_mut();
        projects.learn_secrets(&values, &self.reporter.scrubber);
        Ok(values)
    }

    /// A secret that only attachments and optional lazy servers use costs only them, as any other
    /// failure of theirs does.
    fn do_without(&self, plan: &Plan, missing: Unavailable) -> Result<(), Error> {
        let servers = plan.granted().iter().map(|granted| granted.server());
        let users: Vec<_> = servers
            .filter(|server| server.secrets().any(|name| name == missing.name))
            .collect();
        let is_attachment = |server: &&Server| matches!(server.role, Role::Attachment(_));
        let optional = users
            .iter()
            .all(|server| is_attachment(server) || server.lazy && !server.required);
        let for_otlp = self
            .config
            .otlp
            .iter()
            .flat_map(Otlp::secrets)
            .any(|name| name == missing.name);
        let of_logins = plan.lent().filter_map(|it| it.login.secret.as_deref());
        let mut of_agent = self.config.agent.secrets().chain(of_logins);
        let for_agent = of_agent.any(|name| name == missing.name);
        if users.is_empty() || !optional || for_agent || for_otlp {
            return Err(missing.into());
        }
        let slugs: Vec<_> = users.iter().map(|server| server.slug.as_str()).collect();
        let kind = if users.iter().all(is_attachment) {
            "attachments"
        } else {
            "servers"
        };
        self.reporter.notice(&format!(
            "{missing}\nThe attempt goes on without these {kind}: {}",
            slugs.join(", ")
        ));
        Ok(())
    }

    /// Binds and starts the granted servers, and prepares what the agent gets.
    async fn launch(
        &self,
        planned: Planned,
        values: Values,
        agent_confined: bool,
    ) -> Result<(Prepared, Ready), Error> {
        let Planned {
            lock,
            mut confiner,
            plan,
        } = planned;
        let bearer = self.vault.bearer().await?;
        let hosting = self.open_host(bearer, &values, agent_confined)?;
        for granted in plan.granted() {
            let server = granted.server();
            self.refuse_namesake(server, &confiner)?;
            if granted.hosted() {
                let pins = lock.digests(&server.slug, &self.reporter.scrubber);
                self.servers.bind(&hosting, granted, &confiner, pins)?;
            } else {
                self.servers.add_direct(&server.slug);
                confiner.add_direct(server);
            }
        }
        let mut members = self.servers.members();
        members.retain(|member| !self.authority.revokes(member.granted.policy()));
        let lazy = members.extract_if(.., |member| self.start_lazily(member));
        let lazy = lazy.map(|member| member.hosted.slug().to_owned()).collect();
        let down = self.start_or_go_on(members, &confiner).await?;
        let agent_access = self.admit_agent(&hosting.host, &plan, &values, &mut confiner)?;
        let started = Started {
            confiner,
            plan,
            values,
            bearer: hosting.bearer,
            agent_access,
            down,
            lazy,
        };
        Ok(ready::prepare(self, started))
    }

    /// `false` if the attempt must wait for this server.
    fn start_lazily(&self, member: &Member) -> bool {
        let server = member.granted.server();
        let hosted = member.hosted.clone();
        let reporter = self.reporter.clone();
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

    /// Fails only for a required server. Returns the slugs of those that are tried again later.
    async fn start_or_go_on(
        &self,
        members: Vec<Arc<Member>>,
        confiner: &Confiner,
    ) -> Result<BTreeSet<String>, Error> {
        let mut down = BTreeSet::new();
        let mut starts = self.start_servers(members, confiner);
        while let Some(failed) = starts.next_failure().await? {
            let Server {
                slug,
                required,
                role,
                ..
            } = failed.member.granted.server();
            let why = &failed.why;
            if *required {
                return Err(failed.error());
            } else if let Role::Attachment(_) = role {
                self.reporter.notice(&format!(
                    "the attachment {slug} {why}\nThe attempt goes on without it."
                ));
                self.servers.remove(&failed.member).await;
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
