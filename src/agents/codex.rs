//! Codex. Its `-c` overrides merge with every file that it reads, so we read those too and switch
//! off the servers in them.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::args::Args;
use super::draft::{ADDS_SERVERS, Draft, RUNS_ELSEWHERE, after};
use super::error::LaunchError;
use super::setup::{Client, Offer, Reach, Setup};
use super::{names, settings};
use crate::text::line_at;

pub(super) const HOUSEKEEPING: &[&str] = &[
    "completion",
    "doctor",
    "features",
    "help",
    "login",
    "logout",
    "mcp",
    "plugin",
    "update",
];

const UNLOCKING: &[(&str, &str)] = &[
    ("--remote", RUNS_ELSEWHERE),
    ("--cloud", RUNS_ELSEWHERE),
    ("--worktree", ADDS_SERVERS),
];

/// Each of these brings MCP servers of its own.
const FEATURES_OFF: [&str; 3] = ["apps", "plugins", "skill_mcp_dependency_install"];

const SYSTEM_FILES: [&str; 2] = ["/etc/codex/config.toml", "/etc/codex/managed_config.toml"];
const IGNORE_USER_CONFIG: &str = "--ignore-user-config";
const OVERRIDE: [&str; 2] = ["-c", "--config"];
const INSTRUCTIONS: &str = "developer_instructions";

/// Flags that take a value and may stand before the subcommand.
const WITH_VALUE: &[&str] = &[
    "-c",
    "--config",
    "--enable",
    "--disable",
    "-m",
    "--model",
    "-p",
    "--profile",
    "-s",
    "--sandbox",
    "-C",
    "--cd",
    "--add-dir",
    "-a",
    "--ask-for-approval",
    "--local-provider",
    "-i",
    "--image",
];

/// One of the files that Codex merges.
struct Layer {
    path: PathBuf,
    table: Table,
    /// False for the file of a project that the user does not trust, or not yet.
    trusted: bool,
}

pub(super) fn draft(setup: &Setup, user: Args) -> Result<Draft, LaunchError> {
    // The last override of a key wins, and ours holds the user's instructions too.
    let replaced =
        |text: &OsStr| !setup.prompt.is_empty() && override_of(INSTRUCTIONS, text).is_some();
    let mut rest = user.without(&OVERRIDE, replaced);
    if let Some(at) =
        exec_position(Args(&rest)).filter(|_| setup.registry && !user.has(IGNORE_USER_CONFIG))
    {
        rest.insert(at + 1, IGNORE_USER_CONFIG.into());
    }
    let mut draft = overrides(setup, user, Args(&rest).has(IGNORE_USER_CONFIG))?;
    draft.push(rest);
    Ok(draft)
}

/// The arguments that a runner puts after `codex exec`.
pub(super) fn describe(setup: &Setup) -> Result<Draft, LaunchError> {
    let mut draft = overrides(setup, Args(&[]), setup.registry)?;
    draft.push(setup.registry.then_some(IGNORE_USER_CONFIG));
    Ok(draft)
}

fn overrides(setup: &Setup, user: Args, ignores_user_config: bool) -> Result<Draft, LaunchError> {
    let mut draft = Draft::default();
    let folder = setup
        .workspace
        .join(user.values(&["-C", "--cd"]).pop().unwrap_or_default());
    let folder = folder.canonicalize().unwrap_or(folder);
    let layers = layers(setup, user, &folder, ignores_user_config)?;

    let mut servers = Table::new();
    for (name, server) in layers.iter().flat_map(Layer::servers) {
        // An entry needs a transport even when it is off, and Codex may not load this layer.
        let mut stand_ins = [("url", "http://127.0.0.1:0"), ("command", "false")].into_iter();
        if let Some((key, stand_in)) = stand_ins.find(|(key, _)| server.get(key).is_some()) {
            let off = table([("enabled", false.into()), (key, stand_in.into())]);
            servers.entry(name).or_insert(off);
        }
    }
    let theirs = layers.iter().flat_map(Layer::servers);
    let taken: BTreeSet<_> = theirs.map(|(name, _)| name.clone()).collect();
    for (name, offer) in names::assign(Client::Codex, setup.offers, &taken) {
        servers.insert(name, server(setup, offer));
    }
    let mut set = |key: &str, value: Value| draft.push(["-c".to_owned(), format!("{key}={value}")]);
    set("mcp_servers", servers.into());
    if let Some(limit) = setup.offers.iter().map(Offer::startup_limit).max() {
        // Without this, Codex waits about a second for a server that is not required.
        set("mcp_optional_startup_grace_ms", integer(limit.as_millis()));
    }
    for feature in FEATURES_OFF {
        set(&format!("features.{feature}"), false.into());
    }
    if setup.registry {
        let untrusted = || table([("trust_level", "untrusted".into())]);
        let projects = folder
            .ancestors()
            .map(|path| (path.to_string_lossy().into_owned(), untrusted()));
        set("projects", projects.collect::<Table>().into());
    }
    if !setup.prompt.is_empty() {
        set(
            INSTRUCTIONS,
            after(&own_instructions(setup, user, &layers)?, setup.prompt).into(),
        );
    }

    draft.warn_of(user, UNLOCKING);
    for key in user.values(&OVERRIDE).into_iter().filter_map(unlocked_by) {
        draft
            .warnings
            .push(format!("with -c {key}, {ADDS_SERVERS}"));
    }
    for feature in user
        .values(&["--enable"])
        .into_iter()
        .filter(|name| FEATURES_OFF.iter().any(|off| name == off))
    {
        draft.warnings.push(format!(
            "with --enable {}, {ADDS_SERVERS}",
            feature.display()
        ));
    }
    draft.warnings.dedup();
    Ok(draft)
}

/// The key of an override that may undo one of ours and so bring servers back.
fn unlocked_by(text: &OsStr) -> Option<&str> {
    let (key, value) = text.to_str()?.split_once('=')?;
    let key = key.trim();
    match key.split_once('.').unwrap_or((key, "")) {
        ("mcp_servers", _) => Some("mcp_servers"),
        ("features", name) if name.is_empty() || FEATURES_OFF.contains(&name) => {
            (value.trim() != "false").then_some(key)
        }
        _ => None,
    }
}

fn server(setup: &Setup, offer: &Offer) -> Value {
    let transport = match &offer.reach {
        Reach::Hosted { url } => vec![
            ("url", url.as_str().into()),
            ("bearer_token_env_var", setup.bearer_env.into()),
        ],
        Reach::Url { url } => vec![("url", url.as_str().into())],
        Reach::Command { command, args } => vec![
            ("command", command.as_str().into()),
            ("args", args.clone().into()),
        ],
    };
    table(transport.into_iter().chain([
        ("required", offer.required.into()),
        (
            "startup_timeout_sec",
            integer(offer.startup_limit().as_secs()),
        ),
        ("tool_timeout_sec", integer(offer.call_limit().as_secs())),
        // The grant has decided. A headless Codex would refuse every tool that is not read-only.
        ("default_tools_approval_mode", "approve".into()),
    ]))
}

/// The files that Codex may load, the weakest first.
fn layers(
    setup: &Setup,
    user: Args,
    folder: &Path,
    ignores_user_config: bool,
) -> Result<Vec<Layer>, LaunchError> {
    let mut paths = SYSTEM_FILES.map(PathBuf::from).to_vec();
    let home = setup
        .path_var("CODEX_HOME")
        .or_else(|| Some(setup.home()?.join(".codex")));
    if let Some(home) = &home {
        paths.extend((!ignores_user_config).then(|| home.join("config.toml")));
        let profile = user.values(&["-p", "--profile"]).pop();
        paths.extend(profile.map(|name| home.join(format!("{}.config.toml", name.display()))));
    }
    let mut layers = paths
        .into_iter()
        .map(|path| Layer::read(path, true))
        .collect::<Result<Vec<_>, _>>()?;
    if setup.registry {
        return Ok(layers);
    }
    // Distrusting the project, as for a runner, would cost a person its AGENTS.md and its settings.
    let repository = settings::up_to_repository(folder);
    let is_trusted = |path: &Path| layers.iter().any(|layer| layer.trusts(path));
    let root_trusted = repository
        .last()
        .is_some_and(|root| root.join(".git").exists() && is_trusted(root));
    let mut projects = Vec::new();
    // A setting can move the project's root above the repository's, so look all the way up.
    for path in folder
        .ancestors()
        .filter(|path| Some(path.join(".codex")) != home)
    {
        let trusted = repository.contains(&path) && (root_trusted || is_trusted(path));
        projects.push(Layer::read(path.join(".codex/config.toml"), trusted)?);
    }
    layers.extend(projects.into_iter().rev());
    Ok(layers)
}

impl Layer {
    fn read(path: PathBuf, trusted: bool) -> Result<Self, LaunchError> {
        let table = parse(&settings::read(&path)?, &path)?;
        Ok(Self {
            path,
            table,
            trusted,
        })
    }

    fn servers(&self) -> impl Iterator<Item = (&String, &Value)> {
        let servers = self.table.get("mcp_servers").and_then(Value::as_table);
        servers.into_iter().flatten()
    }

    fn trusts(&self, folder: &Path) -> bool {
        let level = || {
            self.table
                .get("projects")?
                .get(folder.to_str()?)?
                .get("trust_level")?
                .as_str()
        };
        level() == Some("trusted")
    }
}

fn parse(text: &str, path: &Path) -> Result<Table, LaunchError> {
    text.parse().map_err(|error: toml::de::Error| {
        let line = line_at(text.as_bytes(), error.span().map_or(0, |span| span.start));
        LaunchError::NotToml(path.into(), line)
    })
}

/// The developer instructions that Codex would have used without ours.
fn own_instructions(setup: &Setup, user: Args, layers: &[Layer]) -> Result<String, LaunchError> {
    let given = user
        .values(&OVERRIDE)
        .into_iter()
        .rev()
        .find_map(|text| override_of(INSTRUCTIONS, text));
    if let Some(text) = given {
        return Ok(text);
    }
    let Some(layer) = layers
        .iter()
        .rev()
        .find(|layer| layer.trusted && layer.table.contains_key(INSTRUCTIONS))
    else {
        return Ok(String::new());
    };
    let table = parse(&settings::read_for_agent(setup, &layer.path)?, &layer.path)?;
    Ok(table
        .get(INSTRUCTIONS)
        .and_then(Value::as_str)
        .unwrap_or_default()
        .to_owned())
}

/// The text in `key=value`, read as Codex reads it: as TOML, or else literally.
fn override_of(key: &str, text: &OsStr) -> Option<String> {
    let (name, value) = text.to_str()?.split_once('=')?;
    let value = value.trim();
    (name.trim() == key).then(|| match value.parse() {
        Ok(Value::String(text)) => text,
        _ => value.trim_matches(['"', '\'']).to_owned(),
    })
}

/// Where the subcommand stands, if it is `exec`.
fn exec_position(user: Args) -> Option<usize> {
    let mut args = user.options().iter().enumerate();
    while let Some((at, arg)) = args.next() {
        if WITH_VALUE.iter().any(|flag| arg == flag) {
            args.next();
        } else if !arg.as_encoded_bytes().starts_with(b"-") {
            return (arg == "exec" || arg == "e").then_some(at);
        }
    }
    None
}

fn table<'a>(entries: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    entries
        .into_iter()
        .map(|(key, value)| (key.to_owned(), value))
        .collect::<Table>()
        .into()
}

fn integer(number: impl TryInto<i64>) -> Value {
    number.try_into().unwrap_or(i64::MAX).into()
}
