//! A server that is reached over Streamable HTTP, or else over the older HTTP+SSE.
//!
//! Each message is one POST in a task of its own. A request that may have run is never
//! sent again: only its stream is resumed.

mod busy;
mod error;
mod headers;
mod http_sse;
mod oauth;
mod pending;
mod post;
mod receive;
mod server;
mod settings;
mod status;
mod stream;
mod words;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{RwLock, Semaphore};
use tokio::task::JoinSet;

use self::error::Error;
use self::server::RemoteServer;
use super::link::{Connector, Inbox, Link, Outgoing, Transport, Withdrawn};
use crate::hosted::context::Context;
use crate::hosted::failure::Cause;
use crate::hosted::owner::BoxFuture;
use crate::vault::Identity;
use crate::vault::oauth::Authorizer;
use crate::wire::Era;

pub(crate) use settings::Remote;

/// How long the end of an attempt waits for the server to take its DELETE.
const FAREWELL: Duration = Duration::from_secs(2);

impl Connector for Remote {
    /// Checks the settings. The first message makes the first connection.
    fn connect<'a>(
        &'a self,
        context: &'a Context,
        inbox: Arc<dyn Inbox>,
    ) -> BoxFuture<'a, Result<Box<dyn Link>, Cause>> {
        Box::pin(async move {
            let server = RemoteServer::new(self, context.clone(), inbox);
            let one_way = context.limits.calls_in_flight.min(Semaphore::MAX_PERMITS);
            Ok(Box::new(RemoteLink {
                server: Arc::new(server.map_err(|error| error.failure().cause)?),
                tasks: Mutex::new(Some(JoinSet::new())),
                one_way: Arc::new(Semaphore::new(one_way)),
                initialized_is_next: AtomicBool::new(false),
                handshake: Arc::default(),
            }) as _)
        })
    }

    fn transport(&self) -> Transport {
        Transport::Remote
    }

    fn authorizer(&self) -> Option<Arc<Authorizer>> {
        self.oauth.clone()
    }
}

struct RemoteLink {
    server: Arc<RemoteServer>,
    /// `None` once the link is closed.
    tasks: Mutex<Option<JoinSet<()>>>,
    /// Bounds the notifications and responses on their way, which nobody else counts.
    one_way: Arc<Semaphore>,
    initialized_is_next: AtomicBool,
    /// Write-locked while `notifications/initialized` is on its way, which nothing may overtake.
    handshake: Arc<RwLock<()>>,
}

impl Drop for RemoteLink {
    fn drop(&mut self) {
        self.server.closed.cancel();
    }
}

impl Link for RemoteLink {
    fn send(&self, message: Outgoing) -> Result<(), Cause> {
        let mut tasks = self.tasks.lock();
        let tasks = tasks.as_mut().ok_or(Cause::Moved)?;
        while tasks.try_join_next().is_some() {}
        let (server, handshake) = (self.server.clone(), self.handshake.clone());
        if let Some(id) = message.id {
            self.server.pending.track(id, |recall| {
                tasks.spawn(async move {
                    drop(handshake.read().await);
                    post::request(&server, id, message, recall).await;
                })
            });
        } else if self.initialized_is_next.swap(false, Relaxed)
            && let Ok(turn) = handshake.clone().try_write_owned()
        {
            tasks.spawn(async move {
                post::one_way(&server, message).await;
                drop(turn);
                stream::listen(&server).await;
            });
        } else if let Ok(permit) = self.one_way.clone().try_acquire_owned() {
            tasks.spawn(async move {
                drop(handshake.read().await);
                post::one_way(&server, message).await;
                drop(permit);
            });
        } else {
            server.lost(Error::Congested);
        }
        Ok(())
    }

    fn withdraw(&self, id: u64) -> Withdrawn {
        if self.server.pending.end(id) {
            Withdrawn::Unsent
        } else if self.server.is_modern() {
            Withdrawn::Disconnected
        } else {
            Withdrawn::Sent
        }
    }

    fn recall(&self, id: u64) -> bool {
        self.server.pending.recall(id)
    }

    fn set_identity(&self, identity: &Identity) {
        self.server.set_identity(identity);
    }

    fn opened(&self, era: Era, version: &str) {
        self.server.opened(era, version);
        self.initialized_is_next.store(era == Era::Legacy, Relaxed);
    }

    fn close(&self) -> BoxFuture<'_, String> {
        let mut tasks = self.tasks.lock().take().unwrap_or_default();
        tasks.abort_all();
        self.server.closed.cancel();
        Box::pin(async move {
            tasks.shutdown().await;
            let _ = tokio::time::timeout(FAREWELL, self.server.end_session()).await;
            String::new()
        })
    }
}
