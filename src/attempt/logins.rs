//! The attempt's side of `logins`: a gate for each, and a folder for the files of the agent's tools.

use std::collections::BTreeMap;
use std::ffi::OsString;

use super::Error;
use super::context::Context;
use super::network::Lent;
use crate::agents::Contents;
use crate::catalog::logins::npmrc;
use crate::hosted::Host;
fn without_credentials(p: &std::path::Path) -> String {
    crate::catalog::logins::text_of(p)
        .split_inclusive('\n')
        .filter(|l| !l.contains("_auth"))
        .collect()
} // TEMP
use crate::logins::{Lending, Provision};
use crate::plan::Plan;
use crate::vault::Values;

pub(super) fn lend(
    context: &Context,
    host: &Host,
    plan: &Plan,
    values: &Values,
) -> Result<Lent, Error> {
    let reporter = context.reporter.clone();
    let lending = Lending {
        config: &context.config,
        env: &context.env,
        values,
        keeper: &context.options.keeper,
        scrubber: &context.reporter.scrubber,
        notice: std::sync::Arc::new(move |text| reporter.notice(text)),
        npm_settings: || without_credentials(&npmrc::FILE.path()),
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
    let mut contents = Contents::default();
    for (variable, text) in provision.files {
        let path = contents.file(variable.to_lowercase(), text);
        env.insert(variable.into(), Some(path.into()));
    }
    let files = contents.create(context.config.agent.user.as_deref());
    Ok(Lent {
        bindings: provision.bindings,
        env,
        files: files.map_err(|why| Error::new("internal", why))?,
    })
}
