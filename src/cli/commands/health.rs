//! `mcp-valet health`

use std::path::Path;

use chrono::SecondsFormat;

use crate::cli::Failure;
use crate::cli::args::StateArg;
use crate::cli::output::table::{Cell, Table};
use crate::cli::output::{self, Style};
use crate::health::{self, HealthEntry};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  mcp-valet health\n  mcp-valet health --json")]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    state: StateArg,
    /// Print the array that goes into a heartbeat's `tool_servers`
    #[arg(long)]
    json: bool,
}

pub(in crate::cli) fn run(args: Args) -> Result<(), Failure> {
    let state_dir = args.state.dir()?;
    if args.json {
        output::json(&read(&state_dir))
    } else {
        print(&state_dir)
    }
}

fn read(state_dir: &Path) -> Vec<HealthEntry> {
    let log = health::read(state_dir);
    if let Some(warning) = &log.warning {
        output::warn(warning);
    }
    log.entries
}

pub(in crate::cli) fn print(state_dir: &Path) -> Result<(), Failure> {
    let entries = read(state_dir);
    if entries.is_empty() {
        return output::say("No server starts are on record.");
    }
    let mut table = Table::new(["SERVER", "STARTED", "LAST START"]);
    for entry in entries {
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
