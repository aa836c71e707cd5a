//! The clients' side: the calls in flight, MCP sessions, and which client gets a server's message.
//! It knows no HTTP.
//!
//! A front hands each message to the `Proxy`. A request becomes a `Caller` with a task of its own,
//! so it can outlive the exchange that brought it. The front reads what is meant for the client
//! from an `Exchange`.

mod caller;
mod clients;
mod dispatch;
mod exchange;
mod legacy;
mod outlet;
mod route;
mod session;

pub(crate) use dispatch::{Envelope, Proxy};
pub(crate) use exchange::Exchange;
pub(crate) use outlet::Next;
pub(crate) use session::Session;
