//! A remote server's OAuth settings, which each client spells in its own way.

use serde_json::Value;

use super::converter::Converter;
use super::reference::filled;
use super::value::Place;
use crate::catalog::providers::Provider;

const CARRIED: [&str; 7] = [
    "enabled",
    "clientid",
    "clientsecret",
    "scope",
    "scopes",
    "callbackport",
    "redirecturi",
];

/// `CLIENT_ID`, `clientId` and `client_id` are one key.
fn plain(name: &str) -> String {
    name.replace('_', "").to_ascii_lowercase()
}

impl Converter<'_> {
    /// Clients sign in whenever a server asks them to, so a server that has no key gets `oauth`
    /// even if its entry does not mention it. That changes nothing for a server that never asks.
    pub(crate) fn oauth(&mut self, headers: &toml::Table) {
        let given = self.get(&["oauth", "auth"]);
        let keys = || given.and_then(Value::as_object).into_iter().flatten();
        let get = |wanted: &str| {
            keys()
                .find(|(name, _)| plain(name) == wanted)
                .map(|(_, value)| value)
        };
        let text = |name| get(name)?.as_str().filter(|text| !text.is_empty());
        let has_key = |(name, value): (&String, &toml::Value)| {
            name.eq_ignore_ascii_case("authorization")
                || given.is_none()
                    && value
                        .as_str()
                        .is_some_and(|value| value.contains("${secret:"))
        };
        let off = get("enabled").or(given) == Some(&Value::Bool(false));
        let wanted = !off && !headers.iter().any(has_key);
        let client_id = text("clientid").filter(|_| wanted);

        let mut table = toml::Table::new();
        if let Some(id) = client_id {
            table.insert("client_id".into(), self.client_id(id).into());
        }
        for (name, value) in keys().filter(|(name, _)| plain(name).contains("secret")) {
            let value = value.as_str().unwrap_or_default();
            if client_id.is_some() && plain(name) == "clientsecret" && !value.is_empty() {
                let variable = format!("{}_client_secret", self.slug);
                let place = Place {
                    label: name,
                    variable: &variable,
                    is_secret: &|_| true,
                };
                table.insert("client_secret".into(), self.value(value, place).into());
            } else if !value.contains('{') && !value.starts_with('$') {
                self.unused_secret(name, value);
            }
        }
        if !wanted {
            return;
        }
        let scopes = get("scopes").or(get("scope")).or(self.get(&["scopes"]));
        let scopes: Vec<&str> = match scopes {
            Some(Value::Array(items)) => items.iter().filter_map(Value::as_str).collect(),
            Some(Value::String(line)) => line.split_whitespace().collect(),
            _ => Vec::new(),
        };
        if !scopes.is_empty() {
            table.insert("scopes".into(), scopes.into());
        }
        let url = self.found.keys.get("url").and_then(toml::Value::as_str);
        if let Some(provider) = url.and_then(Provider::of) {
            table.extend(provider.keys());
            self.note(provider.reason);
        }
        let redirect = text("redirecturi").and_then(|uri| url::Url::parse(uri).ok());
        // A client that is registered already keeps the redirect that it was registered with.
        if client_id.is_some() {
            table.remove("redirect_host");
        }
        if redirect.as_ref().and_then(url::Url::host_str) == Some("127.0.0.1") {
            table.insert("redirect_host".into(), "127.0.0.1".into());
        }
        let port = get("callbackport")
            .and_then(Value::as_i64)
            .or(redirect.and_then(|uri| uri.port()).map(i64::from));
        // A client that registers itself can take any port.
        if client_id.is_some() {
            table.extend(port.map(|port| ("redirect_port".into(), port.into())));
            let port = port.map_or("PORT".into(), |port| port.to_string());
            let host = table.get("redirect_host").and_then(toml::Value::as_str);
            let host = host.unwrap_or("localhost");
            self.note(&format!(
                "Its OAuth client must allow the redirect URI http://{host}:{port}/callback."
            ));
        }
        let dropped = keys()
            .map(|(name, _)| name.as_str())
            .filter(|name| !CARRIED.contains(&&*plain(name)));
        let dropped = Vec::from_iter(dropped).join(", ");
        if !dropped.is_empty() {
            self.note(&format!(
                "OAuth settings that were not carried over: {dropped}."
            ));
        }
        self.note("If it wants a login, `mcp-valet check` names the command.");
        self.set(
            "oauth",
            if table.is_empty() {
                toml::Value::from(true)
            } else {
                table.into()
            },
        );
    }

    /// A client ID is public, however random it looks.
    fn client_id(&mut self, text: &str) -> String {
        filled(text, self.file).unwrap_or_else(|| {
            self.refuse(
                "its OAuth client ID is not known now; set its variable, or add the server by hand",
            );
            String::new()
        })
    }
}
