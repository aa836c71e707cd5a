//! Gives a coding agent MCP tools that need credentials, and never the credentials.
//!
//! Most people want the `mcp-valet` program. This library is for a runner written in Rust: it has
//! the events and operations of `mcp-valet serve` as types.
//!
//! ```
//! use mcp_valet::{Attempt, Config, Event, Options};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let scratch = tempfile::tempdir()?;
//! # let state_dir = scratch.path();
//! let config = Config::from_json(r#"{"memory": {"attach": ["team"]}}"#)?;
//! assert_eq!(mcp_valet::plan(&config).evidence()["granted"][0]["server"], "valet-memory");
//!
//! let options = Options::new("/usr/bin/mcp-valet", state_dir);
//! let attempt = Attempt::start(config, options);
//! while let Some(event) = attempt.next_event().await {
//!     match event {
//!         Event::Ready(ready) => {
//!             // Start the agent with `ready.servers` and `ready.bearer`. When it has exited:
//!             assert_eq!(ready.servers[0].slug, "valet-memory");
//!             attempt.stop().await;
//!         }
//!         Event::Confirm(question) => attempt.answer(question.id, false, None)?,
//!         Event::Error(error) if error.fatal => return Err(error.into()),
//!         _ => {}
//!     }
//! }
//! assert!(mcp_valet::health(state_dir)[0].started);
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]

mod agents;
mod attempt;
mod audit;
mod authority;
mod builtin;
mod catalog;
mod cli;
mod config;
mod egress;
mod files;
mod health;
mod host_env;
mod hosted;
mod import;
mod isolation;
mod logins;
mod net;
mod otlp;
mod plan;
mod process;
mod scrub;
mod secret;
mod terminal;
mod text;
mod trust;
mod vault;
mod wire;

pub use attempt::{
    Answer, Attempt, Confirm, End, Endpoint, Error, Event, Options, Ready, Remember, Status,
};
pub use audit::Call;
#[doc(hidden)]
pub use cli::main as cli_main;
pub use config::{Config, ConfigError};
pub use egress::NetworkUse;
pub use health::HealthEntry;
pub use plan::{Plan, plan};

/// The latest start of each server on this host, oldest first: a heartbeat's `tool_servers`.
/// A log that is missing or damaged reads as empty.
pub fn health(state_dir: &std::path::Path) -> Vec<HealthEntry> {
    health::read(state_dir).entries
}
