//! All that leaves an attempt: events, notices, audit records and spans.

pub(super) mod event;
pub(super) mod outbox;
pub(super) mod reporter;
mod traces;
