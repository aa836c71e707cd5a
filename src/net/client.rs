//! HTTP/1.1 requests over kept connections. No redirect is followed, and a request of which a byte
//! may have left is never sent again.

use std::error::Error as _;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue, USER_AGENT};
use hyper::rt::Executor;
use hyper_util::client::legacy::{self, connect::capture_connection};
use hyper_util::rt::TokioTimer;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::connector::Connector;
use super::error::Error;

const AGENT: &str = concat!("mcp-valet/", env!("CARGO_PKG_VERSION"));
/// Node and uvicorn close an idle connection after 5 s. A request that crossed that close could
/// not be told from one that ran, and so could not be sent again.
const IDLE_TIME: Duration = Duration::from_secs(4);
const IDLE_COUNT: usize = 64;
/// How long a body that nobody needs may take to end, for its connection to be kept.
const DRAIN_TIME: Duration = Duration::from_millis(250);

pub(crate) type Response = hyper::Response<Incoming>;

/// Dropping it closes its connections, also one whose peer has stopped reading.
pub(crate) struct Client {
    pool: legacy::Client<Connector, Full<Bytes>>,
    _tasks: DropGuard,
}

impl Client {
    pub(crate) fn new(connector: Connector) -> Self {
        let dropped = CancellationToken::new();
        let pool = legacy::Client::builder(Tasks(dropped.clone()))
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIME)
            .pool_max_idle_per_host(IDLE_COUNT)
            .build(connector);
        Self {
            pool,
            _tasks: dropped.drop_guard(),
        }
    }

    pub(crate) async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response, Error> {
        self.send_unless(request, &Recall::default()).await
    }

    pub(crate) async fn send_unless(
        &self,
        mut request: Request<Full<Bytes>>,
        recall: &Recall,
    ) -> Result<Response, Error> {
        let agent = request.headers_mut().entry(USER_AGENT);
        agent.or_insert(HeaderValue::from_static(AGENT));
        recall.returned();
        let connection = capture_connection(&mut request);
        let mut response = self.pool.request(request);
        // A request is handed to a connection only within a poll, and after that connection has
        // been captured. Polling under the lock thus leaves no moment at which `Recall` is wrong.
        poll_fn(|context| {
            let mut progress = recall.0.lock();
            if progress.recalled && !progress.left {
                return Poll::Ready(Err(Error::Recalled));
            }
            let polled = Pin::new(&mut response).poll(context);
            progress.left = connection.connection_metadata().is_some();
            polled.map_err(|error| explain(error, progress.left))
        })
        .await
    }
}

/// Stops a request that is still waiting for a connection, from any thread.
#[derive(Clone, Default)]
pub(crate) struct Recall(Arc<Mutex<Progress>>);

#[derive(Default)]
struct Progress {
    left: bool,
    recalled: bool,
}

impl Recall {
    /// `true` if the request has not left, and now never will.
    pub(crate) fn recall(&self) -> bool {
        let mut progress = self.0.lock();
        progress.recalled = true;
        !progress.left
    }

    /// The server has turned the request away. It can be recalled again, and if that was tried in
    /// vain, it does not leave a second time.
    pub(crate) fn returned(&self) {
        self.0.lock().left = false;
    }
}

fn explain(error: legacy::Error, left: bool) -> Error {
    let source = error.source();
    if let Some(dialling) = source.and_then(|source| source.downcast_ref::<Error>()) {
        return dialling.clone();
    }
    // hyper calls a request canceled if it wrote none of it.
    let inner = source.and_then(|source| source.downcast_ref::<hyper::Error>());
    if !left || inner.is_some_and(hyper::Error::is_canceled) {
        return Error::ClosedAtOnce;
    }
    Error::Broken(error.into())
}

#[derive(Clone)]
struct Tasks(CancellationToken);

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Tasks {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}

/// `Content-Type` without its parameters.
pub(crate) fn media_type(response: &Response) -> Option<&str> {
    let header = response.headers().get(CONTENT_TYPE)?.to_str().ok()?;
    header.split(';').next().map(str::trim)
}

/// The next piece of the body. At its end the connection is kept for another request.
pub(super) async fn chunk(response: &mut Response) -> Result<Option<Bytes>, Error> {
    while let Some(frame) = response.body_mut().frame().await {
        let frame = frame.map_err(|error| Error::Broken(error.into()))?;
        if let Ok(data) = frame.into_data() {
            return Ok(Some(data));
        }
    }
    Ok(None)
}

pub(crate) async fn drain(mut response: Response) {
    let rest = async { while let Ok(Some(_)) = chunk(&mut response).await {} };
    let _ = tokio::time::timeout(DRAIN_TIME, rest).await;
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;
    use crate::net::Tls;

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn a_recall_that_succeeds_lets_no_byte_out_and_a_late_one_fails() {
        for wait_for_arrival in [false, true].repeat(20) {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let request = Request::get(format!("http://{}/", listener.local_addr().unwrap()));
            let request = request.body(Full::default()).unwrap();
            let recall = Recall::default();
            let (client, theirs) = (
                Client::new(Connector::new(Tls::new(Vec::new()))),
                recall.clone(),
            );
            let task = tokio::spawn(async move { client.send_unless(request, &theirs).await });
            let (mut peer, _) = listener.accept().await.unwrap();
            if wait_for_arrival {
                peer.read_u8().await.unwrap();
                assert!(!recall.recall());
                peer.write_all(b"HTTP/1.1 204 X\r\n\r\n").await.unwrap();
                assert_eq!(task.await.unwrap().unwrap().status(), 204);
            } else if recall.recall() {
                assert!(peer.read_u8().await.is_err());
                assert!(matches!(task.await, Ok(Err(Error::Recalled))));
            }
        }
    }
}
