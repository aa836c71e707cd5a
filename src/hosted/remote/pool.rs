//! HTTP/1.1 connections to one server, kept for the next request.

use std::error::Error;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{CONTENT_TYPE, HeaderMap};
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};

use super::dial::Dialer;
use super::session::Session;
use crate::hosted::failure::{Cause, Failure};

/// Node and uvicorn close an idle connection after 5 s. A request that crossed that close could
/// not be told from one that ran, and so could not be sent again.
const IDLE_TIME: Duration = Duration::from_secs(4);
const IDLE_COUNT: usize = 64;
/// How long a body that nobody needs may take to end, for its connection to be kept.
const DRAIN_TIME: Duration = Duration::from_millis(250);

pub(super) struct Pool {
    dialer: Dialer,
    /// The newest is last.
    idle: Mutex<Vec<(Instant, Connection)>>,
}

/// Dropping it disconnects.
struct Connection {
    sender: SendRequest<Full<Bytes>>,
    driver: JoinHandle<hyper::Result<()>>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Pool {
    pub(super) fn new(dialer: Dialer) -> Self {
        Self {
            dialer,
            idle: Mutex::default(),
        }
    }

    /// `depart` is asked just before the request leaves, and may still stop it.
    pub(super) async fn send(
        &self,
        mut request: Request<Full<Bytes>>,
        depart: impl Fn() -> bool,
    ) -> Result<Reply<'_>, Failure> {
        let unsent = |what: String| Failure::before_running(Cause::Down, what);
        loop {
            let kept = self.take().await;
            let fresh = kept.is_none();
            let mut connection = match kept {
                Some(connection) => connection,
                None => self.open().await.map_err(unsent)?,
            };
            if !depart() {
                return Err(unsent("was not sent the request".into()));
            }
            let mut error = match connection.sender.try_send_request(request).await {
                Ok(response) => {
                    return Ok(Reply {
                        response,
                        connection: Some(connection),
                        pool: self,
                    });
                }
                Err(error) => error,
            };
            // hyper gives a request back only if it wrote none of it.
            match error.take_message() {
                Some(unwritten) if !fresh => request = unwritten,
                Some(_) => return Err(unsent("closed the connection at once".into())),
                None => return Err(broken(&error.into_error())),
            }
        }
    }

    async fn take(&self) -> Option<Connection> {
        loop {
            let mut connection = {
                let mut idle = self.idle.lock();
                idle.retain(|(since, _)| since.elapsed() < IDLE_TIME);
                idle.pop()?.1
            };
            // One that was answered before its request was written out may never become ready.
            if let Ok(Ok(())) = timeout(DRAIN_TIME, connection.sender.ready()).await {
                return Some(connection);
            }
        }
    }

    async fn open(&self) -> Result<Connection, String> {
        let io = TokioIo::new(self.dialer.dial().await?);
        let (sender, driver) = handshake(io).await.map_err(|error| broken(&error).what)?;
        Ok(Connection {
            sender,
            driver: tokio::spawn(driver),
        })
    }
}

fn broken(error: &hyper::Error) -> Failure {
    let mut cause: &dyn Error = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    Failure::after_sending(Cause::Down, format!("broke off the exchange ({cause})"))
}

/// A response. Its connection goes back to the pool once the body has been read to its end.
pub(super) struct Reply<'a> {
    response: Response<Incoming>,
    connection: Option<Connection>,
    pool: &'a Pool,
}

impl Reply<'_> {
    pub(super) fn status(&self) -> StatusCode {
        self.response.status()
    }

    pub(super) fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    /// `Content-Type` without its parameters.
    pub(super) fn media_type(&self) -> String {
        let header = self
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|value| value.to_str().ok());
        let kind = header.and_then(|header| header.split(';').next());
        kind.unwrap_or("no content type").trim().to_owned()
    }

    pub(super) fn is_event_stream(&self) -> bool {
        self.media_type().eq_ignore_ascii_case("text/event-stream")
    }

    pub(super) async fn chunk(&mut self) -> Result<Option<Bytes>, Failure> {
        while let Some(frame) = self.response.body_mut().frame().await {
            if let Ok(data) = frame.map_err(|error| broken(&error))?.into_data() {
                return Ok(Some(data));
            }
        }
        let mut idle = self.pool.idle.lock();
        if idle.len() < IDLE_COUNT {
            idle.extend(
                self.connection
                    .take()
                    .map(|connection| (Instant::now(), connection)),
            );
        }
        Ok(None)
    }

    /// `None` if it is longer than `limit`.
    pub(super) async fn body(
        mut self,
        session: &Session,
        limit: usize,
    ) -> Result<Option<Bytes>, Failure> {
        if self.response.body().size_hint().lower() > limit as u64 {
            return Ok(None);
        }
        let (mut body, mut lease) = (Vec::new(), session.lease());
        while let Some(chunk) = self.chunk().await? {
            if chunk.len() > limit - body.len() {
                return Ok(None);
            }
            session.grow(&mut lease, body.len() + chunk.len())?;
            body.extend_from_slice(&chunk);
        }
        Ok(Some(body.into()))
    }

    pub(super) async fn drain(mut self) {
        let rest = async { while let Ok(Some(_)) = self.chunk().await {} };
        let _ = timeout(DRAIN_TIME, rest).await;
    }
}
