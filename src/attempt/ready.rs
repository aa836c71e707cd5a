//! What the agent is told about its servers once they have started.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::context::Context;
use super::network::AgentAccess;
use super::{Endpoint, Mode, Ready, Status};
use crate::agents::{self, Carrier, Offer, Reach, Scratch, Setup};
use crate::catalog::logins;
use crate::config::{Config, Isolation, Protect, Transport};
use crate::isolation::cleanup::Cleanup;
use crate::isolation::confinement::{Confiner, IsolationError, Launch};
use crate::isolation::environment::{self, Env};
use crate::plan::Plan;
use crate::process::{self, Confinement, Cwd, Io, Spawn, User};
use crate::scrub::Scrubber;
use crate::secret::Secret;
use crate::vault::Values;

/// What a start-up has come to.
pub(super) struct Started {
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

/// What the agent is started with.
pub(crate) struct Prepared {
    pub confiner: Confiner,
    pub env: Env,
    offers: Vec<Offer>,
    prompt: String,
    config: Arc<Config>,
    pub(super) bearer: Secret,
    access: AgentAccess,
    /// With the scrubber, these tell which variables hold a secret.
    pub(super) fetched: Values,
    scrubber: Scrubber,
    pub workspace: std::path::PathBuf,
    /// Files that the `clients` of `ready` point to.
    pub(super) client_files: Option<Scratch>,
}

impl Prepared {
    /// What the agent gets where it would have inherited these variables.
    pub(super) fn environment(&self, inherited: Env) -> Env {
        let config = &*self.config;
        let clean = environment::cleaned(inherited, config, &self.fetched, &self.scrubber);
        let mut env = environment::for_agent(
            self.access.environment(clean),
            &config.bearer_token_env,
            &self.bearer,
            &self.offers,
        );
        if let Some(Ok(user)) = config.agent.user.as_deref().map(User::find) {
            user.adopt(&mut env);
        }
        env
    }

    /// The one way to start an agent, for `run` and for `ready.confine`.
    pub(crate) fn spawn(&self, launch: &Launch) -> Result<(Spawn, Cleanup), IsolationError> {
        let (confinement, cleanup) = self.confiner.agent_as(launch)?;
        let mut spawn = Spawn {
            program: launch.program.into(),
            args: process::Value::plain_args(launch.args),
            env: process::Value::plain_env(launch.env.to_vec()),
            files: Default::default(),
            cwd: Cwd::Inherit,
            user: self.config.agent.user.clone(),
            confinement,
            io: Io::Inherit,
        };
        spawn.confinement.network = self.access.network(&spawn, launch.client, launch.env);
        Ok((spawn, cleanup))
    }

    /// Keeps the CLI's login in the agent's own home the same as the owner's.
    pub(crate) fn carry(
        &self,
        launch: &Launch,
        confinement: &Confinement,
        scratch: Option<&Path>,
    ) -> Option<Carrier> {
        let own = |path: &Path| self.confiner.own_copy(confinement, path);
        let client = launch.client.filter(|_| self.confiner.limits_writes())?;
        Some(Carrier::start(client, launch.start(), own, scratch))
    }

    pub(crate) fn setup(&self) -> Setup<'_> {
        Setup {
            offers: &self.offers,
            bearer_env: &self.config.bearer_token_env,
            prompt: &self.prompt,
            registry: self.config.origin.registry,
            workspace: &self.workspace,
            env: &self.env,
            user: self.config.agent.user.as_deref(),
            hidden: self.confiner.hidden(),
            confinement: None,
        }
    }
}

pub(super) fn prepare(context: &Context, started: Started) -> (Prepared, Ready) {
    let (config, plan, bearer) = (&*context.config, &started.plan, &started.bearer);
    let offers = offers(context, plan);
    let mut prompt = prompt(config, plan, &offers, &started.down);
    let mut inherited = context.env.vars.clone();
    // A runner chooses its agent's variables itself, and need not confine it.
    if matches!(context.options.mode, Mode::Run(_)) {
        let agent = &config.agent;
        let mut removed = match agent.protect.contains(&Protect::Credentials) {
            _ if agent.isolation == Isolation::None => Vec::new(),
            true => environment::remove_credentials(&mut inherited, &agent.pass_env),
            false => Vec::new(),
        };
        if started.confiner.limits_writes() {
            let given = started.agent_access.environment(Env::new());
            removed.retain(|name| given.iter().all(|(own, _)| own != name.as_str()));
            let lent = Vec::from_iter(plan.lent().map(|it| logins::tools(it.login.service)));
            prompt = agents::with_confinement(&prompt, agent, &removed, &lent);
        }
    }
    let mut prepared = Prepared {
        env: Env::new(),
        access: started.agent_access,
        prompt: context.reporter.scrubber.text(prompt.as_bytes()),
        offers,
        confiner: started.confiner,
        config: context.config.clone(),
        bearer: bearer.clone(),
        fetched: started.values,
        scrubber: context.reporter.scrubber.clone(),
        workspace: context.env.workspace.clone(),
        client_files: None,
    };
    prepared.env = prepared.environment(inherited);
    // A server that was revoked during start-up has not been started.
    let unstarted: BTreeSet<_> = (plan.granted().iter())
        .filter(|granted| context.authority.revokes(granted.policy()))
        .map(|granted| &granted.server().slug)
        .chain(&started.down)
        .collect();
    let status = |offer: &Offer| match offer.reach {
        Reach::Url { .. } | Reach::Command { .. } => Status::Direct,
        Reach::Hosted { .. } if unstarted.contains(&offer.slug) => Status::Failed,
        Reach::Hosted { .. } if started.lazy.contains(&offer.slug) => Status::Lazy,
        Reach::Hosted { .. } => Status::Up,
    };
    let ready = Ready {
        bearer: bearer.expose().to_owned(),
        servers: prepared
            .offers
            .iter()
            .map(|offer| endpoint(offer, status(offer), config))
            .collect(),
        confine: Vec::new(),
        clients: Value::Null,
        evidence: plan.evidence(),
        messages: context.servers.reader(),
        prompt,
    };
    (prepared, ready)
}

/// The granted servers in the file's order, without those that were removed.
fn offers(context: &Context, plan: &Plan) -> Vec<Offer> {
    let config = &*context.config;
    let members = context.servers.members();
    let urls: BTreeMap<_, _> = members
        .iter()
        .map(|member| (member.hosted.slug(), member.hosted.url()))
        .collect();
    let offers = plan.granted().iter().filter_map(|granted| {
        let server = granted.server();
        let reach = match &server.transport {
            // Revoked during start-up. Once the agent has it, a direct server is beyond our reach.
            _ if !granted.hosted() && context.authority.revokes(granted.policy()) => return None,
            Transport::Remote { url, .. } if !granted.hosted() => Reach::Url { url: url.clone() },
            Transport::Stdio { command, args, .. } if !granted.hosted() => {
                let args = args
                    .iter()
                    .filter_map(|arg| arg.render(&Values::new(), &config.caller));
                Reach::Command {
                    command: command.clone(),
                    args: args.map(|arg| arg.expose().to_owned()).collect(),
                }
            }
            _ => Reach::Hosted {
                url: urls.get(server.slug.as_str())?.clone(),
            },
        };
        // Progress may extend a hosted call, and it may first wait for approval and for a restart.
        let longest = server
            .call_timeout
            .max(Duration::from_secs(config.limits.call_max_seconds));
        let call_timeout = match reach {
            Reach::Hosted { .. } => longest
                .saturating_add(config.confirm_timeout)
                .saturating_add(server.startup_timeout),
            _ => server.call_timeout,
        };
        Some(Offer {
            slug: server.slug.clone(),
            required: server.required,
            call_timeout,
            startup_timeout: server.startup_timeout,
            reach,
        })
    });
    offers.collect()
}

fn prompt(config: &Config, plan: &Plan, offers: &[Offer], down: &BTreeSet<String>) -> String {
    let offered: BTreeSet<_> = offers.iter().map(|offer| &offer.slug).collect();
    let granted = plan.granted().iter().map(|granted| granted.server());
    let up: Vec<_> = granted
        .filter(|server| offered.contains(&server.slug) && !down.contains(&server.slug))
        .collect();
    let withheld = plan.withheld().iter().map(|withheld| {
        (
            withheld.server.clone(),
            json!(withheld.because)
                .as_str()
                .unwrap_or_default()
                .to_owned(),
        )
    });
    let failed = down
        .iter()
        .map(|slug| (slug.clone(), "it failed to start".to_owned()));
    agents::prompt(config, &up, &withheld.chain(failed).collect::<Vec<_>>())
}

fn endpoint(offer: &Offer, status: Status, config: &Config) -> Endpoint {
    let mut endpoint = Endpoint {
        slug: offer.slug.clone(),
        required: offer.required,
        status,
        ..Endpoint::default()
    };
    match &offer.reach {
        Reach::Hosted { url } => {
            endpoint.url = Some(url.clone());
            endpoint.bearer_token_env = Some(config.bearer_token_env.clone());
        }
        Reach::Url { url } => endpoint.url = Some(url.clone()),
        Reach::Command { command, args } => {
            (endpoint.command, endpoint.args) = (Some(command.clone()), Some(args.clone()));
        }
    }
    endpoint
}
