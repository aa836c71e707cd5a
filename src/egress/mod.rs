//! What stands behind a program's own network: the only way out of it.
//!
//! An attempt has one [`Egress`], which makes a `Program` for each confined server and for the
//! agent. `resolver` gives each allowed name an address of its own, so that `relay` knows which
//! name a connection is for. Most connections are passed on unread. Toward a host with a bound
//! secret, `http` opens TLS under the `authority`, `swap` puts the value in the place of the
//! `placeholder`, and the reply is scrubbed. The `ledger` counts what was allowed and refused.

#![forbid(unsafe_code)]

mod authority;
mod body;
mod http;
mod ledger;
mod names;
mod placeholder;
mod program;
mod refusal;
mod relay;
mod resolver;
mod setup;
mod swap;
mod trust;
mod websocket;

pub use ledger::NetworkUse;
pub(crate) use ledger::Observer;
pub(crate) use setup::{Access, Egress, SetupError, lack};
