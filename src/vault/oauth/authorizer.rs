//! Gives the requests of one attempt their token. It never opens a browser.

use std::path::PathBuf;
use std::sync::Arc;

use hyper::StatusCode;
use hyper::header::{HeaderMap, HeaderValue};
use parking_lot::Mutex;
use tokio::time::Instant;
use zeroize::Zeroizing;

use super::challenge::Challenge;
use super::error::Error;
use super::http::Http;
use super::store::{Session, Store, Tokens};
use super::target::Target;
use super::{discovery, refresh, registration, token};
use crate::config::flags::{flag, state_flag};
use crate::config::{OAuthGrant, is_scope};
use crate::process::Keeper;
use crate::scrub::Scrubber;
use crate::vault::secrets::Vault;

/// Bounds what a server can make us keep.
const MOST_WANTED: usize = 100;
const SCOPE_BYTES: usize = 256;

pub(crate) struct Authorizer {
    target: Mutex<Arc<Target>>,
    state_dir: PathBuf,
    login_command: String,
    keeper: Keeper,
    scrubber: Scrubber,
    warn: Arc<dyn Fn(&str) + Send + Sync>,
    /// The tokens that the scrubber was last given. Those of client credentials are only here.
    latest: Mutex<Option<Tokens>>,
    /// Held during a renewal. It has the last failure, which also answers those who waited for it.
    renewal: tokio::sync::Mutex<Option<(Instant, Error)>>,
}

/// What a request is sent with.
pub(crate) struct Token(Option<Tokens>);

impl Token {
    /// `None` if nobody is signed in. The server then says whether it minds.
    pub(crate) fn header(&self) -> Option<HeaderValue> {
        let text = Zeroizing::new(["Bearer ", self.0.as_ref()?.access.0.expose()].concat());
        let mut value = HeaderValue::from_str(&text).ok()?;
        value.set_sensitive(true);
        Some(value)
    }
}

impl Authorizer {
    pub(crate) fn new(target: Target, vault: &Vault) -> Self {
        let file = vault.config.origin.path.as_deref().unwrap_or("-".as_ref());
        let (file, state) = (
            flag("-c", file, Some("valet.toml".into())),
            state_flag(&vault.state_dir),
        );
        let login_command = format!("mcp-valet login {}{file}{state}", target.slug);
        Self {
            target: Mutex::new(Arc::new(target)),
            state_dir: vault.state_dir.clone(),
            login_command,
            keeper: vault.keeper.clone(),
            scrubber: vault.scrubber.clone(),
            warn: vault.warn.clone(),
            latest: Mutex::default(),
            renewal: tokio::sync::Mutex::default(),
        }
    }

    /// Takes a rotated client secret or header. The token of an old client secret is given up.
    pub(crate) fn rotate(&self, rotated: &Self) {
        *self.target.lock() = rotated.target();
        *self.latest.lock() = None;
    }

    fn target(&self) -> Arc<Target> {
        self.target.lock().clone()
    }

    fn store(&self) -> Result<Store, Error> {
        self.target().store(&self.state_dir)
    }

    fn is_machine(&self) -> bool {
        self.target().oauth.grant == OAuthGrant::ClientCredentials
    }

    /// The token for the next request, renewed if it is about to expire.
    pub(crate) async fn token(&self) -> Result<Token, Error> {
        let current = self.current().await?;
        let due = match &current {
            Some(tokens) => tokens.are_due(),
            None => self.is_machine(),
        };
        if !due {
            return Ok(Token(current));
        }
        match self.renew(current.as_ref()).await {
            Err(_) if current.as_ref().is_some_and(|old| !old.have_expired()) => Ok(Token(current)),
            renewed => renewed.map(Token),
        }
    }

    /// After a 401: another token than `refused`, if there is one.
    pub(crate) async fn instead_of(&self, refused: &Token) -> Result<Option<Token>, Error> {
        let renewed = self.renew(refused.0.as_ref()).await?;
        Ok(
            (!same(renewed.as_ref(), refused.0.as_ref()) && renewed.is_some())
                .then_some(Token(renewed)),
        )
    }

    /// What a response asks of the owner, if anything. Its scopes are kept for the next login.
    pub(crate) async fn demand(&self, status: StatusCode, headers: &HeaderMap) -> Option<Error> {
        if !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return None;
        }
        let Challenge {
            mut scopes,
            insufficient_scope,
            ..
        } = Challenge::of(headers);
        scopes.retain(|scope| is_scope(scope) && scope.len() <= SCOPE_BYTES);
        scopes.truncate(MOST_WANTED);
        let (named, command) = (scopes.join(" "), self.login_command.clone());
        let demand = match (insufficient_scope && !scopes.is_empty(), self.is_machine()) {
            (true, true) => return Some(Error::ClientLacksScope(named)),
            (true, false) => Error::StepUp(named, command),
            (false, _) if status == StatusCode::FORBIDDEN => return None,
            (false, true) => return Some(Error::TokenRefused),
            // A 401 names what any client needs, and `oauth.scopes` takes the place of that.
            (false, false) if self.target().oauth.scopes.is_some() => {
                return Some(Error::LoginNeeded(command));
            }
            (false, false) => Error::LoginNeeded(command),
        };
        Some(self.want(scopes).await.err().unwrap_or(demand))
    }

    async fn want(&self, mut scopes: Vec<String>) -> Result<(), Error> {
        let note = move |store: &Store| {
            let known = store.read()?.wanted;
            if scopes.iter().all(|scope| known.contains(scope)) {
                return Ok(());
            }
            store.update(|record| {
                scopes.retain(|scope| !record.wanted.contains(scope));
                record.wanted.extend(scopes);
                record
                    .wanted
                    .drain(..record.wanted.len().saturating_sub(MOST_WANTED));
                Ok(())
            })
        };
        self.store()?.aside(note).await
    }

    /// The store is read each time, so that `login` and `logout` reach a running attempt.
    async fn current(&self) -> Result<Option<Tokens>, Error> {
        if self.is_machine() {
            return Ok(self.latest.lock().clone());
        }
        let record = self.store()?.aside(Store::read).await?;
        Ok(record.session.map(|session| self.adopt(session)))
    }

    fn adopt(&self, session: Session) -> Tokens {
        let mut latest = self.latest.lock();
        if !same(latest.as_ref(), Some(&session.tokens)) {
            let warnings = session.protect(&self.target().slug, &self.scrubber);
            warnings.iter().for_each(|warning| (self.warn)(warning));
            *latest = Some(session.tokens.clone());
        }
        session.tokens
    }

    async fn renew(&self, stale: Option<&Tokens>) -> Result<Option<Tokens>, Error> {
        let asked = Instant::now();
        let mut failure = self.renewal.lock().await;
        if let Some((_, error)) = failure.as_ref().filter(|(at, _)| *at > asked) {
            return Err(error.clone());
        }
        let renewed = match self.current().await? {
            Some(current) if !same(Some(&current), stale) => return Ok(Some(current)),
            _ if self.is_machine() => self.client_credentials().await,
            Some(stale) if stale.refresh.is_some() => {
                let (target, state_dir) = (Target::clone(&self.target()), self.state_dir.clone());
                refresh::run(
                    &self.keeper,
                    &refresh::Job {
                        target,
                        state_dir,
                        stale,
                    },
                )
                .await
            }
            current => return Ok(current),
        };
        *failure = renewed.clone().err().map(|error| (Instant::now(), error));
        renewed?;
        self.current().await
    }

    /// Only the issuer is stored, so that the client's secret is never offered to another.
    async fn client_credentials(&self) -> Result<(), Error> {
        let (target, store) = (self.target(), self.store()?);
        let (http, last) = (Http::new(&target)?, store.aside(Store::read).await?);
        let found = discovery::discover(&http, &last).await?;
        let scope = target
            .oauth
            .scopes
            .as_ref()
            .unwrap_or(&found.scopes)
            .join(" ");
        let mut grant = vec![("grant_type", "client_credentials")];
        grant.extend((!scope.is_empty()).then_some(("scope", scope.as_str())));
        let id = target.oauth.client_id.as_deref().unwrap_or_default();
        let clients = registration::presentations(id, true, &found.issuer);
        let session = token::first(&http, &found, clients, &grant).await?;
        if last.issuer.is_none() {
            let issuer = Some(found.issuer.issuer);
            let bind = |store: &Store| {
                store.update(|record| {
                    record.issuer = issuer;
                    Ok(())
                })
            };
            store.aside(bind).await?;
        }
        self.adopt(session);
        Ok(())
    }
}

fn same(one: Option<&Tokens>, other: Option<&Tokens>) -> bool {
    one.zip(other).is_some_and(|(one, other)| one.are(other))
}
