//! The editor's session with one server.

use std::future::poll_fn;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{OnceCell, mpsc};

use crate::hosted::proxy::{Envelope, Exchange, Next, Proxy, Session};
use crate::hosted::reply::Reply;
use crate::secret::Scrubbed;
use crate::wire::{Era, Json, Kind, Message, rpc};

/// Takes the lines for stdout. It is bounded, so a slow reader slows the servers' streams.
pub(super) type Output = mpsc::Sender<Scrubbed<Vec<Bytes>>>;

#[derive(Clone)]
pub(super) struct Member {
    pub proxy: Arc<Proxy>,
    /// Its place among `count` members. The ids of its requests leave that remainder.
    place: u64,
    count: u64,
    output: Output,
    opened: Arc<OnceCell<Opened>>,
}

pub(super) struct Opened {
    session: Arc<Session>,
    /// The response to `initialize`.
    pub response: Scrubbed<Message>,
}

impl Member {
    pub(super) fn new(proxy: Arc<Proxy>, place: usize, count: usize, output: Output) -> Self {
        Self {
            proxy,
            place: place as u64,
            count: count as u64,
            output,
            opened: Arc::default(),
        }
    }

    /// Opens the session once. A server that was down is tried again at its next request.
    pub(super) async fn open(
        &self,
        initialize: &Message,
    ) -> Result<&Opened, Option<Scrubbed<Message>>> {
        let open = async || {
            let reply = self.send(initialize.clone(), Era::Legacy, None).await;
            let session = reply
                .session
                .as_ref()
                .and_then(|id| self.proxy.session(id.as_bytes()));
            let response = parsed(reply).ok_or(None)?;
            let Some(session) = session else {
                return Err(Some(response));
            };
            let (member, standing) = (self.clone(), self.proxy.listen(&session));
            tokio::spawn(async move { member.follow(standing).await });
            Ok(Opened { session, response })
        };
        self.opened.get_or_try_init(open).await
    }

    pub(super) async fn request(&self, initialize: &Message, request: Message) -> Reply {
        if Era::of(&request, None) == Era::Modern {
            return self.send(request, Era::Modern, None).await;
        }
        let response = match self.open(initialize).await {
            Ok(opened) if request.is("initialize") => Some(opened.response.clone()),
            Ok(opened) => {
                return self
                    .send(request, Era::Legacy, Some(opened.session.clone()))
                    .await;
            }
            Err(response) => response,
        };
        response.map_or_else(Reply::nothing, |response| {
            Reply::relay(response, request.id(), Era::Legacy)
        })
    }

    /// A notification, or a response if it is to this server's request.
    pub(super) fn accept(&self, message: &Message) {
        let own = match message.id().integer() {
            _ if message.kind() == Kind::Notification => Some(message.clone()),
            Some(id) if id % self.count == self.place => message
                .with(&["id"], (id / self.count).to_string().as_bytes())
                .ok(),
            _ => None,
        };
        if let Some(own) = own {
            self.proxy
                .accept(own, self.opened.get().map(|opened| &opened.session));
        }
    }

    async fn send(&self, request: Message, era: Era, session: Option<Arc<Session>>) -> Reply {
        let envelope = Envelope {
            era,
            session,
            headers: None,
            may_stream: true,
        };
        self.follow(self.proxy.request(request, envelope)).await
    }

    async fn follow(&self, mut exchange: Exchange) -> Reply {
        loop {
            match poll_fn(|cx| exchange.poll_next(cx)).await {
                Next::End(reply) => return reply,
                Next::Message(message) => drop(
                    self.output
                        .send(message.map(|bytes| vec![self.renumber(bytes)]))
                        .await,
                ),
            }
        }
    }

    /// Keeps the ids of different servers' requests apart.
    fn renumber(&self, bytes: Bytes) -> Bytes {
        let Some(message) = rpc::parse(bytes.clone()).ok().filter(|_| self.count > 1) else {
            return bytes;
        };
        let part = match message.is("notifications/cancelled") {
            true => message.params().get("requestId"),
            false => message.id(),
        };
        let renumbered = |id: u64| {
            message.replacing([(part, (id * self.count + self.place).to_string().as_bytes())])
        };
        part.integer().map_or(bytes, renumbered)
    }
}

impl Opened {
    pub(super) fn capabilities(&self) -> Json<'_> {
        self.response.result().get("capabilities")
    }
}

pub(super) fn parsed(reply: Reply) -> Option<Scrubbed<Message>> {
    reply
        .parts
        .try_map(|parts| rpc::parse(parts.concat().into()))
        .ok()
}
