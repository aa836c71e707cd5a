//! `mcp-valet health`

use chrono::SecondsFormat;

use super::Failure;
use super::args::StateArg;
use super::output::{self, Style};
use super::table::{Cell, Table};
use crate::health;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  mcp-valet health\n  mcp-valet health --json")]
pub(super) struct Args {
    #[command(flatten)]
    state: StateArg,
    /// Print the array that goes into a heartbeat's `tool_servers`
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: Args) -> Result<(), Failure> {
    let log = health::read(&args.state.dir()?);
    if let Some(warning) = &log.warning {
        output::warn(warning);
    }
    if args.json {
        return output::json(&log.entries);
    }
    if log.entries.is_empty() {
        return output::say("No server starts are on record.");
    }
    let mut table = Table::new(["SERVER", "STARTED", "LAST START"]);
    for entry in log.entries {
        let (word, style) = if entry.started {
            ("yes", Style::Good)
        } else {
            ("no", Style::Bad)
        };
        let at = entry
            .last_started_at
            .to_rfc3339_opts(SecondsFormat::Secs, true);
        table.row([entry.slug.into(), Cell::styled(word, style), at.into()]);
    }
    table.print()
}
