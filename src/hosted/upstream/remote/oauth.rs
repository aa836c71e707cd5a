//! Sends a request with its OAuth token.

use hyper::header::HeaderValue;
use hyper::{StatusCode, Uri};

use super::error::Error;
use crate::net::{self, Recall, Response};
use crate::vault::oauth::{Authorizer, LoginId, Token};

/// A 401 means that nothing ran, so if it `may_renew` the request goes once more, with a new token.
pub(super) async fn send<F: Future<Output = Result<(Uri, Response), Error>>>(
    authorizer: &Authorizer,
    login: Option<LoginId>,
    may_renew: bool,
    recall: &Recall,
    send_with: impl Fn(Option<HeaderValue>) -> F,
) -> Result<(Uri, Response), Error> {
    // The session and the catalog are one login's. Under another, the call is decided anew.
    let header = |token: &Token| match token.login == login {
        true => Ok(token.header()),
        false => Err(Error::Expired),
    };
    let token = authorizer.token().await.map_err(Error::OAuth)?;
    let (mut url, mut response) = send_with(header(&token)?).await?;
    if response.status() == StatusCode::UNAUTHORIZED && may_renew {
        recall.returned();
        if let Some(next) = authorizer.instead_of(&token).await.map_err(Error::OAuth)? {
            net::drain(response).await;
            (url, response) = send_with(header(&next)?).await?;
        }
    }
    match authorizer
        .demand(response.status(), response.headers())
        .await
    {
        Some(demand) => Err(Error::OAuth(demand)),
        None => Ok((url, response)),
    }
}
