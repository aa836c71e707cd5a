//! The audit log: what an attempt was granted and what it called. It has no results, and only the
//! arguments that the owner chose.

#![forbid(unsafe_code)]

mod chain;
mod folder;
mod log;
mod reader;
mod record;
mod retention;
pub(crate) mod stderr;
mod unlisted;
mod writer;

pub(crate) use chain::verify;
pub(crate) use folder::{AttemptLog, attempts, new_id};
pub(crate) use log::AuditLog;
pub(crate) use reader::LogReader;
pub use record::Call;
pub(crate) use record::{Ending, Heading, Outcome, Sent, VERSION, parse_traceparent};
pub(crate) use retention::Retention;
