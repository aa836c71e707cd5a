//! `mcp-valet retention`

use clap::value_parser;

use crate::audit::Retention;
use crate::cli::args::StateArg;
use crate::cli::{Failure, output};

const EXAMPLES: &str = "\
Examples:
  mcp-valet retention                               What is set
  mcp-valet retention --days 90 --bytes 1000000000  Set it, and apply it now
  mcp-valet retention --clear                       Go by limits.audit_bytes";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    /// Drop audit files that were last written this long ago
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    days: Option<u64>,
    /// Keep all audit files together within this size
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(65_536..))]
    bytes: Option<u64>,
    /// Keep the logs of this many attempts, and of all that are live
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    attempts: Option<u64>,
    /// Remove the setting
    #[arg(long, conflicts_with_all = ["days", "bytes", "attempts"])]
    clear: bool,
    #[command(flatten)]
    state: StateArg,
}

pub(in crate::cli) fn run(args: Args) -> Result<(), Failure> {
    let dir = args.state.dir()?;
    let unwritable = |error| Failure::failed(format!("cannot write in {}: {error}", dir.display()));
    if args.clear {
        Retention::clear(&dir).map_err(unwritable)?;
    } else if args.days.or(args.bytes).or(args.attempts).is_some() {
        let retention = Retention {
            days: args.days,
            bytes: args.bytes,
            attempts: args.attempts,
        };
        retention.save(&dir).map_err(unwritable)?;
        output::say(&format!(
            "Dropped {} audit files.",
            retention.apply(&dir, 0).len()
        ))?;
    }
    let set = Retention::load(&dir).map_err(|error| {
        Failure::failed(format!(
            "retention.json in {} {error}; set it anew",
            dir.display()
        ))
    })?;
    let Some(set) = set else {
        return output::say("No retention is set, so each attempt's limits.audit_bytes applies.");
    };
    let [days, bytes, attempts] = [set.days, set.bytes, set.attempts]
        .map(|limit| limit.map_or("any".into(), |limit| limit.to_string()));
    output::say(&format!(
        "Audit logs are kept within: days {days}, bytes {bytes}, attempts {attempts}."
    ))
}
