//! Where the browser comes back to: a listener on loopback, or a line on stdin.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr};

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::cli::Failure;
use crate::config::RedirectHost;
use crate::secret::Secret;
use crate::vault::oauth::Login;

const LINE_BYTES: u64 = 64 << 10;

pub(super) struct Listener {
    pub uri: String,
    v4: TcpListener,
    /// A browser may take `localhost` for either.
    v6: Option<TcpListener>,
}

impl Listener {
    pub(super) async fn bind(host: RedirectHost, fixed: Option<u16>) -> io::Result<Self> {
        let v4 = TcpListener::bind((Ipv4Addr::LOCALHOST, fixed.unwrap_or(0))).await?;
        let port = v4.local_addr()?.port();
        let v6 = match TcpListener::bind((Ipv6Addr::LOCALHOST, port)).await {
            _ if host == RedirectHost::Ipv4 => None,
            Err(error) if error.kind() == ErrorKind::AddrInUse && fixed.is_some() => {
                return Err(error);
            }
            bound => bound.ok(),
        };
        let uri = format!("http://{}:{port}/callback", host.as_str());
        Ok(Self { uri, v4, v6 })
    }

    /// The query of the first request that has this `state`. Any other is turned away.
    pub(super) async fn query(&self, state: &Secret) -> io::Result<String> {
        let mut connections = JoinSet::new();
        loop {
            let v6 = async { Some(self.v6.as_ref()?.accept().await) };
            let (stream, _) = tokio::select! {
                accepted = self.v4.accept() => accepted?,
                Some(accepted) = v6 => accepted?,
                Some(served) = connections.join_next() => match served {
                    Ok(Some(query)) => return Ok(query),
                    _ => continue,
                },
            };
            connections.spawn(serve(stream, state.clone()));
        }
    }
}

async fn serve(stream: TcpStream, state: Secret) -> Option<String> {
    let answer = Mutex::new(None);
    let service = service_fn(|request: Request<Incoming>| {
        let query = request
            .uri()
            .query()
            .filter(|query| Login::is_answer(&state, query));
        let (status, text) = match query {
            Some(_) => (
                StatusCode::OK,
                "You can close this page. mcp-valet shows the result in its terminal.\n",
            ),
            None => (
                StatusCode::BAD_REQUEST,
                "This is not the login that mcp-valet is waiting for.\n",
            ),
        };
        *answer.lock() = query.map(str::to_owned);
        let mut response = Response::new(Full::new(Bytes::from(text)));
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).keep_alive(false);
    let _ = server.serve_connection(TokioIo::new(stream), service).await;
    answer.into_inner()
}

/// The query of the first address on stdin, or `None` if stdin ends first.
pub(super) async fn pasted() -> Result<Option<String>, Failure> {
    let mut lines = BufReader::new(tokio::io::stdin().take(LINE_BYTES)).lines();
    let unreadable = |error| Failure::failed(format!("cannot read stdin: {error}"));
    while let Some(line) = lines.next_line().await.map_err(unreadable)? {
        let address = line.trim().split('#').next().unwrap_or_default();
        if !address.is_empty() {
            let query = address.split_once('?').map_or(address, |(_, query)| query);
            return Ok(Some(query.to_owned()));
        }
    }
    Ok(None)
}
