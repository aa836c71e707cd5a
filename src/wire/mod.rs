//! JSON-RPC as bytes: the envelope is parsed and the payload stays as it was written.

#![forbid(unsafe_code)]

pub(crate) mod apps;
pub(crate) mod budget;
mod envelope;
pub(crate) mod era;
mod json;
pub(crate) mod lines;
pub(crate) mod mcp_headers;
mod method;
mod pages;
pub(crate) mod rpc;
mod scan;
pub(crate) mod skim;
pub(crate) mod sse;
pub(crate) mod task_ids;

pub(crate) use envelope::{Field, Invalid, Kind, Message, folded};
pub(crate) use era::Era;
pub(crate) use json::{Json, quote};
pub(crate) use method::Method;
pub(crate) use pages::Cursors;
