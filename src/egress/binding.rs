//! A bound secret as one program has it: its placeholder, and where its value may go.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use memchr::memmem;

use super::account::Account;
use super::refusal::Destination;
use super::request::{Loan, Request, Stop};
use crate::config::{Host, SecretHost, Sign};
use crate::scrub::Scrubber;
use crate::secret::Secret;
use crate::vault::Live;

pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

pub(crate) struct Binding {
    pub name: String,
    /// The server that got the placeholder. `None` for the agent.
    pub holder: Option<String>,
    pub placeholder: String,
    pub hosts: Vec<SecretHost>,
    /// The owner is asked about a host that `hosts` do not name.
    pub ask: bool,
    pub field: Option<String>,
    pub sign: Option<Sign>,
    /// It is the password of a database, which its `hosts` are.
    pub account: Option<Account>,
    pub source: Source,
    /// Its holder has sent the placeholder in a way that we know, whether or not that was allowed.
    pub seen: AtomicBool,
}

pub(crate) enum Source {
    Live(Live),
    Lent(Arc<dyn Lender>),
}

/// A database's URL with its password, and the loan that lasts as long as the connection.
type LentUrl = (Secret, Box<dyn Loan>);

/// Has the last word on each request that a binding's `hosts` cover, and then gives the value.
pub(crate) trait Lender: Send + Sync {
    /// The request is as the program sent it. The future runs on the threads for traffic, may take
    /// long, and is dropped if the program leaves.
    fn lend<'a>(&'a self, request: &'a mut Request) -> BoxFuture<'a, Result<Secret, Stop>>;

    /// The same for a connection to a database, whose URL it gives. The error is for the program.
    fn lend_url<'a>(&'a self, connect: Connect<'a>) -> BoxFuture<'a, Result<LentUrl, String>>;

    /// The secret that the binding is named after has a new value.
    fn rotate(&self, value: &Secret);
}

/// What a program asks of a database.
#[derive(Clone, Copy)]
pub(crate) struct Connect<'a> {
    pub to: &'a Destination,
    pub user: &'a str,
    pub database: &'a str,
    pub replicates: bool,
}

/// A value that one request may have. Only `Program::release` makes it.
pub(super) struct Released {
    pub binding: Arc<Binding>,
    pub value: Secret,
}

impl Binding {
    /// For the agent.
    pub(crate) fn lent(
        name: &str,
        placeholder: String,
        hosts: Vec<SecretHost>,
        lender: Arc<dyn Lender>,
    ) -> Self {
        Self {
            name: name.into(),
            holder: None,
            placeholder,
            hosts,
            ask: false,
            field: None,
            sign: None,
            account: None,
            source: Source::Lent(lender),
            seen: AtomicBool::new(false),
        }
    }

    /// What the program gets in place of the secret.
    pub(super) fn text(&self) -> &str {
        let url = self.account.as_ref().and_then(|it| it.url.as_ref());
        url.unwrap_or(&self.placeholder)
    }

    pub(super) fn is_in(&self, text: &[u8]) -> bool {
        text.len() >= self.placeholder.len()
            && memmem::find(text, self.placeholder.as_bytes()).is_some()
    }

    /// Whether an entry is about this host, whatever its method and path.
    pub(super) fn names(&self, host: &Host, port: u16) -> bool {
        let is_about = |entry: &SecretHost| entry.host.matches(host) && entry.port == port;
        self.hosts.iter().any(is_about)
    }

    /// For a call that has failed, if that may be because the placeholder never got its value.
    /// `reached` is where the call went without it. The text completes "The server …".
    pub(super) fn why_unused(&self, reached: Option<&Destination>) -> Option<String> {
        let fix = match reached {
            _ if self.seen.load(Relaxed) => return None,
            _ if self.ask => "If its API takes the key in a query or a body, set the secret's \
                              `field`. If the server itself needs the value, as to sign with it, \
                              remove the secret's `hosts`"
                .to_owned(),
            Some(to) if !self.names(&to.host, to.port) => format!(
                "It went to {to}; if it needs the secret there, add {:?} to the secret's `hosts`",
                to.https_entry()
            ),
            _ => return None,
        };
        let name = &self.name;
        Some(format!(
            "has a placeholder for the secret {name:?}, which was never seen in a header. {fix}"
        ))
    }

    /// Has replies scrubbed of the value, also in lower case, as an echo in a header's name is. The
    /// vault has warned of a short one.
    pub(super) fn hide(&self, value: &Secret, scrubber: &Scrubber) {
        let text = super::placeholder::without_payload(value.expose());
        for spelling in [text.to_owned(), text.to_ascii_lowercase()] {
            let _ = scrubber.add(&self.name, &Secret::new(spelling));
        }
    }
}
