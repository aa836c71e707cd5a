//! A link to a server inside this process.

use std::sync::Arc;

use super::link::{Connector, Inbox, Link, Outgoing, Transport, Withdrawn};
use crate::hosted::context::Context;
use crate::hosted::failure::{Cause, Fate};
use crate::hosted::owner::BoxFuture;

pub(crate) trait Responder: Send + Sync {
    /// Takes one JSON-RPC message and gives its response. May block. An error may quote the
    /// message but nothing that is stored, since it is not scrubbed.
    fn respond(&self, message: &[u8]) -> Option<Vec<u8>>;
}

pub(super) struct BuiltIn(pub Arc<dyn Responder>);

impl Connector for BuiltIn {
    fn connect<'a>(
        &'a self,
        _: &'a Context,
        inbox: Arc<dyn Inbox>,
    ) -> BoxFuture<'a, Result<Box<dyn Link>, Cause>> {
        Box::pin(async { Ok(Box::new(InProcess(self.0.clone(), inbox)) as _) })
    }

    fn transport(&self) -> Transport {
        Transport::BuiltIn
    }
}

struct InProcess(Arc<dyn Responder>, Arc<dyn Inbox>);

impl Link for InProcess {
    fn send(&self, message: Outgoing) -> Result<(), Cause> {
        let (responder, inbox) = (self.0.clone(), self.1.clone());
        if let Some(id) = message.id {
            tokio::task::spawn_blocking(move || match responder.respond(&message.bytes) {
                Some(response) => inbox.bytes(response.into(), Some(id)),
                None => inbox.failed(id, Cause::NoResponse.with(Fate::MayHaveRun)),
            });
        }
        Ok(())
    }

    fn withdraw(&self, _id: u64) -> Withdrawn {
        Withdrawn::Disconnected
    }

    fn close(&self) -> BoxFuture<'_, String> {
        Box::pin(async { String::new() })
    }
}
