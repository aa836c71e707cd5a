//! One POST, from its sending to its answer.

use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use tokio::time::{sleep, timeout};

use super::busy::Backoff;
use super::error::Error;
use super::server::{Draft, RemoteServer};
use super::status::Refusal;
use super::{http_sse, receive, stream, words};
use crate::hosted::failure::{Cause, Fate};
use crate::hosted::upstream::link::Outgoing;
use crate::net::{self, Recall, Response};
use crate::wire::Json;

/// How long the server may take to accept a notification or a response.
const ONE_WAY: Duration = Duration::from_secs(30);

pub(super) async fn request(
    server: &Arc<RemoteServer>,
    id: u64,
    message: Outgoing,
    recall: Recall,
) {
    let draft = Draft::post(message.headers, message.bytes);
    let outcome = exchange(server, id, &draft, &recall).await;
    server.pending.forget(id);
    match outcome {
        Ok(()) => {}
        Err(Error::Net(net::Error::Recalled)) => {
            server.inbox.failed(id, Cause::Outdated.with(Fate::Retry));
        }
        Err(Error::TooLong) => {
            let cause = Cause::LongReply(server.context.limits.reply_bytes);
            server.inbox.failed(id, cause.with(Fate::MayHaveRun));
        }
        Err(Error::Expired) => server.expire(Some(id)),
        Err(error) => {
            let is_net =
                matches!(&error, Error::Net(error) if !matches!(error, net::Error::RedirectLoop));
            let failure = error.failure();
            server.inbox.failed(id, failure.clone());
            // A server that cannot be reached counts as down, unless other calls are still open.
            if is_net && failure.fate == Fate::NotRun && server.pending.is_empty() {
                server.inbox.closed(failure.cause);
            }
        }
    }
}

async fn exchange(
    server: &Arc<RemoteServer>,
    id: u64,
    draft: &Draft,
    recall: &Recall,
) -> Result<(), Error> {
    let may_fall_back =
        || !server.is_opened() && !server.is_http_sse() && method(draft).is("initialize");
    loop {
        let response = send(server, draft, recall).await?;
        if response.status().is_success() {
            match accept(server, id, response).await {
                Err(Error::EndpointEvent) if may_fall_back() && http_sse::open(server).await? => {
                    continue;
                }
                outcome => return outcome,
            }
        }
        let refusal = Refusal::read(server, response).await;
        if !(may_fall_back() && refusal.suggests_http_sse() && http_sse::open(server).await?) {
            return refusal.settle(server, Some(id)).await;
        }
    }
}

fn method(draft: &Draft) -> Json<'_> {
    Json::new(&draft.body).get("method")
}

/// Asks a busy server again, if the message only opens the session or lists what is there.
async fn send(server: &RemoteServer, draft: &Draft, recall: &Recall) -> Result<Response, Error> {
    let mut backoff = Backoff::new(match server.is_opened() {
        true => server.settings.call_timeout,
        false => server.settings.startup_timeout,
    });
    let is_harmless = || {
        let method = method(draft).string().unwrap_or_default();
        let opening = ["initialize", "notifications/initialized", "server/discover"];
        opening.contains(&&*method) || method.ends_with("/list") || method == "subscriptions/listen"
    };
    loop {
        let response = server.send(draft, recall).await?;
        let Some(pause) = backoff.pause_after(&response).filter(|_| is_harmless()) else {
            return Ok(response);
        };
        recall.returned();
        net::drain(response).await;
        sleep(pause).await;
    }
}

/// Reads the answer, wherever a response of success puts it.
async fn accept(server: &Arc<RemoteServer>, id: u64, response: Response) -> Result<(), Error> {
    if server.is_http_sse() {
        net::drain(response).await;
        return answer_on_stream(server, id).await;
    }
    server.adopt_session(response.headers());
    if stream::is_event_stream(&response) {
        return stream::follow(server, id, response).await;
    }
    let status = response.status();
    let media_type = net::media_type(&response).map(str::to_owned);
    let (body, lease) = receive::body(server, response, server.context.limits.reply_bytes).await?;
    if receive::deliver_body(server, body.clone(), lease, id).await {
        return Ok(());
    }
    if status == StatusCode::ACCEPTED && server.is_opened() && !server.is_modern() {
        return answer_on_stream(server, id).await;
    }
    Err(Error::NoResponse {
        status,
        media_type,
        said: words::of_body(&body),
    })
}

async fn answer_on_stream(server: &RemoteServer, id: u64) -> Result<(), Error> {
    tokio::select! {
        biased;
        () = server.pending.answered(id) => {}
        failure = server.streamless.wait() => server.inbox.failed(id, failure.clone()),
    }
    Ok(())
}

/// Sends a notification, or a response to a request of the server's.
pub(super) async fn one_way(server: &Arc<RemoteServer>, message: Outgoing) {
    let post = async {
        let draft = Draft::post(message.headers, message.bytes);
        let (recall, void) = (Recall::default(), message.void.unwrap_or_default());
        let mut sending = std::pin::pin!(send(server, &draft, &recall));
        let response = tokio::select! {
            biased;
            () = void.cancelled() => if recall.recall() { return Ok(()) } else { sending.await? },
            response = &mut sending => response?,
        };
        if !response.status().is_success() {
            return Refusal::read(server, response)
                .await
                .settle(server, None)
                .await;
        }
        net::drain(response).await;
        Ok(())
    };
    match timeout(ONE_WAY, post).await {
        Ok(Ok(()) | Err(Error::Net(net::Error::Recalled))) => {}
        Ok(Err(Error::Expired)) => server.expire(None),
        Ok(Err(error)) => server.lost(error),
        Err(_) => server.lost(Error::Late(ONE_WAY)),
    }
}
