//! Gives a request its names, under which the rules decide it. It does no I/O.
//!
//! A request that the service might read as another than we do gets no name at all: a rule that
//! denies the other would not hold it back.

mod aws;
mod git;
mod graphql;
mod request;
#[cfg(test)]
mod tests;

use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderMap, UPGRADE};
use memchr::memmem;
use url::form_urlencoded;

use self::request::Unnamed::{NeedsBody, Uncertain};
pub(super) use self::request::{Classed, Client, Named, Push, Request, Unnamed};
use self::request::{FORM, path};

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
                return Err(Uncertain(
                    "its path has a backslash, which Rack reads as `/`",
                ));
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
