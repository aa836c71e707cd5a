//! The attempt's side of `logins`: a gate for each, and the files of the agent's tools.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::Error;
use super::context::Context;
use super::network::Lent;
use crate::agents::Contents;
use crate::hosted::Host;
use crate::isolation::confinement::Confiner;
use crate::isolation::settings::{LentFile, without_credentials};
use crate::logins::{Lending, Provision};
use crate::plan::Plan;
use crate::vault::Values;

pub(super) fn lend(
    context: &Context,
    host: &Host,
    plan: &Plan,
    values: &Values,
    confiner: &mut Confiner,
) -> Result<Lent, Error> {
    let reporter = context.reporter.clone();
    let lending = Lending {
        config: &context.config,
        env: &context.env,
        values,
        keeper: &context.options.keeper,
        scrubber: &context.reporter.scrubber,
        notice: std::sync::Arc::new(move |text| reporter.notice(text)),
        settings_in: without_credentials,
    };
    let mut provision = Provision::default();
    for planned in plan.lent() {
        let slug = &planned.login.slug;
        let gate = host.request_gate(slug, &planned.policy);
        let added = provision.add(&lending, &planned.login, gate);
        added.map_err(|why| Error::new("invalid_attempt", format!("{slug} {why}")))?;
    }
    let mut env = BTreeMap::new();
    for (name, value) in provision.env {
        env.insert(name.into(), value.map(OsString::from));
    }
    // Each file is in the agent's home. A variable names a copy too, since an agent may have no home
    // of its own, and without mounts two attempts in one repository share theirs.
    let mut contents = Contents::default();
    for (file, text) in provision.files {
        let copy = contents.file(file.variable.to_lowercase(), text.clone());
        env.insert(file.variable.into(), Some(copy.clone().into()));
        confiner.lend(LentFile {
            in_home: file.in_home,
            text,
            copy,
        });
    }
    confiner.projects_mut().lent = provision.dotenv;
    let files = contents.create(context.config.agent.user.as_deref());
    Ok(Lent {
        bindings: provision.bindings,
        env,
        files: files.map_err(|why| Error::new("internal", why))?,
    })
}
