//! What stands behind a program's own network: the only way out of it.
//!
//! An attempt has one [`Egress`], which makes a `Program` for each confined server and for the
//! agent. `capture` takes the program's connections, and `decide` refuses each, passes it on
//! unread, or has `http` read it, with TLS opened under the `ca`. Each of the `ways` in which a
//! credential travels finds its placeholders in a request. Once the `binding` has released the
//! value, that way puts it in, and the reply is scrubbed. The `ledger` counts what was allowed and
//! refused.

#![forbid(unsafe_code)]

mod account;
mod binding;
mod bundle;
mod ca;
mod capture;
mod consent;
mod database_url;
mod decide;
mod http;
mod ledger;
mod names;
mod placeholder;
mod program;
mod refusal;
mod request;
mod resolver;
mod setup;
mod slots;
mod stores;
mod ways;

pub(crate) use account::Account;
pub(crate) use binding::{Binding, BoxFuture, Connect, Lender};
pub(crate) use capture::{Mechanism, Reach};
pub(crate) use database_url::{DatabaseUrl, PORT as POSTGRES_PORT};
pub use ledger::NetworkUse;
pub(crate) use ledger::{HostQuestion, Observer};
pub(crate) use placeholder::{PASSWORD_FORM, like as placeholder_like};
pub(crate) use request::{Loan, Request, Stop};
pub(crate) use setup::{Access, Egress, Secrets, SetupError, lack};
pub(crate) use ways::aws::{Claim as AwsClaim, Session as AwsSession};
