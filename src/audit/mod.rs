//! The audit log: what an attempt was granted and what it called, without arguments or results.

#![forbid(unsafe_code)]

mod folder;
mod log;
mod reader;
mod record;
mod unlisted;
mod writer;

pub(crate) use folder::{AttemptLog, attempts, new_id};
pub(crate) use log::AuditLog;
pub(crate) use reader::LogReader;
pub use record::Call;
pub(crate) use record::{Ending, Heading, Outcome, Sent, VERSION};
