//! A server that is reached over Streamable HTTP.
//!
//! Each message is one POST in a task of its own. A request that may have reached the server is
//! never sent again: only its stream is resumed.

mod dial;
mod exchange;
mod pool;
mod proxy;
mod refusal;
mod session;
mod stream;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use hyper::Method;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::{AbortHandle, JoinSet};

use self::session::Session;
use super::inbox::Inbox;
use super::link::{BoxFuture, Era, Link, Outgoing, Remote, Withdrawn};
use super::site::Host;

/// How long the end of an attempt waits for the server to take its DELETE.
const FAREWELL: Duration = Duration::from_secs(2);

/// Checks the settings. The first message makes the first connection.
pub(super) fn connect(
    host: &Host,
    settings: &Remote,
    inbox: Inbox,
) -> Result<Box<dyn Link>, String> {
    Ok(Box::new(RemoteLink {
        session: Arc::new(Session::new(host, settings, inbox)?),
        tasks: Mutex::default(),
        one_way: Arc::new(Semaphore::new(
            host.limits.calls_in_flight.min(Semaphore::MAX_PERMITS),
        )),
    }))
}

struct RemoteLink {
    session: Arc<Session>,
    tasks: Mutex<JoinSet<()>>,
    /// Bounds the notifications and responses on their way, which nobody else counts.
    one_way: Arc<Semaphore>,
}

impl RemoteLink {
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        let mut tasks = self.tasks.lock();
        while tasks.try_join_next().is_some() {}
        tasks.spawn(task)
    }
}

impl Link for RemoteLink {
    fn send(&self, message: Outgoing) {
        let session = self.session.clone();
        if let Some(id) = message.id {
            self.session.track(id, || {
                self.spawn(async move {
                    session.handshake_done().await;
                    exchange::request(&session, id, message).await;
                })
            });
        } else if let Some(turn) = session.last_of_handshake() {
            self.spawn(async move {
                exchange::one_way(&session, message).await;
                drop(turn);
                stream::listen(&session).await;
            });
        } else if let Ok(permit) = self.one_way.clone().try_acquire_owned() {
            self.spawn(async move {
                session.handshake_done().await;
                exchange::one_way(&session, message).await;
                drop(permit);
            });
        } else {
            session.complain("has too many messages on their way (limits.calls_in_flight)");
        }
    }

    fn withdraw(&self, id: u64) -> Withdrawn {
        self.session.withdraw(id)
    }

    fn opened(&self, era: Era, version: &str) {
        self.session.opened(era, version);
    }

    fn update(&self, remote: &Remote) -> bool {
        self.session.update(remote)
    }

    fn close(&self) -> BoxFuture<'_, String> {
        self.tasks.lock().abort_all();
        Box::pin(async {
            if self.session.is_open() {
                let request = self.session.http(Method::DELETE, Vec::new(), Bytes::new());
                let delete = self.session.pool.send(request, || true);
                let _ = tokio::time::timeout(FAREWELL, delete).await;
            }
            String::new()
        })
    }
}
