//! The requests that OAuth makes, bounded in time and size.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{self, HeaderMap, HeaderName, HeaderValue};
use hyper::{Method, Request, StatusCode, Uri};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;
use zeroize::Zeroizing;

use super::error::{Error, Unusable};
use super::target::Target;
use super::urls;
use crate::net::{self, Body, Client, Connector, Response, Tls};

const GET_TIMEOUT: Duration = Duration::from_secs(30);
/// A token request may spend a code or a refresh token, so giving up on it can cost the login.
pub(super) const POST_TIMEOUT: Duration = Duration::from_secs(120);
const MOST_BYTES: usize = 1 << 20;
/// A server's words are quoted whole or not at all: a cut could hide a secret from the scrubber.
const QUOTE_BYTES: usize = 400;

pub(super) struct Http<'a> {
    pub target: &'a Target,
    pub server: Url,
    client: Client,
}

pub(super) struct Post {
    pub media_type: &'static str,
    pub authorization: Option<Zeroizing<String>>,
    pub body: Bytes,
}

impl Post {
    pub(super) fn json(body: &Value) -> Self {
        Self {
            media_type: "application/json",
            authorization: None,
            body: body.to_string().into(),
        }
    }
}

impl<'a> Http<'a> {
    pub(super) fn new(target: &'a Target) -> Result<Self, Error> {
        Ok(Self {
            server: target.url()?,
            client: Client::new(Connector::new(Tls::new(target.ca_files.clone()))),
            target,
        })
    }

    pub(super) fn checked(&self, url: &str) -> Result<Url, Error> {
        urls::checked(url, &self.server)
    }

    /// The status and headers with which the server answers a request that has no token.
    pub(super) async fn probe(
        &self,
        post: Option<&Post>,
    ) -> Result<(StatusCode, HeaderMap), Error> {
        let sent = self.follow(&self.server, post, "application/json, text/event-stream");
        match in_time(&self.server, GET_TIMEOUT, sent).await {
            Ok(response) => Ok((response.status(), response.headers().clone())),
            Err(Error::Net(_, error)) => Err(Error::Server(error)),
            Err(error) => Err(error),
        }
    }

    /// A GET, or with `post` a POST.
    pub(super) async fn json<T: DeserializeOwned>(
        &self,
        url: &str,
        post: Option<&Post>,
    ) -> Result<T, Error> {
        let url = self.checked(url)?;
        let unusable = |why| Error::Unusable(urls::canonical(&url), why);
        let exchange = async {
            let response = self.follow(&url, post, "application/json").await?;
            let status = response.status();
            let retry_after = net::retry_after(response.headers());
            let mut decoded = Body::new(response).map_err(broken(&url))?;
            let mut body = Zeroizing::new(Vec::with_capacity(16 << 10));
            while let Some(chunk) = decoded.chunk().await.map_err(broken(&url))? {
                if body.len() + chunk.len() > MOST_BYTES {
                    return Err(unusable(Unusable::TooLarge));
                }
                body.extend_from_slice(&chunk);
            }
            Ok((status, retry_after, body))
        };
        let limit = post.map_or(GET_TIMEOUT, |_| POST_TIMEOUT);
        let (status, retry_after, body) = in_time(&url, limit, exchange).await?;
        match (status.is_success(), serde_json::from_slice(&body)) {
            (true, Ok(value)) => Ok(value),
            // Some token endpoints report an error with status 200.
            (success, _) => match refusal(&url, status, retry_after, &body) {
                Error::Refused { code: None, .. } if success => Err(unusable(Unusable::Shape)),
                refusal => Err(refusal),
            },
        }
    }

    /// A POST may hold credentials, so it is redirected only within its origin.
    async fn follow(
        &self,
        first: &Url,
        post: Option<&Post>,
        accept: &str,
    ) -> Result<Response, Error> {
        let method = post.map_or(Method::GET, |_| Method::POST);
        let is_metadata = post.is_none() && *first != self.server;
        let resolve = |from: &Uri, location: &str| {
            if !is_metadata {
                return net::within_origin(from, location);
            }
            let next = Url::parse(&from.to_string()).ok()?.join(location).ok()?;
            self.checked(next.as_str()).ok()?.as_str().parse().ok()
        };
        let send = |url| async move {
            let request = self.request(&url, post, accept).ok_or(net::Error::Url)?;
            self.client.send(request).await
        };
        let url = first
            .as_str()
            .parse()
            .map_err(|_| broken(first)(net::Error::Url))?;
        match net::follow_redirects(&method, url, resolve, send).await {
            Ok((_, response)) => Ok(response),
            Err(net::Error::RedirectLoop) => {
                Err(Error::Unusable(urls::canonical(first), Unusable::Redirects))
            }
            Err(error) => Err(broken(first)(error)),
        }
    }

    fn request(
        &self,
        url: &Uri,
        post: Option<&Post>,
        accept: &str,
    ) -> Option<Request<Full<Bytes>>> {
        let url = Url::parse(&url.to_string()).ok()?;
        let mut request = Request::get(url.as_str()).header(header::ACCEPT, accept);
        if let Some(post) = post {
            request = request
                .method(Method::POST)
                .header(header::CONTENT_TYPE, post.media_type);
            if let Some(credentials) = &post.authorization {
                request = request.header(header::AUTHORIZATION, credentials.as_str());
            }
        }
        if url.origin() == self.server.origin() {
            // `hosts` are held against the address as it is sent, which is the parsed one.
            let uri = request.uri_ref()?.clone();
            let own = self.target.headers.iter().filter(|it| it.may_go_to(&uri));
            // The link reports a header that cannot be sent, by its name.
            let own = own.filter_map(|header| {
                HeaderName::try_from(&header.name)
                    .ok()
                    .zip(HeaderValue::try_from(header.value.0.expose()).ok())
            });
            request.headers_mut()?.extend(own);
        }
        let body = post.map(|post| post.body.clone()).unwrap_or_default();
        request.body(Full::new(body)).ok()
    }
}

fn broken(url: &Url) -> impl Fn(net::Error) -> Error {
    move |error| Error::Net(urls::canonical(url), error.into())
}

async fn in_time<T>(
    url: &Url,
    limit: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let late = |_| Error::Late(urls::canonical(url), limit.as_secs());
    tokio::time::timeout(limit, work).await.map_err(late)?
}

fn refusal(url: &Url, status: StatusCode, retry_after: Option<Duration>, body: &[u8]) -> Error {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let [code, description] = ["error", "error_description"].map(|key| body[key].as_str());
    Error::Refused {
        url: urls::canonical(url),
        status,
        code: code.map(Into::into),
        said: quote(code, description),
        retry_after,
    }
}

/// An OAuth error's `error` and `error_description`, for a message.
pub(super) fn quote(code: Option<&str>, description: Option<&str>) -> Option<String> {
    let parts = code.into_iter().chain(description);
    let parts = Vec::from_iter(parts.filter(|part| part.len() <= QUOTE_BYTES));
    (!parts.is_empty()).then(|| parts.join(": "))
}
