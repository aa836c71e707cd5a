//! One POST, from its sending to its answer.

use std::sync::Arc;
use std::time::Duration;

use hyper::Method;

use super::error::Error;
use super::server::RemoteServer;
use super::{receive, status, stream};
use crate::hosted::failure::{Cause, Fate};
use crate::hosted::upstream::link::Outgoing;
use crate::net::{self, Recall};

/// How long the server may take to accept a notification or a response.
const ONE_WAY: Duration = Duration::from_secs(30);

pub(super) async fn request(
    server: &Arc<RemoteServer>,
    id: u64,
    message: Outgoing,
    recall: Recall,
) {
    let outcome = exchange(server, id, message, recall).await;
    server.pending.forget(id);
    match outcome {
        // Whoever recalled the request ends it.
        Ok(()) | Err(Error::Net(net::Error::Recalled)) => {}
        Err(Error::TooLong) => {
            let cause = Cause::LongReply(server.context.limits.reply_bytes);
            server.inbox.failed(id, cause.with(Fate::MayHaveRun));
        }
        Err(Error::Expired) => server.expire(Some(id)),
        Err(error) => {
            let (is_net, failure) = (matches!(error, Error::Net(_)), error.failure());
            server.inbox.failed(id, failure.clone());
            // No connection is what an exit is to a process, unless other calls show that it lives.
            if is_net && failure.fate == Fate::NotRun && server.pending.is_empty() {
                server.inbox.closed(failure.cause);
            }
        }
    }
}

async fn exchange(
    server: &Arc<RemoteServer>,
    id: u64,
    message: Outgoing,
    recall: Recall,
) -> Result<(), Error> {
    let request = server.request(Method::POST, message.headers, message.bytes)?;
    let mut response = server.client.send_unless(request, &recall).await?;
    let status = response.status();
    if !status.is_success() {
        return status::read(server, response, Some(id)).await;
    }
    server.adopt_session(response.headers());
    if stream::is_event_stream(&response) {
        return stream::follow(server, id, response).await;
    }
    let (body, lease) =
        receive::body(server, &mut response, server.context.limits.reply_bytes).await?;
    if receive::deliver(server, body, lease, Some(id)).await {
        return Ok(());
    }
    let media_type = net::media_type(&response).map(str::to_owned);
    Err(Error::NoResponse { status, media_type })
}

/// Sends a notification, or a response to a request of the server's.
pub(super) async fn one_way(server: &Arc<RemoteServer>, message: Outgoing) {
    let post = async {
        let request = server.request(Method::POST, message.headers, message.bytes)?;
        let (recall, void) = (Recall::default(), message.void.unwrap_or_default());
        let mut sending = std::pin::pin!(server.client.send_unless(request, &recall));
        let response = tokio::select! {
            biased;
            () = void.cancelled() => if recall.recall() { return Ok(()) } else { sending.await? },
            response = &mut sending => response?,
        };
        if !response.status().is_success() {
            return status::read(server, response, None).await;
        }
        net::drain(response).await;
        Ok(())
    };
    match tokio::time::timeout(ONE_WAY, post).await {
        Ok(Ok(())) => {}
        Ok(Err(Error::Expired)) => server.expire(None),
        Ok(Err(error)) => server.lost(error),
        Err(_) => server.lost(Error::Late(ONE_WAY)),
    }
}
