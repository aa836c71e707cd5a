//! `check`: the doctor.

use crate::attempt::Options;
use crate::attempt::check::inspect::{Inspection, Report, ServerReport, Status};
use crate::cli::args::{ConfigArg, StateArg};
use crate::cli::output::notices::Notices;
use crate::cli::output::table::Table;
use crate::cli::output::{self, Style};
use crate::cli::runtime::{Signals, block_on, status_of};
use crate::cli::{Failure, changes};
use crate::isolation::exposure::short;
use crate::process::Keeper;
use crate::scrub::Scrubbed;
use crate::text::harmless;

const EXAMPLES: &str = "\
Examples:
  mcp-valet check
  mcp-valet check --pin       Record today's tool definitions in valet.lock
  mcp-valet check --accept    After reviewing a change that an agent may have made

Exit status: 1 if there is a problem.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    config: ConfigArg,
    #[command(flatten)]
    state: StateArg,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Write each server's tools to valet.lock; later, new or changed ones are hidden
    #[arg(long)]
    pin: bool,
    /// Accept the attempt file and valet.lock although they are new, or changed while an agent ran
    #[arg(long)]
    accept: bool,
}

pub(in crate::cli) fn run(args: Args) -> Result<(), Failure> {
    let (config, state_dir) = (args.config.load()?, args.state.dir()?);
    if args.pin && config.origin.path.is_none() {
        return Err(Failure::usage(
            "--pin writes valet.lock beside the attempt file, so it needs -c FILE",
        ));
    }
    if args.accept {
        changes::accept(&config, &state_dir)?;
    }
    changes::ask_if_new(&config, &state_dir)?;
    // Starting the servers of a file that an agent wrote would hand it the secrets.
    let changed = changes::find(&config, &state_dir)?;
    let report = if changed.is_empty() {
        block_on(async {
            let (mut signals, notices) = (Signals::catch()?, Notices::default());
            let inspection = Inspection::new(
                config,
                Options::with_keeper(Keeper::current(), state_dir).log(notices.log()),
            );
            let report = tokio::select! {
                report = inspection.report(args.pin) => Ok(report),
                signal = signals.next() => Err(Failure::silent(status_of(signal))),
                never = notices.show_progress(|| inspection.awaited()) => match never {},
            };
            inspection.stop().await;
            notices.flush();
            report
        })?
    } else {
        let problem = format!(
            "{}. Nothing was started.{}\n{}",
            changes::describe(&changed),
            changes::show(&config, &state_dir, &changed),
            changes::how_to_accept(&config, &state_dir)
        );
        Scrubbed::own_words(Report {
            problems: vec![problem],
            ..Report::default()
        })
    };
    let printed = if args.json {
        output::json(&report)
    } else {
        print(&report)
    };
    if report.ok {
        printed
    } else {
        Err(Failure::silent(1))
    }
}

fn print(report: &Scrubbed<Report>) -> Result<(), Failure> {
    if let Some(isolation) = &report.isolation {
        labelled(Style::Bold, "Isolation:", isolation)?;
    }
    if !report.protect.is_empty() {
        labelled(Style::Bold, "Protected:", &report.protect.join(", "))?;
    }
    for (label, paths) in [
        ("Hidden:", &report.hidden),
        ("Read-only:", &report.read_only),
    ] {
        let paths: Vec<_> = paths.iter().map(|path| short(path.as_ref())).collect();
        if !paths.is_empty() {
            labelled(Style::Bold, label, &paths.join(", "))?;
        }
    }
    if !report.secrets.is_empty() {
        let state = |ok| if ok { "found" } else { "NOT FOUND" };
        let secrets: Vec<_> = report
            .secrets
            .iter()
            .map(|secret| format!("{} {}", secret.name, state(secret.ok)))
            .collect();
        labelled(Style::Bold, "Secrets:", &secrets.join(", "))?;
    }
    report.servers.iter().try_for_each(print_server)?;
    crate::cli::output::network::print(&report.network)?;
    output::print("\n")?;
    report
        .warnings
        .iter()
        .try_for_each(|warning| labelled(Style::Warn, "Warning:", warning))?;
    report
        .problems
        .iter()
        .try_for_each(|problem| labelled(Style::Bad, "Problem:", problem))?;
    if let Some(path) = &report.pinned {
        output::say(&format!("Pinned in {}.", path.display()))?;
    }
    match report.problems.len() {
        0 if !report.exposed.is_empty() => output::say(&format!(
            "No problems found. Exposed to the agent: {} (see the warnings).",
            report.exposed.len()
        )),
        0 => output::print(Style::Good.paint("No problems found.") + "\n"),
        1 => output::say("1 problem found."),
        count => output::say(&format!("{count} problems found.")),
    }
}

fn print_server(server: &ServerReport) -> Result<(), Failure> {
    let mut state = match (server.status, server.tools.len()) {
        (Status::Up, 1) => "up, 1 tool".to_owned(),
        (Status::Up, count) => format!("up, {count} tools"),
        (Status::Failed, _) => "not up (see below)".to_owned(),
        (Status::Withheld, _) => "withheld".to_owned(),
    };
    if server.status == Status::Up && !server.hosted {
        state += "; not hosted, so none of its calls is checked";
    }
    state.extend(server.reason.iter().flat_map(|reason| ["; ", reason]));
    output::print("\n")?;
    labelled(Style::Bold, &format!("{}:", server.slug), &state)?;
    if server.tools.is_empty() {
        return Ok(());
    }
    let mut table = Table::new(["TOOL", "DECISION", "RISK", "DECIDED BY"]);
    for tool in &server.tools {
        table.row([
            tool.name.as_str().into(),
            tool.decision.into(),
            tool.risk.as_str().into(),
            tool.rule.as_str().into(),
        ]);
    }
    table.print()?;
    for tool in &server.tools {
        for change in &tool.changes {
            output::say(&format!(
                "{}: {}",
                harmless(&tool.name),
                harmless(&change.at)
            ))?;
            for (style, sign, value) in [
                (Style::Bad, '-', &change.pinned),
                (Style::Good, '+', &change.now),
            ] {
                if !value.is_null() {
                    output::print(
                        style.paint(&format!("  {sign} {}", harmless(&value.to_string()))) + "\n",
                    )?;
                }
            }
        }
    }
    Ok(())
}

fn labelled(style: Style, label: &str, text: &str) -> Result<(), Failure> {
    output::print(format!(
        "{} {}\n",
        style.paint(label),
        output::harmless_lines(text, "  ")
    ))
}
