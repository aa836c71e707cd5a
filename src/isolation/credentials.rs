//! Tells credentials from settings, in the agent's environment and in `.env` files.

use std::path::Path;

use url::{Host, Url};

use crate::catalog::sensitive::{
    holds_secret, is_secret_name, is_secret_value, is_token, last_word, listed, runs,
};
use crate::catalog::tokens;
use crate::scrub::is_common_default;

/// Last words that make a name such as `SESSION_TIMEOUT` or `AUTH_URL` a setting's.
const ABOUT_A_SECRET: &str = "address algorithm audience class days dir domain driver enabled \
    expiry file host hours id issuer length lifetime method minutes mode name path port provider \
    region seconds sock timeout tokens ttl type uri url";
/// Last words of the names of free text.
const PROSE: &str = "description from label message prefix subject text title";

/// Most variables are the system's own, so one counts only if its name or its value shows a secret.
pub(super) fn is_in_variable(name: &str, value: &str) -> bool {
    if is_setting(name, value) || value.starts_with('/') && Path::new(value).exists() {
        return false;
    }
    // Commit ids and session ids look as random as a token does.
    let random = runs(value).filter(|run| is_token(run) && !is_issued(run));
    let rest = random.fold(value.to_owned(), |rest, run| rest.replace(run, "x"));
    holds_secret(&rest) || is_secret_name(name) && is_secret_value(name, value)
}

/// A `.env` file is where secrets are kept, so a value counts unless something shows that it is none.
pub(super) fn is_in_dotenv(name: &str, value: &str) -> bool {
    let is_number = value.len() <= 10 && value.parse::<f64>().is_ok();
    let is_plain = is_number || value.contains("${") || ends_in(name, PROSE);
    match is_plain && !is_secret_name(name) {
        _ if is_setting(name, value) => false,
        true => holds_secret(value),
        false => is_secret_value(name, value),
    }
}

/// Whether it begins as the tokens of a well-known service do.
pub(super) fn is_issued(run: &str) -> bool {
    tokens::prefix(run).is_some() && is_token(run)
}

fn is_setting(name: &str, value: &str) -> bool {
    // A webhook's address is its credential.
    let describes = ends_in(name, ABOUT_A_SECRET) && !name.to_lowercase().contains("webhook");
    is_common_default(value.as_bytes())
        || is_local_database(value)
        || describes && !holds_secret(value)
}

fn ends_in(name: &str, words: &str) -> bool {
    listed(words, &last_word(name))
}

fn is_local_database(value: &str) -> bool {
    let Ok(url) = Url::parse(value.trim_start_matches("jdbc:")) else {
        return false;
    };
    let is_local = match url.host() {
        Some(Host::Domain(name)) => ["localhost", "127.0.0.1"].contains(&name),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    // A `host` in the query outranks the one before it.
    let is_led_away = url.query_pairs().any(|(key, _)| key.starts_with("host"));
    is_local && !is_led_away && !matches!(url.scheme(), "http" | "https" | "ws" | "wss")
}
