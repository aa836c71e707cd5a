//! Gives a request its names, under which the rules decide it. It does no I/O.
//!
//! A request that the service might read as another than we do gets no name at all: a rule that
//! denies the other would not hold it back.

mod aws;
mod git;
mod graphql;
#[cfg(test)]
mod tests;

use hyper::header::{CONNECTION, CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, UPGRADE};
use hyper::http::request::Parts;
use memchr::memmem;
use percent_encoding::percent_decode_str;
use serde_json::value::RawValue;
use url::form_urlencoded;

pub(super) use self::git::Push;
use crate::wire::quote;

/// The most fields or refs that one request may have. Each can be a question.
const MOST_NAMES: usize = 1000;
/// A longer body is not shown in a question.
const SHOWN_BYTES: usize = 64 << 10;
const FORM: &str = "application/x-www-form-urlencoded";
pub(super) const NPM_AUDITS: [&str; 3] = [
    "/-/npm/v1/security/advisories/bulk",
    "/-/npm/v1/security/audits",
    "/-/npm/v1/security/audits/quick",
];

#[derive(Debug, Clone, Copy)]
pub(super) enum Api<'a> {
    /// GitHub or GitLab. `git` is true on the host that serves repositories.
    Forge {
        git: bool,
    },
    /// With the path of the registry, which has no final `/`.
    Npm {
        base: &'a str,
    },
    Aws {
        service: &'a str,
        is_s3: bool,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub host: &'a str,
    pub head: &'a Parts,
    /// A header or the query asks for another method or path.
    pub overridden: bool,
    /// As much of it as has been read.
    pub body: &'a [u8],
    pub body_is_whole: bool,
}

#[derive(Debug, PartialEq)]
pub(super) struct Named {
    pub name: String,
    pub is_read: bool,
    /// A JSON object, for the question.
    pub arguments: String,
}

#[derive(Debug, PartialEq)]
pub(super) struct Classed {
    pub names: Vec<Named>,
    pub client: Client,
}

/// Who reads a refusal.
#[derive(Debug, PartialEq)]
pub(super) enum Client {
    Api,
    /// git, as it asks for the refs.
    GitRefs,
    GitFetch,
    GitPush(Push),
}

#[derive(Debug, PartialEq)]
pub(super) enum Unnamed {
    /// Try again with more of the body.
    NeedsBody,
    /// The text completes "it cannot be classed, since …".
    Uncertain(&'static str),
}

use Unnamed::{NeedsBody, Uncertain};

pub(super) fn classify(api: Api, request: Request) -> Result<Classed, Unnamed> {
    let method = request.method();
    if !["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"].contains(&method) {
        return Err(Uncertain("its method is not a usual one"));
    }
    if request.overridden {
        return Err(Uncertain("it overrides its method or path"));
    }
    if request.head.headers.contains_key(UPGRADE) {
        return Err(Uncertain("it asks for another protocol"));
    }
    if has_unstable_headers(&request.head.headers) {
        return Err(Uncertain(
            "it has two content types, or a header that a proxy would drop or rename",
        ));
    }
    if request.is_get() && !(request.body_is_whole && request.body.is_empty()) {
        return Err(match request.body {
            [] => NeedsBody,
            _ => Uncertain("it is a GET or HEAD with a body"),
        });
    }
    let path = path(request.head.uri.path())?;
    let names = match api {
        Api::Aws { service, is_s3 } => aws::names(service, is_s3, &path, request)?,
        Api::Npm { base } => {
            let audit = request.head.uri.path().strip_prefix(base);
            let is_audit = method == "POST" && audit.is_some_and(|it| NPM_AUDITS.contains(&it));
            vec![http(&path, is_audit, request)?]
        }
        Api::Forge { git } => {
            // Both services ignore the case of owners and repositories.
            let path = path.to_lowercase();
            if path.contains('\\') {
                return Err(Uncertain("its path has a backslash, which Rack reads as `/`"));
            }
            if git && let Some(classed) = git::classify(&path, request)? {
                return Ok(classed);
            }
            if git::may_be_its(&path, request) {
                return Err(Uncertain("it is not a fetch or a push as git sends one"));
            }
            match graphql::is_endpoint(&path, request) {
                true => graphql::names(request)?,
                false => vec![http(&path, false, request)?],
            }
        }
    };
    let client = Client::Api;
    Ok(Classed { names, client })
}

/// A body that loses its type on the way is read as a form, in which a JSON string can hide another
/// query. A proxy drops the headers that `Connection` names, and CGI's heirs read `_` as `-`.
fn has_unstable_headers(headers: &HeaderMap) -> bool {
    let values = headers.get_all(CONNECTION).iter();
    let mut options = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    let is_usual = |option: &[u8]| {
        let option = option.trim_ascii().to_ascii_lowercase();
        matches!(&*option, b"close" | b"keep-alive" | b"te")
    };
    let is_twin = |name: &str| {
        let spelling = name.replace('_', "-");
        spelling != name && (spelling.starts_with("content-") || spelling == "x-amz-target")
    };
    headers.get_all(CONTENT_TYPE).iter().count() > 1
        || !options.all(is_usual)
        || headers.keys().any(|name| is_twin(name.as_str()))
}

/// Decoded, and without empty segments.
fn path(sent: &str) -> Result<String, Unnamed> {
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

fn http(path: &str, is_audit: bool, request: Request) -> Result<Named, Unnamed> {
    if request.method() == "POST" && form_names_a_method(request)? {
        return Err(Uncertain("it overrides its method or path"));
    }
    Ok(Named {
        name: format!("{} {path}", request.method()),
        is_read: request.is_get() || is_audit,
        arguments: request.shown()?,
    })
}

/// Rails, on which both forges run, takes a form's `_method` for the method. It reads a body without
/// a type as a form.
fn form_names_a_method(request: Request) -> Result<bool, Unnamed> {
    Ok(match &*request.media_type() {
        FORM | "" => {
            let parts = request.whole_body()?.split(|&byte| byte == b';');
            let mut pairs = parts.flat_map(form_urlencoded::parse);
            pairs.any(|(name, _)| name.trim_matches([' ', '[', ']']) == "_method")
        }
        other if other.starts_with("multipart/") => {
            // In a quoted name, a backslash may stand before any letter.
            let mut body = request.whole_body()?.to_vec();
            body.retain(|&byte| byte != b'\\');
            let is_in_a_word = |at: usize| at > 0 && body[at - 1].is_ascii_alphanumeric();
            memmem::find_iter(&body, b"_method").any(|at| !is_in_a_word(at))
        }
        _ => false,
    })
}

impl<'a> Request<'a> {
    fn method(self) -> &'a str {
        self.head.method.as_str()
    }

    fn is_get(self) -> bool {
        matches!(self.method(), "GET" | "HEAD")
    }

    /// In lower case, and without spaces.
    fn content_type(self) -> String {
        let value = self.head.headers.get(CONTENT_TYPE);
        let value = String::from_utf8_lossy(value.map_or(b"", |value| value.as_bytes()));
        value.to_ascii_lowercase().replace([' ', '\t'], "")
    }

    fn media_type(self) -> String {
        let value = self.content_type();
        value.split([';', ',']).next().unwrap_or_default().into()
    }

    fn plain_body(self) -> Result<&'a [u8], Unnamed> {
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

    fn whole_body(self) -> Result<&'a [u8], Unnamed> {
        let body = self.plain_body()?;
        self.body_is_whole.then_some(body).ok_or(NeedsBody)
    }

    /// The URL, and the body if it is short text.
    fn shown(self) -> Result<String, Unnamed> {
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
