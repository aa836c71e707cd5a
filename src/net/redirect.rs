//! Follows redirects, without taking a request's credentials to another origin.

use hyper::header::LOCATION;
use hyper::{Method, Uri};

use super::client::{Response, drain};
use super::error::Error;

const MOST_REDIRECTS: u32 = 10;

/// Has `send` make a request to `url`, and again for each redirect that keeps the method. `resolve`
/// turns a `Location` into the next address, or into `None` if the request may not go there.
/// Gives the last response, and its address.
pub(crate) async fn follow_redirects<E, F>(
    method: &Method,
    mut url: Uri,
    resolve: impl Fn(&Uri, &str) -> Option<Uri>,
    send: impl Fn(Uri) -> F,
) -> Result<(Uri, Response), E>
where
    E: From<Error>,
    F: Future<Output = Result<Response, E>>,
{
    for _ in 0..=MOST_REDIRECTS {
        let response = send(url.clone()).await?;
        let keeps_method = match response.status().as_u16() {
            307 | 308 => true,
            301..=303 => method == Method::GET,
            _ => false,
        };
        let location = response.headers().get(LOCATION).filter(|_| keeps_method);
        match location.and_then(|location| resolve(&url, location.to_str().ok()?)) {
            Some(next) => url = next,
            None => return Ok((url, response)),
        }
        drain(response).await;
    }
    Err(Error::RedirectLoop.into())
}
