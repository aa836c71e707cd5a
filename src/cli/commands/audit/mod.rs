//! `mcp-valet audit`

mod sheet;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::thread::sleep;
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use serde_json::Value;

use super::attempts;
use crate::audit::{self, AttemptLog, LogReader, Outcome};
use crate::cli::Failure;
use crate::cli::args::StateArg;
use crate::cli::output::{self, network::Totals};
use crate::plan::Pattern;
use sheet::{Layout, RUNNING, Sheet, UNKNOWN};

const EXAMPLES: &str = "\
Examples:
  mcp-valet audit                                 The last attempt
  mcp-valet audit --follow                        A live one, until it ends
  mcp-valet audit --server github --tool 'get_*'  Only these calls
  mcp-valet audit --outcome refused,declined      What a rule or you refused
  mcp-valet audit --label workflow=nightly        The last attempt with this label
  mcp-valet audit --list                          The attempts that have a log";

const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    /// An attempt's id, or the start of it [default: the last attempt]
    attempt: Option<String>,
    /// List the attempts that have a log
    #[arg(long, conflicts_with_all = ["attempt", "follow", "Filter"])]
    list: bool,
    /// Only attempts with this label; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// Go on printing until the attempt ends; prefers one that is live
    #[arg(short, long)]
    follow: bool,
    /// Wait for the next attempt to begin, and follow it
    #[arg(long, conflicts_with_all = ["attempt", "list"])]
    next: bool,
    /// Exit with 1 unless the log's hash chain shows it to be whole
    #[arg(long, conflicts_with_all = ["list", "follow", "next", "Filter"])]
    verify: bool,
    /// Also hold it to this `audit_head`, from the attempt's `end` event
    #[arg(long, value_name = "HASH", requires = "verify")]
    head: Option<String>,
    #[command(flatten)]
    filter: Filter,
    /// Show every record, however many, and those of servers that started as planned
    #[arg(long)]
    all: bool,
    /// Print the records as JSON, one per line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    state: StateArg,
}

#[derive(clap::Args)]
struct Filter {
    /// Only records of servers that match
    #[arg(long, value_name = "PATTERN", value_parser = pattern)]
    server: Option<Pattern>,
    /// Only calls of tools that match
    #[arg(long, value_name = "PATTERN", value_parser = pattern)]
    tool: Option<Pattern>,
    /// Only calls with one of these decisions
    #[arg(long, value_delimiter = ',', value_parser = ["allow", "confirm", "deny"])]
    decision: Vec<String>,
    /// Only calls with one of these outcomes
    #[arg(long, value_delimiter = ',', value_parser = outcomes())]
    outcome: Vec<String>,
}

fn outcomes() -> PossibleValuesParser {
    let stored = Outcome::ALL.map(Outcome::as_str).into_iter();
    PossibleValuesParser::new(stored.chain([RUNNING, UNKNOWN]))
}

fn pattern(source: &str) -> Result<Pattern, std::convert::Infallible> {
    Ok(Pattern::new(source))
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

impl Filter {
    fn is_given(&self) -> bool {
        self.server.is_some()
            || self.tool.is_some()
            || !self.decision.is_empty()
            || !self.outcome.is_empty()
    }

    fn passes(&self, record: &Value) -> bool {
        let matches = |pattern: &Option<Pattern>, field: &str| {
            pattern
                .as_ref()
                .is_none_or(|p| record[field].as_str().is_some_and(|v| p.matches(v)))
        };
        let among = |list: &[String], field: &str| {
            list.is_empty() || list.iter().any(|wanted| record[field] == *wanted)
        };
        // A plan's decision is about a whole server, and `--decision` asks for calls.
        (self.decision.is_empty() || record["event"] != "plan")
            && matches(&self.server, "server")
            && matches(&self.tool, "tool")
            && among(&self.decision, "decision")
            && among(&self.outcome, "outcome")
    }
}

pub(in crate::cli) fn run(mut args: Args) -> Result<(), Failure> {
    let state_dir = args.state.dir()?;
    let unreadable = |error: io::Error| {
        Failure::failed(format!(
            "cannot read the audit logs in {}: {error}",
            state_dir.display()
        ))
    };
    let labelled = |attempt: &AttemptLog| {
        (args.label.iter()).all(|(name, value)| attempt.heading()["labels"][name] == *value)
    };
    let mut all = audit::attempts(&state_dir).map_err(unreadable)?;
    if args.next {
        let earlier = BTreeSet::from_iter(all.drain(..).map(|attempt| attempt.id));
        if !args.json {
            output::say("Waiting for the next attempt.")?;
        }
        // An attempt locks its file before it writes the first record.
        let has_begun =
            |attempt: &AttemptLog| !earlier.contains(&attempt.id) && attempt.heading().is_object();
        while all.is_empty() {
            sleep(POLL);
            let now = audit::attempts(&state_dir).map_err(unreadable)?.into_iter();
            all.extend(now.filter(has_begun).find(labelled));
        }
        args.follow = true;
    } else {
        all.retain(labelled);
    }
    if args.list {
        return attempts::list(&all, args.json);
    }
    let which = if args.label.is_empty() {
        ""
    } else {
        " with those labels"
    };
    let live =
        (all.iter()).rfind(|attempt| args.follow && args.attempt.is_none() && attempt.is_live());
    let attempt = live.map_or_else(
        || attempts::choose(&all, args.attempt.as_deref(), which, &state_dir),
        Ok,
    )?;
    if args.verify {
        return attempts::verify(attempt, args.head.as_deref(), args.json);
    }
    if !args.json {
        output::say(&format!("Attempt {}", attempt.id))?;
    }
    let mut reader = LogReader::new(attempt);
    let layout = match (args.json, args.follow) {
        (true, _) => Layout::Json,
        (false, true) => Layout::Stream(None),
        (false, false) => Layout::Table(Vec::new()),
    };
    let passes = |record: &Value| args.filter.passes(record);
    let mut sheet = Sheet::new(layout, args.all || args.filter.is_given(), &passes);
    let (mut damaged, mut lost) = (0, 0);
    let mut hosts = Totals::default();
    let (mut unfinished, mut unlisted) = (BTreeMap::new(), 0);
    let live = loop {
        let live = reader.is_live().map_err(unreadable)?;
        while let Some(line) = reader.next_line().map_err(unreadable)? {
            let Ok(Value::Object(mut record)) = serde_json::from_slice(line) else {
                damaged += 1;
                continue;
            };
            record.shift_remove("hash");
            let record = Value::Object(record);
            match record["event"].as_str().unwrap_or_default() {
                "log" if record["version"].as_u64() > Some(audit::VERSION) => {
                    return Err(Failure::failed(
                        "only a newer mcp-valet can read this attempt's log",
                    ));
                }
                "network" if !args.json && !args.follow => {
                    hosts.add(record);
                    continue;
                }
                "lost" => lost += record["records"].as_u64().unwrap_or(0),
                // Each call is shown once, so `sent` waits to see whether a `call` closes it.
                "sent" => {
                    unfinished.insert(record["call"].as_u64(), record);
                    continue;
                }
                "call" => drop(unfinished.remove(&record["call"].as_u64())),
                "unlisted" => unlisted = record["total"].as_u64().unwrap_or(0),
                _ => {}
            }
            sheet.add(&record)?;
        }
        if !(live && args.follow) {
            break live;
        }
        sleep(POLL);
    };
    for mut record in unfinished.into_values() {
        record["outcome"] = if live { RUNNING } else { UNKNOWN }.into();
        sheet.add(&record)?;
    }
    hosts.records().try_for_each(|record| sheet.add(record))?;
    sheet.finish()?;
    for (count, what) in [
        (
            reader.dropped_parts().into(),
            "files dropped to stay within limits.audit_bytes or the folder's retention",
        ),
        (
            unlisted,
            "records of a flood, such as refused calls, that were only counted",
        ),
        (lost, "records that could not be written"),
        (damaged, "damaged lines"),
    ] {
        if count > 0 {
            output::warn(&format!("this log is not complete; {what}: {count}"));
        }
    }
    Ok(())
}
