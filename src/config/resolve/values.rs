//! Checks on single values: names, numbers, paths and URLs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::config::syntax::{Key, Problem};
use crate::config::{is_loopback, is_own_header, is_slug};

/// The longest time that can be set: a year, far below where a deadline would overflow.
pub(super) const MAX_SECONDS: u64 = 365 * 24 * 3600;

pub(super) fn slug(name: &str, key: &Key) -> Result<(), Problem> {
    if is_slug(name) {
        return Ok(());
    }
    key.refuse("this name must be 1 to 64 of the characters A-Z, a-z, 0-9, _ and -")
}

pub(super) fn variable(name: &str, key: &Key) -> Result<(), Problem> {
    if name.starts_with('$') {
        return key.refuse("write the variable's name without the $");
    }
    if name.is_empty() || name.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control()) {
        return key
            .refuse("expected the name of a variable, with no =, space or control character");
    }
    Ok(())
}

pub(super) fn header_name(name: &str, key: &Key) -> Result<(), Problem> {
    match hyper::header::HeaderName::from_bytes(name.as_bytes()) {
        Err(_) => key.refuse("this is not a header name; use letters, digits and -"),
        Ok(_) if is_own_header(name) => key.refuse("mcp-valet sets this header itself; remove it"),
        Ok(_) => Ok(()),
    }
}

/// The system cannot pass a NUL to a program.
pub(super) fn no_nul(text: &str, key: &Key) -> Result<(), Problem> {
    if text.contains('\0') {
        return key.refuse("this has a NUL character; remove it");
    }
    Ok(())
}

/// A value that is used as it stands, so that a reference in it would silently be text.
pub(super) fn plain(text: &str, key: &Key) -> Result<(), Problem> {
    if text.trim().is_empty() {
        return key.refuse("this is empty; fill it in or remove the key");
    }
    let references = ["${secret:", "${secret_file:", "${caller:"];
    if references.iter().any(|start| text.contains(start)) {
        return key.refuse("a reference cannot be used here; put it in `env` or `headers`");
    }
    no_nul(text, key)
}

pub(super) fn port(port: u64, key: &Key) -> Result<u16, Problem> {
    match u16::try_from(port) {
        Ok(port @ 1..) => Ok(port),
        _ => key.refuse("expected 1 to 65535; leave the key out to get a free port"),
    }
}

pub(super) fn seconds(given: Option<f64>, key: &Key) -> Result<Option<Duration>, Problem> {
    match given {
        Some(seconds) if !(0.001..=MAX_SECONDS as f64).contains(&seconds) => {
            key.refuse(format!("expected seconds, from 0.001 to {MAX_SECONDS}"))
        }
        _ => Ok(given.map(Duration::from_secs_f64)),
    }
}

/// `text` with a leading `~` replaced by the home folder, as a shell would.
pub(super) fn expand_home(text: &str, key: &Key) -> Result<String, Problem> {
    let Some(rest) = text
        .strip_prefix('~')
        .filter(|rest| rest.is_empty() || rest.starts_with('/'))
    else {
        return Ok(text.to_owned());
    };
    match std::env::home_dir().as_deref().and_then(Path::to_str) {
        Some(home) if rest.is_empty() => Ok(home.to_owned()),
        Some(home) => Ok(format!("{}{rest}", home.trim_end_matches('/'))),
        None => key.refuse("the home folder is unknown; set HOME or write the whole path"),
    }
}

/// An absolute path. Symbolic links stay: a virtual environment's `python` depends on it.
pub(super) fn path(text: &str, base: &Path, key: &Key) -> Result<PathBuf, Problem> {
    plain(text, key)?;
    let unreadable = |error| key.problem(format!("the current folder cannot be read: {error}"));
    if let Some(rest) = text.strip_prefix("${workspace}")
        && (rest.is_empty() || rest.starts_with('/'))
    {
        return std::path::absolute(format!(".{rest}")).map_err(unreadable);
    }
    let text = expand_home(text, key)?;
    if text.starts_with('~') || text.starts_with("$HOME") || text.starts_with("${") {
        return key
            .refuse("only a leading ~/ or ${workspace}/ is expanded in a path; use one or write the whole path");
    }
    std::path::absolute(base.join(text)).map_err(unreadable)
}

pub(super) fn url(text: &str, allow_http: bool, key: &Key) -> Result<String, Problem> {
    if text.contains("${") {
        return key.refuse(
            "a URL takes no reference but ${secret:NAME} in a server's path or query; put it in `headers`",
        );
    }
    let text = text.trim();
    let uri = text.parse::<hyper::Uri>().ok().filter(|_| text.is_ascii());
    let parts = uri
        .as_ref()
        .and_then(|uri| Some((uri.scheme_str()?, uri.authority()?)));
    let Some((scheme @ ("http" | "https"), authority)) =
        parts.filter(|(_, at)| !at.host().is_empty())
    else {
        return key.refuse(
            "expected a URL such as https://host/mcp, with spaces and non-ASCII text percent-encoded",
        );
    };
    if authority.as_str().contains('@') {
        return key.refuse(
            "a URL must not hold a user or password; define a secret and send it in `headers`",
        );
    }
    if authority.as_str() != authority.host() && authority.port_u16().is_none_or(|port| port == 0) {
        return key.refuse("the URL's port must be a number from 1 to 65535");
    }
    if scheme == "http" && !allow_http && !is_loopback(authority.host()) {
        return key.refuse(
            "plain http:// is for loopback only; use https://, or set allow_http = true beside `url`",
        );
    }
    Ok(text.to_owned())
}

pub(super) fn user(name: Option<String>, key: &Key) -> Result<Option<String>, Problem> {
    name.map(|name| plain(&name, key).map(|()| name))
        .transpose()
}
