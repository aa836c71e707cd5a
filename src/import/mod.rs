//! Reads the configs of MCP clients, and drafts an attempt file from them.

#![forbid(unsafe_code)]

mod choices;
mod convert;
mod converter;
pub(crate) mod draft;
mod env_files;
pub(crate) mod existing;
pub(crate) mod find;
mod format;
pub(crate) mod gained;
mod mcp_remote;
pub(crate) mod moved;
pub(crate) mod moving;
mod needs;
mod oauth;
pub(crate) mod redirect;
mod reference;
mod secrets;
mod stdio;
pub(crate) mod undo;
mod value;
