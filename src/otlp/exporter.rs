//! Posts spans to a collector.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Request, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::protobuf::Proto;
use super::span::{self, Root};
use crate::audit::{Call, Ending};
use crate::net::{self, Client, Connector, Tls};
use crate::scrub::Scrubbed;
use crate::secret::Secret;

/// How many spans wait for a slow collector. Later ones are dropped.
const BACKLOG: usize = 4096;
const BATCH: usize = 512;
/// How long spans gather, and how long a batch waits for its second try.
const PAUSE: Duration = Duration::from_secs(1);
const POST_TIME: Duration = Duration::from_secs(10);
/// How long the end of an attempt waits for the collector.
const LAST_POST: Duration = Duration::from_secs(2);

pub(crate) struct Exporter {
    root: Root,
    spans: mpsc::Sender<Proto>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    headers: Mutex<Vec<(String, Secret)>>,
    has_headers: CancellationToken,
    /// Spans that the collector does not have yet, or will never get.
    unsent: AtomicU64,
    closing: CancellationToken,
    done: CancellationToken,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot be sent these `headers`: {0}")]
    Request(#[from] hyper::http::Error),
    #[error(transparent)]
    Net(#[from] net::Error),
    #[error("answered HTTP {0}")]
    Status(StatusCode),
    #[error("gave no answer within {} s", POST_TIME.as_secs())]
    Late,
}

impl Exporter {
    /// Nothing is posted before [`Self::set_headers`].
    pub(crate) fn start(
        url: String,
        attempt: &str,
        warn: impl FnOnce(String) + Send + 'static,
    ) -> Self {
        let ((spans, queue), shared) = (mpsc::channel(BACKLOG), Arc::<Shared>::default());
        tokio::spawn(export(url, queue, shared.clone(), warn));
        Self {
            root: Root::new(attempt),
            spans,
            shared,
        }
    }

    pub(crate) fn set_headers(&self, headers: Vec<(String, Secret)>) {
        *self.shared.headers.lock() = headers;
        self.shared.has_headers.cancel();
    }

    pub(crate) fn call(&self, call: &Scrubbed<Call>) {
        self.shared.unsent.fetch_add(1, Relaxed);
        if let Ok(place) = self.spans.try_reserve() {
            place.send(self.root.call(call));
        }
    }

    /// Gives the number of spans that did not reach the collector.
    pub(crate) async fn close(&self, reason: Ending, labels: &Scrubbed<Value>) -> u64 {
        self.shared.unsent.fetch_add(1, Relaxed);
        let last = async {
            let _ = self.spans.send(self.root.end(reason, labels)).await;
            self.shared.closing.cancel();
            self.shared.done.cancelled().await;
        };
        if self.shared.has_headers.is_cancelled() {
            let _ = timeout(LAST_POST, last).await;
        }
        self.shared.done.cancel();
        self.shared.unsent.load(Relaxed)
    }
}

async fn export(
    url: String,
    mut queue: mpsc::Receiver<Proto>,
    shared: Arc<Shared>,
    warn: impl FnOnce(String),
) {
    let (client, mut warn) = (Client::new(Connector::new(Tls::new(None))), Some(warn));
    let pause = || shared.closing.run_until_cancelled(sleep(PAUSE));
    let work = async {
        shared.has_headers.cancelled().await;
        while !(shared.closing.is_cancelled() && queue.is_empty()) {
            if queue.len() < BATCH {
                pause().await;
            }
            let batch = Vec::from_iter(std::iter::from_fn(|| queue.try_recv().ok()).take(BATCH));
            if batch.is_empty() {
                continue;
            }
            let (count, body) = (batch.len() as u64, span::request(batch));
            let mut posted = post(&client, &url, &shared, body.clone()).await;
            if posted.as_ref().is_err_and(Error::may_pass) && pause().await.is_some() {
                posted = post(&client, &url, &shared, body).await;
            }
            if posted.is_ok() {
                shared.unsent.fetch_sub(count, Relaxed);
            } else if let (Err(error), Some(warn)) = (posted, warn.take()) {
                warn(format!("spans are lost: the OTLP collector {error}"));
            }
        }
    };
    shared.done.run_until_cancelled(work).await;
    shared.done.cancel();
}

impl Error {
    /// As the OTLP specification lists them.
    fn may_pass(&self) -> bool {
        match self {
            Self::Status(status) => matches!(status.as_u16(), 429 | 502 | 503 | 504),
            Self::Net(_) => true,
            Self::Request(_) | Self::Late => false,
        }
    }
}

async fn post(client: &Client, url: &str, shared: &Shared, body: Proto) -> Result<(), Error> {
    let mut request = Request::post(url).header(CONTENT_TYPE, "application/x-protobuf");
    for (name, value) in shared.headers.lock().iter() {
        let mut value =
            HeaderValue::from_bytes(value.expose().as_bytes()).map_err(hyper::http::Error::from)?;
        value.set_sensitive(true);
        request = request.header(name, value);
    }
    let sent = timeout(
        POST_TIME,
        client.send(request.body(Full::new(body.0.into()))?),
    )
    .await;
    let response = sent.map_err(|_| Error::Late)??;
    let status = response.status();
    net::drain(response).await;
    status
        .is_success()
        .then_some(())
        .ok_or(Error::Status(status))
}
