//! The authorization code flow with PKCE, but for the browser and the redirect's listener.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use url::{Url, form_urlencoded};

use super::discovery::{self, Discovered, lists};
use super::error::Error;
use super::http::{self, Http};
use super::store::{Client, Store};
use super::target::Target;
use super::{registration, token, urls};
use crate::scrub::Scrubber;
use crate::secret::Secret;
use crate::vault::secrets::random_bearer;

const OFFLINE: &str = "offline_access";

/// A login that waits for its redirect.
pub(crate) struct Login<'a> {
    /// For the browser.
    pub url: Url,
    pub scopes: Vec<String>,
    pub state: Secret,
    http: Http<'a>,
    store: Store,
    found: Discovered,
    clients: Vec<Client>,
    redirect_uri: &'a str,
    verifier: Secret,
}

impl<'a> Login<'a> {
    pub(crate) async fn begin(
        target: &'a Target,
        state_dir: &Path,
        redirect_uri: &'a str,
    ) -> Result<Self, Error> {
        let (http, store) = (Http::new(target)?, target.store(state_dir)?);
        // Taking the lock shows now, and not after the owner's consent, that tokens can be stored.
        let last = store
            .aside(|store| store.lock().and_then(|_locked| store.read()))
            .await?;
        let found = discovery::discover(&http, &last).await?;
        let issuer = &found.issuer;
        match issuer.code_challenge_methods_supported.as_deref() {
            None | Some([]) if target.oauth.assume_pkce => {}
            None | Some([]) => return Err(Error::PkceNotListed),
            Some(methods) if methods.iter().any(|method| method == "S256") => {}
            Some(_) => return Err(Error::NoPkce),
        }
        let mut url = http.checked(
            issuer
                .authorization_endpoint
                .as_ref()
                .ok_or(Error::NoPkce)?,
        )?;

        let moved = (last.issuer.iter()).any(|last| !urls::same_issuer(last, &found.address));
        let wishes = match (&target.oauth.scopes, moved) {
            (Some(set), true) => set.clone(),
            (Some(set), false) => [&set[..], &last.wanted].concat(),
            (None, true) => found.scopes.clone(),
            (None, false) => [&found.scopes[..], &last.scopes, &last.wanted].concat(),
        };
        // Alone, `offline_access` would take the place of the server's default scopes.
        let offline = !wishes.is_empty() && lists(&issuer.scopes_supported, OFFLINE);
        let mut scopes = Vec::new();
        for scope in wishes.into_iter().chain(offline.then(|| OFFLINE.into())) {
            if !scopes.contains(&scope) {
                scopes.push(scope);
            }
        }
        let scope = Some(scopes.join(" ")).filter(|scope| !scope.is_empty());

        let clients = registration::client(&http, issuer, redirect_uri, scope.as_deref()).await?;
        let (state, verifier) = random_bearer()
            .zip(random_bearer())
            .ok_or(Error::NoRandom)?;
        let challenge = URL_SAFE_NO_PAD.encode(digest(&SHA256, verifier.expose().as_bytes()));
        let parameters = &target.oauth.parameters;
        // Without `prompt=consent`, OpenID Connect ignores `offline_access`.
        let prompts = offline && parameters.iter().all(|(name, _)| name != "prompt");
        url.query_pairs_mut()
            .append_pair("response_type", "code")
            .extend_pairs(clients.first().map(|client| ("client_id", &client.id)))
            .append_pair("redirect_uri", redirect_uri)
            .append_pair("state", state.expose())
            .append_pair("code_challenge", &challenge)
            .append_pair("code_challenge_method", "S256")
            .extend_pairs(found.resource.iter().map(|resource| ("resource", resource)))
            .extend_pairs(scope.map(|scope| ("scope", scope)))
            .extend_pairs(prompts.then_some(("prompt", "consent")))
            .extend_pairs(parameters);
        Ok(Self {
            url,
            scopes,
            state,
            http,
            store,
            found,
            clients,
            redirect_uri,
            verifier,
        })
    }

    /// Whether a redirect with this query ends the login that has this `state`.
    pub(crate) fn is_answer(state: &Secret, query: &str) -> bool {
        parameter(query, "state").is_some_and(|given| state.matches(given.as_bytes()))
    }

    /// Takes the redirect's query, and stores the tokens. Says whether they can be refreshed or
    /// do not expire. The scrubber gets all that an error could quote.
    pub(crate) async fn finish(self, query: &str, scrubber: &Scrubber) -> Result<bool, Error> {
        let (issuer, slug) = (&self.found.issuer, &self.http.target.slug);
        if !Self::is_answer(&self.state, query) {
            return Err(Error::OtherState);
        }
        // RFC 9207: nothing of another sender's is used, not even its error.
        let promised = issuer.authorization_response_iss_parameter_supported == Some(true);
        if parameter(query, "iss").map_or(promised, |iss| !urls::is_sender(&issuer.issuer, &iss)) {
            return Err(Error::OtherSender(issuer.issuer.clone()));
        }
        let [code, error, description] =
            ["code", "error", "error_description"].map(|name| parameter(query, name));
        let Some(code) = code.filter(|_| error.is_none()).map(Secret::new) else {
            let said = http::quote(error.as_deref(), description.as_deref());
            let said = said.unwrap_or("the answer has no code".into());
            return Err(Error::Denied(said).with_advice());
        };
        let registered = self
            .clients
            .iter()
            .filter_map(|client| Some(&client.secret.as_ref()?.0));
        for secret in registered.chain([&code, &self.verifier]) {
            let _ = scrubber.add(&format!("oauth:{slug}"), secret);
        }
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", code.expose()),
            ("code_verifier", self.verifier.expose()),
            ("redirect_uri", self.redirect_uri),
        ];
        let session = token::first(&self.http, &self.found, self.clients, &grant).await?;
        let lasts = session.tokens.refresh.is_some() || session.tokens.expires_at.is_none();
        let (issuer, scopes) = (self.found.address, self.scopes);
        let keep = move |store: &Store| {
            store.update(|record| {
                record.wanted.retain(|scope| {
                    record
                        .issuer
                        .iter()
                        .all(|old| urls::same_issuer(old, &issuer))
                        || scopes.contains(scope)
                });
                (record.issuer, record.scopes, record.session) =
                    (Some(issuer), scopes, Some(session));
                Ok(())
            })
        };
        self.store.aside(keep).await.map(|()| lasts)
    }
}

fn parameter(query: &str, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(query.as_bytes());
    pairs
        .find(|(key, _)| key == name)
        .map(|(_, value)| value.into_owned())
}

/// Forgets the tokens, the scopes and the issuer. Says whether there were tokens.
pub(crate) fn logout(target: &Target, state_dir: &Path) -> Result<bool, Error> {
    let store = target.store(state_dir)?;
    let locked = store.lock()?;
    let had_tokens = store.read().map_or(true, |record| record.session.is_some());
    locked.remove().map(|()| had_tokens)
}
