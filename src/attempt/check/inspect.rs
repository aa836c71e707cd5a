//! The work of `check`: starts every server that could be granted, and goes on past each failure.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tokio::task::JoinSet;

use super::report::{Report, SecretReport, ServerReport, Status, ToolReport};
use super::restrictions;
use super::startup::{self, Started};
use crate::agents;
use crate::attempt::context::Context;
use crate::attempt::{Error, Mode, Options};
use crate::audit::Ending;
use crate::config::{Config, Decision, Role};
use crate::hosted::Tool;
use crate::isolation::confinement::Confiner;
use crate::isolation::exposure::{Exposure, Survey};
use crate::plan::{Granted, Pattern, plan};
use crate::process::helper;
use crate::scrub::{Scrubbed, Scrubber};
use crate::trust::lockfile::{self, Lock};

pub(crate) struct Inspection(Context);

impl Inspection {
    pub(crate) fn new(mut config: Config, mut options: Options) -> Self {
        options.mode = Mode::Check;
        config.caller = BTreeMap::from([("kind".to_owned(), "anonymous".to_owned())]);
        // An attempt that is running may hold the fixed ports.
        for server in &mut config.servers {
            server.port = None;
        }
        Self(Context::new(config, options))
    }

    pub(crate) fn awaited(&self) -> Vec<String> {
        self.0.servers.awaited()
    }

    pub(crate) async fn stop(&self) {
        self.0.servers.stop().await;
        self.0.reporter.close(None, Ending::Stopped).await;
    }

    pub(crate) async fn report(&self, pin: bool) -> Scrubbed<Report> {
        let mut report = Report::default();
        if let Err(error) = self.examine(&mut report, pin).await {
            report.problems.push(error.message);
        }
        report.warnings.extend(Confiner::remedy(&self.0.config));
        report.network = self.0.servers.networks.egress.settle();
        report.ok = report.problems.is_empty();
        self.0.reporter.scrubber.scrub(report)
    }

    async fn examine(&self, report: &mut Report, pin: bool) -> Result<(), Error> {
        let config = &*self.0.config;
        let warn = |text: &str| report.warnings.push(text.into());
        let mut started = startup::start(&self.0, warn).await?;
        report.isolation = Some(started.confiner.describe());
        self.survey(&started.confiner, report);
        // It is only looked for: running it would put a question to a person.
        if let Some(program) = config.approver.iter().flatten().next()
            && !helper::exists(program)
        {
            report.problems.push(format!(
                "the approver {program:?} is not found or not executable, so every question would be refused"
            ));
        }
        report.logins = started.plan.logins().to_vec();
        let mut listings = self.list_tools(&mut started).await;
        let mut problems = std::mem::take(&mut started.problems);
        problems.sort_by(|a, b| a.server.cmp(&b.server));
        let missing = problems.iter().filter_map(|error| error.reference.as_ref());
        for name in missing.chain(started.values.keys()) {
            let (ok, name) = (started.values.contains_key(name), name.clone());
            let bound = config.secrets.get(&name).filter(|spec| spec.is_bound());
            let hosts = bound.map(|spec| {
                let hosts = spec.hosts.iter().map(ToString::to_string);
                hosts.chain(spec.ask.then(|| "ask".into())).collect()
            });
            report.secrets.push(SecretReport { name, ok, hosts });
        }
        let messages = problems.into_iter().map(|error| error.message);
        report.problems.extend(messages);

        let unanswered = plan(&started.lock.enforceable(config));
        let (asked, plan, lock) = (unanswered.to_confirm(), &started.plan, &mut started.lock);
        let mut repinned = false;
        for granted in plan.granted() {
            let server = granted.server();
            let tools = listings.remove(&server.slug);
            let pin = pin && !matches!(server.role, Role::Builtin);
            let judged = tools
                .as_ref()
                .map(|tools| judge(granted, tools, lock, &self.0.reporter.scrubber, pin, report));
            report.servers.push(ServerReport {
                slug: server.slug.clone(),
                status: if tools.is_some() {
                    Status::Up
                } else {
                    Status::Failed
                },
                hosted: granted.hosted() || (pin && tools.is_some()),
                reason: (asked.iter().find(|asked| asked.server == server.slug))
                    .map(|asked| format!("asked once before it starts: {}", asked.reason)),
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
                .extend(idle_members(config, &report.servers));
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
        if let (true, Some(path)) = (repinned, lockfile::path(config)) {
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

    /// What the agent is kept from, and what it is not.
    fn survey(&self, confiner: &Confiner, report: &mut Report) {
        let config = &*self.0.config;
        report.enforced = confiner.enforced();
        report.protect = config.agent.protect.iter().map(|set| set.name()).collect();
        let refusal = confiner.admit(&confiner.agent()).err();
        report.problems.extend(refusal.map(|why| why.to_string()));
        report.warnings.extend(confiner.projects().unreviewed());
        let survey = Survey::new(config, confiner);
        [report.hidden, report.read_only] = survey.protected();
        report.exposed = survey.with_own_files().finish(&self.0.reporter.scrubber);
        let warning = |it: &Exposure| format!("{} is exposed: {}", it.path, it.why);
        report.warnings.extend(report.exposed.iter().map(warning));
    }

    /// The tools of each server that is up and lists them.
    async fn list_tools(&self, started: &mut Started) -> BTreeMap<String, Vec<Tool>> {
        let (mut tasks, mut listings) = (JoinSet::new(), BTreeMap::new());
        for member in self.0.servers.members() {
            let slug = member.hosted.slug().to_owned();
            if !started.down.contains(&slug) {
                tasks.spawn(async move { (slug, member.hosted.tools().await) });
            }
        }
        for (slug, tools) in tasks.join_all().await {
            match tools {
                Ok(tools) => drop(listings.insert(slug, tools)),
                Err(why) => {
                    let message = format!("the server {slug} did not list its tools: it {why}");
                    let error = Error::new("server_failed", message).of_server(&slug);
                    started.problems.push(error);
                }
            }
        }
        listings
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
    lock: &Lock,
    scrubber: &Scrubber,
    repinning: bool,
    report: &mut Report,
) -> Vec<ToolReport> {
    let (slug, policy) = (&granted.server().slug, granted.policy());
    let pins = lock.digests(slug, scrubber);
    let definitions = lock.definitions(slug, scrubber);
    let mut judged = Vec::new();
    for tool in tools {
        let verdict = policy.tool(&tool.real_name, tool.hints);
        let mut row = ToolReport {
            name: tool.name.clone(),
            decision: verdict.decision,
            risk: verdict.risk,
            rule: restrictions::with_restrictions(granted, tool),
            pin: (pins.is_some() || repinning).then_some("pinned"),
            changes: Vec::new(),
        };
        let drift = match pins.as_ref().map(|pins| pins.get(&tool.name)) {
            Some(None) => Some(("new", &Value::Null)),
            Some(Some(digests)) if !digests.contains(&tool.digest) => {
                Some(("changed", &definitions[&tool.name]))
            }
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
    let gone = definitions
        .iter()
        .filter(|(name, _)| !repinning && !names.contains(name));
    report
        .warnings
        .extend(gone.map(|(name, _)| format!("{slug}: the pinned tool {name} is gone")));
    let real_names: Vec<_> = tools.iter().map(|tool| tool.real_name.as_str()).collect();
    let unmatched = policy.unmatched_rules(&real_names).into_iter();
    report.problems.extend(
        unmatched.map(|rule| format!("{slug}: {rule} matches no tool; correct it or remove it")),
    );
    restrictions::examine(granted, tools, &mut report.problems, &mut report.warnings);
    let usable = judged.iter().filter(|tool| tool.decision != Decision::Deny);
    report.warnings.extend(agents::dropped_names(
        slug,
        &usable.map(|tool| tool.name.clone()).collect::<Vec<_>>(),
    ));
    judged
}
