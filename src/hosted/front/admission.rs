//! Who may speak to the endpoint, and how much and how slowly.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::header::{ALLOW, AUTHORIZATION, CONNECTION, HOST, HeaderValue, ORIGIN};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};

use super::peer::{Peer, Unauthenticated};
use super::response::{self, Body};
use crate::config::{self, Limits};
use crate::hosted::budget::Budget;
use crate::hosted::reply::Reply;
use crate::secret::Secret;
use crate::wire::rpc::{self, code};
use crate::wire::{Invalid, Json, Message};

pub(super) const PATH: &str = "/mcp";

/// An HTTP request that is refused before its message is acted on.
pub(super) struct Rejection(StatusCode, i32, String);

pub(super) fn reject<T>(status: StatusCode, text: impl Into<String>) -> Result<T, Rejection> {
    Err(Rejection(status, code::INVALID_REQUEST, text.into()))
}

fn over_limit<T>(status: StatusCode, text: String) -> Result<T, Rejection> {
    Err(Rejection(
        status,
        code::LIMIT,
        format!("{text}. The call did not run."),
    ))
}

impl Rejection {
    pub(super) fn response(self, peer: &Peer) -> Response<Body> {
        let Self(status, code, text) = self;
        let mut response = response::json(Reply::bad_request(Json::default(), code, &text, None));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        if status == StatusCode::METHOD_NOT_ALLOWED {
            headers.insert(ALLOW, HeaderValue::from_static("POST"));
        }
        if !peer.is_admitted() {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

/// A whole HTTP response, for a connection that cannot be kept for long enough to parse a request.
pub(super) fn out_of_descriptors() -> Vec<u8> {
    let text = "mcp-valet is out of file descriptors for new connections. Close some connections, \
        or raise the hard limit (ulimit -Hn). The call did not run.";
    let body = rpc::error(Json::default(), code::LIMIT, text);
    let head = format!(
        "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\n\
        connection: close\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    [head.as_bytes(), &body].concat()
}

impl From<Invalid> for Rejection {
    fn from(invalid: Invalid) -> Self {
        let code = match invalid {
            Invalid::Syntax(_) | Invalid::Unfinished => code::PARSE,
            _ => code::INVALID_REQUEST,
        };
        Self(
            StatusCode::BAD_REQUEST,
            code,
            format!("The request was refused: {invalid}."),
        )
    }
}

/// Shared by all the endpoints of an attempt.
pub(crate) struct Admission {
    bearer: Secret,
    budget: Budget,
    pub(super) limits: Limits,
    pub(super) unauthenticated: Arc<Unauthenticated>,
}

impl Admission {
    pub(crate) fn new(bearer: Secret, limits: Limits, budget: Budget) -> Self {
        Self {
            bearer,
            budget,
            limits,
            unauthenticated: Arc::default(),
        }
    }

    pub(super) fn slow_sender(&self) -> Duration {
        Duration::from_secs(self.limits.slow_sender_seconds)
    }

    /// Nothing is read from a caller who fails these.
    pub(super) fn admit(&self, peer: &Peer, head: &Parts) -> Result<(), Rejection> {
        let headers = &head.headers;
        let local_host = headers.contains_key(HOST)
            && headers
                .get_all(HOST)
                .iter()
                .all(|value| value.to_str().is_ok_and(is_loopback))
            && head
                .uri
                .authority()
                .is_none_or(|authority| is_loopback(authority.as_str()));
        let local_origin = headers.get_all(ORIGIN).iter().all(|origin| {
            origin
                .to_str()
                .unwrap_or_default()
                .split_once("://")
                .is_some_and(|(scheme, rest)| {
                    matches!(scheme, "http" | "https") && is_loopback(rest)
                })
        });
        // Against DNS rebinding, and requests from web pages.
        if !local_host || !local_origin {
            return reject(
                StatusCode::FORBIDDEN,
                "The Host and Origin must be loopback.",
            );
        }
        if head.uri.path() != PATH {
            return reject(
                StatusCode::NOT_FOUND,
                format!("The only path here is {PATH}."),
            );
        }
        let credentials = headers
            .get(AUTHORIZATION)
            .and_then(|value| value.as_bytes().split_at_checked(7));
        if !credentials.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case(b"bearer ") && self.bearer.matches(token.trim_ascii())
        }) {
            return reject(
                StatusCode::UNAUTHORIZED,
                "Send this attempt's bearer in the Authorization header.",
            );
        }
        if !peer.try_admit() {
            let text = format!(
                "There are already {} connections (limits.connections)",
                self.limits.connections
            );
            return over_limit(StatusCode::SERVICE_UNAVAILABLE, text);
        }
        Ok(())
    }

    fn too_large<T>(&self) -> Result<T, Rejection> {
        let text = format!(
            "The request is over the limit of {} bytes (limits.request_bytes)",
            self.limits.request_bytes
        );
        over_limit(StatusCode::PAYLOAD_TOO_LARGE, text)
    }

    pub(super) fn check_sizes(&self, head: &Parts, body: &Incoming) -> Result<(), Rejection> {
        if body.size_hint().lower() > self.limits.request_bytes as u64 {
            return self.too_large();
        }
        let limit = self.limits.header_bytes;
        if head
            .headers
            .iter()
            .map(|(name, value)| name.as_str().len() + value.len() + 4)
            .sum::<usize>()
            > limit
        {
            let text =
                format!("The headers are over the limit of {limit} bytes (limits.header_bytes)");
            return over_limit(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, text);
        }
        Ok(())
    }

    pub(super) async fn read(&self, mut body: Incoming) -> Result<Message, Rejection> {
        let reading = async {
            let mut lease = self.budget.lease();
            let mut whole = Vec::new();
            while let Some(frame) = body.frame().await {
                let Ok(frame) = frame else {
                    return reject(StatusCode::BAD_REQUEST, "The body was cut off.");
                };
                let Ok(data) = frame.into_data() else {
                    continue;
                };
                let size = whole.len() + data.len();
                if size > self.limits.request_bytes {
                    return self.too_large();
                }
                if !lease.grow_to(size) {
                    return over_limit(
                        StatusCode::SERVICE_UNAVAILABLE,
                        format!("The request does not fit in {}", self.budget),
                    );
                }
                if whole.is_empty() && body.is_end_stream() {
                    return Ok(lease.attach(data));
                }
                whole.extend_from_slice(&data);
            }
            Ok(lease.attach(whole.into()))
        };
        let bytes = tokio::time::timeout(self.slow_sender(), reading)
            .await
            .unwrap_or_else(|_| {
                let seconds = self.limits.slow_sender_seconds;
                over_limit(
                    StatusCode::REQUEST_TIMEOUT,
                    format!(
                        "The body did not arrive within {seconds} s (limits.slow_sender_seconds)"
                    ),
                )
            })?;
        Ok(Message::from_client(bytes, self.limits.nesting)?)
    }
}

fn is_loopback(authority: &str) -> bool {
    let name = match authority.rsplit_once(':') {
        Some((name, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => name,
        _ => authority,
    };
    name == "127.0.0.1" || config::is_loopback(name)
}
