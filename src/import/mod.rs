//! Reads the configs of MCP clients, and drafts an attempt file from them.

#![forbid(unsafe_code)]

mod choices;
mod convert;
mod converter;
pub(crate) mod draft;
mod env_files;
pub(crate) mod existing;
pub(crate) mod find;
mod mcp_remote;
pub(crate) mod moving;
mod needs;
mod oauth;
mod reference;
mod secrets;
mod stdio;
mod value;
pub(crate) mod write;
