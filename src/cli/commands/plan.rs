//! `plan`: the decisions and why. It starts nothing and reads no secret.

use std::collections::{HashMap, HashSet};

use serde_json::json;

use super::plan_call;
use crate::cli::Failure;
use crate::cli::args::ConfigArg;
use crate::cli::output::table::{Cell, Table};
use crate::cli::output::{self, Style};
use crate::config::{Config, Decision, Granularity, Risk, Role, Rules, Server, Target};
use crate::plan::{Hints, Pattern, PlannedLogin, Policy, ServerDecision, Verdict, plan};
use crate::trust::lockfile::Lock;

/// Stands for whatever a wildcard matches, so that a pattern can be tried as a name.
const ANY: char = '\u{fffc}';

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mcp-valet plan                       What valet.toml grants, and by which rule
  mcp-valet plan --profile review      The same, narrowed by a profile
  mcp-valet plan --call github create_issue '{\"owner\": \"acme\", \"repo\": \"api\"}'
  mcp-valet plan --json -c attempt.json")]
pub(in crate::cli) struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Print the evidence and the servers to confirm as JSON
    #[arg(long)]
    json: bool,
    /// Say what one call with these arguments would get, and why
    #[arg(long, num_args = 3, value_names = ["SERVER", "TOOL", "JSON"], action = clap::ArgAction::Set)]
    call: Vec<String>,
}

pub(in crate::cli) fn run(args: Args) -> Result<(), Failure> {
    let config = args.config.load()?;
    config
        .warnings
        .iter()
        .for_each(|warning| output::warn(warning));
    let config = Lock::read(&config)
        .map_err(Failure::failed)?
        .enforceable(&config);
    if let [slug, tool, arguments] = args.call.as_slice() {
        return plan_call::run(
            &config,
            [slug, tool, arguments].map(String::as_str),
            args.json,
        );
    }
    if !args.json {
        return print(&config);
    }
    let plan = plan(&config);
    output::json(&json!({"evidence": plan.evidence(), "to_confirm": plan.to_confirm()}))
}

/// The table for people, in the order of the attempt file.
pub(in crate::cli) fn print(config: &Config) -> Result<(), Failure> {
    if config.servers.is_empty() && config.logins.is_empty() {
        return output::say("The attempt file has no servers.");
    }
    let plan = plan(config);
    let whole = |decided: &ServerDecision| -> [Cell; 3] {
        [
            "(the server)".into(),
            decided.decision.into(),
            decided.reason.as_str().into(),
        ]
    };
    let mut by_slug: HashMap<&str, (Cell, Vec<[Cell; 3]>)> = HashMap::new();
    for withheld in plan.withheld() {
        by_slug.insert(
            &withheld.server,
            (Cell::styled("withheld", Style::Bad), vec![whole(withheld)]),
        );
    }
    for asked in plan.to_confirm() {
        by_slug.insert(
            &asked.server,
            (Cell::styled("ask first", Style::Warn), vec![whole(asked)]),
        );
    }
    for granted in plan.granted() {
        let server = granted.server();
        let mut rows = Vec::new();
        if config.granularity == Granularity::Server && matches!(server.role, Role::User) {
            rows.push(whole(granted.decided()));
        }
        if granted.hosted() {
            let subjects = subjects(config, &server.slug, server.rules.as_ref(), Some(server));
            rows.extend(calls(config, granted.policy(), subjects, Some(server)));
            rows.extend(granted.policy().all_restrictions().iter().map(|block| {
                [
                    format!("{} (otherwise)", block.written.tools.join(", ")).into(),
                    block.written.otherwise.into(),
                    block.describe().into(),
                ]
            }));
        }
        let status = if granted.hosted() { "hosted" } else { "direct" };
        by_slug.insert(&server.slug, (Cell::styled(status, Style::Good), rows));
    }

    for PlannedLogin {
        login,
        policy,
        lent,
        reason,
        ..
    } in plan.logins()
    {
        let subjects = subjects(config, &login.slug, login.rules.as_ref(), None);
        let withheld = [
            "(the login)".into(),
            Decision::Deny.into(),
            reason.as_str().into(),
        ];
        let shown = match lent {
            true => (
                Cell::styled("lent", Style::Good),
                calls(config, policy, subjects, None),
            ),
            false => (Cell::styled("withheld", Style::Bad), vec![withheld]),
        };
        by_slug.insert(&login.slug, shown);
    }

    let mut table = Table::new(["SERVER", "STATUS", "FOR", "DECISION", "WHY"]);
    let servers = config.servers.iter().map(|server| &*server.slug);
    for slug in servers.chain(config.logins.iter().map(|login| &*login.slug)) {
        let Some((status, rows)) = by_slug.remove(slug) else {
            continue;
        };
        let mut head = Some((slug, status));
        for [subject, decision, why] in rows {
            let (slug, status) = head.take().unwrap_or(("", "".into()));
            table.row([slug.into(), status, subject, decision, why]);
        }
    }
    table.print()?;
    if plan.granted().iter().any(|granted| !granted.hosted()) {
        output::say(
            "\nThe agent's CLI reaches a direct server by itself: none of its calls is checked.",
        )?;
    }
    Ok(())
}

/// What a call would get, for each thing that the file mentions and then for anything else.
/// A login has no `server`, and its requests no annotations.
fn calls(
    config: &Config,
    policy: &Policy,
    subjects: Vec<String>,
    server: Option<&Server>,
) -> Vec<[Cell; 3]> {
    let sample = |pattern: &str| Pattern::new(pattern).example(ANY);
    let writes = server.map_or(Hints::default(), |_| Hints::of_class(Risk::Write));
    let tool = |pattern: &str| policy.tool(&sample(pattern), writes);
    let registered: HashSet<&String> = server.iter().flat_map(|it| &it.tools).collect();
    let mut rows: Vec<(String, Verdict)> = Vec::new();
    for subject in subjects {
        let verdict = match Target::of(&subject) {
            Target::Group(name) => {
                if let Some(group) = config.groups.get(name) {
                    let title = group.title.as_deref().unwrap_or(name);
                    let members = group.tools.iter();
                    rows.extend(
                        members.map(|member| (format!("{member} ({title})"), tool(member))),
                    );
                }
                continue;
            }
            Target::Risk(class) => {
                let hints = Risk::named(class).map(Hints::of_class).unwrap_or_default();
                policy.tool(&sample("*"), hints)
            }
            Target::Resource(uri) => policy.resource(&sample(uri)),
            Target::Prompt(name) => policy.prompt(&sample(name)),
            Target::Name if registered.contains(&subject) => policy.tool(&subject, writes),
            Target::Name => tool(&subject),
        };
        rows.push((subject, verdict));
    }
    let unannotated = policy.tool(&sample("*"), Hints::default());
    if unannotated.decision != tool("*").decision {
        rows.push(("(no annotations)".into(), unannotated));
    }
    let rest = match (server, rows.is_empty()) {
        (Some(_), true) => "(any tool)",
        (Some(_), false) => "(other tools)",
        (None, true) => "(any request)",
        (None, false) => "(other requests)",
    };
    rows.push((rest.into(), tool("*")));
    rows.into_iter()
        .map(|(subject, verdict)| {
            [
                subject.into(),
                verdict.decision.into(),
                (*verdict.rule).into(),
            ]
        })
        .collect()
}

/// The registered tools, then what the rules, the profile, the host and the groups single out.
fn subjects(
    config: &Config,
    slug: &str,
    rules: Option<&Rules>,
    server: Option<&Server>,
) -> Vec<String> {
    let profile = config
        .profile
        .as_ref()
        .and_then(|name| config.profiles.get(name)?.get(slug));
    let rules = rules
        .into_iter()
        .chain(profile.map(|profile| &profile.rules))
        .flat_map(|rules| rules.written());
    let kind = format!("mcp:{slug}");
    let limits = config
        .runner_limit
        .iter()
        .flat_map(|limit| limit.of_type(&kind));
    let reserved = config
        .groups
        .iter()
        .filter(|(_, group)| group.operator_only);
    let mut seen = HashSet::from(["*".to_owned()]);
    let classes = server.into_iter().flat_map(|it| &it.risk);
    (server.into_iter().flat_map(|it| it.tools.clone()))
        .chain(rules.map(|(_, rule)| rule.to_owned()))
        .chain(classes.flat_map(|(_, tools)| tools.clone()))
        .chain(limits.flat_map(|entry| entry.verbs.keys().cloned()))
        .chain(reserved.map(|(name, _)| format!("group:{name}")))
        .filter(|subject| seen.insert(subject.clone()))
        .collect()
}
