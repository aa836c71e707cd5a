//! The command line: arguments, terminal output and exit codes. A file per command.

#![forbid(unsafe_code)]

mod args;
mod audit;
mod failure;
mod health;
mod manual;
mod messages;
mod output;
mod table;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::process;
use failure::Failure;

const EXAMPLES: &str = "\
Examples:
  mcp-valet demo                           See a whole attempt; needs no set-up
  mcp-valet init                           Write valet.toml from your MCP configs
  mcp-valet check                          Start each server and say what is wrong
  mcp-valet run -- claude -p \"fix the bug\"  Run an agent with the granted servers
  mcp-valet approve                        Answer its questions in a second terminal
  mcp-valet audit                          See what it called";

/// Gives a coding agent MCP tools that need credentials, and never the credentials.
#[derive(Parser)]
#[command(name = "mcp-valet", version, after_help = EXAMPLES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show the latest start of each server on this host
    Health(health::Args),
    /// Show what an attempt was granted and what it called
    Audit(audit::Args),
    /// List, print, seal or remove the agents' message stores
    Messages(messages::Args),
    /// Print the man page
    #[command(hide = true)]
    Man,
    /// Print a shell's completion script
    #[command(hide = true)]
    Completions { shell: clap_complete::Shell },
}

/// The whole of the `mcp-valet` program.
pub fn main() -> ExitCode {
    if let Some(status) = process::keeper_main() {
        return status;
    }
    process::protect_self();
    let result = match Cli::parse().command {
        Command::Health(args) => health::run(args),
        Command::Audit(args) => audit::run(args),
        Command::Messages(args) => messages::run(args),
        Command::Man => manual::man(),
        Command::Completions { shell } => manual::completions(shell),
    };
    result.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
