//! Gives the requests of one attempt their token. It never opens a browser.

use std::sync::Arc;

use hyper::StatusCode;
use hyper::header::{HeaderMap, HeaderValue};
use tokio::sync::watch;
use zeroize::Zeroizing;

use super::challenge::Challenge;
use super::error::Error;
use super::renewal::{Renewer, same};
use super::store::{LoginId, Session, Store};
use super::target::Target;
use crate::config::is_scope;
use crate::vault::secrets::Vault;

/// Bounds what a server can make us keep.
const MOST_WANTED: usize = 100;
const SCOPE_BYTES: usize = 256;

pub(crate) struct Authorizer(watch::Sender<Arc<Renewer>>);

/// What a request is sent with.
pub(crate) struct Token {
    session: Option<Session>,
    /// The login that it is of. Client credentials have none.
    pub login: Option<LoginId>,
}

impl Token {
    /// `None` if nobody is signed in. The server then says whether it minds.
    pub(crate) fn header(&self) -> Option<HeaderValue> {
        let access = self.session.as_ref()?.tokens.access.0.expose();
        let text = Zeroizing::new(["Bearer ", access].concat());
        let mut value = HeaderValue::from_str(&text).ok()?;
        value.set_sensitive(true);
        Some(value)
    }
}

impl Authorizer {
    pub(crate) fn new(target: Target, vault: &Vault) -> Self {
        Self(watch::Sender::new(Renewer::new(target, vault)))
    }

    /// Takes a rotated client secret or header. The token of an old client secret is given up.
    pub(crate) fn rotate(&self, rotated: &Self) {
        self.0.send_replace(rotated.renewer());
    }

    fn renewer(&self) -> Arc<Renewer> {
        self.0.borrow().clone()
    }

    /// The login that is stored now. It blocks, for as long as a small file takes to read.
    pub(crate) fn login(&self) -> Result<Option<LoginId>, Error> {
        let renewer = self.renewer();
        if renewer.is_machine() {
            return Ok(None);
        }
        Ok(renewer.store()?.read()?.session.map(|session| session.id))
    }

    /// The token for the next request.
    pub(crate) async fn token(&self) -> Result<Token, Error> {
        self.across_rotations(Renewer::usable).await
    }

    /// After a 401: another token than `refused`, if there is one.
    pub(crate) async fn instead_of(&self, refused: &Token) -> Result<Option<Token>, Error> {
        let next = self
            .across_rotations(|renewer| renewer.renew(refused.session.clone()))
            .await?;
        let is_other = next.session.is_some() && !same(&next.session, &refused.session);
        Ok(is_other.then_some(next))
    }

    /// Starts over if the credentials are rotated while it waits for the token endpoint.
    async fn across_rotations<F>(&self, get: impl Fn(Arc<Renewer>) -> F) -> Result<Token, Error>
    where
        F: Future<Output = Result<Option<Session>, Error>>,
    {
        let mut rotations = self.0.subscribe();
        loop {
            let renewer = rotations.borrow_and_update().clone();
            let has_logins = !renewer.is_machine();
            let session = tokio::select! {
                biased;
                _ = rotations.changed() => continue,
                session = get(renewer) => session?,
            };
            let login = session
                .as_ref()
                .filter(|_| has_logins)
                .map(|session| session.id);
            return Ok(Token { session, login });
        }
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
        let renewer = self.renewer();
        let named = scopes.join(" ");
        let command = renewer.login_command();
        let demand = match (
            insufficient_scope && !scopes.is_empty(),
            renewer.is_machine(),
        ) {
            (true, true) => return Some(Error::ClientLacksScope(named)),
            (true, false) => Error::StepUp(named, command),
            (false, _) if status == StatusCode::FORBIDDEN => return None,
            (false, true) => return Some(Error::TokenRefused),
            // A 401 names what any client needs, and `oauth.scopes` takes the place of that.
            (false, false) if renewer.target.oauth.scopes.is_some() => {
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
        self.renewer().store()?.aside(note).await
    }
}
