//! Gives each program of an attempt its network and placeholders, and follows rotations.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::authority::{Authority, CertificateError};
use super::ledger::{Ledger, NetworkUse, Observer};
use super::names::{Names, OWN_ADDRESS};
use super::placeholder;
use super::program::{Bindings, Program};
use super::swap::Binding;
use super::trust::{self, TrustError};
use crate::config::{Config, Network};
use crate::net::Tls;
use crate::plan::HostRules;
use crate::process;
use crate::scrub::Scrubber;
use crate::secret::Secret;
use crate::vault::{Live, Values};

/// No proxy can be reached from inside. We use `HTTPS_PROXY` on the program's behalf.
const PROXY_VARIABLES: [&str; 3] = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"];

#[derive(Debug, thiserror::Error)]
pub(crate) enum SetupError {
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error("the system gave no random bytes")]
    Random,
}

/// Why this host cannot give a program a placeholder, if it cannot.
pub(crate) fn lack() -> Option<String> {
    process::network_lack().or_else(|| Some(trust::bundle(None, Vec::new(), "").err()?.to_string()))
}

pub(crate) struct Egress {
    config: Arc<Config>,
    observer: Arc<dyn Observer>,
    /// Made for the first program that has a bound secret.
    authority: Mutex<Option<Arc<Authority>>>,
    bindings: Bindings,
    programs: Mutex<Vec<Arc<Program>>>,
}

/// What a program is started with, each time.
#[derive(Clone)]
pub(crate) struct Access {
    pub network: process::Network,
    /// By the names of the bound secrets.
    pub placeholders: Values,
    /// Where the program finds the authorities to trust.
    bundle: Option<PathBuf>,
}

impl Egress {
    pub(crate) fn new(config: Arc<Config>, observer: Arc<dyn Observer>) -> Self {
        Self {
            config,
            observer,
            authority: Mutex::default(),
            bindings: Bindings::default(),
            programs: Mutex::default(),
        }
    }

    /// For a server, or with `None` the agent. Those of its `secrets` that are bound get a
    /// placeholder. `variable` reads the environment that it would have without us.
    pub(crate) fn admit(
        &self,
        server: Option<&str>,
        network: &Network,
        ca_file: Option<&Path>,
        secrets: &Values,
        endpoints: Vec<u16>,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Access, SetupError> {
        let (server, scrubber) = (server.map(String::from), Scrubber::default());
        let mut own = Vec::new();
        for (name, value) in secrets {
            let spec = self.config.secrets.get(name);
            if let Some(spec) = spec.filter(|spec| !spec.hosts.is_empty()) {
                hide(&scrubber, name, value);
                own.push(Arc::new(Binding {
                    name: name.clone(),
                    holder: server.clone(),
                    placeholder: placeholder::like(value.expose()).or(Err(SetupError::Random))?,
                    hosts: spec.hosts.clone(),
                    value: Live::new(value.clone()),
                }));
            }
        }
        let authority = (!own.is_empty()).then(|| self.authority()).transpose()?;
        let bundle = (authority.is_some() || ca_file.is_some()).then(|| {
            let named = trust::VARIABLES.into_iter().filter_map(variable).collect();
            let pem = authority.as_deref().map(Authority::pem).unwrap_or_default();
            trust::bundle(ca_file, named, &pem)
        });
        let bundle = bundle.transpose()?;

        let rules = HostRules::new(network, own.iter().flat_map(|it| &it.hosts));
        let (mut names, limits) = (Names::new(&rules), self.config.limits);
        let listen = names.listeners(&rules, &endpoints);
        let program = Arc::new(Program {
            rules,
            endpoints,
            names: Mutex::new(names),
            ledger: Ledger::new(server, self.observer.clone()),
            bindings: self.bindings.clone(),
            scrubber,
            authority,
            tls: Tls::new(ca_file.map(Path::to_owned)),
            limits,
            connections: Arc::new(Semaphore::new(limits.connections)),
        });
        self.programs.lock().push(program.clone());
        let placeholders = own
            .iter()
            .map(|it| (it.name.clone(), Secret::new(it.placeholder.clone())));
        let placeholders = BTreeMap::from_iter(placeholders);
        let mut bindings = self.bindings.lock();
        *bindings = bindings.iter().cloned().chain(own).collect();
        Ok(Access {
            placeholders,
            bundle: bundle.as_ref().map(|(path, _)| path.clone()),
            network: process::Network {
                address: OWN_ADDRESS,
                listen,
                files: Vec::from_iter(bundle),
                relay: Some(program),
            },
        })
    }

    fn authority(&self) -> Result<Arc<Authority>, CertificateError> {
        Ok(match &mut *self.authority.lock() {
            Some(authority) => authority.clone(),
            none => none.insert(Arc::new(Authority::new()?)).clone(),
        })
    }

    /// Every later request gets the new value for the same placeholder. Returns the servers that
    /// have one.
    pub(crate) fn rotate(&self, name: &str, value: &Secret) -> Vec<String> {
        let (bindings, mut moved) = (self.bindings.lock().clone(), Vec::new());
        for program in self.programs.lock().iter() {
            let is_its = |it: &&Arc<Binding>| it.name == name && it.holder == program.ledger.server;
            if let Some(binding) = bindings.iter().find(is_its) {
                hide(&program.scrubber, name, value);
                binding.value.set(value.clone());
                moved.extend(binding.holder.clone());
            }
        }
        moved
    }

    /// What the server was refused or could not reach since then, in words.
    pub(crate) fn faults_since(&self, slug: &str, since: Instant) -> Vec<String> {
        let programs = self.programs.lock();
        let its = programs
            .iter()
            .filter(|it| it.ledger.server.as_deref() == Some(slug));
        its.flat_map(|it| it.ledger.faults_since(since)).collect()
    }

    /// Reports the counts that are not reported yet, and returns the whole ones.
    pub(crate) fn settle(&self) -> Vec<NetworkUse> {
        let programs = self.programs.lock();
        programs.iter().flat_map(|it| it.ledger.settle()).collect()
    }
}

/// Also in lower case, as an echo in a header's name is. The vault has warned of a short value.
fn hide(scrubber: &Scrubber, name: &str, value: &Secret) {
    let _ = scrubber.add(name, value);
    let _ = scrubber.add(name, &Secret::new(value.expose().to_ascii_lowercase()));
}

impl Access {
    /// Takes away the proxies that the program would only inherit, and names its bundle.
    pub(crate) fn adapt<V>(
        &self,
        env: &mut Vec<(OsString, V)>,
        is_its_own: impl Fn(&OsStr) -> bool,
        value: impl Fn(OsString) -> V,
    ) {
        let is_proxy = |name: &OsStr| {
            PROXY_VARIABLES
                .iter()
                .any(|it| name.eq_ignore_ascii_case(it))
        };
        env.retain(|(name, _)| !is_proxy(name) || is_its_own(name));
        if let Some(bundle) = &self.bundle {
            env.retain(|(name, _)| trust::VARIABLES.iter().all(|it| name != it));
            env.extend(trust::VARIABLES.map(|name| (name.into(), value(bundle.into()))));
        }
    }
}
