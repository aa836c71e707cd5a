//! Gives each program of an attempt its network and placeholders, and follows rotations.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::Instant;

use super::account::{Account, AccountError};
use super::binding::{Binding, Source};
use super::bundle::{self, Bundle, BundleError};
use super::ca::{Ca, CertificateError};
use super::capture::{Mechanism, Reach, Scope, Settings};
use super::consent::Consent;
use super::ledger::{Advice, Ledger, NetworkUse, Observer};
use super::names::Names;
use super::placeholder::{self, PASSWORD_FORM};
use super::program::{Bindings, Program};
use super::slots::Slots;
use crate::authority::Authority;
use crate::config::{Config, HostPattern, NetworkEntry, OtherHosts, Placeholders, SecretSpec};
use crate::net::{Connector, Tls};
use crate::plan::HostRules;
use crate::process::{self, Spawn};
use crate::scrub::Scrubber;
use crate::secret::Secret;
use crate::vault::{Live, Values};
use crate::wire::budget::Budget;

/// For one download, one thread decrypts while the other scrubs and encrypts.
const TRAFFIC_THREADS: usize = 2;
/// No proxy can be reached from inside. We use `HTTPS_PROXY` on the program's behalf.
const PROXY_VARIABLES: [&str; 3] = ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"];

#[derive(Debug, thiserror::Error)]
pub(crate) enum SetupError {
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    #[error(transparent)]
    Bundle(#[from] BundleError),
    #[error("{0}")]
    Lack(String),
    #[error("the secret {0:?} {1}")]
    Account(String, AccountError),
    #[error("cannot start a thread: {0}")]
    Threads(io::Error),
    #[error("the system gave no random bytes")]
    Random,
}

/// Why this host cannot limit a network and give a program a placeholder, if it cannot.
pub(crate) fn lack() -> Option<String> {
    let no_bundle = || Some(bundle::platform_file().err()?.to_string());
    Reach::Listed(&Vec::new())
        .mechanism()
        .err()
        .or_else(no_bundle)
}

pub(crate) struct Egress {
    config: Arc<Config>,
    observer: Arc<dyn Observer>,
    authority: Arc<Authority>,
    /// The attempt's one budget, which the gate shares.
    pub budget: Budget,
    /// Made for the first program that has a bound secret.
    ca: Mutex<Option<Arc<Ca>>>,
    /// Started for the first program.
    traffic: Mutex<Option<Runtime>>,
    bindings: Bindings,
    programs: Mutex<Vec<Arc<Program>>>,
}

/// What a program is to have placeholders for.
pub(crate) struct Secrets<'a> {
    /// Only the bound ones count.
    pub values: &'a Values,
    pub lent: Vec<Binding>,
}

/// What a program is started with, each time.
#[derive(Clone)]
pub(crate) struct Access {
    program: Arc<Program>,
    settings: Settings,
    /// By the names of the bound secrets.
    pub placeholders: Placeholders,
}

impl Egress {
    pub(crate) fn new(
        config: Arc<Config>,
        observer: Arc<dyn Observer>,
        authority: Arc<Authority>,
    ) -> Self {
        Self {
            budget: Budget::new(config.limits.buffered_bytes),
            config,
            observer,
            authority,
            ca: Mutex::default(),
            traffic: Mutex::default(),
            bindings: Bindings::default(),
            programs: Mutex::default(),
        }
    }

    /// For a server, or with `None` the agent. Those of its `secrets` that are bound get a
    /// placeholder. `variable` reads the environment that it would have without us.
    pub(crate) fn admit(
        &self,
        server: Option<&str>,
        reach: Reach,
        ca_files: &[PathBuf],
        secrets: Secrets,
        endpoints: Vec<u16>,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Access, SetupError> {
        let mechanism = reach.mechanism().map_err(SetupError::Lack)?;
        let network = &reach.entries(mechanism);
        let server = server.map(String::from);
        let scrubber = Scrubber::default();
        let mut own = Vec::from_iter(secrets.lent.into_iter().map(Arc::new));
        for (name, value) in secrets.values {
            let spec = self.config.secrets.get(name);
            if let Some(spec) = spec.filter(|spec| spec.is_bound()) {
                let binding = bind(name, server.clone(), spec, value)?;
                binding.hide(value, &scrubber);
                own.push(Arc::new(binding));
            }
        }
        let ca = (!own.is_empty()).then(|| self.ca()).transpose()?;
        let bundle = (ca.is_some() || !ca_files.is_empty()).then(|| {
            let named = bundle::VARIABLES
                .into_iter()
                .filter_map(&variable)
                .collect();
            Bundle::new(ca_files, named, ca.as_deref().map(Ca::certificate))
        });
        let bundle = bundle.transpose()?;
        let agent = server.is_none().then_some(&self.config.agent);
        let settings = Settings {
            mechanism,
            confirms: agent.is_some_and(|agent| agent.other_hosts == OtherHosts::Confirm),
            published: agent.map(|agent| agent.ports.clone()).unwrap_or_default(),
            proxy: Settings::proxy(variable),
        };

        let rules = HostRules::new(network, own.iter().flat_map(|it| &it.hosts));
        let names = Names::new(&rules);
        let is_wildcard = |it: &NetworkEntry| it.host == HostPattern::Any && it.port.is_none();
        let advice = Advice {
            has_wildcard: network.iter().any(is_wildcard),
            secrets: own.iter().map(|it| it.name.clone()).collect(),
        };
        let limits = self.config.limits;
        let program = Arc::new(Program {
            rules,
            endpoints,
            names: Mutex::new(names),
            ledger: Ledger::new(server, self.observer.clone(), advice),
            bindings: self.bindings.clone(),
            scrubber,
            ca,
            bundle,
            authority: self.authority.clone(),
            consent: Consent::default(),
            connector: Connector::new(Tls::new(ca_files.to_vec())),
            ca_files: ca_files.to_vec(),
            limits,
            budget: self.budget.clone(),
            slots: Slots::new(limits.connections),
            traffic: self.traffic().map_err(SetupError::Threads)?,
        });
        self.programs.lock().push(program.clone());
        let placeholders = own.iter().map(|it| (it.name.clone(), it.text().to_owned()));
        let placeholders = BTreeMap::from_iter(placeholders);
        let mut bindings = self.bindings.lock();
        *bindings = bindings.iter().cloned().chain(own).collect();
        Ok(Access {
            placeholders,
            program,
            settings,
        })
    }

    fn ca(&self) -> Result<Arc<Ca>, CertificateError> {
        Ok(match &mut *self.ca.lock() {
            Some(ca) => ca.clone(),
            none => none.insert(Arc::new(Ca::new()?)).clone(),
        })
    }

    fn traffic(&self) -> io::Result<Handle> {
        let mut traffic = self.traffic.lock();
        if let Some(runtime) = &*traffic {
            return Ok(runtime.handle().clone());
        }
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(TRAFFIC_THREADS).enable_all();
        let runtime = builder.thread_name("traffic").build()?;
        Ok(traffic.insert(runtime).handle().clone())
    }

    /// Every later request gets the new value for the same placeholder. Returns the servers that
    /// have one.
    pub(crate) fn rotate(&self, name: &str, value: &Secret) -> Vec<String> {
        let mut moved = Vec::new();
        for program in self.programs.lock().iter() {
            for binding in program.own_bindings() {
                if binding.name == name {
                    binding.hide(value, &program.scrubber);
                    match &binding.source {
                        Source::Live(live) => live.set(value.clone()),
                        Source::Lent(lender) => lender.rotate(value),
                    }
                    moved.extend(binding.holder.clone());
                }
            }
        }
        moved
    }

    /// What may explain why a call that began then has failed, in words.
    pub(crate) fn faults_since(&self, slug: &str, since: Instant) -> Vec<String> {
        let programs = self.programs.lock();
        let is_its = |it: &&Arc<Program>| it.ledger.server.as_deref() == Some(slug);
        let Some(program) = programs.iter().rfind(is_its) else {
            return Vec::new();
        };
        if program.ledger.faults_since(since).is_empty() {
            let reached = program.ledger.plain_since(since);
            for binding in program.own_bindings() {
                if let Some(fault) = binding.why_unused(reached.as_ref()) {
                    program.ledger.failed(&binding.name, fault);
                }
            }
        }
        program.ledger.faults_since(since)
    }

    /// Reports the counts that are not reported yet, and returns the whole ones.
    pub(crate) fn settle(&self) -> Vec<NetworkUse> {
        let programs = self.programs.lock();
        programs.iter().flat_map(|it| it.ledger.settle()).collect()
    }
}

fn bind(
    name: &str,
    holder: Option<String>,
    spec: &SecretSpec,
    value: &Secret,
) -> Result<Binding, SetupError> {
    let unfit = |why| SetupError::Account(name.into(), why);
    let url = Account::url_in(value.expose()).map_err(unfit)?;
    let form = url.as_ref().map_or(value.expose(), |_| PASSWORD_FORM);
    let placeholder = placeholder::like(form).or(Err(SetupError::Random))?;
    let database = url.map(|url| Account::of_url(&url, &placeholder, Some(spec)));
    let (account, host) = database.transpose().map_err(unfit)?.unzip();
    Ok(Binding {
        name: name.into(),
        holder,
        placeholder,
        hosts: host.map_or_else(|| spec.hosts.clone(), |host| vec![host]),
        ask: spec.ask && account.is_none(),
        field: spec.field.clone(),
        sign: spec.sign,
        account,
        source: Source::Live(Live::new(value.clone())),
        seen: AtomicBool::new(false),
    })
}

impl Drop for Egress {
    fn drop(&mut self) {
        // A connection that is still being closed would keep its program from being dropped.
        let programs = self.programs.get_mut().iter();
        programs.flat_map(|it| &it.bundle).for_each(Bundle::remove);
        // A runtime that is merely dropped waits for its threads, which async code must not.
        if let Some(runtime) = self.traffic.get_mut().take() {
            runtime.shutdown_background();
        }
    }
}

impl Access {
    /// `spawn` has its variables and its confinement. `own_hosts` are those of the CLI that it runs.
    pub(crate) fn network(&self, spawn: &Spawn, own_hosts: &[NetworkEntry]) -> process::Network {
        let program = self.program.clone();
        Scope::network(program, self.settings.clone(), spawn, own_hosts)
    }

    /// Whether the variable names a proxy that the program could not reach.
    pub(crate) fn is_useless_proxy(&self, variable: &OsStr) -> bool {
        let is_it = |name: &&str| variable.eq_ignore_ascii_case(name);
        self.settings.mechanism != Mechanism::Listener && PROXY_VARIABLES.iter().any(is_it)
    }
}
