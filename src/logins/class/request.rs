//! A request as it is classed, and what comes of that.

use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE};
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;
use serde_json::value::RawValue;

use self::Unnamed::{NeedsBody, Uncertain};
use crate::wire::quote;

/// The most fields or refs that one request may have. Each can be a question.
pub(super) const MOST_NAMES: usize = 1000;
/// A longer body is not shown in a question.
const SHOWN_BYTES: usize = 64 << 10;
pub(super) const FORM: &str = "application/x-www-form-urlencoded";

#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub host: &'a str,
    pub head: &'a Parts,
    /// A header or the query asks for another method or path.
    pub overridden: bool,
    /// As much of it as has been read.
    pub body: &'a [u8],
    pub body_is_whole: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Named {
    pub name: String,
    pub is_read: bool,
    /// A JSON object, for the question.
    pub arguments: String,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Classed {
    pub names: Vec<Named>,
    pub client: Client,
}

/// Who reads a refusal.
#[derive(Debug, PartialEq)]
pub(crate) enum Client {
    Api,
    /// git, as it asks for the refs.
    GitRefs,
    GitFetch,
    GitPush(Push),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Unnamed {
    /// Try again with more of the body.
    NeedsBody,
    /// The text completes "it cannot be classed, since …".
    Uncertain(&'static str),
}

/// What a refusal of a push must say.
#[derive(Debug, PartialEq)]
pub(crate) struct Push {
    pub refs: Vec<String>,
    pub has_side_band: bool,
}

/// Decoded, and without empty segments.
pub(super) fn path(sent: &str) -> Result<String, Unnamed> {
    let evasive = Uncertain("its path has dot segments, control characters or nested encoding");
    let Ok(path) = percent_decode_str(sent).decode_utf8() else {
        return Err(evasive);
    };
    let is_dots = |segment: &str| matches!(segment.split(';').next(), Some("." | ".."));
    if path.contains(char::is_control)
        || path.split(['/', '\\']).any(is_dots)
        || !percent_decode_str(&path).eq(path.bytes())
    {
        return Err(evasive);
    }
    let segments = path.split('/').filter(|segment| !segment.is_empty());
    Ok(format!("/{}", Vec::from_iter(segments).join("/")))
}

impl<'a> Request<'a> {
    pub(super) fn method(self) -> &'a str {
        self.head.method.as_str()
    }

    pub(super) fn is_get(self) -> bool {
        matches!(self.method(), "GET" | "HEAD")
    }

    /// In lower case, and without spaces.
    pub(super) fn content_type(self) -> String {
        let value = self.head.headers.get(CONTENT_TYPE);
        let value = String::from_utf8_lossy(value.map_or(b"", |value| value.as_bytes()));
        value.to_ascii_lowercase().replace([' ', '\t'], "")
    }

    pub(super) fn media_type(self) -> String {
        let value = self.content_type();
        value.split([';', ',']).next().unwrap_or_default().into()
    }

    pub(super) fn plain_body(self) -> Result<&'a [u8], Unnamed> {
        let codings = self.head.headers.get_all(CONTENT_ENCODING).iter();
        let transfer = self.head.headers.get_all("transfer-encoding").iter();
        match codings
            .chain(transfer)
            .all(|it| it == "identity" || it == "chunked")
        {
            true => Ok(self.body),
            false => Err(Uncertain("its body is compressed")),
        }
    }

    pub(super) fn whole_body(self) -> Result<&'a [u8], Unnamed> {
        let body = self.plain_body()?;
        self.body_is_whole.then_some(body).ok_or(NeedsBody)
    }

    /// The URL, and the body if it is short text.
    pub(super) fn shown(self) -> Result<String, Unnamed> {
        let url = quote(&format!("https://{}{}", self.host, self.head.uri));
        let is_short = self.body.len() <= SHOWN_BYTES;
        let body = match str::from_utf8(self.body) {
            _ if is_short && !self.body_is_whole => return Err(NeedsBody),
            Ok("") => return Ok(format!(r#"{{"url":{url}}}"#)),
            Ok(text) if is_short => match serde_json::from_str::<&RawValue>(text) {
                Ok(json) => json.get().to_owned(),
                Err(_) => quote(text),
            },
            _ => quote("(binary, or over 64 KiB)"),
        };
        Ok(format!(r#"{{"url":{url},"body":{body}}}"#))
    }
}
