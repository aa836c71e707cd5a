//! What all connections of one program share. It lasts through the program's restarts.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::authority::Authority;
use super::ledger::Ledger;
use super::names::Names;
use super::refusal::{Destination, Refusal};
use super::swap::Binding;
use crate::config::Limits;
use crate::net::{self, Address, Stream, Tls};
use crate::plan::{HostRules, Route};
use crate::scrub::Scrubber;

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
    pub authority: Option<Arc<Authority>>,
    pub tls: Tls,
    pub limits: Limits,
    pub connections: Arc<Semaphore>,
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
    pub(super) fn destination(&self, dialled: SocketAddr) -> Destination {
        Destination {
            host: self.names.lock().host(dialled.ip()),
            port: dialled.port(),
        }
    }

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
        let admits = |address| route.admits(address);
        match net::reach(&address, admits, &self.tls, carries == Carries::OurTls).await {
            Ok(Some(stream)) => Ok(stream),
            Ok(None) => {
                let why = Refusal::NotPublic(to.entry());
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
}
