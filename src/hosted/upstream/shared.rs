//! What a supervisor and its task share, and how that follows a change of audience.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::audience::Audience;
use super::connection::Connection;
use super::inbox::Deliveries;
use super::lazy_cache::{LazyCache, Replay};
use super::settings::Settings;
use crate::hosted::failure::Cause;
use crate::vault::oauth::Authorizer;
use crate::wire::Era;

pub(super) struct Shared {
    pub settings: Arc<Settings>,
    pub state: Mutex<State>,
    /// Fixed by the first start, since clients remember it.
    pub era: OnceLock<Era>,
    /// Locked while the login is read, so that an older reading cannot undo a newer one.
    pub oauth: Option<tokio::sync::Mutex<Arc<Authorizer>>>,
}

#[derive(Default)]
pub(super) struct State {
    /// Whom the next connection is for.
    pub audience: Audience,
    /// Why nothing may be started.
    pub halted: Option<Cause>,
    /// Until a lazy server's first start.
    pub asleep: Option<Asleep>,
    pub current: Option<Arc<Connection>>,
    /// Every connection that may still have a process or a session.
    pub alive: Vec<Arc<Connection>>,
}

/// What a lazy server told this audience last time, and a connection that repeats it.
pub(super) struct Asleep {
    pub cache: Arc<LazyCache>,
    pub replay: Arc<Connection>,
}

impl Asleep {
    pub(super) fn load(settings: &Arc<Settings>, audience: &Audience) -> Option<Self> {
        let cache = Arc::new(LazyCache::load(&settings.lazy.as_ref()?.path(audience))?);
        let replay = Connection::new(settings, audience);
        let inbox = Arc::new(Deliveries(Arc::downgrade(&replay)));
        replay.attach(Box::new(Replay(cache.clone(), inbox)));
        replay.opened(cache.handshake()?);
        Some(Self { cache, replay })
    }
}

impl Shared {
    /// Changes whom later connections are for. A lazy server sleeps on only if it has a cache for
    /// the new audience. Says whether it was asleep.
    pub(super) fn change_audience(&self, change: impl FnOnce(&mut Audience)) -> bool {
        let mut state = self.state.lock();
        change(&mut state.audience);
        let Some(Asleep { replay, .. }) = state.asleep.take() else {
            return false;
        };
        state.asleep = Asleep::load(&self.settings, &state.audience);
        drop(state);
        self.announce_change(Some(&replay));
        replay.retire();
        true
    }

    /// Takes up a `login` or a `logout`. A session belongs to one login, so it ends with that.
    pub(super) async fn follow_login(&self) {
        let Some(oauth) = &self.oauth else { return };
        let authorizer = oauth.lock().await;
        let reader = authorizer.clone();
        // If the store cannot be read, the next request to the server says so.
        let Ok(Ok(login)) = tokio::task::spawn_blocking(move || reader.login()).await else {
            return;
        };
        let current = self.state.lock().current.clone();
        let is_new = self.state.lock().audience.identity.login() != login;
        let was_asleep =
            is_new && self.change_audience(|audience| audience.identity.set_login(login));
        if let Some(old) = current
            .as_ref()
            .filter(|it| it.audience().identity.login() != login)
        {
            old.retire();
        }
        if is_new && !was_asleep {
            self.announce_change(current.as_deref());
        }
    }

    /// Tells the clients that the lists which they have from `before` no longer hold.
    fn announce_change(&self, before: Option<&Connection>) {
        let handshake = before.and_then(Connection::handshake);
        let had = |list| handshake.is_some_and(|it| it.capabilities().get(list).exists());
        for list in ["tools", "prompts", "resources"] {
            if list == "tools" || had(list) {
                self.settings.observer.list_changed(list);
            }
        }
    }
}
