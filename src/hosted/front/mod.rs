//! What the agent talks to: an HTTP endpoint for each server, or `stdio` for all of them.
//!
//! `listener` accepts connections, `admission` checks who speaks and how much, `endpoint` turns a
//! request into a message for the proxy, and `response` turns the proxy's exchange into JSON or SSE.

mod admission;
mod endpoint;
mod listener;
mod peer;
mod response;
pub(super) mod stdio;
mod timeout_stream;

pub(super) use admission::Admission;
pub(super) use listener::Listener;
