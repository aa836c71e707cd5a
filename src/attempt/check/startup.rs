//! The start-up of `check`, which notes each failure and goes on to find the others.

use std::collections::BTreeSet;

use crate::attempt::Error;
use crate::attempt::context::Context;
use crate::attempt::steps::Planned;
use crate::isolation::confinement::Confiner;
use crate::plan::Plan;
use crate::trust::lockfile::Lock;
use crate::vault::Values;

pub(super) struct Started {
    pub lock: Lock,
    pub confiner: Confiner,
    pub plan: Plan,
    pub values: Values,
    /// The slugs of the servers that did not come up.
    pub down: BTreeSet<String>,
    pub problems: Vec<Error>,
}

pub(super) async fn start(context: &Context, mut warn: impl FnMut(&str)) -> Result<Started, Error> {
    let (lock, confiner) = context.load(&mut warn)?;
    context.warn_of_workspace(&confiner, &mut warn);
    let Planned {
        lock,
        mut confiner,
        plan,
    } = context.decide(lock, confiner).await?;
    let mut problems = Vec::new();
    let note = |missing| {
        problems.push(Error::from(missing));
        Ok(())
    };
    let values = context.fetch(&plan, note).await?;
    let projects = confiner.projects_mut();
    projects.learn_secrets(&values, &context.reporter.scrubber);
    // The file's bearer is only read. Nobody learns the one in use, so these endpoints stay shut.
    problems.extend(context.vault.bearer().await.err().map(Error::from));
    let hosting = context.open_host(None, &values, false)?;
    // Every tool is listed, whatever the pins, and those of direct servers too.
    for granted in plan.granted() {
        let bound = context
            .refuse_namesake(granted.server(), &confiner)
            .and_then(|()| context.servers.bind(&hosting, granted, &confiner, None));
        problems.extend(bound.err());
    }
    let mut down = BTreeSet::new();
    let mut starts = context.start_servers(context.servers.members(), &confiner);
    while let Some(failed) = starts.next_failure().await? {
        down.insert(failed.member.hosted.slug().to_owned());
        problems.push(failed.error());
    }
    context.admit_agent(&hosting.host, &plan, &values, &mut confiner)?;
    Ok(Started {
        lock,
        confiner,
        plan,
        values,
        down,
        problems,
    })
}
