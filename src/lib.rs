//! Gives a coding agent MCP tools that need credentials, and never the credentials.

mod cli;
mod clients;

mod hosted;

mod config;
mod plan;

mod secret;

mod wire;

#[doc(hidden)]
pub use cli::main as cli_main;
mod audit;
mod builtin;
mod files;
mod health;
mod text;

mod process;
