//! Which variables each kind of child gets.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::credentials;
use crate::agents::{Offer, Reach};
use crate::config::{Config, SecretSource, Unbound};
use crate::process::Value;
use crate::scrub::{Scrubber, is_common_default};
use crate::secret::Secret;
use crate::vault::Values;

pub(crate) type Env = Vec<(OsString, OsString)>;

pub(crate) const BEARER_VARIABLE: &str = "MCP_VALET_BEARER";
pub(crate) const SERVERS_VARIABLE: &str = "MCP_VALET_SERVERS";

const SERVERS_INHERIT: [&str; 4] = ["PATH", "HOME", "LANG", "TZ"];
/// The CLIs' own variables, which include their models' keys.
const OF_CLIS: &str = "ANTHROPIC_ CLAUDE_ CODEX_ GEMINI_ OPENAI_ OPENCODE_";
const MODEL_KEYS: &str = "AI_GATEWAY_API_KEY AWS_BEARER_TOKEN_BEDROCK AZURE_API_KEY \
    AZURE_OPENAI_API_KEY CEREBRAS_API_KEY DEEPSEEK_API_KEY FIREWORKS_API_KEY GOOGLE_API_KEY \
    GOOGLE_GENERATIVE_AI_API_KEY GROQ_API_KEY MISTRAL_API_KEY MOONSHOT_API_KEY OPENROUTER_API_KEY \
    TOGETHER_API_KEY XAI_API_KEY";
/// These only look like credentials, by how their names begin or end. The CLI needs its proxy.
const OF_SESSION: &str = "DBUS_ DESKTOP_SESSION ITERM_ LS_COLORS OLDPWD PWD TERM_ WT_ XDG_";
const NEEDED_ENDINGS: [&str; 3] = ["PATH", "_PROXY", "_proxy"];
/// How the variables begin with which a launcher logs in to a registry or to a git host.
const OF_LAUNCHERS: [&str; 4] = ["GIT_", "NPM_", "PIP_", "UV_"];
const LOOPBACK: [&str; 3] = ["127.0.0.1", "localhost", "::1"];

/// What a stdio server inherits, overridden by its own entries. One without a value is left out,
/// even if `pass_env` names it. `path` stands in for our `PATH`.
pub(crate) fn for_server<'a>(
    pass_env: &[String],
    path: Option<OsString>,
    own: impl Iterator<Item = (&'a String, Option<Unbound>)>,
) -> Vec<(OsString, Value)> {
    let names = SERVERS_INHERIT
        .into_iter()
        .chain(pass_env.iter().map(String::as_str));
    let mut all: BTreeMap<OsString, Value> = names
        .filter_map(|name| Some((name.into(), Value::Plain(env::var_os(name)?))))
        .collect();
    all.extend(path.map(|path| ("PATH".into(), Value::Plain(path))));
    for (name, value) in own {
        match value {
            Some(value) => all.insert(name.into(), Value::Secret(value)),
            None => all.remove(OsStr::new(name)),
        };
    }
    all.into_iter().collect()
}

/// Our own environment, [`cleaned`].
pub(crate) fn without_secrets(config: &Config, fetched: &Values, scrubber: &Scrubber) -> Env {
    cleaned(env::vars_os().collect(), config, fetched, scrubber)
}

/// `inherited`, less every variable that is a secret's source or holds a secret's value.
pub(crate) fn cleaned(
    inherited: Env,
    config: &Config,
    fetched: &Values,
    scrubber: &Scrubber,
) -> Env {
    let mut sources = Vec::new();
    let mut values: Vec<Secret> = fetched.values().cloned().collect();
    // A withheld server's secret is not fetched, but one that is already in our memory is no
    // more the agent's than any other.
    for source in config.secret_sources() {
        match source {
            SecretSource::Env(name) => {
                sources.push(OsStr::new(name));
                values.extend(env::var(name).ok().map(Secret::new));
            }
            SecretSource::Value(value) => values.push(value.clone()),
            SecretSource::File(_)
            | SecretSource::Stored(_)
            | SecretSource::Dotenv { .. }
            | SecretSource::Command(_) => {}
        }
    }
    let clean = |(name, value): &(OsString, OsString)| {
        let text = value.to_string_lossy();
        !sources.contains(&name.as_os_str())
            && !values
                .iter()
                .any(|secret| holds(&text, secret.expose().trim()))
            && scrubber.text(text.as_bytes()) == text
    };
    inherited.into_iter().filter(clean).collect()
}

/// Removes what looks like a credential, but for the models' keys and `pass_env`. Returns the names.
pub(crate) fn remove_credentials(env: &mut Env, pass_env: &[String]) -> Vec<String> {
    let is_credential = |(name, value): &mut (OsString, OsString)| {
        let name = name.to_string_lossy();
        let begins = |starts: &str| starts.split_whitespace().any(|it| name.starts_with(it));
        let stays = pass_env.iter().any(|own| *own == name)
            || begins(OF_CLIS) && !name.contains("ADMIN")
            || MODEL_KEYS.split_whitespace().any(|key| key == name)
            || begins(OF_SESSION)
            || NEEDED_ENDINGS.iter().any(|end| name.ends_with(end));
        // This one names a setting of git's, so only its value can tell.
        let name = if begins("GIT_CONFIG_KEY_") { "" } else { &name };
        !stays && credentials::is_in_variable(name, &value.to_string_lossy())
    };
    let removed = env.extract_if(.., is_credential);
    let removed: Vec<_> = removed
        .map(|(name, _)| name.to_string_lossy().into_owned())
        .collect();
    if removed.iter().any(|name| name.starts_with("GIT_CONFIG_")) {
        // git stops if one of the settings that this counts is missing.
        env.retain(|(name, _)| name != "GIT_CONFIG_COUNT");
    }
    removed
}

/// Whether a variable that a server inherits may also go to the fetch of its package, where install
/// scripts run with the whole network.
pub(crate) fn is_for_a_fetch(name: &OsStr, value: &OsStr) -> bool {
    let name = name.to_string_lossy().to_uppercase();
    OF_LAUNCHERS.iter().any(|start| name.starts_with(start))
        || NEEDED_ENDINGS.iter().any(|end| name.ends_with(end))
        || !credentials::is_in_variable(&name, &value.to_string_lossy())
}

/// A very short or common secret turns up by chance in `PATH` and the like, so it must be the whole value.
pub(super) fn holds(text: &str, secret: &str) -> bool {
    match secret.len() {
        0 => false,
        1..6 => text.trim() == secret,
        _ if is_common_default(secret.as_bytes()) => text.trim() == secret,
        _ => text.contains(secret),
    }
}

/// `clean`, with what the agent needs to reach its servers.
pub(crate) fn for_agent(
    clean: Env,
    bearer_variable: &str,
    bearer: &Secret,
    offers: &[Offer],
) -> Env {
    let mut all: BTreeMap<OsString, OsString> = clean.into_iter().collect();
    let urls = offers.iter().filter_map(|offer| match &offer.reach {
        Reach::Hosted { url } => Some((offer.slug.clone(), url.as_str().into())),
        _ => None,
    });
    all.insert(
        SERVERS_VARIABLE.into(),
        serde_json::Value::Object(urls.collect()).to_string().into(),
    );
    for name in [BEARER_VARIABLE, bearer_variable] {
        all.insert(name.into(), bearer.expose().into());
    }
    // Programs read one spelling or the other, so setting only one must not hide the other's list.
    let [upper, lower] = ["NO_PROXY", "no_proxy"].map(|name| all.get(OsStr::new(name)).cloned());
    all.insert(
        "NO_PROXY".into(),
        with_loopback(upper.clone().or(lower.clone())),
    );
    all.insert("no_proxy".into(), with_loopback(lower.or(upper)));
    all.into_iter().collect()
}

fn with_loopback(list: Option<OsString>) -> OsString {
    let mut list = list.unwrap_or_default();
    // A lone `*` means every host, and loses that meaning inside a list.
    if list == "*" {
        return list;
    }
    for host in LOOPBACK {
        if !list
            .as_bytes()
            .split(|&byte| byte == b',')
            .any(|entry| entry.trim_ascii() == host.as_bytes())
        {
            if !list.is_empty() {
                list.push(",");
            }
            list.push(host);
        }
    }
    list
}
