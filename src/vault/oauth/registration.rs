//! Who we are to an authorization server.

use serde::Deserialize;
use serde_json::json;

use super::discovery::{Issuer, lists};
use super::error::Error;
use super::http::{Http, Post};
use super::store::{Client, Exposed, Method};

const NONE: &str = "none";
const BASIC: &str = "client_secret_basic";
const POST: &str = "client_secret_post";

/// The ways to present a client, best first. Nothing says which one a configured client was
/// registered with, so there may be two.
pub(super) fn presentations(id: &str, has_secret: bool, issuer: &Issuer) -> Vec<Client> {
    let offered = &issuer.token_endpoint_auth_methods_supported;
    let methods: &[Method] = match (lists(offered, BASIC), lists(offered, POST)) {
        _ if !has_secret => &[Method::None],
        (true, false) => &[Method::ClientSecretBasic],
        (false, true) => &[Method::ClientSecretPost],
        (false, false) if lists(offered, NONE) => &[Method::None],
        _ => &[Method::ClientSecretBasic, Method::ClientSecretPost],
    };
    let client = |&method| Client {
        id: id.into(),
        secret: None,
        method,
    };
    methods.iter().map(client).collect()
}

/// The configured client, else the metadata document, else a new registration (RFC 7591). Each
/// login registers anew, so none depends on a client that the server has since dropped.
pub(super) async fn client(
    http: &Http<'_>,
    issuer: &Issuer,
    redirect_uri: &str,
    scope: Option<&str>,
) -> Result<Vec<Client>, Error> {
    #[derive(Deserialize)]
    struct Registered {
        client_id: String,
        client_secret: Option<Exposed>,
        token_endpoint_auth_method: Option<String>,
    }
    let oauth = &http.target.oauth;
    let takes_documents = issuer.client_id_metadata_document_supported == Some(true);
    let document = oauth
        .client_metadata_url
        .as_ref()
        .filter(|_| takes_documents);
    if let Some(id) = oauth.client_id.as_ref().or(document) {
        return Ok(presentations(
            id,
            http.target.client_secret.is_some(),
            issuer,
        ));
    }
    let endpoint = issuer
        .registration_endpoint
        .as_ref()
        .ok_or(Error::NoRegistration)?;
    let offered = &issuer.token_endpoint_auth_methods_supported;
    let method = [NONE, POST, BASIC]
        .into_iter()
        .find(|method| lists(offered, method));
    let mut metadata = json!({
        "client_name": "mcp-valet",
        "application_type": "native",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method": method.unwrap_or(NONE),
    });
    if let Some(scope) = scope {
        metadata["scope"] = scope.into();
    }
    let registered = http.json(endpoint, Some(&Post::json(&metadata))).await;
    let registered: Registered = registered.map_err(Error::with_advice)?;
    let secret = (registered.client_secret).filter(|secret| !secret.0.expose().is_empty());
    let mut clients = presentations(&registered.client_id, secret.is_some(), issuer);
    let assigned = match registered.token_endpoint_auth_method.as_deref() {
        Some(NONE) => Some(Method::None),
        Some(BASIC) => Some(Method::ClientSecretBasic),
        Some(POST) => Some(Method::ClientSecretPost),
        _ => None,
    };
    clients.truncate(if assigned.is_some() { 1 } else { 2 });
    for client in &mut clients {
        client.secret = secret.clone();
        client.method = assigned.unwrap_or(client.method);
    }
    Ok(clients)
}
