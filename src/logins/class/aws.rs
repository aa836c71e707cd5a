//! Names a request to AWS. Its service is the signature's, which AWS checks.

use url::form_urlencoded;

use super::request::Unnamed::{self, Uncertain};
use super::request::{FORM, Named, Request, path};

pub(super) fn names(
    service: &str,
    is_s3: bool,
    path: &str,
    request: Request,
) -> Result<Vec<Named>, Unnamed> {
    let method = request.method();
    // These pass over any action that a request names, so it could name a harmless one.
    let action = match is_s3 || service == "execute-api" {
        true => None,
        false => action(path, request)?,
    };
    let name = match (action, bucket(request.host).filter(|_| is_s3)) {
        (Some(action), _) => format!("{service}:{action}"),
        (None, Some(bucket)) => {
            format!("{service}:{method} /{bucket}{}", path.trim_end_matches('/'))
        }
        (None, None) => format!("{service}:{method} {path}"),
    };
    let mut names = vec![name];
    if is_s3 {
        names.extend(copied(request)?.map(|source| format!("{service}:GET {source}")));
    }
    let arguments = request.shown()?;
    let named = |name| Named {
        name,
        is_read: false,
        arguments: arguments.clone(),
    };
    Ok(names.into_iter().map(named).collect())
}

/// The object that a copy within S3 reads.
fn copied(request: Request) -> Result<Option<String>, Unnamed> {
    const HEADER: &str = "x-amz-copy-source";
    let unusual = || Uncertain("it names the source of its copy in an unusual way");
    let query = request.head.uri.query().unwrap_or_default().as_bytes();
    if form_urlencoded::parse(query).any(|(name, _)| name.eq_ignore_ascii_case(HEADER)) {
        return Err(unusual());
    }
    match Vec::from_iter(request.head.headers.get_all(HEADER))[..] {
        [] => Ok(None),
        [source] => {
            let source = source.to_str().map_err(|_| unusual())?;
            path(source.split_once('?').map_or(source, |(path, _)| path)).map(Some)
        }
        _ => Err(unusual()),
    }
}

/// The bucket of `BUCKET.s3.REGION.amazonaws.com`, so that it has one name in both styles of URL.
fn bucket(host: &str) -> Option<&str> {
    let ends = [".s3.", ".s3-", ".s3express-"].map(|marker| host.rfind(marker));
    Some(&host[..ends.into_iter().max()??])
}

/// From `X-Amz-Target`, the parameter `Action`, or the path of Smithy's RPC protocol.
fn action(path: &str, request: Request) -> Result<Option<String>, Unnamed> {
    let targets = request.head.headers.get_all("x-amz-target").iter();
    let targets = targets.map(|target| String::from_utf8_lossy(target.as_bytes()));
    let last_word = |target: &str| target.rsplit('.').next().unwrap_or_default().to_owned();
    let mut actions = Vec::from_iter(targets.map(|target| last_word(&target)));
    let is_json_call =
        !actions.is_empty() && request.media_type().starts_with("application/x-amz-json");
    let is_rpc = request.head.headers.contains_key("smithy-protocol");
    // Some services take a form whatever its stated type, so any body at the root may be one.
    let may_be_form = request.media_type() == FORM || path == "/";
    let form = if may_be_form {
        request.whole_body()?
    } else {
        b""
    };
    let query = request.head.uri.query().unwrap_or_default().as_bytes();
    for (name, value) in form_urlencoded::parse(query).chain(form_urlencoded::parse(form)) {
        // A string in JSON may well hold a URL with such a parameter.
        let is_like = |it| path == "/" && !is_json_call && name.trim().eq_ignore_ascii_case(it);
        if name == "Action" {
            actions.push(value.into());
        } else if is_like("action") || is_like("operation") {
            return Err(Uncertain("it names its action in an unusual way"));
        }
    }
    let is_word = |it: &str| !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_alphanumeric());
    match (&actions[..], &Vec::from_iter(path.split('/'))[..]) {
        ([], ["", "service", _, "operation", action]) if is_rpc && is_word(action) => {
            Ok(Some((*action).into()))
        }
        ([], [.., "service", _, "operation", _]) => {
            Err(Uncertain("it names its action in an unusual way"))
        }
        ([], _) if path != "/" || request.is_get() => Ok(None),
        ([], _) if request.media_type() == "application/json" => Ok(None),
        ([action], _) if path == "/" && is_word(action) => Ok(actions.pop()),
        _ => Err(Uncertain(
            "it names no action, several, or one beside a path",
        )),
    }
}
