//! What all connections of one program share. It lasts through the program's restarts.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::binding::{Binding, Released, Source};
use super::bundle::Bundle;
use super::ca::Ca;
use super::consent::Consent;
use super::ledger::{HostQuestion, Ledger};
use super::names::Names;
use super::refusal::{Destination, Refusal};
use super::request::{Request, Stop};
use super::slots::Slots;
use crate::authority::Authority;
use crate::config::{Host, HttpsRequest, Limits, SecretHost};
use crate::net::{self, Address, Connector, Stream};
use crate::plan::{HostRules, Route, is_metadata};
use crate::scrub::Scrubber;
use crate::wire::budget::Budget;

/// Each way, for each connection that is passed on unread.
pub(super) const BUFFER: usize = 32 << 10;
/// How long a program may take between connecting and its ClientHello, as when it loads its roots.
const LATE_HELLO: Duration = Duration::from_secs(2);

/// Those of every program of the attempt, so that another's placeholder is known for what it is.
pub(super) type Bindings = Arc<Mutex<Arc<[Arc<Binding>]>>>;

pub(super) struct Program {
    pub rules: HostRules,
    /// The ports of the hosted servers, for the agent.
    pub endpoints: Vec<u16>,
    pub names: Mutex<Names>,
    pub ledger: Ledger,
    pub bindings: Bindings,
    /// Knows only this program's bound secrets: any other would only spoil its downloads.
    pub scrubber: Scrubber,
    /// `Some` if it has a bound secret.
    pub ca: Option<Arc<Ca>>,
    /// `Some` if it is to trust more than it would without us.
    pub bundle: Option<Bundle>,
    pub authority: Arc<Authority>,
    pub consent: Consent,
    pub connector: Connector,
    /// The connector trusts it too.
    pub ca_files: Vec<PathBuf>,
    pub limits: Limits,
    pub budget: Budget,
    pub slots: Slots,
    /// Connections are served here, so that a download does not hold up the gate's calls.
    pub traffic: Handle,
}

/// Why an allowed host was not reached. The ledger has it already.
pub(super) enum Unreached {
    Refused(Refusal),
    Failed(net::Error),
}

/// What a connection to a host carries.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Carries {
    /// The program has not spoken yet.
    Unknown,
    Plain,
    TheirTls,
    OurTls,
}

impl Program {
    pub(super) async fn dial(
        &self,
        to: &Destination,
        route: Route,
        carries: Carries,
    ) -> Result<Stream, Unreached> {
        let address = Address {
            host: to.host.bare(),
            port: to.port,
            tls: matches!(carries, Carries::TheirTls | Carries::OurTls),
        };
        let leads_to_metadata = AtomicBool::new(false);
        let admits = |address| {
            leads_to_metadata.fetch_or(is_metadata(&Host::Address(address)), Relaxed);
            route.admits(address)
        };
        let handshake = carries == Carries::OurTls;
        match self
            .connector
            .reach(&address, Some(&admits), handshake)
            .await
        {
            Ok(stream) => Ok(stream),
            Err(error) if error.is_unadmitted() => {
                let why = match leads_to_metadata.load(Relaxed) {
                    true => Refusal::Metadata,
                    false => Refusal::NotPublic(to.entry()),
                };
                self.ledger.refused(to, &why);
                Err(Unreached::Refused(why))
            }
            Err(error) => {
                // TLS may yet reach it, through a proxy. The caller drops us once the program speaks.
                if carries == Carries::Unknown {
                    tokio::time::sleep(LATE_HELLO).await;
                }
                self.ledger
                    .failed(to, format_args!("needs a host that {error}"));
                Err(Unreached::Failed(error))
            }
        }
    }

    pub(super) fn own_bindings(&self) -> Vec<Arc<Binding>> {
        let all = self.bindings.lock().clone();
        let own = all.iter().filter(|it| it.holder == self.ledger.server);
        own.cloned().collect()
    }

    /// Whether a placeholder of its own may turn up at any host.
    pub(super) fn may_ask(&self) -> bool {
        self.own_bindings().iter().any(|binding| binding.ask)
    }

    /// Whether the program may send this secret there, or with `None` connect there.
    pub(super) async fn owner_allows(
        &self,
        to: &Destination,
        secret: Option<&str>,
    ) -> Result<(), Refusal> {
        let question = HostQuestion {
            server: self.ledger.server.clone(),
            secret: secret.map(String::from),
            entry: secret.map_or_else(|| to.entry(), |_| to.https_entry()),
        };
        self.consent.ask(&*self.ledger.observer, question).await
    }

    /// The checks that hold however a secret travels.
    pub(super) fn may_send(&self, binding: &Binding) -> Result<(), Refusal> {
        if binding.holder != self.ledger.server {
            return Err(Refusal::Foreign(binding.name.clone()));
        }
        binding.seen.store(true, Relaxed);
        let holds = self.authority.check(binding.holder.as_deref());
        holds.map_err(|lapse| Refusal::Lapsed(binding.name.clone(), lapse))
    }

    /// Runs a connection that a secret has opened, until that secret may no longer be sent.
    pub(super) async fn until_withdrawn<T>(
        &self,
        binding: &Binding,
        connection: impl Future<Output = T>,
    ) -> Result<T, Refusal> {
        tokio::select! {
            biased;
            lapse = self.authority.lapsed(binding.holder.as_deref()) => {
                Err(Refusal::Lapsed(binding.name.clone(), lapse))
            }
            ended = connection => Ok(ended),
        }
    }

    /// The values for the placeholders that a request carries. It may wait for the owner. `left`
    /// says that the program has given up, and then a late yes does not send the request.
    pub(super) async fn release(
        &self,
        carried: Vec<Arc<Binding>>,
        request: &mut Request,
        left: &CancellationToken,
    ) -> Result<Vec<Released>, Stop> {
        let mut unnamed = Vec::new();
        for binding in &carried {
            self.may_send(binding)?;
            if !request.tls {
                return Err(Refusal::PlainHttp(binding.name.clone()).into());
            }
            match binding.ask && !binding.names(&request.to.host, request.to.port) {
                true => unnamed.push(&binding.name),
                false => covers(binding, request)?,
            }
        }
        for secret in unnamed {
            let asking = self.owner_allows(&request.to, Some(secret));
            unless_left(asking, left).await??;
        }
        let mut released = Vec::new();
        for binding in carried {
            let value = match &binding.source {
                Source::Live(value) => value.get(),
                Source::Lent(lender) => {
                    let value = unless_left(lender.lend(request), left).await??;
                    binding.hide(&value, &self.scrubber);
                    value
                }
            };
            released.push(Released { binding, value });
        }
        Ok(released)
    }
}

async fn unless_left<T>(
    waiting: impl Future<Output = T>,
    left: &CancellationToken,
) -> Result<T, Refusal> {
    left.run_until_cancelled(waiting).await.ok_or(Refusal::Left)
}

fn covers(binding: &Binding, request: &Request) -> Result<(), Refusal> {
    let Request { head, to, .. } = request;
    let target = HttpsRequest::new(&head.method, &to.host, to.port, &head.uri, &head.headers);
    if (binding.hosts.iter()).any(|entry| target.is_covered_by(entry)) {
        return Ok(());
    }
    // No method or path covers a request that overrides them, or that may climb.
    let narrow = format!("{} {}{}", head.method, to.https_entry(), head.uri.path());
    let entry = match narrow.parse::<SecretHost>() {
        Ok(entry) if target.is_covered_by(&entry) => narrow,
        _ => to.https_entry(),
    };
    let secret = binding.name.clone();
    Err(Refusal::NotCovered { secret, entry })
}
