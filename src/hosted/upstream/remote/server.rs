//! What the tasks of one link share: the server's address, its session and its open requests.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, Uri};
use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use super::error::Error;
use super::pending::Pending;
use super::settings::Remote;
use super::{headers, oauth};
use crate::hosted::context::Context;
use crate::hosted::failure::Failure;
use crate::hosted::upstream::link::Inbox;
use crate::net::{self, Address, Client, Connector, Cookies, Recall, Response, Tls};
use crate::vault::Identity;
use crate::wire::Era;
use crate::wire::mcp_headers::{SESSION, VERSION};

/// A request, as it is before it gets its address and credentials.
pub(super) struct Draft {
    pub method: Method,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub body: Bytes,
}

impl Draft {
    pub(super) fn post(headers: Vec<(HeaderName, HeaderValue)>, body: Bytes) -> Self {
        let method = Method::POST;
        Self {
            method,
            headers,
            body,
        }
    }
}

pub(super) struct RemoteServer {
    pub settings: Remote,
    pub context: Context,
    pub inbox: Arc<dyn Inbox>,
    pub pending: Pending,
    pub closed: CancellationToken,
    /// Why no answer can come any more but in the response to its own POST.
    pub streamless: SetOnce<Failure>,
    client: Client,
    account: Mutex<Arc<Account>>,
    pings: AtomicU64,
    agreed: Mutex<Agreed>,
    complained: AtomicBool,
}

/// An identity, and the cookies that the server has given it. A request holds on to the one that
/// it was sent as, so a late response gives the next identity no cookie.
#[derive(Default)]
struct Account {
    identity: Identity,
    cookies: Mutex<Cookies>,
}

/// What the handshake settled.
#[derive(Default)]
struct Agreed {
    era: Option<Era>,
    version: Option<HeaderValue>,
    session: Option<HeaderValue>,
    /// Where an HTTP+SSE server takes messages.
    endpoint: Option<Uri>,
    expired: bool,
}

impl RemoteServer {
    pub(super) fn new(
        settings: &Remote,
        context: Context,
        inbox: Arc<dyn Inbox>,
    ) -> Result<Self, Error> {
        let url = settings.current_url()?;
        Address::of(&url).ok_or(net::Error::Url)?;
        if url.authority().is_some_and(|at| at.as_str().contains('@')) {
            return Err(Error::CredentialsInUrl);
        }
        headers::current(&settings.headers)?;
        Ok(Self {
            settings: settings.clone(),
            context,
            inbox,
            client: Client::new(Connector::new(Tls::new(settings.ca_files.clone()))),
            pending: Pending::default(),
            closed: CancellationToken::new(),
            streamless: SetOnce::new(),
            account: Mutex::default(),
            pings: AtomicU64::new(1),
            agreed: Mutex::default(),
            complained: AtomicBool::new(false),
        })
    }

    pub(super) fn set_identity(&self, identity: &Identity) {
        let mut account = self.account.lock();
        if account.identity != *identity {
            *account = Arc::new(Account {
                identity: identity.clone(),
                cookies: Mutex::default(),
            });
        }
    }

    /// Every request goes out through here.
    pub(super) async fn send(&self, draft: &Draft, recall: &Recall) -> Result<Response, Error> {
        Ok(self.send_via(draft, recall).await?.1)
    }

    /// Also says where redirects led.
    pub(super) async fn send_via(
        &self,
        draft: &Draft,
        recall: &Recall,
    ) -> Result<(Uri, Response), Error> {
        let send_with = |token| self.follow(draft, recall, token);
        // A stream that is refused for good would otherwise cost a refresh at every try.
        let may_renew = draft.method == Method::POST || !self.is_opened();
        match &self.settings.oauth {
            Some(authorizer) => {
                let login = self.account.lock().identity.login();
                oauth::send(authorizer, login, may_renew, recall, send_with).await
            }
            None => send_with(None).await,
        }
    }

    /// Follows the redirects that keep the method, the origin and each bound secret's `hosts`.
    async fn follow(
        &self,
        draft: &Draft,
        recall: &Recall,
        token: Option<HeaderValue>,
    ) -> Result<(Uri, Response), Error> {
        let endpoint = self.agreed.lock().endpoint.clone();
        let url = endpoint.map_or_else(|| self.settings.current_url(), Ok)?;
        let token = &token;
        let send = |url| async move {
            let account = self.account.lock().clone();
            let mut request = self.request(url, draft)?;
            account.cookies.lock().add_to(request.headers_mut());
            (request.headers_mut())
                .extend(token.clone().map(|token| (header::AUTHORIZATION, token)));
            let response = self.client.send_unless(request, recall).await?;
            account.cookies.lock().keep(response.headers());
            Ok(response)
        };
        let resolve = |from: &Uri, location: &str| {
            let next = self.settings.next_url(from, location);
            next.inspect(|_| recall.returned())
        };
        net::follow_redirects(&draft.method, url, resolve, send).await
    }

    /// No header of the agent's is sent but the draft's, which cannot replace a credential.
    fn request(&self, url: Uri, draft: &Draft) -> Result<Request<Full<Bytes>>, Error> {
        let fixed = HeaderValue::from_static;
        let agreed = self.agreed.lock();
        let mut request = Request::new(Full::new(draft.body.clone()));
        let all = request.headers_mut();
        all.extend(agreed.version.clone().map(|version| (VERSION, version)));
        all.insert(header::ACCEPT, fixed("application/json, text/event-stream"));
        for (name, value) in &draft.headers {
            all.insert(name, value.clone());
        }
        all.extend(headers::current(&self.settings.headers)?);
        if let Some(id) = &agreed.session {
            all.insert(SESSION, id.clone());
        }
        all.insert(header::ACCEPT_ENCODING, fixed("identity"));
        if draft.method == Method::POST {
            all.insert(header::CONTENT_TYPE, fixed("application/json"));
        }
        *request.method_mut() = draft.method.clone();
        *request.uri_mut() = url;
        Ok(request)
    }

    /// Keeps the session id that the response to `initialize` assigns, or a later one replaces.
    pub(super) fn adopt_session(&self, response: &HeaderMap) {
        let mut agreed = self.agreed.lock();
        let given = response.get(SESSION).filter(|id| !id.is_empty());
        if agreed.era.is_none() || agreed.era == Some(Era::Legacy) && given.is_some() {
            agreed.session = given.cloned();
        }
    }

    pub(super) fn post_to(&self, endpoint: Uri) {
        let mut agreed = self.agreed.lock();
        (agreed.endpoint, agreed.session) = (Some(endpoint), None);
    }

    pub(super) fn is_http_sse(&self) -> bool {
        self.agreed.lock().endpoint.is_some()
    }

    pub(super) fn is_opened(&self) -> bool {
        self.agreed.lock().era.is_some()
    }

    /// An id far below those of the connection's requests.
    pub(super) fn next_ping(&self) -> u64 {
        self.pings.fetch_add(1, Relaxed)
    }

    pub(super) fn lose_stream(&self, why: Error) {
        let _ = self.streamless.set(why.failure());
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

    /// Whether the server opened a session, be it still good or not.
    pub(super) fn has_session(&self) -> bool {
        let agreed = self.agreed.lock();
        agreed.session.is_some() || agreed.endpoint.is_some() && agreed.era.is_some()
    }

    /// The server has forgotten the session. `unrun` is the request that it turned away.
    pub(super) fn expire(&self, unrun: Option<u64>) {
        self.agreed.lock().expired = true;
        self.inbox.expired(unrun);
    }

    pub(super) async fn end_session(&self) -> Result<(), Error> {
        if self.has_session() && !self.is_http_sse() && !self.agreed.lock().expired {
            let delete = Draft {
                method: Method::DELETE,
                headers: Vec::new(),
                body: Bytes::new(),
            };
            self.send(&delete, &Recall::default()).await?;
        }
        Ok(())
    }

    /// Tells the operator, once a link, that a message which has no answer was lost.
    pub(super) fn lost(&self, why: Error) {
        if !self.complained.swap(true, Relaxed) {
            self.context.notice(Error::Lost(Box::new(why)));
        }
    }
}
