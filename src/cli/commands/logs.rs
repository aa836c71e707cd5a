//! `mcp-valet logs`

use super::attempts;
use crate::audit::{self, stderr};
use crate::cli::args::StateArg;
use crate::cli::{Failure, output};

const EXAMPLES: &str = "\
Examples:
  mcp-valet logs                   The last attempt, live or ended
  mcp-valet logs --server github   Only this server";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    /// An attempt's id, or the start of it [default: the last attempt]
    attempt: Option<String>,
    /// Only this server
    #[arg(long, value_name = "NAME")]
    server: Option<String>,
    /// Print JSON, one object per line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    state: StateArg,
}

pub(in crate::cli) fn run(args: Args) -> Result<(), Failure> {
    let state_dir = args.state.dir()?;
    let unreadable = |error| {
        Failure::failed(format!(
            "cannot read the logs in {}: {error}",
            state_dir.display()
        ))
    };
    let all = audit::attempts(&state_dir).map_err(unreadable)?;
    let attempt = attempts::choose(&all, args.attempt.as_deref(), "", &state_dir)?;
    let mut pieces = stderr::read(&state_dir, &attempt.id).map_err(unreadable)?;
    pieces.retain(|piece| {
        args.server
            .as_ref()
            .is_none_or(|slug| *slug == piece.server)
    });
    if pieces.is_empty() {
        let whose = args.server.as_deref().unwrap_or("any server");
        output::warn(&format!("attempt {} has no stderr of {whose}", attempt.id));
    }
    for piece in &pieces {
        for line in piece.text.lines() {
            if args.json {
                let line =
                    serde_json::json!({"at": piece.at, "server": piece.server, "text": line});
                output::json_line(&line.to_string())?;
            } else {
                let (time, line) = (piece.at.format("%H:%M:%S"), crate::text::harmless(line));
                output::print(format!("{time} {}  {line}\n", piece.server))?;
            }
        }
    }
    Ok(())
}
