//! The token endpoint.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use chrono::{TimeDelta, Utc};
use hyper::StatusCode;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;
use url::form_urlencoded;
use zeroize::Zeroizing;

use super::discovery::Discovered;
use super::error::{Error, Unusable};
use super::http::{Http, Post};
use super::store::{Client, Exposed, LoginId, Method, Session, Tokens};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

#[derive(Deserialize)]
struct Issued {
    access_token: Exposed,
    token_type: Option<String>,
    refresh_token: Option<Exposed>,
    /// Some servers send the number as a string.
    #[serde(default)]
    expires_in: Value,
}

/// The first tokens, for the first of `clients` that the endpoint knows.
pub(super) async fn first(
    http: &Http<'_>,
    found: &Discovered,
    clients: Vec<Client>,
    grant: &[(&str, &str)],
) -> Result<Session, Error> {
    let (token_endpoint, resource) = (found.issuer.token_endpoint.clone(), found.resource.clone());
    let mut refusal = None;
    for client in clients {
        match request(http, &token_endpoint, resource.as_deref(), &client, grant).await {
            Ok(tokens) => {
                return Ok(Session {
                    id: LoginId::new(),
                    token_endpoint,
                    resource,
                    client,
                    tokens,
                });
            }
            Err(error) if is_about_the_client(&error) => refusal = refusal.or(Some(error)),
            Err(error) => return Err(error.with_advice()),
        }
    }
    Err(refusal.unwrap_or(Error::NoRegistration))
}

fn is_about_the_client(error: &Error) -> bool {
    matches!(
        error,
        Error::Refused {
            status: StatusCode::UNAUTHORIZED,
            ..
        }
    ) || matches!(error.code(), Some("invalid_client" | "unauthorized_client"))
}

pub(super) async fn request(
    http: &Http<'_>,
    endpoint: &str,
    resource: Option<&str>,
    client: &Client,
    grant: &[(&str, &str)],
) -> Result<Tokens, Error> {
    let secret = client
        .secret
        .as_ref()
        .or(http.target.client_secret.as_ref());
    let post = form(resource, client, secret, grant);
    let issued_at = Utc::now();
    let issued: Issued = http.json(endpoint, Some(&post)).await?;
    let token = issued.access_token.0.expose();
    // Slack calls its bearer tokens "user" or "bot", so only the other schemes are refused.
    let other_scheme = |kind: &str| ["dpop", "mac", "n_a"].contains(&&*kind.to_ascii_lowercase());
    if token.is_empty()
        || !token.bytes().all(|byte| byte.is_ascii_graphic())
        || issued.token_type.as_deref().is_some_and(other_scheme)
    {
        return Err(Error::Unusable(endpoint.into(), Unusable::NotBearer));
    }
    let seconds = (issued.expires_in.as_f64()).or_else(|| issued.expires_in.as_str()?.parse().ok());
    // With 0, some servers mean that the token does not expire.
    let life = seconds.filter(|&seconds| seconds > 0.0);
    let life = life.map(|seconds| TimeDelta::seconds((seconds as u32).into()));
    Ok(Tokens {
        access: issued.access_token,
        refresh: issued
            .refresh_token
            .filter(|token| !token.0.expose().is_empty()),
        issued_at,
        expires_at: life.and_then(|life| issued_at.checked_add_signed(life)),
    })
}

fn form(
    resource: Option<&str>,
    client: &Client,
    secret: Option<&Exposed>,
    grant: &[(&str, &str)],
) -> Post {
    let mut form = form_urlencoded::Serializer::new(String::with_capacity(8 << 10));
    form.extend_pairs(grant)
        .extend_pairs(resource.map(|resource| ("resource", resource)));
    let mut authorization = None;
    match (client.method, secret.map(|secret| secret.0.expose())) {
        (Method::ClientSecretBasic, Some(secret)) => {
            let [id, secret] =
                [client.id.as_str(), secret].map(|text| utf8_percent_encode(text, RESERVED));
            let pair = Zeroizing::new(format!("{id}:{secret}"));
            authorization = Some(format!("Basic {}", STANDARD.encode(&*pair)).into());
        }
        (Method::ClientSecretPost, Some(secret)) => {
            form.extend_pairs([("client_id", &*client.id), ("client_secret", secret)]);
        }
        _ => {
            form.append_pair("client_id", &client.id);
        }
    }
    Post {
        media_type: "application/x-www-form-urlencoded",
        authorization,
        body: Bytes::from_owner(Zeroizing::new(form.finish().into_bytes())),
    }
}
