//! What the tasks of one link share: the server's address, its session and its open requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Uri};
use parking_lot::Mutex;

use super::error::Error;
use super::headers;
use super::pending::Pending;
use super::settings::Remote;
use crate::hosted::context::Context;
use crate::hosted::upstream::link::Inbox;
use crate::net::{self, Address, Client, Connector, Tls};
use crate::wire::Era;
use crate::wire::mcp_headers::{SESSION, VERSION};

pub(super) struct RemoteServer {
    pub settings: Remote,
    pub context: Context,
    pub inbox: Arc<dyn Inbox>,
    pub client: Client,
    pub pending: Pending,
    url: Uri,
    agreed: Mutex<Agreed>,
    complained: AtomicBool,
}

/// What the handshake settled.
#[derive(Default)]
struct Agreed {
    era: Option<Era>,
    version: Option<HeaderValue>,
    session: Option<HeaderValue>,
    expired: bool,
}

impl RemoteServer {
    pub(super) fn new(
        settings: &Remote,
        context: Context,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Self, Error> {
        let url: Uri = settings.url.parse().map_err(|_| net::Error::Url)?;
        Address::of(&url).ok_or(net::Error::Url)?;
        if url.authority().is_some_and(|at| at.as_str().contains('@')) {
            return Err(Error::CredentialsInUrl);
        }
        headers::current(&settings.headers)?;
        Ok(Self {
            settings: settings.clone(),
            context,
            inbox,
            client: Client::new(Connector::new(Tls::new(settings.ca_file.clone()))),
            pending: Pending::default(),
            url,
            agreed: Mutex::default(),
            complained: AtomicBool::new(false),
        })
    }

    /// No header of the agent's is sent but `extra`, which cannot replace a credential.
    pub(super) fn request(
        &self,
        method: Method,
        extra: Vec<(HeaderName, HeaderValue)>,
        body: Bytes,
    ) -> Result<Request<Full<Bytes>>, Error> {
        let fixed = HeaderValue::from_static;
        let agreed = self.agreed.lock();
        let mut request = Request::new(Full::new(body));
        let all = request.headers_mut();
        all.extend(agreed.version.clone().map(|version| (VERSION, version)));
        for (name, value) in extra {
            all.insert(name, value);
        }
        all.extend(headers::current(&self.settings.headers)?);
        if let Some(id) = &agreed.session {
            all.insert(SESSION, id.clone());
        }
        all.insert(header::ACCEPT_ENCODING, fixed("identity"));
        all.insert(header::ACCEPT, fixed("application/json, text/event-stream"));
        if method == Method::POST {
            all.insert(header::CONTENT_TYPE, fixed("application/json"));
        }
        *request.method_mut() = method;
        *request.uri_mut() = self.url.clone();
        Ok(request)
    }

    /// Keeps the session id that the response to `initialize` assigns.
    pub(super) fn adopt_session(&self, response: &HeaderMap) {
        let mut agreed = self.agreed.lock();
        if agreed.era.is_none() {
            agreed.session = response.get(SESSION).cloned();
        }
    }

    pub(super) fn opened(&self, era: Era, version: &str) {
        let mut agreed = self.agreed.lock();
        agreed.era = Some(era);
        agreed.version = version.parse().ok();
        agreed.session.take_if(|_| era == Era::Modern);
    }

    pub(super) fn is_modern(&self) -> bool {
        self.agreed.lock().era == Some(Era::Modern)
    }

    /// Whether the server assigned a session id, be it still good or not.
    pub(super) fn has_session(&self) -> bool {
        self.agreed.lock().session.is_some()
    }

    /// The server has forgotten the session. `unrun` is the request that it turned away.
    pub(super) fn expire(&self, unrun: Option<u64>) {
        self.agreed.lock().expired = true;
        self.inbox.expired(unrun);
    }

    pub(super) async fn end_session(&self) -> Result<(), Error> {
        if self.has_session() && !self.agreed.lock().expired {
            let request = self.request(Method::DELETE, Vec::new(), Bytes::new())?;
            self.client.send(request).await?;
        }
        Ok(())
    }

    pub(super) fn notice(&self, error: &Error) {
        self.context.notice(error);
    }

    /// Tells the operator, once a link, that a message which has no answer was lost.
    pub(super) fn lost(&self, why: Error) {
        if !self.complained.swap(true, Relaxed) {
            self.notice(&Error::Lost(Box::new(why)));
        }
    }
}
