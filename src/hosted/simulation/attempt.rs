//! The real parts under simulation, joined as an attempt joins them.

use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::world::{Account, World};
use crate::authority::Authority;
use crate::config::Config;
use crate::hosted::proxy::Proxy;
use crate::hosted::{GateOptions, Host, LazyFiles, Named, RequestGate};
use crate::process::Keeper;
use crate::scrub::Scrubber;
use crate::secret::Secret;
use crate::wire::budget::Budget;

pub(super) const LEASE: Duration = Duration::from_secs(6);
/// The marks of calls stay below this one.
const FIRST_MARK: usize = 1000;

pub(super) struct Attempt {
    pub proxy: Arc<Proxy>,
    pub authority: Arc<Authority>,
    world: World,
    /// It has the server's policy, so that one model of the grant serves for both.
    login: Arc<RequestGate>,
    loans: Vec<Loan>,
    /// The connections that a placeholder has opened. Like the relay's, they wait on the authority.
    connections: Vec<JoinHandle<()>>,
}

/// A request with a login. Its task ends when it is refused, or its leave is taken back.
struct Loan {
    tool: &'static str,
    mark: usize,
    is_sent: Arc<OnceLock<()>>,
    task: JoinHandle<()>,
}

impl Attempt {
    /// With `caches` the server is lazy.
    pub(super) fn new(world: &World, account: u8, caches: Option<&Path>) -> Self {
        world.0.lock().grant = ["allow"; 2];
        let server = json!({"command": "unused", "call_timeout_seconds": 10, "default": "allow"});
        let file = json!({"servers": {"s": server}, "lease_seconds": LEASE.as_secs()});
        let config = Config::from_json(&file.to_string()).unwrap();
        let authority = Authority::new(&config);
        let host = Host::new(
            Secret::new("bearer".into()),
            Scrubber::default(),
            config.limits,
            Budget::new(config.limits.buffered_bytes),
            Keeper::at("unused".into()),
            authority.clone(),
            Arc::new(world.clone()),
        );
        let account = Account {
            world: world.clone(),
            number: account,
            is_valid: true,
        };
        let mut options = GateOptions::default();
        options.start.identity = account.identity();
        options.start.lazy = caches.map(|folder| LazyFiles {
            folder: folder.into(),
            definition: "s".into(),
        });
        let plan = crate::plan::plan(&config);
        let granted = &plan.granted()[0];
        Self {
            proxy: host.proxy(granted, Arc::new(account), options),
            login: Arc::new(host.request_gate("login:s", granted.policy())),
            authority,
            world: world.clone(),
            loans: Vec::new(),
            connections: Vec::new(),
        }
    }

    pub(super) fn run_lease(&self) {
        self.world.0.lock().leased_until = Some(Instant::now() + LEASE);
        let authority = self.authority.clone();
        let proxy = self.proxy.clone();
        let changed = move |holds: bool| {
            if !holds {
                proxy.authority_changed();
            }
        };
        tokio::spawn(async move { authority.run_lease(changed).await });
    }

    pub(super) fn borrow(&mut self, tool: &'static str) {
        let mark = FIRST_MARK + self.loans.len();
        let named = Named {
            name: tool.into(),
            hints: Default::default(),
            arguments: json!({ "mark": mark }).to_string().into(),
        };
        let is_sent = Arc::new(OnceLock::new());
        let task = tokio::spawn({
            let login = self.login.clone();
            let world = self.world.clone();
            let is_sent = is_sent.clone();
            async move {
                if let Ok(pass) = login.decide("http", &[named], 0).await {
                    assert!(world.0.lock().permits(tool, mark), "sent without a verdict");
                    is_sent.set(()).unwrap();
                    pass.revoked().await;
                }
            }
        });
        self.loans.push(Loan {
            tool,
            mark,
            is_sent,
            task,
        });
    }

    pub(super) fn present(&mut self, holder: Option<&'static str>) {
        let seen = self.world.0.lock();
        let is_due = seen.grant != ["deny"; 2] && Some(Instant::now()) < seen.leased_until;
        assert_eq!(self.authority.check(holder).is_ok(), is_due);
        if is_due {
            let authority = self.authority.clone();
            self.connections.push(tokio::spawn(async move {
                authority.lapsed(holder).await;
            }));
        }
    }

    pub(super) fn assert_all_that_is_open_is_permitted(&self) {
        let seen = self.world.0.lock();
        for loan in &self.loans {
            let is_open = loan.is_sent.get().is_some() && !loan.task.is_finished();
            assert!(!is_open || seen.permits(loan.tool, loan.mark));
        }
        assert!(seen.is_authorized() || self.connections.iter().all(JoinHandle::is_finished));
    }

    /// For when the lease has ended. Gives the number of requests that were made with the login.
    pub(super) async fn finish(self) -> usize {
        let count = self.loans.len();
        let loans = self.loans.into_iter().map(|loan| loan.task);
        for task in loans.chain(self.connections) {
            assert!(task.is_finished(), "a connection outlasted the lease");
            task.await.unwrap();
        }
        count
    }
}
