//! The attempt's side of `egress`: what this host can enforce, the agent's share, and the records.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use super::approvals::Approvals;
use super::report::reporter::Reporter;
use super::{Error, Event};
use crate::agents::{Client, Scratch};
use crate::authority::Authority;
use crate::config::{Config, Handout, Isolation, Server, Template, Transport};
use crate::egress::{
    Access, Binding, BoxFuture, Egress, HostQuestion, Mechanism, NetworkUse, Observer, Reach,
    Secrets, SetupError,
};
use crate::hosted::Answer;
use crate::isolation::environment::Env;
use crate::plan::Plan;
use crate::process::{self, Spawn};
use crate::secret::Secret;
use crate::vault::Values;

pub(super) struct Networks {
    config: Arc<Config>,
    pub egress: Egress,
    records: Arc<Records>,
}

struct Records {
    reporter: Arc<Reporter>,
    approvals: Arc<Approvals>,
    /// The events of the start-up, which wait so that a runner's first line is `ready`.
    held: Mutex<Option<Vec<NetworkUse>>>,
}

impl Observer for Records {
    fn used(&self, record: NetworkUse) {
        self.reporter.note("network", json!(record));
        match &mut *self.held.lock() {
            Some(held) => held.push(record),
            None => self.reporter.emit(Event::Network(record)),
        }
    }

    fn notice(&self, text: &str) {
        self.reporter.notice(text);
    }

    fn ask(&self, question: HostQuestion) -> BoxFuture<'static, Option<bool>> {
        let approvals = self.approvals.clone();
        Box::pin(async move {
            let HostQuestion {
                server,
                secret,
                entry,
            } = &question;
            let asking = approvals.ask_about_host(server.as_deref(), secret.as_deref(), entry);
            match asking.await {
                Answer::Yes { .. } => Some(true),
                Answer::No { .. } => Some(false),
                Answer::TimedOut | Answer::NobodyToAsk => None,
            }
        })
    }
}

impl Networks {
    pub(super) fn new(
        config: Arc<Config>,
        reporter: Arc<Reporter>,
        authority: Arc<Authority>,
        approvals: Arc<Approvals>,
    ) -> Arc<Self> {
        let held = Mutex::new(Some(Vec::new()));
        let records = Arc::new(Records {
            reporter,
            approvals,
            held,
        });
        Arc::new(Self {
            egress: Egress::new(config.clone(), records.clone(), authority),
            config,
            records,
        })
    }

    /// `None` if the server's connections are not captured.
    fn reach_of<'a>(&self, server: &'a Server) -> Option<Reach<'a>> {
        let is_bound = |name| {
            self.config
                .secrets
                .get(name)
                .is_some_and(|it| it.is_bound())
        };
        match (&server.transport, &server.network) {
            (Transport::Stdio { .. }, Some(network)) => Some(Reach::Listed(network)),
            (Transport::Stdio { .. }, None) => {
                server.secrets().any(is_bound).then_some(Reach::PublicWeb)
            }
            _ => None,
        }
    }

    fn reach_of_agent(&self, plan: &Plan) -> Option<Reach<'_>> {
        let agent = &self.config.agent;
        let has_placeholder = agent.secrets().next().is_some() || plan.lent().next().is_some();
        let listed = agent.network.as_ref().map(Reach::Listed);
        listed.or(has_placeholder.then_some(Reach::Anywhere))
    }

    /// Fails if a program that will run has a `network` or a placeholder, and this host cannot give
    /// it that. Says so where a program without the key gets another network than usual.
    pub(super) fn enforceable(&self, plan: &Plan) -> Result<(), Error> {
        let servers = plan.granted().iter().map(|granted| granted.server());
        let servers = servers.map(|it| (format!("the server {}", it.slug), self.reach_of(it)));
        for (whose, reach) in servers.chain([("the agent".into(), self.reach_of_agent(plan))]) {
            let Some(reach) = reach else { continue };
            let mechanism = match self.config.agent.isolation {
                Isolation::None => Err("agent.isolation is \"none\"".into()),
                _ => reach.mechanism(),
            };
            let notice = match (reach, mechanism) {
                (Reach::Listed(_), Err(lack)) => {
                    let message = format!(
                        "the network of {whose} cannot be limited: {lack}. Remove `network` to go \
                         on without"
                    );
                    return Err(Error::new("isolation_unavailable", message));
                }
                (_, Err(lack)) => {
                    let message = format!(
                        "{whose} cannot be given a placeholder: {lack}. Remove its secrets' \
                         `hosts`, or the agent's `logins`, to go on without"
                    );
                    return Err(Error::new("isolation_unavailable", message));
                }
                (Reach::PublicWeb, Ok(Mechanism::Listener)) => format!(
                    "{whose} gets its placeholders, but can also reach private addresses: {}",
                    Reach::Listed(&Vec::new())
                        .mechanism()
                        .err()
                        .unwrap_or_default()
                ),
                (Reach::Anywhere, Ok(Mechanism::Namespace)) => format!(
                    "{whose} gets its placeholders, but can reach only public web sites: {}",
                    process::listener_lack().unwrap_or_default()
                ),
                _ => continue,
            };
            self.records.reporter.notice(&notice);
        }
        Ok(())
    }

    /// For a file that has `egress_allow_list` and so looks as if it limited more than it does.
    pub(super) fn unenforced(&self) -> Option<&'static str> {
        let Config {
            agent,
            servers,
            egress_allow_list,
            ..
        } = &*self.config;
        let is_open = |server: &Server| {
            self.reach_of(server).is_none() && matches!(server.transport, Transport::Stdio { .. })
        };
        let any_open = agent.network.is_none() || servers.iter().any(is_open);
        (any_open && !egress_allow_list.is_empty()).then_some(
            "egress_allow_list alone enforces nothing: it is only passed on to a runner. Set \
             `network` under `agent` and on each stdio server",
        )
    }

    /// The server's network, with a placeholder for each bound secret in `values`.
    pub(super) fn server(&self, server: &Server, values: &Values) -> Result<Option<Access>, Error> {
        let (
            Some(reach),
            Transport::Stdio {
                env,
                pass_env,
                ca_files,
                ..
            },
        ) = (self.reach_of(server), &server.transport)
        else {
            return Ok(None);
        };
        let inherited = |name: &str| {
            pass_env
                .iter()
                .any(|passed| passed == name)
                .then(|| std::env::var_os(name))
        };
        let variable = |name: &str| self.plain(env, name).or_else(|| inherited(name)?);
        let slug = &server.slug;
        let access = self.egress.admit(
            Some(slug),
            reach,
            ca_files,
            Secrets {
                values,
                lent: Vec::new(),
            },
            Vec::new(),
            variable,
        );
        let access = access
            .map_err(|why| unavailable(&format!("the server {slug}"), why).of_server(slug))?;
        Ok(Some(access))
    }

    /// `urls` are those of the hosted servers.
    pub(super) fn agent(
        &self,
        plan: &Plan,
        all: &Values,
        lent: Lent,
        urls: impl Iterator<Item = String>,
    ) -> Result<AgentAccess, Error> {
        let Config { agent, logins, .. } = &*self.config;
        let mut values = all.clone();
        values.retain(|name, _| agent.secrets().any(|own| own == name));
        // A login's secret has no way round that login's rules.
        values.retain(|name, _| logins.iter().all(|it| it.secret.as_ref() != Some(name)));
        let secrets = Secrets {
            values: &values,
            lent: lent.bindings,
        };
        let ports = urls.filter_map(|url| url.parse::<hyper::Uri>().ok()?.port_u16());
        let variable = |name: &str| {
            self.plain(&agent.env, name)
                .or_else(|| std::env::var_os(name))
        };
        let admit = |reach| {
            self.egress.admit(
                None,
                reach,
                agent.ca_file.as_slice(),
                secrets,
                ports.collect(),
                variable,
            )
        };
        let access = self.reach_of_agent(plan).map(admit).transpose();
        let access = access.map_err(|why| unavailable("the agent", why))?;
        // Only placeholders are at hand here, so no value can reach the agent.
        let placeholders = access.as_ref().map(|access| &access.placeholders);
        let handout = Handout::new(&self.config, &Values::new(), placeholders);
        let render = |(name, template): &(String, Template)| {
            let value = handout.render(template);
            (name.into(), value.map(|value| value.expose().into()))
        };
        let mut env = lent.env;
        env.extend(agent.env.iter().map(render));
        Ok(AgentAccess {
            access,
            env,
            _files: lent.files,
        })
    }

    /// The value that the file gives a variable, if no secret is in it.
    fn plain(&self, env: &[(String, Template)], name: &str) -> Option<OsString> {
        let (_, template) = env.iter().find(|(own, _)| own == name)?;
        Some(
            template
                .render(&Values::new(), &self.config.caller)?
                .expose()
                .into(),
        )
    }

    /// Sends the events that were held back, and from then on each as it comes.
    pub(super) fn release(&self) {
        for record in self.records.held.lock().take().into_iter().flatten() {
            self.records.reporter.emit(Event::Network(record));
        }
    }

    pub(super) fn close(&self) {
        self.release();
        self.egress.settle();
    }
}

/// The agent's network and `agent.env`.
pub(super) struct AgentAccess {
    access: Option<Access>,
    /// A variable without a value is left out, even if it is inherited.
    env: BTreeMap<OsString, Option<OsString>>,
    _files: Option<Scratch>,
}

/// What the agent gets for its logins.
pub(super) struct Lent {
    pub bindings: Vec<Binding>,
    pub env: BTreeMap<OsString, Option<OsString>>,
    /// Those that `env` names.
    pub files: Option<Scratch>,
}

impl AgentAccess {
    /// For one start, with these variables.
    pub(super) fn network(
        &self,
        spawn: &Spawn,
        client: Option<Client>,
        env: &[(OsString, OsString)],
    ) -> Option<process::Network> {
        let own_hosts = client.map(|client| client.own_hosts(env));
        let access = self.access.as_ref()?;
        Some(access.network(spawn, &own_hosts.unwrap_or_default()))
    }

    pub(super) fn placeholders(&self) -> Values {
        let all = self.access.iter().flat_map(|access| &access.placeholders);
        all.map(|(name, it)| (name.clone(), Secret::new(it.clone())))
            .collect()
    }

    pub(super) fn environment(&self, mut env: Env) -> Env {
        let is_useless = |name: &OsStr| self.access.iter().any(|it| it.is_useless_proxy(name));
        env.retain(|(name, _)| !self.env.contains_key(name) && !is_useless(name));
        let own = self.env.clone().into_iter();
        env.extend(own.filter_map(|(name, value)| Some((name, value?))));
        env
    }
}

/// Starts the server in its own network.
pub(super) fn confine(spawn: &mut Spawn, server: &Server, access: &Access) {
    if let Transport::Stdio { env, .. } = &server.transport {
        let is_kept = |name: &OsStr| sets(env, name) || !access.is_useless_proxy(name);
        spawn.env.retain(|(name, _)| is_kept(name));
    }
    spawn.confinement.network = Some(access.network(spawn, &[]));
}

fn sets(env: &[(String, Template)], name: &OsStr) -> bool {
    env.iter().any(|(own, _)| name == own.as_str())
}

fn unavailable(whose: &str, why: SetupError) -> Error {
    let message = format!("the network of {whose} cannot be set up: {why}");
    Error::new("isolation_unavailable", message)
}
