//! Every message between a client and the server passes here, in both directions.
//!
//! `call::call` is the way of a request that the grant decides: validate, decide, ask, record,
//! send. `methods::open` has the few requests that always pass. What comes back is read as the server wrote
//! it, filtered by the grant, and only then scrubbed: all in `reply`.

mod audited;
mod call;
mod confirm;
mod decide;
mod era;
mod gateway;
mod grant;
mod methods;
mod named;
mod permit;
mod record;
mod refusal;
mod reply;
mod request;
mod restrict;
mod state;

pub(crate) use gateway::{Gate, GateOptions, Tool};
pub(crate) use named::{Named, Pass, RequestGate};
pub(crate) use permit::{Own, Permit};
pub(crate) use record::CallIds;
pub(crate) use reply::inbound::{Downstream, ServerRequest};
pub(crate) use request::Request;
