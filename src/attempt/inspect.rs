//! The work of `check`: starts every server that could be granted, and goes on past each failure.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use tokio::task::JoinSet;

use super::approvals::Approvals;
use super::confinement::Confiner;
use super::hooks;
use super::lockfile::{self, Change, Lock, Pins};
use super::reporter::Reporter;
use super::secrets::{self, Values};
use super::servers::Servers;
use super::{Error, Options, command};
use crate::agents;
use crate::config::{Config, Decision, Risk, Role};
use crate::hosted::Tool;
use crate::plan::{Consent, Granted, Pattern, Plan, plan};

/// The shape of `check --json`.
#[derive(Default, Serialize)]
pub(crate) struct Report {
    pub ok: bool,
    pub isolation: Option<String>,
    pub secrets: Vec<SecretReport>,
    pub servers: Vec<ServerReport>,
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
    /// The lock file, if it was written.
    pub pinned: Option<PathBuf>,
}

#[derive(Serialize)]
pub(crate) struct SecretReport {
    pub name: String,
    pub ok: bool,
}

#[derive(Serialize)]
pub(crate) struct ServerReport {
    pub slug: String,
    pub status: Status,
    pub hosted: bool,
    /// The plan's reason for the server as a whole.
    pub reason: Option<String>,
    pub tools: Vec<ToolReport>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Up,
    Failed,
    Withheld,
}

#[derive(Serialize)]
pub(crate) struct ToolReport {
    pub name: String,
    pub decision: Decision,
    pub risk: Risk,
    pub rule: String,
    /// `pinned`, `changed` or `new`; `None` if the server has no pins.
    pub pin: Option<&'static str>,
    /// How it differs from what was pinned before this check.
    pub changes: Vec<Change>,
}

pub(crate) struct Inspection {
    config: Config,
    options: Options,
    reporter: Arc<Reporter>,
    servers: Servers,
}

impl Inspection {
    pub(crate) fn new(mut config: Config, options: Options) -> Self {
        config.caller = BTreeMap::from([("kind".to_owned(), "anonymous".to_owned())]);
        // An attempt that is running may hold the fixed ports.
        config
            .servers
            .iter_mut()
            .for_each(|server| server.port = None);
        let reporter = Reporter::new(&options, None);
        Self {
            servers: Servers::new(&config, &options, reporter.clone()),
            config,
            options,
            reporter,
        }
    }

    pub(crate) fn awaited(&self) -> Vec<String> {
        self.servers.awaited()
    }

    pub(crate) async fn stop(&self) {
        self.servers.stop().await;
        self.reporter.close(None).await;
    }

    pub(crate) async fn report(&self, pin: bool) -> Report {
        let mut report = Report {
            warnings: self.config.warnings.clone(),
            ..Report::default()
        };
        if let Err(error) = self.examine(&mut report, pin).await {
            report.problems.push(error.message);
        }
        for text in report.problems.iter_mut().chain(&mut report.warnings) {
            *text = self.reporter.scrub(text);
        }
        report.ok = report.problems.is_empty();
        report
    }

    async fn examine(&self, report: &mut Report, pin: bool) -> Result<(), Error> {
        let mut lock = Lock::read(&self.config)?;
        let confiner = Confiner::new(&self.config, &self.options.state_dir)
            .map_err(|error| Error::new("isolation_unavailable", error))?;
        report.isolation = Some(confiner.describe());
        report.warnings.extend(confiner.warnings());
        // It is only looked for: running it would put a question to a person.
        if let Some(program) = self.config.approver.iter().flatten().next()
            && !command::exists(program)
        {
            report.problems.push(format!(
                "the approver {program:?} is not found or not executable, so every question would be refused"
            ));
        }
        report
            .warnings
            .extend(confiner.editable_helpers(&self.config));

        // Running `check` is the owner's yes to starting a server that needs one.
        let mut plan = plan(&lock.enforceable(&self.config));
        let asked: BTreeMap<_, _> = plan
            .to_confirm()
            .iter()
            .map(|asked| (asked.server.clone(), asked.reason.clone()))
            .collect();
        asked
            .keys()
            .for_each(|slug| plan.answer(slug, Consent::Yes));

        let values = self.fetch(&plan, report).await;
        let mut listings = self.list_tools(&plan, &values, &confiner, report).await?;
        let mut repinned = false;
        for granted in plan.granted() {
            let server = granted.server();
            let tools = listings.remove(&server.slug);
            let pin = pin && !matches!(server.role, Role::Builtin);
            let judged = tools
                .as_ref()
                .map(|tools| judge(granted, tools, lock.pins(&server.slug), pin, report));
            report.servers.push(ServerReport {
                slug: server.slug.clone(),
                status: if tools.is_some() {
                    Status::Up
                } else {
                    Status::Failed
                },
                hosted: granted.hosted() || (pin && tools.is_some()),
                reason: asked
                    .get(&server.slug)
                    .map(|reason| format!("asked once before it starts: {reason}")),
                tools: judged.unwrap_or_default(),
            });
            if let (true, Some(tools)) = (pin, tools) {
                lock.pin(&server.slug, &tools);
                repinned = true;
            }
        }
        // A group is for every server, so only all of their tools can show that it fits none.
        let all_up = report
            .servers
            .iter()
            .all(|server| server.status == Status::Up);
        if all_up && plan.withheld().is_empty() {
            report
                .warnings
                .extend(idle_members(&self.config, &report.servers));
        }
        report
            .servers
            .extend(plan.withheld().iter().map(|withheld| ServerReport {
                slug: withheld.server.clone(),
                status: Status::Withheld,
                hosted: false,
                reason: Some(withheld.reason.clone()),
                tools: Vec::new(),
            }));
        if let (true, Some(path)) = (repinned, lockfile::path(&self.config)) {
            lock.write(&path).map_err(|error| {
                Error::new(
                    "invalid_lock",
                    format!("cannot write {}: {error}", path.display()),
                )
            })?;
            report.pinned = Some(path);
        }
        Ok(())
    }

    async fn fetch(&self, plan: &Plan, report: &mut Report) -> Values {
        let names: BTreeSet<_> = plan
            .granted()
            .iter()
            .flat_map(|granted| granted.server().secrets())
            .collect();
        self.servers.set_awaited(
            names
                .iter()
                .map(|name| format!("the secret {name}"))
                .collect(),
        );
        let (mut sources, mut results) = (Vec::new(), Vec::new());
        for name in names {
            match secrets::locate(&self.config, name) {
                Ok(source) => sources.push((name.to_owned(), source)),
                Err(error) => results.push((name.to_owned(), Err(error))),
            }
        }
        results.extend(secrets::fetch(sources, &self.options.keeper, &self.reporter).await);
        if let Err(error) = secrets::bearer(
            self.config.bearer.as_ref(),
            &self.options.keeper,
            &self.reporter,
        )
        .await
        {
            results.push(("bearer".to_owned(), Err(error)));
        }
        let mut values = Values::new();
        for (name, result) in results {
            report.secrets.push(SecretReport {
                name: name.clone(),
                ok: result.is_ok(),
            });
            match result {
                Ok(value) => drop(values.insert(name, value)),
                Err(error) => report.problems.push(error.message),
            }
        }
        values
    }

    /// The tools of each server that has its secrets, starts and answers.
    async fn list_tools(
        &self,
        plan: &Plan,
        values: &Values,
        confiner: &Confiner,
        report: &mut Report,
    ) -> Result<BTreeMap<String, Vec<Tool>>, Error> {
        let (reporter, keeper) = (&self.reporter, &self.options.keeper);
        let approvals = Arc::new(Approvals::new(
            &self.config,
            &self.options,
            reporter.clone(),
        ));
        // Nobody is given this bearer, so the endpoints stay shut.
        let bearer = secrets::bearer(None, keeper, reporter).await?;
        let host = hooks::host(
            bearer,
            self.config.limits,
            keeper.clone(),
            reporter.clone(),
            approvals,
        );
        for granted in plan.granted() {
            if granted
                .server()
                .secrets()
                .all(|name| values.contains_key(name))
                && let Err(error) =
                    self.servers
                        .enlist(&host, granted, values, confiner, &Lock::default())
            {
                report.problems.push(error.message);
            }
        }
        let (mut starts, mut listings) = (self.servers.start_all(), JoinSet::new());
        while let Some((member, started)) = self.servers.next_started(&mut starts, confiner).await {
            listings.spawn(async move {
                let tools = async {
                    started?;
                    let tools = member.hosted.tools().await;
                    tools.map_err(|why| format!("did not list its tools: it {why}"))
                }
                .await;
                (member.hosted.slug().to_owned(), tools)
            });
        }
        let listings: BTreeMap<_, _> = listings.join_all().await.into_iter().collect();
        let listed = listings.into_iter().filter_map(|(slug, tools)| {
            let tools =
                tools.map_err(|why| report.problems.push(format!("the server {slug} {why}")));
            Some((slug, tools.ok()?))
        });
        Ok(listed.collect())
    }
}

/// A misspelt member leaves the real tool out of its group, which may be `operator_only`.
fn idle_members(config: &Config, servers: &[ServerReport]) -> Vec<String> {
    let mut warnings = Vec::new();
    for (name, group) in &config.groups {
        for member in &group.tools {
            let pattern = Pattern::new(member);
            let mut tools = servers.iter().flat_map(|server| &server.tools);
            if !tools.any(|tool| tool.name == *member || pattern.matches(&tool.name)) {
                warnings.push(format!("{member:?} in the group {name:?} matches no tool"));
            }
        }
    }
    warnings
}

/// Each tool's decision, and what is wrong with the server's rules, names and pins.
fn judge(
    granted: &Granted,
    tools: &[Tool],
    pins: Option<&Pins>,
    repinning: bool,
    report: &mut Report,
) -> Vec<ToolReport> {
    let (slug, policy) = (&granted.server().slug, granted.policy());
    let mut judged = Vec::new();
    for tool in tools {
        let verdict = policy.tool(&tool.name, tool.hints);
        let mut row = ToolReport {
            name: tool.name.clone(),
            decision: verdict.decision,
            risk: verdict.risk,
            rule: verdict.rule.to_string(),
            pin: (pins.is_some() || repinning).then_some("pinned"),
            changes: Vec::new(),
        };
        let drift = match pins.map(|pins| pins.get(&tool.name)) {
            Some(None) => Some(("new", &Value::Null)),
            Some(Some(pin)) if pin.digest != tool.digest => Some(("changed", &pin.definition)),
            _ => None,
        };
        if let Some((state, before)) = drift {
            row.changes = lockfile::changes(before, &tool.definition);
            if !repinning {
                (row.pin, row.decision) = (Some(state), Decision::Deny);
                row.rule = format!("valet.lock: {state} since it was pinned");
                report.problems.push(format!(
                    "{slug}: the tool {} is {state} since it was pinned, and stays hidden until \
                     you review it and run `mcp-valet check --pin`",
                    tool.name
                ));
            }
        }
        judged.push(row);
    }

    let names: BTreeSet<_> = tools.iter().map(|tool| &tool.name).collect();
    let gone = pins
        .into_iter()
        .flatten()
        .filter(|(name, _)| !repinning && !names.contains(name));
    report
        .warnings
        .extend(gone.map(|(name, _)| format!("{slug}: the pinned tool {name} is gone")));
    let hints: Vec<_> = tools
        .iter()
        .map(|tool| (tool.name.clone(), tool.hints))
        .collect();
    let unmatched = policy.unmatched_rules(&hints).into_iter();
    report.problems.extend(
        unmatched.map(|rule| format!("{slug}: {rule} matches no tool; correct it or remove it")),
    );
    let usable = judged.iter().filter(|tool| tool.decision != Decision::Deny);
    report.warnings.extend(agents::dropped_names(
        slug,
        &usable.map(|tool| tool.name.clone()).collect::<Vec<_>>(),
    ));
    judged
}
