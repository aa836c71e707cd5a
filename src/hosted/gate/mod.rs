//! Every message between a client and the server passes here, in both directions.
//!
//! `call::call` is the way of a request that the grant decides: validate, decide, ask, record,
//! send. `open` has the few requests that always pass. What comes back is read as the server wrote
//! it, filtered by the grant, and only then scrubbed: a reply in `outgoing`, and whatever else the
//! server says in `inbound`.

mod audited;
mod call;
mod confirm;
mod era;
mod explain;
mod filter;
mod follow;
mod gateway;
mod grant;
mod inbound;
mod listen;
mod open;
mod outgoing;
mod permit;
mod poll;
mod record;
mod refusal;
mod request;
mod request_state;
mod restrict;
mod state;
mod tasks;
mod translate;

pub(crate) use gateway::{Gate, GateOptions, Tool};
pub(crate) use inbound::{Downstream, ServerRequest};
pub(crate) use permit::{Own, Permit};
pub(crate) use record::CallIds;
pub(crate) use request::Request;
