//! The command line: arguments, terminal output and exit codes.

#![forbid(unsafe_code)]

mod args;
mod changes;
mod commands;
mod failure;
mod glossary;
mod output;
mod runtime;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::process;
use commands::{
    approve, audit, call, check, confine, demo, health, init, login, logs, manual, messages, plan,
    retention, run, secret, serve, stdio,
};
use failure::Failure;

const EXAMPLES: &str = "\
Examples:
  mcp-valet demo            See a whole attempt; needs no set-up
  mcp-valet init            Write valet.toml from your MCP configs
  mcp-valet check           Start each server and say what is wrong
  mcp-valet run -- claude   Run an agent with the granted servers
  mcp-valet approve         Answer its questions in a second terminal
  mcp-valet audit           See what it called";

/// Gives a coding agent MCP tools that need credentials, and never the credentials.
#[derive(Parser)]
#[command(name = "mcp-valet", version, after_help = EXAMPLES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Show a whole attempt, with nothing to install or configure
    #[command(after_help = "Examples:\n  mcp-valet demo")]
    Demo,
    /// Start an agent with the granted servers, and stop them when it exits
    Run(run::Args),
    /// Start the granted servers for a runner, with JSON lines on stdout and stdin
    Serve(serve::Args),
    /// Be one stdio MCP server with the granted servers' tools, for an editor
    Stdio(stdio::Args),
    /// Start each server, see which secrets are found, and say what is wrong
    Check(check::Args),
    /// Make one tool call from inside `run`
    Call(call::Args),
    /// Wait for calls that need approval, and answer them
    Approve(approve::Args),
    /// Write valet.toml from your MCP clients' configs
    Init(init::Args),
    /// Store, list or remove the secrets that mcp-valet keeps
    Secret(secret::Args),
    /// Sign in to a remote server that uses OAuth
    Login(login::Args),
    /// Forget a server's OAuth tokens
    #[command(after_help = "Examples:\n  mcp-valet logout notion")]
    Logout(login::Account),
    #[command(hide = true, name = crate::vault::oauth::REFRESH_COMMAND)]
    RefreshLogin,
    /// Show what the attempt file grants, and why
    Plan(plan::Args),
    /// Show the latest start of each server on this host
    Health(health::Args),
    /// Show what an attempt was granted and what it called
    Audit(audit::Args),
    /// Show what an attempt's servers wrote to stderr
    Logs(logs::Args),
    /// Show or set how long the state folder keeps audit logs
    Retention(retention::Args),
    /// Read, write, seal or remove the agents' message stores
    Messages(messages::Args),
    /// Start a runner's agent confined; `ready.confine` has its first arguments
    #[command(hide = true)]
    Confine(confine::Args),
    /// Print the attempt file's JSON Schema
    #[command(hide = true)]
    Schema,
    #[command(hide = true)]
    DemoAgent,
    #[command(hide = true)]
    DemoServer,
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
    process::limit_name_lookups();
    process::raise_descriptor_limit();
    process::prepare_signals();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return bad_usage(&error),
    };
    let result = match cli.command {
        Command::Run(args) => run::run(args),
        Command::Serve(args) => serve::run(args),
        Command::Stdio(args) => stdio::run(args),
        Command::Confine(args) => confine::run(args),
        Command::Check(args) => check::run(args),
        Command::Call(args) => call::run(args),
        Command::Approve(args) => approve::run(args),
        Command::Init(args) => init::run(args),
        Command::Secret(args) => secret::run(args),
        Command::Login(args) => login::login(args),
        Command::Logout(account) => login::logout(account),
        Command::RefreshLogin => login::refresh(),
        Command::Plan(args) => plan::run(args),
        Command::Health(args) => health::run(args),
        Command::Audit(args) => audit::run(args),
        Command::Logs(args) => logs::run(args),
        Command::Retention(args) => retention::run(args),
        Command::Messages(args) => messages::run(args),
        Command::Schema => output::print(include_str!("../../packaging/valet.schema.json")),
        Command::Demo => demo::run(),
        Command::DemoAgent => demo::agent(),
        Command::DemoServer => demo::server(),
        Command::Man => manual::man(&Cli::command()),
        Command::Completions { shell } => manual::completions(&Cli::command(), shell),
    };
    let Err(failure) = result else {
        return ExitCode::SUCCESS;
    };
    if !failure.message.is_empty() {
        output::error(&failure.message);
    }
    ExitCode::from(failure.status)
}

/// Clap also reports `--help` and `--version` this way.
fn bad_usage(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    if error.kind() == clap::error::ErrorKind::DisplayHelp {
        let _ = output::print(glossary::for_help(&error.to_string()));
    }
    let in_run = std::env::args_os()
        .nth(1)
        .is_some_and(|command| command == "run" || command == "confine");
    ExitCode::from(match (error.use_stderr(), in_run) {
        (false, _) => 0,
        (true, false) => 2,
        (true, true) => run::OWN_FAILURE,
    })
}
