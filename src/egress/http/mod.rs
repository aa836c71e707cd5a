//! The requests on a connection that we read: plain HTTP, or TLS that we have opened.

mod connection;
mod forward;
mod host;
mod message;
mod range;
mod reply;
mod scrub;
mod websocket;

pub(super) use connection::Connection;
