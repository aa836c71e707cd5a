//! The server's side. It knows no client, and sends nothing without a `Permit`.
//!
//! A `Supervisor` keeps one `Connection` open, through crashes and rotations. A connection is one
//! process or one remote session: it has a `Link` to carry messages, and a table of the requests
//! that wait. The link delivers to an `Inbox`, which settles those requests and hands everything
//! else, unscrubbed, to an `Observer`.

mod audience;
mod catalog;
mod connection;
mod handshake;
mod ids;
mod in_process;
mod inbox;
mod lazy_cache;
pub(super) mod link;
mod listing;
mod observer;
mod opening;
mod packages;
mod refresh;
mod remote;
mod retry;
mod server_error;
mod settings;
mod shared;
mod source;
mod starts;
mod stderr;
mod stdio;
mod supervisor;

pub(crate) use audience::Extensions;
pub(crate) use catalog::{Catalog, Entry};
pub(crate) use connection::Connection;
pub(crate) use handshake::Handshake;
pub(crate) use in_process::Responder;
pub(crate) use lazy_cache::LazyFiles;
pub(crate) use link::Connector;
pub(crate) use listing::{Listing, catalog, list_for_client};
pub(crate) use observer::{Observer, Sender};
pub(crate) use packages::Packages;
pub(crate) use remote::Remote;
pub(crate) use retry::retry;
pub(crate) use server_error::ServerError;
pub(crate) use settings::StartOptions;
pub(crate) use source::Source;
pub(crate) use supervisor::Supervisor;
