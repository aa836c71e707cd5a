//! The owner's `url` and `headers`, as they are right now.

use std::fmt::Display;

use hyper::Uri;
use hyper::header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue, TRANSFER_ENCODING};

use super::error::Error;
use super::settings::Remote;
use crate::net;
use crate::secret::Secret;
use crate::vault::Live;

pub(super) fn current(headers: &[(String, Live)]) -> Result<HeaderMap, Error> {
    let mut map = HeaderMap::new();
    for (name, live) in headers {
        let parsed = HeaderName::try_from(name).ok();
        let parsed = parsed.filter(|name| ![CONTENT_LENGTH, TRANSFER_ENCODING].contains(name));
        let parsed = parsed.ok_or_else(|| Error::HeaderName(name.clone()))?;
        let added = map.try_append(parsed, value(name, &live.get())?);
        added.map_err(|_| Error::TooManyHeaders)?;
    }
    Ok(map)
}

impl Remote {
    pub(super) fn current_url(&self) -> Result<Uri, Error> {
        let parsed = match &self.query {
            Some(query) => format!("{}{}", self.url, query.get().expose()).parse(),
            None => self.url.parse(),
        };
        Ok(parsed.map_err(|_| net::Error::Url)?)
    }

    /// Gives the secrets of `rotated` to every link of this server, for its next request.
    /// If one does not fit in its place, nothing changes.
    pub(crate) fn rotate(&self, rotated: &Self) -> Result<(), impl Display + use<>> {
        current(&rotated.headers)?;
        rotated.current_url()?;
        if let (Some(live), Some(new)) = (&self.query, &rotated.query) {
            live.set(new.get());
        }
        for ((_, live), (_, new)) in self.headers.iter().zip(&rotated.headers) {
            live.set(new.get());
        }
        if let (Some(live), Some(new)) = (&self.oauth, &rotated.oauth) {
            live.rotate(new);
        }
        Ok::<_, Error>(())
    }
}

fn value(name: &str, secret: &Secret) -> Result<HeaderValue, Error> {
    let value = HeaderValue::from_bytes(secret.expose().as_bytes());
    let mut value = value.map_err(|_| Error::HeaderValue(name.into()))?;
    value.set_sensitive(true);
    Ok(value)
}
