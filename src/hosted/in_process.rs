//! A link to a server inside this process.

use std::sync::Arc;

use super::failure::{Cause, Failure};
use super::inbox::Inbox;
use super::link::{BoxFuture, Link, Outgoing, Responder, Withdrawn};

struct InProcess {
    responder: Arc<dyn Responder>,
    inbox: Inbox,
}

pub(super) fn connect(responder: Arc<dyn Responder>, inbox: Inbox) -> Box<dyn Link> {
    Box::new(InProcess { responder, inbox })
}

impl Link for InProcess {
    fn send(&self, message: Outgoing) {
        let Some(id) = message.id else { return };
        let (responder, inbox) = (self.responder.clone(), self.inbox.clone());
        tokio::spawn(async move {
            match tokio::task::spawn_blocking(move || responder.respond(&message.bytes)).await {
                Ok(Some(response)) => inbox.bytes(response.into(), Some(id)),
                _ => inbox.failed(
                    id,
                    Failure::after_sending(Cause::BadReply, "gave no response"),
                ),
            }
        });
    }

    fn withdraw(&self, _id: u64) -> Withdrawn {
        Withdrawn::Disconnected
    }

    fn close(&self) -> BoxFuture<'_, String> {
        Box::pin(async { String::new() })
    }
}
