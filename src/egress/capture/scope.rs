//! What one start of a program may reach, and which of its connections the keeper is to send us.

use std::ffi::OsString;
use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::mechanism::Mechanism;
use crate::config::{Host, NetworkEntry};
use crate::egress::bundle::Place;
use crate::egress::names::{OWN_ADDRESS, SystemNames};
use crate::egress::program::Program;
use crate::egress::resolver::Resolver;
use crate::plan::{HostRules, WEB_PORTS};
use crate::process::{self, Diverted, NetworkLimit, Spawn};

/// Where a secret with `hosts = "ask"` is looked for, if the network has no limit.
const HTTPS_PORTS: [u16; 2] = [443, 8443];

/// What is the same for each start.
#[derive(Clone)]
pub(in crate::egress) struct Settings {
    pub mechanism: Mechanism,
    /// `other_hosts = "confirm"`
    pub confirms: bool,
    /// `agent.ports`
    pub published: Vec<u16>,
    /// The proxy that the program's own variables name.
    pub proxy: Option<(Host, u16)>,
}

impl Settings {
    /// As in curl, the variable in lower case comes first.
    pub(in crate::egress) fn proxy(
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Option<(Host, u16)> {
        let mut values = ["https_proxy", "HTTPS_PROXY"]
            .into_iter()
            .filter_map(variable);
        let text = values.find(|value| !value.is_empty())?.into_string().ok()?;
        let place = text.trim().trim_start_matches("http://");
        let url = url::Url::parse(&format!("http://{place}")).ok();
        let url = url.filter(|_| !place.contains("://"))?;
        Some((url.host_str()?.parse().ok()?, url.port_or_known_default()?))
    }
}

pub(in crate::egress) struct Scope {
    pub(super) program: Arc<Program>,
    pub(super) settings: Settings,
    /// The program's, and the hosts of the CLI that this start runs.
    pub(super) rules: HostRules,
    pub(super) system: SystemNames,
    pub(super) bundle_place: Place,
    /// One for each connection that may wait for the owner.
    pub(super) waiting: Semaphore,
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.rules.fmt(f)
    }
}

impl Scope {
    pub(in crate::egress) fn network(
        program: Arc<Program>,
        settings: Settings,
        spawn: &Spawn,
        own_hosts: &[NetworkEntry],
    ) -> process::Network {
        let scope = Self {
            rules: match settings.mechanism {
                Mechanism::Listener => program.rules.clone(),
                Mechanism::Namespace | Mechanism::Landlock => program.rules.with(own_hosts),
            },
            system: match settings.mechanism {
                Mechanism::Namespace => SystemNames::default(),
                Mechanism::Landlock | Mechanism::Listener => SystemNames::read(),
            },
            bundle_place: Place::of(spawn),
            waiting: Semaphore::new(program.limits.connections),
            program,
            settings,
        };
        let (limit, mut diverted) = match scope.settings.mechanism {
            Mechanism::Namespace => (scope.namespace(), Vec::new()),
            Mechanism::Landlock => (NetworkLimit::Landlock, scope.all_allowed()),
            Mechanism::Listener => (NetworkLimit::None, scope.secrets_hosts()),
        };
        // A namespace alone holds only the ports at which we listen.
        if scope.settings.confirms && process::listener_lack().is_none() {
            diverted.push(Diverted::Rest);
        }
        let bundle = scope.program.bundle.as_ref();
        let mounted = bundle.filter(|_| spawn.confinement.level.hides_files());
        let variables = bundle.map(|it| it.variables(&scope.bundle_place, spawn));
        process::Network {
            limit,
            diverted,
            files: Vec::from_iter(mounted.and_then(|it| it.for_system())),
            variables: variables.unwrap_or_default(),
            relay: Some(Arc::new(scope)),
        }
    }

    pub(super) fn resolver(&self) -> Resolver<'_> {
        Resolver {
            program: &self.program,
            rules: &self.rules,
            answers_all: self.settings.confirms,
            search: &self.system.search,
        }
    }

    /// The ports at which any address is taken. The web's are among them, so that a refusal there
    /// can say why.
    fn wide_ports(&self) -> Vec<u16> {
        let mut ports = self.rules.wildcard_ports();
        ports.extend(WEB_PORTS);
        ports.into_iter().collect()
    }

    /// Where our resolver puts the hosts that entries name, and the hosted servers.
    fn exact_addresses(&self) -> Vec<SocketAddr> {
        let mut names = self.program.names.lock();
        let exact = self.rules.exact();
        let exact = exact.filter_map(|(host, port)| Some((names.address(host)?, port)));
        let endpoints = self.program.endpoints.iter();
        let endpoints = endpoints.map(|&port| (Ipv4Addr::LOCALHOST.into(), port));
        exact.chain(endpoints).map(SocketAddr::from).collect()
    }

    /// Listens at single addresses where it can, so that the program can have a server of its own on
    /// loopback at a port that it also dials elsewhere.
    fn namespace(&self) -> NetworkLimit {
        let wide = self.wide_ports();
        let mut listen = self.exact_addresses();
        let local = self.rules.exact().filter(|(host, _)| host.is_localhost());
        listen.extend(local.map(|(_, port)| SocketAddr::from((Ipv6Addr::LOCALHOST, port))));
        listen.retain(|address| !wide.contains(&address.port()));
        for port in wide {
            listen.push((Ipv4Addr::UNSPECIFIED, port).into());
            listen.push((Ipv6Addr::UNSPECIFIED, port).into());
        }
        listen.sort();
        listen.dedup();
        NetworkLimit::Namespace {
            address: OWN_ADDRESS,
            listen,
            published: self.settings.published.clone(),
        }
    }

    /// The addresses that a program finds for this host without asking any resolver.
    fn known_addresses(&self, host: &Host, port: u16) -> Vec<Diverted> {
        let addresses = self.system.addresses(host).into_iter();
        let diverted = |address| Diverted::Address((address, port).into());
        addresses.map(diverted).collect()
    }

    fn all_allowed(&self) -> Vec<Diverted> {
        let mut all = Vec::from_iter(self.wide_ports().into_iter().map(Diverted::Port));
        all.extend(self.exact_addresses().into_iter().map(Diverted::Address));
        for (host, port) in self.rules.exact() {
            all.extend(self.known_addresses(host, port));
        }
        all
    }

    /// The program resolves names itself, so any address at a secret's port may be its host's.
    fn secrets_hosts(&self) -> Vec<Diverted> {
        let mut all = Vec::from_iter(self.rules.wildcard_ports().into_iter().map(Diverted::Port));
        if self.program.may_ask() {
            all.extend(HTTPS_PORTS.map(Diverted::Port));
        }
        let proxy = self.settings.proxy.iter().map(|(host, port)| (host, *port));
        for (host, port) in self.rules.exact().chain(proxy) {
            all.extend(self.known_addresses(host, port));
            if matches!(host, Host::Name(_)) && !host.is_localhost() {
                all.push(Diverted::Port(port));
            }
        }
        all
    }
}
