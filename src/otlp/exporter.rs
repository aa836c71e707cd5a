//! Posts spans to a collector.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::{Request, StatusCode};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::protobuf::{PartialSuccess, Proto};
use super::span::{self, Root};
use crate::audit::{Call, Ending};
use crate::net::{self, Client, Connector, Tls};
use crate::scrub::Scrubbed;
use crate::secret::Secret;

/// How many spans wait for a slow collector. Later ones are dropped.
const BACKLOG: usize = 4096;
const BATCH: usize = 512;
/// How long spans gather.
const PAUSE: Duration = Duration::from_secs(1);
/// The pause before a batch's second try. It doubles, up to the longest.
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// A batch that has failed for this long is given up.
const RETRY_TIME: Duration = Duration::from_secs(300);
const ANSWER_BYTES: usize = 64 << 10;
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
    Status(StatusCode, Option<Duration>),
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
    let client = Client::new(Connector::new(Tls::new(Vec::new())));
    let mut warn = Some(warn);
    let work = async {
        shared.has_headers.cancelled().await;
        while !(shared.closing.is_cancelled() && queue.is_empty()) {
            if queue.len() < BATCH {
                shared.closing.run_until_cancelled(sleep(PAUSE)).await;
            }
            let batch = Vec::from_iter(std::iter::from_fn(|| queue.try_recv().ok()).take(BATCH));
            if batch.is_empty() {
                continue;
            }
            let count = batch.len() as u64;
            let complaint = match deliver(&client, &url, &shared, span::request(batch)).await {
                Ok(PartialSuccess { rejected, message }) => {
                    let lost = rejected.min(count);
                    shared.unsent.fetch_sub(count - lost, Relaxed);
                    match (lost, message.as_str()) {
                        (0, "") => continue,
                        (0, _) => format!("the OTLP collector warns: {message}"),
                        _ => {
                            format!("spans are lost: the OTLP collector rejected {lost}: {message}")
                        }
                    }
                }
                Err(error) => format!("spans are lost: the OTLP collector {error}"),
            };
            if let Some(warn) = warn.take() {
                warn(complaint);
            }
        }
    };
    shared.done.run_until_cancelled(work).await;
    shared.done.cancel();
}

/// Posts one batch until the collector takes it or refuses it for good.
async fn deliver(
    client: &Client,
    url: &str,
    shared: &Shared,
    body: Proto,
) -> Result<PartialSuccess, Error> {
    let began = Instant::now();
    let mut backoff = FIRST_BACKOFF;
    loop {
        let posted = timeout(POST_TIME, post(client, url, shared, body.clone())).await;
        let error = match posted.unwrap_or(Err(Error::Late)) {
            Err(error) if error.may_pass() => error,
            settled => return settled,
        };
        // The jitter keeps a fleet's attempts from coming back all at once.
        let jitter = f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 1024.0;
        let mut pause = backoff.mul_f64(1.0 + jitter);
        if let Error::Status(_, Some(asked)) = error {
            pause = pause.max(asked);
        } else if shared.closing.is_cancelled() {
            return Err(error);
        }
        let throttled = matches!(error, Error::Status(_, Some(_)));
        tokio::select! {
            () = sleep(pause) => {}
            () = shared.closing.cancelled(), if !throttled => {}
        }
        if began.elapsed() > RETRY_TIME {
            return Err(error);
        }
        backoff = LONGEST_BACKOFF.min(backoff * 2);
    }
}

impl Error {
    /// As the OTLP specification lists them.
    fn may_pass(&self) -> bool {
        match self {
            Self::Status(status, _) => matches!(status.as_u16(), 429 | 502 | 503 | 504),
            Self::Net(_) | Self::Late => true,
            Self::Request(_) => false,
        }
    }
}

async fn post(
    client: &Client,
    url: &str,
    shared: &Shared,
    body: Proto,
) -> Result<PartialSuccess, Error> {
    let mut request = Request::post(url).header(CONTENT_TYPE, "application/x-protobuf");
    for (name, value) in shared.headers.lock().iter() {
        let mut value =
            HeaderValue::from_bytes(value.expose().as_bytes()).map_err(hyper::http::Error::from)?;
        value.set_sensitive(true);
        request = request.header(name, value);
    }
    let response = client.send(request.body(Full::new(body.0.into()))?).await?;
    let status = response.status();
    let asked = net::retry_after(response.headers());
    let answer = Limited::new(response.into_body(), ANSWER_BYTES)
        .collect()
        .await;
    if !status.is_success() {
        return Err(Error::Status(status, asked));
    }
    let answer = answer.map(|answer| answer.to_bytes()).unwrap_or_default();
    Ok(PartialSuccess::of(&answer))
}
