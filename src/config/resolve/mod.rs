//! From the file as written to the model: checks each part against the others and fills in defaults.
//!
//! Each part of the attempt file is resolved in a file of its own, by methods of [`Scope`].

mod agent;
mod defaults;
mod first_party;
mod labels;
mod limits;
mod logins;
mod malformed;
mod network;
mod oauth;
mod otlp;
mod profiles;
mod restrict;
mod rules;
mod scope;
mod secrets;
mod servers;
mod templates;
mod values;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(super) use self::rules::runner_limit;
use self::scope::Scope;
use super::file::File;
use super::server_keys::Servers;
use super::syntax::{Document, Key, Problem, suggest};
use super::{Config, Granularity, Origin, SecretSource, Server, is_slug};

const CONFIRM_TIMEOUT: Duration = Duration::from_secs(240);

pub(super) fn resolve(
    file: File,
    document: &Document,
    path: Option<PathBuf>,
    digest: String,
) -> Result<(Config, Vec<Problem>), Problem> {
    let registry = matches!(file.servers, Servers::Registry(_));
    let names = file.secrets.0.iter().map(|(name, _)| name.clone());
    let bound = (file.secrets.0.iter()).filter(|(_, keys)| keys.hosts.is_some());
    let caller = file.caller.0.into_iter();
    let mut scope = Scope {
        base: path
            .as_deref()
            .and_then(Path::parent)
            .unwrap_or(Path::new("."))
            .to_owned(),
        registry,
        defined: (!registry && file.credentials_dir.is_none()).then(|| names.collect()),
        bound: bound.map(|(name, _)| name.clone()).collect(),
        caller: caller
            .map(|(name, value)| (name, value.map(|text| text.0).unwrap_or_default()))
            .collect(),
        groups: file.groups,
        ports: HashSet::new(),
        has_snapshot: file.grant_snapshot.is_some(),
        malformed: Vec::new(),
        warnings: Vec::new(),
    };

    let secrets = scope.secrets(file.secrets)?;
    let bearer = file.bearer.map(|keys| scope.bearer(keys)).transpose()?;
    let mut sources = secrets.values().map(|spec| &spec.source).chain(&bearer);
    let holds_values = sources.any(|source| matches!(source, SecretSource::Value(_)));

    let grant_snapshot = file.grant_snapshot.map(|snapshot| snapshot.0);
    let mut own = scope.attachments(file.bridge, file.attachments)?;
    own.extend(
        file.messages
            .map(|keys| scope.messages(keys, grant_snapshot.as_ref()))
            .transpose()?,
    );
    own.extend(
        file.memory
            .map(|keys| scope.memory(keys, grant_snapshot.as_ref()))
            .transpose()?,
    );
    let mut servers = scope.servers(file.servers, &own, &document.root)?;
    scope.check_groups()?;
    // A runner's rows wait for a snapshot, but a person has forgotten something.
    let ruled = |server: &Server| server.rules.is_some() || registry || grant_snapshot.is_some();
    for server in servers.iter().filter(|server| !ruled(server)) {
        scope.warn(
            &Key::top("servers").child(&server.slug),
            "it has no rules, so the agent does not get it; add `allow` or `default`",
        );
    }
    let logins = scope.logins(file.logins)?;
    let profiles = scope.profiles(file.profiles, &servers, &own, &logins)?;
    servers.append(&mut own);

    if let Some(name) = &file.profile {
        known_profile(name, &profiles)?;
    }
    for (list, answers) in [("consented", &file.consented), ("declined", &file.declined)] {
        let is_bare_slug = |answer: &String| is_slug(answer);
        if let Some(index) = answers.iter().position(is_bare_slug) {
            scope.warn(
                &Key::top(list).item(index),
                "this answers nothing; write a server as mcp:SLUG",
            );
        }
    }
    let timeout = values::seconds(
        file.confirm_timeout_seconds,
        &Key::top("confirm_timeout_seconds"),
    )?;
    let mut config = Config {
        origin: Origin {
            path,
            passed_over: None,
            digest,
            holds_values,
            registry,
            is_demo: false,
        },
        servers,
        secrets,
        logins,
        credentials_dir: scope.optional_path(file.credentials_dir, &Key::top("credentials_dir"))?,
        credential_references: file.credential_references,
        granularity: file.granularity.unwrap_or(match grant_snapshot {
            Some(_) => Granularity::Server,
            None => Granularity::Tool,
        }),
        grant_snapshot,
        consented: file.consented,
        declined: file.declined,
        runner_limit: (file.runner_limit)
            .map(|limit| rules::runner_limit(limit, &mut scope.warnings)),
        egress_allow_list: file.egress_allow_list,
        otlp: file.otlp.map(|keys| scope.otlp(keys)).transpose()?,
        bearer,
        bearer_token_env: agent::bearer_variable(file.bearer_token_env)?,
        unattended: file.unattended,
        ask_on_terminal: file.ask_on_terminal,
        approver: file
            .approver
            .map(|argv| scope.argv(argv, &Key::top("approver")))
            .transpose()?,
        confirm_timeout: timeout.unwrap_or(CONFIRM_TIMEOUT),
        stdio: file.stdio.unwrap_or(true),
        agent: scope.agent(file.agent)?,
        audit_required: file.audit_required,
        limits: limits::resolve(&file.limits)?,
        groups: std::mem::take(&mut scope.groups),
        profiles,
        profile: file.profile,
        caller: std::mem::take(&mut scope.caller),
        context: file.context,
        labels: labels::resolve(file.labels)?,
        lease: values::seconds(file.lease_seconds, &Key::top("lease_seconds"))?,
        malformed: (scope.malformed.drain(..))
            .map(|(slug, problem)| (slug, document.error(&problem).to_string()))
            .collect(),
        warnings: Vec::new(),
    };
    network::bind_secrets(&config)?;
    // After the checks of a server's own keys, since a default that does not apply is no mistake.
    scope.apply_defaults(file.defaults, &mut config)?;
    Ok((config, scope.warnings))
}

pub(super) fn known_profile<T>(name: &str, profiles: &BTreeMap<String, T>) -> Result<(), Problem> {
    if profiles.contains_key(name) {
        return Ok(());
    }
    let fix = suggest(name, profiles.keys().map(String::as_str));
    Key::top("profile").refuse(format!(
        "there is no profile {name:?} under `profiles`; {fix}"
    ))
}
