//! The requests on one connection that we read: plain HTTP, or TLS that we have opened.
//!
//! Each connection of the program has one to the host, so the two keep alive and end together.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::SendRequest;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, BufReader, copy, copy_bidirectional_with_sizes, split};
use tokio::task::JoinSet;

use super::body::Masked;
use super::program::{Carries, Program, Unreached};
use super::refusal::{Destination, Refusal};
use super::swap::{Sender, swap};
use super::websocket::{LONGEST_MESSAGE, pass_messages};
use crate::config::{Host, host_and_port};
use crate::net::Stream;
use crate::plan::Route;
use crate::scrub::Masker;

/// The most that is read from a host at once, and so the longest head of a reply.
const REPLY_BUFFER: usize = 256 << 10;
const UPGRADE_BUFFER: usize = 32 << 10;
const MOST_HEADERS: usize = 100;

type Response = hyper::Response<Either<Either<Masked, Incoming>, Full<Bytes>>>;

struct Connection<'a> {
    program: &'a Program,
    to: &'a Destination,
    /// `None` if the host is not allowed, which each request is told.
    route: Option<Route>,
    tls: bool,
    server: Mutex<Option<Server>>,
    /// The program's side and the host's, once both have agreed.
    upgrade: Mutex<Option<(OnUpgrade, OnUpgrade)>>,
}

struct Server {
    sender: SendRequest<Incoming>,
    /// Dropping it closes the connection.
    _driver: JoinSet<()>,
}

enum Failure {
    Refused(Refusal),
    Unreached(Unreached),
    Unscrubbable(&'static str),
    /// The program's connection is closed as the host's was, for its own rules on retries to apply.
    Broken(hyper::Error),
}

pub(super) async fn serve(
    program: &Arc<Program>,
    client: Stream,
    to: &Destination,
    route: Option<Route>,
    tls: bool,
) {
    let connection = Connection {
        program,
        to,
        route,
        tls,
        server: Mutex::default(),
        upgrade: Mutex::default(),
    };
    let service = service_fn(|request| connection.respond(request));
    let served = hyper::server::conn::http1::Builder::new()
        .auto_date_header(false)
        .max_buf_size(program.limits.header_bytes.max(8 << 10))
        .max_headers(MOST_HEADERS)
        .serve_connection(TokioIo::new(client), service)
        .with_upgrades();
    let _ = served.await;
    let upgrade = connection.upgrade.lock().take();
    if let Some((client, server)) = upgrade
        && let (Ok(client), Ok(server)) = tokio::join!(client, server)
        && let Err(error) = connection
            .upgraded(TokioIo::new(client), TokioIo::new(server))
            .await
        && error.kind() == io::ErrorKind::InvalidData
    {
        let most = LONGEST_MESSAGE >> 20;
        let fault = format!(
            "lost its WebSocket to {to}, for a message that was malformed or over {most} MiB"
        );
        program.ledger.failed(to, fault);
    }
}

impl Connection<'_> {
    async fn respond(&self, request: Request<Incoming>) -> Result<Response, hyper::Error> {
        let (ledger, to) = (&self.program.ledger, self.to);
        let refused = |why| {
            (
                StatusCode::FORBIDDEN,
                format!("refused this request to {to}: {why}"),
            )
        };
        let (status, text) = match self.forward(request).await {
            Ok(response) => return Ok(response),
            Err(Failure::Broken(error)) => return Err(error),
            Err(Failure::Refused(why)) => {
                ledger.refused(to, &why);
                refused(why)
            }
            Err(Failure::Unreached(Unreached::Refused(why))) => refused(why),
            Err(Failure::Unreached(Unreached::Failed(error))) => (
                StatusCode::BAD_GATEWAY,
                format!("found that the host {error}"),
            ),
            Err(Failure::Unscrubbable(why)) => {
                let what = format!("a reply of {to} that cannot be scrubbed: {why}");
                ledger.failed(to, format_args!("did not get {what}"));
                (StatusCode::BAD_GATEWAY, format!("held back {what}"))
            }
        };
        // Most clients of an API show the `message` of an error.
        let body = serde_json::json!({"message": format!("mcp-valet {text}")});
        let mut response = Response::new(Either::Right(format!("{body}\n").into()));
        *response.status_mut() = status;
        let json = HeaderValue::from_static("application/json");
        response.headers_mut().insert(header::CONTENT_TYPE, json);
        Ok(response)
    }

    /// Check, swap, send, scrub.
    async fn forward(&self, mut request: Request<Incoming>) -> Result<Response, Failure> {
        let (program, to) = (self.program, self.to);
        let not_listed = || Failure::Refused(Refusal::NotListed(to.entry()));
        let route = self.route.ok_or_else(not_listed)?;
        let client_upgrade = request.extensions_mut().remove::<OnUpgrade>();
        let (mut head, body) = request.into_parts();
        agree(&mut head, to).map_err(Failure::Refused)?;
        let bindings = program.bindings.lock().clone();
        let (server, tls) = (&program.ledger.server, self.tls);
        let leased = program.ledger.lease_holds();
        let sender = Sender {
            server,
            to,
            tls,
            leased,
        };
        let secrets = swap(&mut head, &sender, &bindings).map_err(Failure::Refused)?;
        // hyper has answered it already.
        head.headers.remove(header::EXPECT);
        if tls {
            ask_for_a_readable_reply(&mut head.headers, !secrets.is_empty());
        }

        let mut server = self.server(route).await?;
        secrets
            .iter()
            .for_each(|name| program.ledger.allowed(to, Some(name)));
        if secrets.is_empty() {
            program.ledger.allowed(to, None);
        }
        let response = server
            .sender
            .send_request(Request::from_parts(head, body))
            .await;
        let mut response = response.map_err(Failure::Broken)?;
        *self.server.lock() = Some(server);

        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            if tls && !is_websocket(response.headers()) {
                return Err(Failure::Unscrubbable(
                    "it switches to a protocol other than WebSocket",
                ));
            }
            *self.upgrade.lock() = client_upgrade.zip(Some(hyper::upgrade::on(&mut response)));
        }
        match tls {
            true => self.scrub(response),
            false => Ok(response.map(|body| Either::Left(Either::Right(body)))),
        }
    }

    /// The kept connection to the host, or a new one if the host has closed that.
    async fn server(&self, route: Route) -> Result<Server, Failure> {
        let kept = self.server.lock().take();
        if let Some(mut server) = kept
            && server.sender.ready().await.is_ok()
        {
            return Ok(server);
        }
        let carries = if self.tls {
            Carries::OurTls
        } else {
            Carries::Plain
        };
        let stream = self.program.dial(self.to, route, carries).await;
        let (sender, driver) = hyper::client::conn::http1::Builder::new()
            .title_case_headers(true)
            .max_buf_size(REPLY_BUFFER)
            .handshake(TokioIo::new(stream.map_err(Failure::Unreached)?))
            .await
            .map_err(Failure::Broken)?;
        let mut _driver = JoinSet::new();
        _driver.spawn(async { drop(driver.with_upgrades().await) });
        Ok(Server { sender, _driver })
    }

    fn scrub(&self, response: hyper::Response<Incoming>) -> Result<Response, Failure> {
        let (mut head, body) = response.into_parts();
        let is_other = |name, usual: &str| {
            let mut values = head.headers.get_all(name).iter();
            values.any(|value| {
                !value.is_empty() && !value.as_bytes().eq_ignore_ascii_case(usual.as_bytes())
            })
        };
        if !body.is_end_stream()
            && (is_other(header::CONTENT_ENCODING, "identity")
                || is_other(header::TRANSFER_ENCODING, "chunked"))
        {
            return Err(Failure::Unscrubbable(
                "it is compressed, against the request's wish",
            ));
        }
        // The reason phrase is among these.
        head.extensions.clear();
        // It would send the program to HTTP/3, which has no way out.
        head.headers.remove(header::ALT_SVC);
        // One search of the whole head is cheaper than one of each name and value.
        let mut whole = Vec::with_capacity(1024);
        for (name, value) in &head.headers {
            for piece in [name.as_ref(), &b"\0"[..], value.as_bytes(), b"\0"] {
                whole.extend_from_slice(piece);
            }
        }
        let whole = Bytes::from(whole);
        if self.mask(whole.clone()) != whole {
            for (name, value) in &std::mem::take(&mut head.headers) {
                let mask = |text: &[u8]| self.mask(Bytes::copy_from_slice(text));
                if let Ok(value) = HeaderValue::from_maybe_shared(mask(value.as_bytes()))
                    && mask(name.as_ref()) == name.as_str()
                {
                    head.headers.append(name, value);
                }
            }
        }
        let body = Masked::new(body, Masker::new(self.program.scrubber.clone()));
        Ok(Response::from_parts(head, Either::Left(Either::Left(body))))
    }

    fn mask(&self, whole: Bytes) -> Bytes {
        Masker::new(self.program.scrubber.clone()).push(whole, true)
    }

    async fn upgraded(
        &self,
        mut client: TokioIo<hyper::upgrade::Upgraded>,
        mut server: TokioIo<hyper::upgrade::Upgraded>,
    ) -> io::Result<()> {
        if !self.tls {
            let size = UPGRADE_BUFFER;
            return copy_bidirectional_with_sizes(&mut client, &mut server, size, size)
                .await
                .map(drop);
        }
        let ((mut from_client, to_client), (from_server, mut to_server)) =
            (split(client), split(server));
        let up = async {
            copy(&mut from_client, &mut to_server).await?;
            to_server.shutdown().await
        };
        let down = pass_messages(BufReader::new(from_server), to_client, |message| {
            self.mask(message)
        });
        tokio::try_join!(up, down).map(drop)
    }
}

/// The request must name the host that was dialled, and no other (domain fronting).
fn agree(request: &mut Parts, to: &Destination) -> Result<(), Refusal> {
    if request.method == Method::CONNECT {
        return Err(Refusal::Connect);
    }
    let is_it = |text: &str| {
        host_and_port::<Host>(text)
            .is_ok_and(|(host, port)| host.is(&to.host) && port.is_none_or(|port| port == to.port))
    };
    let mut hosts = request.headers.get_all(header::HOST).iter();
    let (Some(host), None) = (hosts.next(), hosts.next()) else {
        return Err(Refusal::HostHeader);
    };
    if !host.to_str().is_ok_and(is_it)
        || !request.uri.authority().is_none_or(|it| is_it(it.as_str()))
    {
        return Err(Refusal::HostHeader);
    }
    if let (Some(_), Some(path)) = (request.uri.authority(), request.uri.path_and_query()) {
        request.uri = path.clone().into();
    }
    Ok(())
}

/// An echo must come whole and uncompressed, to be found. A server may ignore `Range`, so a client
/// is ready for that.
fn ask_for_a_readable_reply(headers: &mut HeaderMap, has_secret: bool) {
    headers.insert(
        header::ACCEPT_ENCODING,
        HeaderValue::from_static("identity"),
    );
    headers.remove(header::TE);
    headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
    if !is_websocket(headers) {
        headers.remove(header::UPGRADE);
    }
    if has_secret {
        headers.remove(header::RANGE);
    }
}

fn is_websocket(headers: &HeaderMap) -> bool {
    let protocol = headers.get(header::UPGRADE);
    protocol.is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}
