//! The MCP servers that run inside this process.

#![forbid(unsafe_code)]

mod memory;
pub(crate) mod messages;
mod server;

pub(crate) use memory::memory;
pub(crate) use messages::messages;
