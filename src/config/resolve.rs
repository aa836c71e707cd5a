//! From the file as written to the model: checks each part against the others and fills in defaults.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::error::{Key, Problem, suggest};
use super::file::{File, RunnerLimit, SecretKeys};
use super::shapes::{Argv, Servers};
use super::{
    Agent, Config, Decision, Grant, Granularity, Group, Isolation, Origin, SecretSource,
    SecretSpec, Server, values,
};

const CONFIRM_TIMEOUT: Duration = Duration::from_secs(240);

/// What one part of the file needs to know of the rest.
pub(super) struct Scope {
    /// Where relative paths start.
    base: PathBuf,
    /// `servers` is a runner's list, whose commands and references are taken as they come.
    pub registry: bool,
    /// The secrets' names, unless one that is not among them may yet resolve.
    defined: Option<HashSet<String>>,
    pub caller: BTreeMap<String, String>,
    pub groups: BTreeMap<String, Group>,
    pub ports: HashSet<u16>,
    pub warnings: Vec<Problem>,
}

pub(super) fn resolve(
    file: File,
    path: Option<PathBuf>,
    digest: String,
) -> Result<(Config, Vec<Problem>), Problem> {
    let registry = matches!(file.servers, Servers::Registry(_));
    let names = file.secrets.0.iter().map(|(name, _)| name.clone());
    let caller = file.caller.0.into_iter();
    let mut scope = Scope {
        base: path
            .as_deref()
            .and_then(Path::parent)
            .unwrap_or(Path::new("."))
            .to_owned(),
        registry,
        defined: (!registry && file.credentials_dir.is_none()).then(|| names.collect()),
        caller: caller
            .map(|(name, value)| (name, value.map(|text| text.0).unwrap_or_default()))
            .collect(),
        groups: file.groups,
        ports: HashSet::new(),
        warnings: Vec::new(),
    };

    let mut secrets = BTreeMap::new();
    for (name, keys) in file.secrets.0 {
        let key = Key::top("secrets").child(&name);
        if name.is_empty()
            || name.trim() != name
            || name.contains(|c: char| c == '}' || c.is_control())
        {
            return key.refuse(
                "a secret's name cannot be empty or have a }, a control character or outer spaces",
            );
        }
        secrets.insert(name, scope.secret(keys, &key)?);
    }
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
    own.extend(file.memory.map(|keys| scope.memory(keys)).transpose()?);
    let mut servers = scope.servers(file.servers, &own)?;
    scope.check_groups()?;
    // A runner's rows wait for a snapshot, but a person has forgotten something.
    let ruled = |server: &Server| server.rules.is_some() || registry || grant_snapshot.is_some();
    for server in servers.iter().filter(|server| !ruled(server)) {
        scope.warn(
            &Key::top("servers").child(&server.slug),
            "it has no rules, so the agent does not get it; add `allow` or `default`",
        );
    }
    let profiles = scope.profiles(file.profiles, &servers)?;
    servers.append(&mut own);

    if let Some(name) = &file.profile {
        known_profile(name, &profiles).map_err(|message| Key::top("profile").problem(message))?;
    }
    for (list, answers) in [("consented", &file.consented), ("declined", &file.declined)] {
        let is_bare_slug = |answer: &String| values::is_slug(answer);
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
    let agent = Key::top("agent");
    let config = Config {
        origin: Origin {
            path,
            digest,
            holds_values,
            registry,
        },
        servers,
        secrets,
        credentials_dir: scope.optional_path(file.credentials_dir, &Key::top("credentials_dir"))?,
        credential_references: file.credential_references,
        granularity: file.granularity.unwrap_or(match grant_snapshot {
            Some(_) => Granularity::Server,
            None => Granularity::Tool,
        }),
        grant_snapshot,
        consented: file.consented,
        declined: file.declined,
        runner_limit: file.runner_limit.map(|limit| scope.runner_limit(limit)),
        egress_allow_list: file.egress_allow_list,
        bearer,
        bearer_token_env: bearer_variable(file.bearer_token_env)?,
        unattended: file.unattended,
        approver: file
            .approver
            .map(|argv| scope.argv(argv, &Key::top("approver")))
            .transpose()?,
        confirm_timeout: timeout.unwrap_or(CONFIRM_TIMEOUT),
        stdio: file.stdio.unwrap_or(true),
        agent: Agent {
            user: user(file.agent.user, &agent.child("user"))?,
            isolation: file.agent.isolation.unwrap_or(Isolation::Auto),
            hide: scope.paths(&file.agent.hide, &agent.child("hide"))?,
        },
        limits: values::limits(&file.limits)?,
        groups: scope.groups,
        profiles,
        profile: file.profile,
        caller: scope.caller,
        context: file.context,
        warnings: Vec::new(),
    };
    Ok((config, scope.warnings))
}

pub(super) fn known_profile<T>(name: &str, profiles: &BTreeMap<String, T>) -> Result<(), String> {
    if profiles.contains_key(name) {
        return Ok(());
    }
    let fix = suggest(name, profiles.keys().map(String::as_str));
    Err(format!(
        "there is no profile {name:?} under `profiles`; {fix}"
    ))
}

pub(super) fn user(name: Option<String>, key: &Key) -> Result<Option<String>, Problem> {
    name.map(|name| values::plain(&name, key).map(|()| name))
        .transpose()
}

/// The name goes into the clients' configs as `${NAME}`, so it is held to what a shell accepts.
fn bearer_variable(name: Option<String>) -> Result<String, Problem> {
    let key = Key::top("bearer_token_env");
    let name = name.unwrap_or_else(|| "MCP_VALET_BEARER".into());
    let word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !word
        || name
            .chars()
            .next()
            .is_none_or(|first| first.is_ascii_digit())
    {
        return key
            .refuse("expected a variable's name: letters, digits and _, with no digit first");
    }
    if ["PATH", "HOME", "NO_PROXY", "no_proxy", "MCP_VALET_SERVERS"].contains(&name.as_str()) {
        return key.refuse("the agent needs this variable for something else; choose another name");
    }
    Ok(name)
}

impl Scope {
    pub(super) fn warn(&mut self, key: &Key, message: impl Into<String>) {
        self.warnings.push(key.problem(message));
    }

    pub(super) fn optional_path(
        &self,
        text: Option<String>,
        key: &Key,
    ) -> Result<Option<PathBuf>, Problem> {
        text.map(|text| values::path(&text, &self.base, key))
            .transpose()
    }

    pub(super) fn paths(&self, list: &[String], key: &Key) -> Result<Vec<PathBuf>, Problem> {
        let list = list.iter().enumerate();
        list.map(|(index, text)| values::path(text, &self.base, &key.item(index)))
            .collect()
    }

    /// A bare name is left for PATH. Any other starts from the attempt file, not from wherever
    /// the program is run, which the agent may be able to write to.
    pub(super) fn program(&mut self, text: &str, key: &Key) -> Result<String, Problem> {
        values::plain(text, key)?;
        if let Some((first, _)) = text.split_once(' ')
            && (!first.contains('/') || text.contains(" -"))
            && !self.base.join(text).exists()
        {
            self.warn(key, "no shell splits this: it is all taken as the program's name; list the arguments apart");
        }
        if !text.contains('/') {
            return Ok(text.to_owned());
        }
        let path = values::path(text, &self.base, key)?.into_os_string();
        path.into_string()
            .or_else(|_| key.refuse("the attempt file's folder is not UTF-8; write the whole path"))
    }

    pub(super) fn argv(&mut self, argv: Argv, key: &Key) -> Result<Vec<String>, Problem> {
        let Some((program, args)) = argv.0.split_first() else {
            return key.refuse("the list is empty; write [\"program\", \"argument\"]");
        };
        let mut words = vec![self.program(program, &key.item(0))?];
        for (index, arg) in args.iter().enumerate() {
            let key = key.item(index + 1);
            values::no_nul(arg, &key)?;
            words.push(values::expand_home(arg, &key)?);
        }
        Ok(words)
    }

    pub(super) fn known_secret(&self, name: &str, key: &Key) -> Result<(), Problem> {
        match &self.defined {
            Some(defined) if !defined.contains(name) => {
                let mut names: Vec<&str> = defined.iter().map(String::as_str).collect();
                names.sort_unstable();
                // Not named, in case the value was put where its name belongs.
                key.refuse(format!(
                    "this uses a secret that is not under `secrets`; {}",
                    suggest(name, names)
                ))
            }
            _ => Ok(()),
        }
    }

    fn secret(&mut self, keys: SecretKeys, key: &Key) -> Result<SecretSpec, Problem> {
        let source = match (keys.env, keys.file, keys.command, keys.value) {
            (Some(name), None, None, None) => {
                values::variable(&name, &key.child("env"))?;
                SecretSource::Env(name)
            }
            (None, Some(file), None, None) => {
                SecretSource::File(values::path(&file, &self.base, &key.child("file"))?)
            }
            (None, None, Some(argv), None) => {
                SecretSource::Command(self.argv(argv, &key.child("command"))?)
            }
            (None, None, None, Some(value)) => SecretSource::Value(value),
            _ => return key.refuse("give exactly one of `env`, `file`, `command` and `value`"),
        };
        let key = key.child("refresh_seconds");
        let refresh = values::seconds(keys.refresh_seconds, &key)?;
        if refresh.is_some() && matches!(source, SecretSource::Env(_) | SecretSource::Value(_)) {
            self.warn(
                &key,
                "this source cannot change during an attempt; use `file` or `command`",
            );
        }
        Ok(SecretSpec { source, refresh })
    }

    fn bearer(&mut self, keys: SecretKeys) -> Result<SecretSource, Problem> {
        let key = Key::top("bearer");
        if keys.refresh_seconds.is_some() {
            return key
                .child("refresh_seconds")
                .refuse("the bearer is fixed for the attempt; remove this");
        }
        Ok(self.secret(keys, &key)?.source)
    }

    fn runner_limit(&mut self, limit: RunnerLimit) -> Grant {
        for (index, entry) in limit.tools.iter().enumerate() {
            let key = Key::top("runner_limit").child("tools").item(index);
            if entry
                .verbs
                .values()
                .any(|&decision| decision != Decision::Deny)
            {
                self.warn(
                    &key.child("verbs"),
                    "this is a deny list: only its `deny` verbs count",
                );
            }
            if entry.resource_type.contains('*') {
                self.warn(
                    &key.child("resource_type"),
                    "a type is not a pattern, so this denies nothing; write mcp:SLUG",
                );
            }
        }
        Grant::new(limit.tools)
    }
}
