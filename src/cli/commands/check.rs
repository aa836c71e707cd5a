//! `check`: the doctor.

use crate::attempt::Options;
use crate::attempt::check::inspect::Inspection;
use crate::attempt::check::report::{Report, SecretReport, ServerReport, Status};
use crate::catalog::logins::tools;
use crate::cli::args::{ConfigArg, StateArg};
use crate::cli::output::notices::Notices;
use crate::cli::output::table::Table;
use crate::cli::output::{self, Style};
use crate::cli::runtime::{Signals, block_on, status_of};
use crate::cli::{Failure, changes};
use crate::config::Decision;
use crate::isolation::exposure::short;
use crate::plan::PlannedLogin;
use crate::process::Keeper;
use crate::scrub::{Scrubbed, Scrubber};
use crate::text::harmless;

const EXAMPLES: &str = "\
Examples:
  mcp-valet check
  mcp-valet check --tools     Also what each tool may do, and by which rule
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
    /// Also list every tool, protected path and host
    #[arg(long)]
    tools: bool,
    /// Print the whole report as JSON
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
        crate::isolation::project::accept(&std::env::current_dir().unwrap_or_default(), &state_dir);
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
                never = notices.show_progress_anywhere(|| inspection.awaited()) => match never {},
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
        // No secret has been read.
        Scrubber::default().scrub(Report {
            problems: vec![problem],
            ..Report::default()
        })
    };
    let printed = if args.json {
        output::json(&report)
    } else {
        print(&report, args.tools)
    };
    if report.ok {
        printed
    } else {
        Err(Failure::silent(1))
    }
}

fn print(report: &Scrubbed<Report>, in_full: bool) -> Result<(), Failure> {
    if let Some(isolation) = &report.isolation {
        labelled(Style::Bold, "Isolation:", isolation)?;
    }
    for row in report.enforced.iter().filter(|it| in_full || it.is_weaker) {
        output::say(&format!("  {}: {}", row.what, row.here))?;
    }
    if !report.protect.is_empty() {
        labelled(Style::Bold, "Protected:", &report.protect.join(", "))?;
    }
    for (label, paths) in [
        ("Hidden:", &report.hidden),
        ("Read-only:", &report.read_only),
    ] {
        let paths: Vec<_> = paths.iter().map(|path| short(path.as_ref())).collect();
        if in_full && !paths.is_empty() {
            labelled(Style::Bold, label, &paths.join(", "))?;
        }
    }
    for server in &report.servers {
        print_server(server, in_full)?;
    }
    if in_full && !report.servers.is_empty() {
        output::print("\n")?;
    }
    for PlannedLogin {
        login,
        lent,
        reason,
        ..
    } in &report.logins
    {
        let state = match lent {
            true => format!("lent for {}; {reason}", tools(login.service)),
            false => format!("withheld; {reason}"),
        };
        labelled(Style::Bold, &format!("{}:", login.slug), &state)?;
    }
    report.secrets.iter().try_for_each(print_secret)?;
    let mut network = report.network.clone();
    network.retain(|used| in_full || used.decision != "allow");
    output::network::print(&network)?;
    output::print("\n")?;
    for problem in &report.problems {
        labelled(Style::Bad, "Problem:", problem)?;
    }
    for warning in &report.warnings {
        labelled(Style::Warn, "Warning:", warning)?;
    }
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

fn print_secret(secret: &SecretReport) -> Result<(), Failure> {
    let found = if secret.ok { "found" } else { "NOT FOUND" };
    let label = format!("Secret {}:", harmless(&secret.name));
    let hosts = secret
        .hosts
        .iter()
        .flatten()
        .map(|host| match host.as_str() {
            "ask" => "the hosts that you allow when asked",
            host => host,
        });
    let state = match Vec::from_iter(hosts).join(", ").as_str() {
        "" => format!("{found}, not bound"),
        hosts => format!("{found}, bound to {hosts}"),
    };
    labelled(Style::Bold, &label, &state)
}

fn print_server(server: &ServerReport, in_full: bool) -> Result<(), Failure> {
    let mut state = match (server.status, server.tools.len()) {
        (Status::Up, 1) => "up, 1 tool".to_owned(),
        (Status::Up, count) => format!("up, {count} tools"),
        (Status::Failed, _) => "not up (see below)".to_owned(),
        (Status::Withheld, _) => "withheld".to_owned(),
    };
    let counts = [Decision::Allow, Decision::Confirm, Decision::Deny].map(|decision| {
        let count = server
            .tools
            .iter()
            .filter(|tool| tool.decision == decision)
            .count();
        (count > 0).then(|| format!("{count} {decision}"))
    });
    if !server.tools.is_empty() {
        state += &format!(
            " ({})",
            Vec::from_iter(counts.into_iter().flatten()).join(", ")
        );
    }
    if server.status == Status::Up && !server.hosted {
        state += "; not hosted, so none of its calls is checked";
    }
    state.extend(server.reason.iter().flat_map(|reason| ["; ", reason]));
    if in_full {
        output::print("\n")?;
    }
    labelled(Style::Bold, &format!("{}:", server.slug), &state)?;
    if in_full && !server.tools.is_empty() {
        print_tools(server)?;
    }
    print_changes(server)
}

fn print_tools(server: &ServerReport) -> Result<(), Failure> {
    let mut table = Table::new(["TOOL", "DECISION", "RISK", "DECIDED BY"]);
    for tool in &server.tools {
        table.row([
            tool.name.as_str().into(),
            tool.decision.into(),
            tool.risk.as_str().into(),
            tool.rule.as_str().into(),
        ]);
    }
    table.print()
}

/// How its tools differ from their pins.
fn print_changes(server: &ServerReport) -> Result<(), Failure> {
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
