//! Checks a server's `oauth`.

use super::scope::Scope;
use super::values;
use crate::config::oauth_keys::{OAuthKey, OAuthKeys, ResourceKey};
use crate::config::syntax::{Key, Problem, Table, Text};
use crate::config::{OAuth, OAuthGrant, OAuthResource, Part, Template, Transport, is_scope};

/// The parameters that mcp-valet sets itself, and those that would override or divert them.
const RESERVED: [(&str, &str); 13] = [
    ("client_id", "use `oauth.client_id`"),
    ("client_secret", "use `oauth.client_secret`"),
    ("code_challenge", "remove it"),
    ("code_challenge_method", "remove it"),
    ("code_verifier", "remove it"),
    (
        "redirect_uri",
        "use `oauth.redirect_host` and `oauth.redirect_port`",
    ),
    ("request", "remove it"),
    ("request_uri", "remove it"),
    ("resource", "use `oauth.resource`"),
    ("response_mode", "remove it"),
    ("response_type", "remove it"),
    ("scope", "use `oauth.scopes`"),
    ("state", "remove it"),
];

impl Scope {
    pub(super) fn oauth(
        &self,
        given: Option<OAuthKey>,
        transport: &Transport,
        key: &Key,
    ) -> Result<Option<OAuth>, Problem> {
        let keys = match given {
            None | Some(OAuthKey::Switch(false)) => return Ok(None),
            Some(OAuthKey::Switch(true)) => OAuthKeys::default(),
            Some(OAuthKey::Table(keys)) => *keys,
        };
        let Transport::Remote { headers, .. } = transport else {
            return key.refuse(
                "this is only for a server with a `url`; a command takes its secret in `env`",
            );
        };
        if headers
            .iter()
            .any(|(name, _)| name.eq_ignore_ascii_case("authorization"))
        {
            return key.refuse(
                "the server also gets a fixed Authorization header; remove one of the two",
            );
        }
        check_combination(&keys, key)?;
        let client_id = keys.client_id.map(|id| id.0);
        (client_id.iter()).try_for_each(|id| values::plain(id, &key.child("client_id")))?;
        if let Some(url) = &keys.client_metadata_url
            && !url::Url::parse(url).is_ok_and(|url| url.scheme() == "https" && url.path() != "/")
        {
            let message = "expected an https URL with a path, such as https://host/client.json";
            return key.child("client_metadata_url").refuse(message);
        }
        if let Some(index) = keys
            .scopes
            .iter()
            .flatten()
            .position(|scope| !is_scope(scope))
        {
            let message = "a scope is ASCII without spaces or quotes; list each one apart";
            return key.child("scopes").item(index).refuse(message);
        }
        if let Some(issuer) = &keys.issuer {
            uri(issuer, &key.child("issuer"))?;
        }
        let port = |port| values::port(port, &key.child("redirect_port"));
        let secret = |text: String| self.client_secret(&text, &key.child("client_secret"));
        Ok(Some(OAuth {
            grant: keys.grant,
            client_id,
            client_secret: keys.client_secret.map(secret).transpose()?,
            client_metadata_url: keys.client_metadata_url,
            scopes: keys.scopes,
            redirect_port: keys.redirect_port.map(port).transpose()?,
            redirect_host: keys.redirect_host.unwrap_or_default(),
            issuer: keys.issuer,
            resource: resource(keys.resource, &key.child("resource"))?,
            assume_pkce: keys.assume_pkce,
            parameters: parameters(keys.parameters, &key.child("parameters"))?,
        }))
    }

    fn client_secret(&self, text: &str, key: &Key) -> Result<String, Problem> {
        match Template::parse(text)
            .as_ref()
            .map(|template| &template.0[..])
        {
            Ok([Part::Secret(name)]) => self.known_secret(name, key).map(|()| name.clone()),
            _ => key.refuse("write ${secret:NAME} here, and define that secret under [secrets]"),
        }
    }
}

fn uri(text: &str, key: &Key) -> Result<(), Problem> {
    values::plain(text, key)?;
    match url::Url::parse(text) {
        Ok(uri) if uri.fragment().is_none() && !text.contains(char::is_whitespace) => Ok(()),
        _ => key.refuse("expected a whole URI without a #, such as https://host/path"),
    }
}

fn resource(given: Option<ResourceKey>, key: &Key) -> Result<OAuthResource, Problem> {
    match given {
        None | Some(ResourceKey::Switch(true)) => Ok(OAuthResource::Discovered),
        Some(ResourceKey::Switch(false)) => Ok(OAuthResource::Omitted),
        // Entra also takes an application's bare ID here, so it need not be a URI.
        Some(ResourceKey::Uri(text)) => {
            values::plain(&text, key).map(|()| OAuthResource::Fixed(text))
        }
    }
}

fn parameters(given: Table<Text>, key: &Key) -> Result<Vec<(String, String)>, Problem> {
    let check = |(name, Text(value)): (String, Text)| {
        let key = key.child(&name);
        let reserved = RESERVED
            .iter()
            .find(|(own, _)| own.eq_ignore_ascii_case(name.trim()));
        if let Some((_, fix)) = reserved {
            return key.refuse(format!("mcp-valet decides this parameter itself; {fix}"));
        }
        values::plain(&name, &key)?;
        values::plain(&value, &key)?;
        Ok((name, value))
    };
    given.0.into_iter().map(check).collect()
}

/// Refuses a key that the others would leave without effect.
fn check_combination(keys: &OAuthKeys, key: &Key) -> Result<(), Problem> {
    let machine = keys.grant == OAuthGrant::ClientCredentials;
    let (id, secret) = (keys.client_id.is_some(), keys.client_secret.is_some());
    let no_browser = "client credentials use no browser; remove this";
    let mistakes = [
        (
            "grant",
            machine && !(id && secret),
            "this grant needs `client_id` and `client_secret`; add them",
        ),
        (
            "client_secret",
            secret && !id,
            "this needs the `client_id` that it belongs to; add it",
        ),
        (
            "client_metadata_url",
            keys.client_metadata_url.is_some() && id,
            "`client_id` would be used instead; remove one of the two",
        ),
        (
            "redirect_port",
            machine && keys.redirect_port.is_some(),
            no_browser,
        ),
        (
            "redirect_host",
            machine && keys.redirect_host.is_some(),
            no_browser,
        ),
        ("assume_pkce", machine && keys.assume_pkce, no_browser),
        (
            "parameters",
            machine && !keys.parameters.0.is_empty(),
            no_browser,
        ),
    ];
    match mistakes.into_iter().find(|(_, made, _)| *made) {
        Some((name, _, message)) => key.child(name).refuse(message),
        None => Ok(()),
    }
}
