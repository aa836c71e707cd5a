//! The editor's session with one server.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, mpsc};
use tokio::time::{Instant, timeout_at};

use crate::audit::Outcome;
use crate::hosted::proxy::{Envelope, Exchange, Next, Proxy, Session};
use crate::hosted::reply::Reply;
use crate::wire::{Era, Json, Kind, Message, Method, rpc, task_ids};

/// How long the other servers wait for one that is slow to start, and later for one that was down.
const FIRST_WAIT: Duration = Duration::from_secs(5);
const LATER_WAIT: Duration = Duration::from_millis(250);

/// One message for stdout, in pieces.
pub(super) type Line = Vec<Bytes>;

/// Takes the lines for stdout. It is bounded, so a slow reader slows the servers' streams.
pub(super) type Output = mpsc::Sender<Line>;

#[derive(Clone)]
pub(super) struct Member {
    pub proxy: Arc<Proxy>,
    /// Its place among `count` members. The ids of its requests leave that remainder.
    place: u64,
    count: u64,
    /// Whether the client knows its tasks as `<slug>:<id>`. No slug has a colon.
    is_merged: bool,
    output: Output,
    opened: Arc<OnceCell<Opened>>,
    waited_until: Arc<OnceLock<Instant>>,
    /// The client has had an answer that left this server out.
    was_left_out: Arc<AtomicBool>,
    /// The ids of the requests that wait for the session. A cancellation takes one out.
    waiting: Arc<Mutex<Vec<Vec<u8>>>>,
}

pub(super) struct Opened {
    session: Arc<Session>,
    /// The response to `initialize`.
    pub response: Message,
}

impl Member {
    pub(super) fn new(
        proxy: Arc<Proxy>,
        place: usize,
        count: usize,
        is_merged: bool,
        output: Output,
    ) -> Self {
        Self {
            proxy,
            place: place as u64,
            count: count as u64,
            is_merged,
            output,
            opened: Arc::default(),
            waited_until: Arc::default(),
            was_left_out: Arc::default(),
            waiting: Arc::default(),
        }
    }

    /// Opens the session once. A server that was down is tried again at its next request.
    async fn open(&self, initialize: &Message) -> Result<&Opened, Option<Message>> {
        let open = async || {
            let reply = self.exchange(initialize.clone(), Era::Legacy, None).await;
            let session = reply
                .session
                .as_ref()
                .and_then(|id| self.proxy.session(id.as_bytes()));
            let response = parsed(reply.message.into_parts()).ok_or(None)?;
            let Some(session) = session else {
                return Err(Some(response));
            };
            let (member, stream) = (self.clone(), self.proxy.listen(&session));
            tokio::spawn(async move { member.follow(stream).await });
            let opened = Opened { session, response };
            if self.was_left_out.load(Relaxed) {
                self.announce(&opened);
            }
            Ok(opened)
        };
        self.opened.get_or_try_init(open).await
    }

    /// The session, unless that would hold up the other servers. The client hears of a late one.
    pub(super) async fn open_soon(&self, initialize: &Message) -> Option<&Opened> {
        if !self.opened.initialized() {
            let (member, initialize) = (self.clone(), initialize.clone());
            let opening = tokio::spawn(async move { member.open(&initialize).await.is_ok() });
            let until = *self
                .waited_until
                .get_or_init(|| Instant::now() + FIRST_WAIT);
            let _ = timeout_at(until.max(Instant::now() + LATER_WAIT), opening).await;
            self.was_left_out.store(!self.opened.initialized(), Relaxed);
        }
        self.opened.get()
    }

    /// Tells the client to ask again for each list that this server adds to.
    fn announce(&self, opened: &Opened) {
        let changes = [
            ("tools", Method::ToolsChanged),
            ("prompts", Method::PromptsChanged),
            ("resources", Method::ResourcesChanged),
        ];
        for (list, method) in changes {
            if opened.capabilities().get(list).exists() {
                let output = self.output.clone();
                let news = vec![rpc::notification(method.name(), b"{}")];
                tokio::spawn(async move { output.send(news).await.is_ok() });
            }
        }
    }

    /// Whether the request was still waiting for the session.
    fn stop_waiting(&self, id: Json<'_>) -> bool {
        let mut waiting = self.waiting.lock();
        let place = waiting.iter().position(|own| own == id.raw());
        place.map(|place| waiting.swap_remove(place)).is_some()
    }

    /// `None` if the request was cancelled, since on stdio it then gets no response.
    pub(super) async fn request(&self, initialize: &Message, request: Message) -> Option<Line> {
        if Era::of(&request, None) == Era::Modern {
            return self.send(request, Era::Modern, None).await;
        }
        // A ping may come before `initialize`, whose capabilities the session must have.
        if request.known() == Method::Ping && !self.opened.initialized() {
            return Some(vec![rpc::result(request.id(), b"{}")]);
        }
        self.waiting.lock().push(request.id().raw().to_vec());
        let opened = self.open(initialize).await;
        if !self.stop_waiting(request.id()) {
            return None;
        }
        let response = match opened {
            Ok(opened) if request.known() == Method::Initialize => opened.response.clone(),
            Ok(opened) => {
                return self
                    .send(request, Era::Legacy, Some(opened.session.clone()))
                    .await;
            }
            Err(response) => response?,
        };
        Some(vec![
            response.replacing([(response.id(), request.id().raw())]),
        ])
    }

    /// A notification, or a response if it is to this server's request.
    pub(super) fn accept(&self, message: &Message) {
        if message.known() == Method::Cancelled {
            self.stop_waiting(message.params().get("requestId"));
        }
        let own = match message.id().integer() {
            _ if message.kind() == Kind::Notification => Some(message.clone()),
            Some(id) if id % self.count == self.place => message
                .with(&["id"], (id / self.count).to_string().as_bytes())
                .ok(),
            _ => None,
        };
        if let Some(own) = own {
            self.proxy.accept(
                self.for_server(own),
                self.opened.get().map(|opened| &opened.session),
            );
        }
    }

    async fn send(
        &self,
        request: Message,
        era: Era,
        session: Option<Arc<Session>>,
    ) -> Option<Line> {
        let method = request.known();
        let reply = self.exchange(request, era, session).await;
        if reply.outcome == Outcome::Cancelled {
            return None;
        }
        let line = reply.message.into_parts();
        Some(match reply.is_task || method.is_about_tasks() {
            true => self.for_client(line, method != Method::TaskResult),
            false => line,
        })
    }

    async fn exchange(&self, request: Message, era: Era, session: Option<Arc<Session>>) -> Reply {
        let envelope = Envelope {
            era,
            session,
            headers: None,
            may_stream: true,
        };
        let exchange = self.proxy.request(self.for_server(request), envelope);
        self.follow(exchange).await
    }

    fn for_server(&self, message: Message) -> Message {
        let own = |id: &str| {
            Some(
                id.strip_prefix(self.proxy.slug())?
                    .strip_prefix(':')?
                    .into(),
            )
        };
        let renamed = self
            .is_merged
            .then(|| task_ids::rename(message.clone(), false, own).ok());
        renamed.flatten().unwrap_or(message)
    }

    /// Keeps the ids of different servers' requests and tasks apart.
    fn for_client(&self, line: Line, holds_tasks: bool) -> Line {
        let Some(message) = self.is_merged.then(|| parsed(line.clone())).flatten() else {
            return line;
        };
        let prefixed = |id: &str| Some(format!("{}:{id}", self.proxy.slug()));
        let message = task_ids::rename(message.clone(), holds_tasks, prefixed).unwrap_or(message);
        let part = match message.kind() {
            Kind::Request => message.id(),
            _ if message.known() == Method::Cancelled => message.params().get("requestId"),
            _ => Json::default(),
        };
        let renumbered = |id: u64| {
            message.replacing([(part, (id * self.count + self.place).to_string().as_bytes())])
        };
        vec![
            part.integer()
                .map_or_else(|| message.bytes().clone(), renumbered),
        ]
    }

    async fn follow(&self, mut exchange: Exchange) -> Reply {
        loop {
            match poll_fn(|cx| exchange.poll_next(cx)).await {
                Next::End(reply) => return reply,
                Next::Message(message) => {
                    let line = self.for_client(message.into_parts(), false);
                    let _ = self.output.send(line).await;
                }
            }
        }
    }
}

impl Opened {
    pub(super) fn capabilities(&self) -> Json<'_> {
        self.response.result().get("capabilities")
    }
}

pub(super) fn parsed(line: Line) -> Option<Message> {
    rpc::parse(line.concat().into()).ok()
}
