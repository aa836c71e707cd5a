//! What a server sends back: filtered by the grant, and only then scrubbed.

pub(super) mod explain;
pub(super) mod filter;
pub(super) mod inbound;
pub(super) mod request_state;
