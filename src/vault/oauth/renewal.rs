//! Keeps the tokens of one set of credentials fresh, with one token request at a time.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use super::error::Error;
use super::http::Http;
use super::store::{Session, Store};
use super::target::Target;
use super::{discovery, refresh, registration, token};
use crate::config::OAuthGrant;
use crate::config::flags::{flag, state_flag};
use crate::vault::secrets::Vault;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A `Retry-After` beyond this is more likely a mistake than a wish.
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(3600);
/// A request that has no valid token sits out a pause of this length, and fails during a longer one.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// A rotation replaces the whole of it, so a token of the old client secret has nowhere to go.
pub(super) struct Renewer {
    pub target: Target,
    vault: Vault,
    /// The tokens that the scrubber was last given. Those of client credentials are only here.
    latest: Mutex<Option<Session>>,
    /// Held during a token request.
    backoff: Arc<tokio::sync::Mutex<Option<Backoff>>>,
}

/// The failures in a row of renewing one token.
struct Backoff {
    stale: Option<Session>,
    error: Error,
    failed_at: Instant,
    /// The pause of our own choosing, which doubles.
    pause: Duration,
    until: Instant,
}

type Turn = OwnedMutexGuard<Option<Backoff>>;

impl Renewer {
    pub(super) fn new(target: Target, vault: &Vault) -> Arc<Self> {
        Arc::new(Self {
            target,
            vault: vault.clone(),
            latest: Mutex::default(),
            backoff: Arc::default(),
        })
    }

    pub(super) fn store(&self) -> Result<Store, Error> {
        self.target.store(&self.vault.state_dir)
    }

    pub(super) fn is_machine(&self) -> bool {
        self.target.oauth.grant == OAuthGrant::ClientCredentials
    }

    pub(super) fn login_command(&self) -> String {
        let file = self
            .vault
            .config
            .origin
            .path
            .as_deref()
            .unwrap_or("-".as_ref());
        let file = flag("-c", file, Some("valet.toml".into()));
        let state = state_flag(&self.vault.state_dir);
        format!("mcp-valet login {}{file}{state}", self.target.slug)
    }

    /// Waits for a renewal only if there is no valid token. One that is about to expire is used,
    /// and renewed meanwhile.
    pub(super) async fn usable(self: Arc<Self>) -> Result<Option<Session>, Error> {
        let current = self.current().await?;
        match &current {
            None if !self.is_machine() => {}
            Some(session) if !session.tokens.are_due() => {}
            Some(session) if !session.tokens.have_expired() => {
                if let Ok(mut turn) = self.backoff.clone().try_lock_owned()
                    && backoff_for(&mut turn, &current).is_none_or(|it| it.until <= Instant::now())
                {
                    tokio::spawn(self.request(turn, current.clone()));
                }
            }
            _ => return self.renew(current).await,
        }
        Ok(current)
    }

    /// The tokens after `stale`, or those again if they cannot be renewed.
    pub(super) async fn renew(
        self: Arc<Self>,
        stale: Option<Session>,
    ) -> Result<Option<Session>, Error> {
        let asked = Instant::now();
        let is_settled = |current: &Option<Session>| match current {
            Some(_) => !same(current, &stale),
            None => !self.is_machine(),
        };
        // After a login or a logout, nobody waits for a request about the tokens before it.
        let current = self.current().await?;
        if is_settled(&current) {
            return Ok(current);
        }
        let mut turn = self.backoff.clone().lock_owned().await;
        let current = self.current().await?;
        if is_settled(&current) {
            return Ok(current);
        }
        if let Some(backoff) = backoff_for(&mut turn, &current) {
            // A failure also answers all who waited for it.
            if backoff.failed_at > asked || backoff.until > asked + LONGEST_WAIT {
                return Err(backoff.error.clone());
            }
            tokio::time::sleep_until(backoff.until).await;
        }
        // In a task of its own, so that a call that is given up loses no token.
        let request = tokio::spawn(self.request(turn, current));
        request
            .await
            .map_err(|error| Error::Refresher(Arc::new(error.into())))?
    }

    /// The store is read each time, so that `login` and `logout` reach a running attempt.
    async fn current(&self) -> Result<Option<Session>, Error> {
        if self.is_machine() {
            return Ok(self.latest.lock().clone());
        }
        let session = self.store()?.aside(Store::read).await?.session;
        self.adopt(&session);
        Ok(session)
    }

    fn adopt(&self, session: &Option<Session>) {
        let mut latest = self.latest.lock();
        if let Some(new) = session.as_ref().filter(|_| !same(&latest, session)) {
            let warnings = new.protect(&self.target.slug, &self.vault.scrubber);
            warnings
                .iter()
                .for_each(|warning| (self.vault.warn)(warning));
            latest.clone_from(session);
        }
    }

    async fn request(
        self: Arc<Self>,
        mut turn: Turn,
        stale: Option<Session>,
    ) -> Result<Option<Session>, Error> {
        let outcome = match &stale {
            _ if self.is_machine() => self.client_credentials().await,
            Some(session) if session.tokens.refresh.is_some() => {
                let job = refresh::Job {
                    target: self.target.clone(),
                    state_dir: self.vault.state_dir.clone(),
                    stale: session.tokens.clone(),
                    login_command: self.login_command(),
                };
                refresh::run(&self.vault.keeper, &job).await
            }
            _ => return Ok(stale),
        };
        let last = turn.take();
        let Err(error) = outcome else {
            return self.current().await;
        };
        let pause = last.map_or(FIRST_PAUSE, |last| (last.pause * 2).min(LONGEST_PAUSE));
        let asked = error
            .retry_after()
            .unwrap_or_default()
            .min(LONGEST_ASKED_PAUSE);
        *turn = Some(Backoff {
            stale,
            error: error.clone(),
            failed_at: Instant::now(),
            pause,
            until: Instant::now() + pause.max(asked),
        });
        Err(error)
    }

    /// Only the issuer is stored, so that the client's secret is never offered to another.
    async fn client_credentials(&self) -> Result<(), Error> {
        let oauth = &self.target.oauth;
        let store = self.store()?;
        let http = Http::new(&self.target)?;
        let last = store.aside(Store::read).await?;
        let found = discovery::discover(&http, &last).await?;
        let scope = oauth.scopes.as_ref().unwrap_or(&found.scopes).join(" ");
        let mut grant = vec![("grant_type", "client_credentials")];
        grant.extend((!scope.is_empty()).then_some(("scope", scope.as_str())));
        let id = oauth.client_id.as_deref().unwrap_or_default();
        let clients = registration::presentations(id, true, &found.issuer);
        let session = token::first(&http, &found, clients, &grant).await?;
        if last.issuer.is_none() {
            let bind = |store: &Store| {
                store.update(|record| {
                    record.issuer = Some(found.address);
                    Ok(())
                })
            };
            store.aside(bind).await?;
        }
        self.adopt(&Some(session));
        Ok(())
    }
}

/// The failures of other tokens, such as those before a new login, are forgotten.
fn backoff_for<'a>(turn: &'a mut Turn, tokens: &Option<Session>) -> Option<&'a Backoff> {
    turn.take_if(|backoff| !same(&backoff.stale, tokens));
    turn.as_ref()
}

pub(super) fn same(one: &Option<Session>, other: &Option<Session>) -> bool {
    match (one, other) {
        (Some(one), Some(other)) => one.tokens.are(&other.tokens),
        (one, other) => one.is_none() && other.is_none(),
    }
}
