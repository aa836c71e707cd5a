//! One client's server, as the keys of an attempt file, with every secret replaced by a reference.

use super::converter::{Converter, Found};
use super::mcp_remote::Unwrapped;
use crate::config::{is_loopback, is_own_header};

/// The keys that are carried over, or that mean nothing here.
const KNOWN: &str = "type transport command args env environment env_vars envFile cwd url httpUrl \
    serverUrl headers http_headers env_http_headers bearer_token bearer_token_env_var disabled \
    enabled required timeout startup_timeout_sec startup_timeout_ms tool_timeout_sec enabled_tools \
    includeTools disabled_tools excludeTools disabledTools description oauth auth scopes";

impl Converter<'_> {
    pub(crate) fn convert(mut self) -> Found {
        match self.unwrap_bridge() {
            Unwrapped::Remote(entry) => {
                self.note("It is reached without mcp-remote.");
                return Converter { from: &entry, ..self }.convert();
            }
            Unwrapped::Kept => self.note("mcp-remote is kept for a setting that has no key here. It keeps its own tokens, in ~/.mcp-auth."),
            Unwrapped::NoBridge => {}
        }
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
        match self.parsed::<f64>("timeout") {
            Some(time) if time >= 1000.0 => {
                self.set("call_timeout_seconds", (time / 1000.0).ceil() as i64);
                // Gemini CLI and opencode also wait this long for the start.
                if time > 60_000.0 {
                    self.set("startup_timeout_seconds", (time / 1000.0).ceil() as i64);
                }
            }
            Some(_) => self.note(
                "Its timeout, under 1000 ms, was not carried over: see `call_timeout_seconds`.",
            ),
            None => {}
        }
        let is_known = |key: &&str| KNOWN.split_whitespace().any(|known| known == *key);
        let dropped: Vec<_> = self
            .from
            .keys()
            .map(String::as_str)
            .filter(|key| !is_known(key))
            .collect();
        if !dropped.is_empty() {
            self.note(&format!(
                "Not carried over, since only its client uses them: {}.",
                dropped.join(", ")
            ));
        }
        if self.parsed("required") == Some(true) {
            self.set("required", true);
        }
        self.set("lazy", true);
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
        let tools = std::mem::take(&mut self.tools);
        let mut denied = literal(self.list(&["disabled_tools", "excludeTools", "disabledTools"]));
        denied.extend(tools.deny);
        let only = ["enabled_tools", "includeTools"];
        let only = self
            .get(&only)
            .map(|_| literal(self.list(&only)))
            .or(tools.only);
        let default = if let Some(only) = only {
            self.note("Only these tools were enabled. Move the read-only ones to `allow`.");
            self.set("confirm", only);
            "deny"
        } else {
            self.set("allow", vec!["risk:read"]);
            if !tools.confirm.is_empty() {
                self.set("confirm", tools.confirm);
            }
            "confirm"
        };
        if !denied.is_empty() {
            self.set("deny", denied);
        }
        self.set("default", default);
    }

    fn remote(&mut self, url: &str) {
        let url = self.url(url);
        if self.text(&["type", "transport"]) == Some("ws") {
            self.refuse("it uses a WebSocket; add its HTTP URL, often /mcp, by hand");
        }
        let before_keys = url.split("${").next().unwrap_or_default();
        let uri = before_keys.parse::<hyper::Uri>().unwrap_or_default();
        let is_local = uri.host().is_some_and(is_loopback);
        self.set("url", url.as_str());
        if uri.scheme_str() == Some("http") && !is_local {
            self.note("Plain http: its headers cross the network unencrypted.");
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
        if before_keys == url || self.get(&["oauth", "auth"]).is_some() {
            self.oauth(&headers);
        }
        if !headers.is_empty() {
            self.set("headers", headers);
        }
    }
}
