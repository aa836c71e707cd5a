//! One client's server, as the keys of an attempt file, with every secret replaced by a reference.

use std::path::Path;

use serde_json::{Map, Value};

use super::find::ClientFile;
use super::secrets::Secrets;
use super::sensitive::is_secret_value;
use super::value::Place;
use crate::config::{is_loopback, is_own_header};

pub(super) struct Converter<'a> {
    pub file: &'a ClientFile,
    pub slug: &'a str,
    pub from: &'a Map<String, Value>,
    /// The folder of the attempt file, where its relative paths start.
    pub base: &'a Path,
    pub secrets: &'a mut Secrets,
    pub found: Found,
}

#[derive(Default)]
pub(super) struct Found {
    pub keys: toml::Table,
    /// Comments for the reader of the new file.
    pub notes: Vec<String>,
    /// Where the client's file has a literal secret.
    pub literals: Vec<String>,
    /// Why the server cannot be carried over. The rest is still searched for secrets.
    pub obstacle: Option<String>,
}

impl<'a> Converter<'a> {
    pub(super) fn convert(mut self) -> Found {
        if self.parsed("disabled") == Some(true) || self.parsed("enabled") == Some(false) {
            self.refuse("it is disabled");
        }
        match self.text(&["httpUrl", "url", "serverUrl"]) {
            Some(url) if !self.from.contains_key("command") => self.remote(url),
            _ => self.stdio(),
        }
        for (ours, theirs, scale) in [
            ("startup_timeout_seconds", "startup_timeout_sec", 1.0),
            ("startup_timeout_seconds", "startup_timeout_ms", 1000.0),
            ("call_timeout_seconds", "tool_timeout_sec", 1.0),
        ] {
            if let Some(time) = self.parsed::<f64>(theirs).filter(|time| *time > 0.0) {
                self.set(ours, (time / scale).ceil() as i64);
            }
        }
        if self.parsed("required") == Some(true) {
            self.set("required", true);
        }
        self.rules();
        self.found
    }

    fn rules(&mut self) {
        let literal = |names: Vec<String>| -> Vec<String> {
            // Gemini CLI allows `name(arguments)`.
            names
                .iter()
                .filter_map(|name| Some(name.split('(').next()?.trim().to_owned()))
                .collect()
        };
        let denied = literal(self.list(&["disabled_tools", "excludeTools", "disabledTools"]));
        let only = ["enabled_tools", "includeTools"];
        let default = if self.get(&only).is_some() {
            self.found
                .notes
                .push("Only these tools were enabled. Move the read-only ones to `allow`.".into());
            self.set("confirm", literal(self.list(&only)));
            "deny"
        } else {
            self.set("allow", vec!["risk:read"]);
            "confirm"
        };
        if !denied.is_empty() {
            self.set("deny", denied);
        }
        self.set("default", default);
    }

    fn remote(&mut self, url: &str) {
        let url = self.without_secrets(url, "its URL");
        let path = url
            .split(['?', '#'])
            .next()
            .unwrap_or_default()
            .trim_end_matches('/');
        let kind = self.text(&["type", "transport"]);
        if matches!(kind, Some("sse" | "ws")) || kind.is_none() && path.ends_with("/sse") {
            self.refuse("it uses the old SSE transport or a WebSocket; add its Streamable HTTP URL, often /mcp, by hand");
        }
        let uri = url.parse::<hyper::Uri>().unwrap_or_default();
        let is_local = uri.host().is_some_and(is_loopback);
        self.set("url", url.as_str());
        if uri.scheme_str() == Some("http") && !is_local {
            self.found
                .notes
                .push("Plain http: its headers cross the network unencrypted.".into());
            self.set("allow_http", true);
        }

        let mut given = self.pairs(&["headers", "http_headers"]);
        given.extend(
            self.pairs(&["env_http_headers"])
                .into_iter()
                .map(|(name, variable)| (name, format!("${{{variable}}}"))),
        );
        let bearer = self
            .text(&["bearer_token_env_var"])
            .map(|variable| format!("${{{variable}}}"));
        let bearer = bearer.or(self.text(&["bearer_token"]).map(str::to_owned));
        given.extend(bearer.map(|token| ("Authorization".to_owned(), format!("Bearer {token}"))));
        let mut headers = toml::Table::new();
        for (name, value) in given.iter().filter(|(name, _)| !is_own_header(name)) {
            headers.insert(name.clone(), self.header(name, value).into());
        }
        let oauth = self
            .get(&["oauth", "auth"])
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        for (name, value) in oauth.filter(|(name, _)| name.to_ascii_lowercase().contains("secret"))
        {
            if value
                .as_str()
                .is_some_and(|value| !value.contains('{') && !value.starts_with('$'))
            {
                self.found.literals.push(name.clone());
            }
        }
        if !headers.is_empty() {
            self.set("headers", headers);
        } else if !is_local {
            self.found
                .notes
                .push("If it logs in with OAuth, give it a token in `headers` instead.".into());
        }
    }

    pub(super) fn header(&mut self, name: &str, value: &str) -> String {
        let schemes = ["bearer", "basic", "token", "apikey"];
        let scheme = value.split_once(' ').map(|(scheme, _)| scheme);
        let scheme = scheme.filter(|scheme| {
            schemes
                .iter()
                .any(|known| known.eq_ignore_ascii_case(scheme))
        });
        let (scheme, value) = value.split_at(scheme.map_or(0, |scheme| scheme.len() + 1));
        let short = name.to_ascii_lowercase().replace("authorization", "token");
        let variable = format!("{}_{}", self.slug, short.trim_start_matches("x-"));
        let is_secret = |value: &str| !scheme.is_empty() || is_secret_value(name, value);
        let place = Place {
            label: name,
            variable: &variable,
            is_secret: &is_secret,
        };
        format!("{scheme}{}", self.value(value, place))
    }

    pub(super) fn refuse(&mut self, why: &str) {
        self.found.obstacle.get_or_insert_with(|| why.to_owned());
    }

    pub(super) fn set(&mut self, key: &str, value: impl Into<toml::Value>) {
        self.found.keys.insert(key.to_owned(), value.into());
    }

    /// The first of the clients' names for one key.
    fn get(&self, names: &[&str]) -> Option<&'a Value> {
        names
            .iter()
            .find_map(|name| self.from.get(*name).filter(|value| !value.is_null()))
    }

    /// A number or a switch, in quotes or not.
    fn parsed<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        scalar(self.from.get(name)?)?
            .trim()
            .to_ascii_lowercase()
            .parse()
            .ok()
    }

    pub(super) fn text(&self, names: &[&str]) -> Option<&'a str> {
        self.get(names)?.as_str()
    }

    pub(super) fn list(&self, names: &[&str]) -> Vec<String> {
        match self.get(names) {
            Some(Value::Array(items)) => items.iter().filter_map(scalar).collect(),
            Some(Value::String(line)) => split(line),
            _ => Vec::new(),
        }
    }

    pub(super) fn pairs(&self, names: &[&str]) -> Vec<(String, String)> {
        let pairs = self
            .get(names)
            .and_then(Value::as_object)
            .into_iter()
            .flatten();
        pairs
            .filter_map(|(name, value)| Some((name.clone(), scalar(value)?)))
            .collect()
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}

/// Splits a command line at spaces outside quotes, as Cursor does for a `command` with no `args`.
pub(super) fn split(line: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    for c in line.chars() {
        match (quote, c) {
            (None, '"' | '\'') => (quote, word) = (Some(c), word.or(Some(String::new()))),
            (Some(open), _) if open == c => quote = None,
            (None, ' ' | '\t') => words.extend(word.take()),
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    words
}
