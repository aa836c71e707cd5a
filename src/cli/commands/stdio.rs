//! `stdio`: an attempt as one stdio MCP server, for an editor's config.

use crate::attempt::{Attempt, Event, Mode, Options};
use crate::cli::args::{ConfigArg, StateArg};
use crate::cli::output::notices::Notices;
use crate::cli::runtime::{Signals, block_on};
use crate::cli::{Failure, changes};
use crate::config::{Config, Isolation};
use crate::hosted::{Extensions, StdioInput};
use crate::isolation::environment::SERVERS_VARIABLE;
use crate::process::Keeper;

const EXAMPLES: &str = "\
Examples:
  mcp-valet stdio -c /home/me/valet.toml          All servers; tools are named SERVER__TOOL
  mcp-valet stdio -c /home/me/valet.toml github   One server, with its own names

Calls are decided, logged and scrubbed as under `run`, but the editor's agent is not confined.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    config: ConfigArg,
    #[command(flatten)]
    state: StateArg,
    /// The servers to serve [default: all that are granted]
    #[arg(value_name = "SERVER")]
    servers: Vec<String>,
}

pub(in crate::cli) fn run(args: Args) -> Result<(), Failure> {
    refuse_inside_a_run(&args.servers)?;
    let (mut config, state_dir) = (args.config.load()?, args.state.dir()?);
    if config.origin.path.is_none() {
        return Err(Failure::usage(
            "stdin carries MCP here, so name the attempt file with -c FILE",
        ));
    }
    changes::refuse_if_changed(&config, &state_dir)?;
    if config.agent.user.is_some() {
        return Err(Failure::usage(
            "agent.user cannot be enforced, since the editor starts the agent; use `run`, or remove the key",
        ));
    }
    choose(&mut config, &args.servers)?;
    let notices = Notices::default();
    if limits_the_agent(&config) {
        notices.log()(
            "[agent] does not hold here, since the editor starts the agent; `run` confines one",
        );
    }
    let mut options = Options::with_keeper(Keeper::current(), state_dir).log(notices.log());
    options.mode = Mode::Sidecar;
    let result = block_on(async {
        let mut input = StdioInput::open();
        // Servers that start with the client's extensions need not be started again for them.
        options.extensions = input
            .peek()
            .await
            .as_ref()
            .and_then(Extensions::declared_in);
        let mut signals = Signals::catch()?;
        let attempt = Attempt::start(config, options);
        let result = tokio::select! {
            served = serve(&attempt, &args.servers, input) => served,
            _ = signals.next() => Ok(()),
        };
        attempt.stop().await;
        result
    });
    notices.flush();
    result
}

/// A CLI that `run` started may also load the user's own entries, and `init` has those start us.
fn refuse_inside_a_run(named: &[String]) -> Result<(), Failure> {
    let hosted = std::env::var(SERVERS_VARIABLE).unwrap_or_default();
    let hosted: serde_json::Value = serde_json::from_str(&hosted).unwrap_or_default();
    match named.iter().find(|name| hosted.get(name).is_some()) {
        Some(name) => Err(Failure::failed(format!(
            "`mcp-valet run` serves {name} to this agent already"
        ))),
        None => Ok(()),
    }
}

/// `protect` does not count: it is on by default, and it holds for the servers.
fn limits_the_agent(config: &Config) -> bool {
    let agent = &config.agent;
    agent.isolation == Isolation::Require
        || !(agent.hide.is_empty() && agent.hide_patterns.is_empty())
}

/// Keeps the servers named. The editor reaches none directly, and none through its endpoint.
fn choose(config: &mut Config, named: &[String]) -> Result<(), Failure> {
    let slugs = Vec::from_iter(config.servers.iter().map(|server| server.slug.clone()));
    if let Some(unknown) = named.iter().find(|name| !slugs.contains(name)) {
        let known = slugs.join(", ");
        return Err(Failure::usage(format!(
            "the attempt file has no server {unknown:?}; it has: {known}"
        )));
    }
    config
        .servers
        .retain(|server| named.is_empty() || named.contains(&server.slug));
    for server in &mut config.servers {
        (server.needs_hosting, server.port) = (true, None);
    }
    config.bearer = None;
    Ok(())
}

async fn serve(attempt: &Attempt, named: &[String], input: StdioInput) -> Result<(), Failure> {
    let Some(Event::Ready(ready)) = next_news(attempt).await? else {
        return Ok(());
    };
    if let Some(withheld) = named
        .iter()
        .find(|name| !ready.servers.iter().any(|it| it.slug == **name))
    {
        return Err(Failure::failed(format!(
            "the server {withheld} is not granted, or lacks a secret; `mcp-valet plan` and `mcp-valet check` say why"
        )));
    }
    tokio::select! {
        served = attempt.serve_stdio(named.len() != 1, input) => {
            served.map_err(|error| Failure::failed(format!("the client's pipe broke: {error}")))
        }
        ended = next_news(attempt) => ended.map(drop),
    }
}

/// `ready`, the end, or a fatal error. The other events are in the logs already.
async fn next_news(attempt: &Attempt) -> Result<Option<Event>, Failure> {
    loop {
        match attempt.next_event().await {
            Some(Event::Error(error)) if error.fatal => return Err(Failure::failed(error.message)),
            news @ (Some(Event::Ready(_)) | None) => return Ok(news),
            Some(_) => {}
        }
    }
}
