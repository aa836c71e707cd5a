//! From a server's URL to its authorization server (RFC 9728, RFC 8414, OpenID Connect Discovery).

use hyper::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::challenge::Challenge;
use super::error::Error;
use super::http::{Http, Post};
use super::store::Record;
use super::urls;
use crate::config::OAuthResource;

#[derive(Deserialize)]
struct Resource {
    resource: String,
    authorization_servers: Option<Vec<String>>,
    scopes_supported: Option<Vec<String>>,
}

/// An authorization server's metadata.
#[derive(Deserialize)]
pub(super) struct Issuer {
    pub issuer: String,
    pub token_endpoint: String,
    pub authorization_endpoint: Option<String>,
    pub registration_endpoint: Option<String>,
    pub scopes_supported: Option<Vec<String>>,
    pub code_challenge_methods_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub client_id_metadata_document_supported: Option<bool>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

pub(super) fn lists(list: &Option<Vec<String>>, item: &str) -> bool {
    list.iter().flatten().any(|listed| listed == item)
}

pub(super) struct Discovered {
    /// The `resource` parameter, spelled as the server or the owner spells it.
    pub resource: Option<String>,
    /// Where the authorization server's metadata was looked up. A client is bound to this, since
    /// with `oauth.issuer` any metadata could claim the accepted issuer.
    pub address: String,
    /// What the server says that a client needs at first.
    pub scopes: Vec<String>,
    pub issuer: Issuer,
}

/// Of several authorization servers it takes that of the `last` login, else the first.
pub(super) async fn discover(http: &Http<'_>, last: &Record) -> Result<Discovered, Error> {
    let challenge = challenge(http).await?;
    let named = challenge.resource_metadata.map(|url| vec![url]);
    let base = http.target.base()?;
    let candidates = named.unwrap_or_else(|| urls::of_resource_metadata(&base));
    let (resource, mut tried) = match first_of(http, candidates).await {
        Err(Error::NoMetadata(tried)) => {
            let resource = Resource {
                resource: urls::canonical(&base),
                authorization_servers: None,
                scopes_supported: None,
            };
            (resource, tried)
        }
        found => (found?, Vec::new()),
    };
    let oauth = &http.target.oauth;
    let parameter = match &oauth.resource {
        OAuthResource::Fixed(fixed) => Some(fixed.clone()),
        OAuthResource::Omitted => None,
        OAuthResource::Discovered if urls::covers(&resource.resource, &http.server) => {
            Some(resource.resource)
        }
        OAuthResource::Discovered => return Err(Error::OtherResource(resource.resource)),
    };
    let is_known = |issuer: &str| (last.issuer.iter()).any(|last| urls::same_issuer(last, issuer));
    let listed = resource.authorization_servers.unwrap_or_default();
    let chosen = listed
        .iter()
        .find(|issuer| is_known(issuer))
        .or(listed.first());
    // A server of protocol version 2025-03-26 lists none, and is its own.
    let expected = chosen
        .cloned()
        .unwrap_or_else(|| urls::origin(&http.server));
    let candidates = urls::of_issuer_metadata(&http.checked(&expected)?);
    let issuer: Issuer = first_of(http, candidates)
        .await
        .map_err(|error| match error {
            Error::NoMetadata(more) => {
                tried.extend(more);
                Error::NoMetadata(tried)
            }
            error => error,
        })?;
    let mut accepted = std::iter::once(&expected).chain(&oauth.issuer);
    if !accepted.any(|accepted| urls::same_issuer(accepted, &issuer.issuer)) {
        let found = issuer.issuer;
        return Err(Error::OtherIssuer { expected, found });
    }
    if let Some(old) = last.issuer.clone()
        && oauth.client_id.is_some()
        && !is_known(&expected)
    {
        let slug = http.target.slug.clone();
        return Err(Error::Moved {
            old,
            new: expected,
            slug,
        });
    }
    http.checked(&issuer.token_endpoint)?;
    let challenged = Some(challenge.scopes).filter(|scopes| !scopes.is_empty());
    Ok(Discovered {
        resource: parameter,
        address: expected,
        scopes: challenged.or(resource.scopes_supported).unwrap_or_default(),
        issuer,
    })
}

/// Some servers let anyone `initialize`, so this asks for the tools. One that speaks HTTP+SSE
/// takes only a GET.
async fn challenge(http: &Http<'_>) -> Result<Challenge, Error> {
    let list = Post::json(&json!({"jsonrpc": "2.0", "id": 1, "method": "tools/list"}));
    let (mut status, mut headers) = http.probe(Some(&list)).await?;
    if matches!(
        status,
        StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED
    ) {
        (status, headers) = http.probe(None).await?;
    }
    let refused = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
    Ok(if refused {
        Challenge::of(&headers)
    } else {
        Challenge::default()
    })
}

/// Sites answer an unknown path in many ways, even with their home page. A site that is down is
/// not taken for one without metadata.
async fn first_of<T: DeserializeOwned>(
    http: &Http<'_>,
    candidates: Vec<String>,
) -> Result<T, Error> {
    let mut outage = None;
    for candidate in &candidates {
        match http.json(candidate, None).await {
            Err(error @ Error::Refused { status, .. })
                if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS =>
            {
                outage = outage.or(Some(error));
            }
            Err(Error::Refused { .. } | Error::Unusable(..)) => {}
            found => return found,
        }
    }
    Err(outage.unwrap_or(Error::NoMetadata(candidates)))
}
