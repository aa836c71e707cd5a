//! A server's `oauth` key, as the file has it.

use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::model::{OAuthGrant, RedirectHost};
use super::syntax::{Table, Text};

/// `true`, `false` or a table.
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(untagged))]
pub(super) enum OAuthKey {
    Switch(bool),
    Table(Box<OAuthKeys>),
}

#[derive(Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct OAuthKeys {
    /// A client that is already registered with the authorization server.
    pub client_id: Option<Text>,
    /// That client's secret, as `${secret:NAME}`.
    pub client_secret: Option<String>,
    /// The https URL of a client ID metadata document.
    pub client_metadata_url: Option<String>,
    /// What to ask for. By default, what the server names.
    pub scopes: Option<Vec<String>>,
    /// The port in `http://localhost:PORT/callback`. By default any free one.
    pub redirect_port: Option<u64>,
    /// `client_credentials` needs no login and no person.
    pub grant: OAuthGrant,
    /// The issuer to accept, where the provider's metadata names another than its address.
    pub issuer: Option<String>,
    /// The `resource` to send, or `false` for none. By default, what the server names.
    pub resource: Option<ResourceKey>,
    /// Uses PKCE with S256 although the metadata lists no method.
    pub assume_pkce: bool,
    /// The host in the redirect URI. By default `localhost`.
    pub redirect_host: Option<RedirectHost>,
    /// More parameters for the authorization request, such as `access_type`.
    pub parameters: Table<Text>,
}

/// A URI, or `false`.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(untagged, expecting = "expected a URI in quotes, or false")]
pub(super) enum ResourceKey {
    Switch(bool),
    Uri(String),
}

impl<'de> Deserialize<'de> for OAuthKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Shape;
        impl<'de> Visitor<'de> for Shape {
            type Value = OAuthKey;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("true, or a table such as { client_id = \"…\" }")
            }
            fn visit_bool<E: Error>(self, on: bool) -> Result<OAuthKey, E> {
                Ok(OAuthKey::Switch(on))
            }
            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<OAuthKey, A::Error> {
                Box::deserialize(MapAccessDeserializer::new(map)).map(OAuthKey::Table)
            }
        }
        deserializer.deserialize_any(Shape)
    }
}
