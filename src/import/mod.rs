//! Reads the configs of MCP clients, and drafts an attempt file from them.

#![forbid(unsafe_code)]

mod bindings;
mod choices;
mod convert;
mod converter;
mod defaults;
pub(crate) mod draft;
pub(crate) mod existing;
pub(crate) mod find;
mod format;
pub(crate) mod gained;
pub(crate) mod logins;
mod mcp_remote;
pub(crate) mod moved;
pub(crate) mod moving;
mod needs;
mod oauth;
mod paths;
pub(crate) mod redirect;
mod reference;
mod routes;
mod secrets;
mod settings;
mod stdio;
pub(crate) mod undo;
mod url;
mod value;
