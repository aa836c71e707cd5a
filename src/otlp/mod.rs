//! OpenTelemetry spans for an attempt and its calls, made only from scrubbed records.
//!
//! `span` follows the semantic conventions for MCP, `protobuf` writes OTLP's encoding, and the
//! `Exporter` posts batches from a task of its own, so that no call waits for a collector.

#![forbid(unsafe_code)]

mod exporter;
mod protobuf;
mod span;

pub(crate) use exporter::Exporter;
