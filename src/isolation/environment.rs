//! Which variables each kind of child gets.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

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

/// A very short or common secret turns up by chance in `PATH` and the like, so it must be the whole value.
fn holds(text: &str, secret: &str) -> bool {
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
