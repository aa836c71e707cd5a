//! What the tasks of one link share: its headers, its connections and its open requests.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Uri};
use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};
use tokio::task::AbortHandle;

use super::dial::{Address, Dialer};
use super::pool::Pool;
use crate::config::Limits;
use crate::hosted::budget::{Budget, Lease};
use crate::hosted::exchange::SESSION;
use crate::hosted::failure::{Cause, Failure};
use crate::hosted::inbox::Inbox;
use crate::hosted::link::{Era, Remote, Withdrawn};
use crate::hosted::mirror::VERSION;
use crate::hosted::site::Host;

const AGENT: &str = concat!("mcp-valet/", env!("CARGO_PKG_VERSION"));

pub(super) struct Session {
    pub inbox: Inbox,
    pub limits: Limits,
    budget: Budget,
    pub pool: Pool,
    path: Uri,
    host: HeaderValue,
    /// Write-locked while `notifications/initialized` is on its way.
    handshake: Arc<RwLock<()>>,
    state: Mutex<State>,
}

struct State {
    settings: Remote,
    credentials: HeaderMap,
    era: Option<Era>,
    version: Option<HeaderValue>,
    id: Option<HeaderValue>,
    expired: bool,
    initialized_is_next: bool,
    complained: bool,
    requests: HashMap<u64, Open>,
}

struct Open {
    task: AbortHandle,
    sent: bool,
}

impl Session {
    pub(super) fn new(host: &Host, settings: &Remote, inbox: Inbox) -> Result<Self, String> {
        let unusable = || "has a `url` that is not of the form https://host[:port]/path".to_owned();
        let url: Uri = settings.url.parse().map_err(|_| unusable())?;
        let address = Address::of(&url).ok_or_else(unusable)?;
        let authority = url.authority().map_or("", |authority| authority.as_str());
        if authority.contains('@') {
            return Err("has credentials in its `url`: put them in `headers`".into());
        }
        let query = url
            .query()
            .map_or_else(String::new, |query| format!("?{query}"));
        Ok(Self {
            inbox,
            limits: host.limits,
            budget: host.budget.clone(),
            pool: Pool::new(Dialer::new(address, settings.ca_file.clone())?),
            path: format!("{}{query}", url.path())
                .parse()
                .map_err(|_| unusable())?,
            host: authority.parse().map_err(|_| unusable())?,
            handshake: Arc::default(),
            state: Mutex::new(State {
                credentials: credentials(settings)?,
                settings: settings.clone(),
                era: None,
                version: None,
                id: None,
                expired: false,
                initialized_is_next: false,
                complained: false,
                requests: HashMap::new(),
            }),
        })
    }

    /// No header of the agent's is sent but `extra`, which cannot replace a credential.
    pub(super) fn http(
        &self,
        method: Method,
        extra: Vec<(HeaderName, HeaderValue)>,
        body: Bytes,
    ) -> Request<Full<Bytes>> {
        let fixed = HeaderValue::from_static;
        let state = self.state.lock();
        let mut request = Request::new(Full::new(body));
        let headers = request.headers_mut();
        headers.insert(header::HOST, self.host.clone());
        headers.insert(header::USER_AGENT, fixed(AGENT));
        if let Some(version) = &state.version {
            headers.insert(VERSION, version.clone());
        }
        for (name, value) in extra {
            headers.insert(name, value);
        }
        headers.extend(state.credentials.clone());
        if let Some(id) = &state.id {
            headers.insert(SESSION, id.clone());
        }
        headers.insert(header::ACCEPT_ENCODING, fixed("identity"));
        headers.insert(header::ACCEPT, fixed("application/json, text/event-stream"));
        if method == Method::POST {
            headers.insert(header::CONTENT_TYPE, fixed("application/json"));
        }
        *request.method_mut() = method;
        *request.uri_mut() = self.path.clone();
        request
    }

    /// For a message that is still being read.
    pub(super) fn lease(&self) -> Lease {
        self.budget.lease()
    }

    pub(super) fn grow(&self, lease: &mut Lease, size: usize) -> Result<(), Failure> {
        lease.grow_to(size).then_some(()).ok_or_else(|| {
            let what = format!("sent a reply that does not fit in {}", self.budget);
            Failure::after_sending(Cause::Limit, what)
        })
    }

    /// Keeps the session id that the reply to `initialize` assigns.
    pub(super) fn adopt(&self, reply: &HeaderMap) {
        let mut state = self.state.lock();
        if state.era.is_none() {
            state.id = reply.get(SESSION).cloned();
        }
    }

    pub(super) fn opened(&self, era: Era, version: &str) {
        let mut state = self.state.lock();
        state.era = Some(era);
        state.version = version.parse().ok();
        state.initialized_is_next = era == Era::Legacy;
        if era == Era::Modern {
            state.id = None;
        }
    }

    /// If the message at hand is `notifications/initialized`, a guard that holds back all others.
    pub(super) fn last_of_handshake(&self) -> Option<OwnedRwLockWriteGuard<()>> {
        let is_next = std::mem::take(&mut self.state.lock().initialized_is_next);
        is_next.then(|| self.handshake.clone().try_write_owned().ok())?
    }

    pub(super) async fn handshake_done(&self) {
        drop(self.handshake.read().await);
    }

    /// Whether the server assigned a session id, be it still good or not.
    pub(super) fn has_id(&self) -> bool {
        self.state.lock().id.is_some()
    }

    /// Whether the server holds a session that should be ended.
    pub(super) fn is_open(&self) -> bool {
        let state = self.state.lock();
        state.id.is_some() && !state.expired
    }

    /// The server has forgotten the session. `unrun` is the request that it turned away.
    pub(super) fn expire(&self, unrun: Option<u64>) {
        self.state.lock().expired = true;
        self.inbox.expired(unrun);
    }

    pub(super) fn is_modern(&self) -> bool {
        self.state.lock().era == Some(Era::Modern)
    }

    pub(super) fn secret_names(&self) -> Vec<String> {
        self.state.lock().settings.secret_names.clone()
    }

    pub(super) fn update(&self, settings: &Remote) -> bool {
        let mut state = self.state.lock();
        let same = state.settings.url == settings.url && state.settings.ca_file == settings.ca_file;
        let (true, Ok(credentials)) = (same, credentials(settings)) else {
            return false;
        };
        state.credentials = credentials;
        state.settings = settings.clone();
        true
    }

    /// Tells the operator, once a link, that a message which has no answer was lost.
    pub(super) fn complain(&self, what: &str) {
        let again = std::mem::replace(&mut self.state.lock().complained, true);
        if !again {
            let text = format!("{what}, so a notification or a response to it was lost");
            self.inbox.notice(&text);
        }
    }

    /// Spawns under the lock, so that the task finds its entry.
    pub(super) fn track(&self, id: u64, spawn: impl FnOnce() -> AbortHandle) {
        let mut state = self.state.lock();
        let task = spawn();
        state.requests.insert(id, Open { task, sent: false });
    }

    /// Marks the request as about to leave. `false` if it has been withdrawn.
    pub(super) fn depart(&self, id: u64) -> bool {
        let mut state = self.state.lock();
        state
            .requests
            .get_mut(&id)
            .map(|open| open.sent = true)
            .is_some()
    }

    /// The request has its answer, and its task may finish undisturbed.
    pub(super) fn forget(&self, id: u64) {
        self.state.lock().requests.remove(&id);
    }

    pub(super) fn is_idle(&self) -> bool {
        self.state.lock().requests.is_empty()
    }

    pub(super) fn withdraw(&self, id: u64) -> Withdrawn {
        let open = self.state.lock().requests.remove(&id);
        if let Some(open) = &open {
            open.task.abort();
        }
        match open {
            Some(Open { sent: false, .. }) => Withdrawn::Unsent,
            _ if self.is_modern() => Withdrawn::Disconnected,
            _ => Withdrawn::Sent,
        }
    }
}

fn credentials(settings: &Remote) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    for (name, value) in &settings.headers {
        let parsed = HeaderName::try_from(name).ok();
        let framing = [header::CONTENT_LENGTH, header::TRANSFER_ENCODING];
        let Some(parsed) = parsed.filter(|name| !framing.contains(name)) else {
            return Err(format!(
                "cannot be sent the header {name:?}: remove it from `headers`"
            ));
        };
        let mut value = HeaderValue::from_bytes(value.expose().as_bytes()).map_err(|_| {
            format!("cannot be sent the header {name:?}: its value holds a line break or another control character")
        })?;
        value.set_sensitive(true);
        headers
            .try_append(parsed, value)
            .map_err(|_| "has too many `headers`")?;
    }
    Ok(headers)
}
