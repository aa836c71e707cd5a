//! The HTTP headers in which the 2026 transport repeats parts of a request's body.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};

use super::link::Era;
use super::modern;
use crate::wire::{Field, Json, Message};

pub(super) const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
const METHOD: HeaderName = HeaderName::from_static("mcp-method");
const NAME: HeaderName = HeaderName::from_static("mcp-name");
/// Each level of a schema is scanned once for every level above it.
const DEEPEST: usize = 16;

/// A tool's parameter that is marked `x-mcp-header`.
pub(super) struct Mirrored {
    header: HeaderName,
    path: Vec<String>,
}

pub(super) fn parameters(tool: Json<'_>) -> Vec<Mirrored> {
    let mut found = Vec::new();
    let mut schemas = Vec::new();
    if memchr::memmem::find(tool.raw(), b"x-mcp-header").is_some() {
        schemas.push((tool.get("inputSchema"), Vec::new()));
    }
    while let Some((schema, path)) = schemas.pop() {
        for (key, property) in schema.get("properties").members() {
            let path = [path.clone(), vec![String::from_utf8_lossy(&key).into()]].concat();
            let name = property.get("x-mcp-header").string();
            if let Some(header) = name.and_then(|name| format!("mcp-param-{name}").parse().ok()) {
                found.push(Mirrored { header, path });
            } else if path.len() < DEEPEST {
                schemas.push((property, path));
            }
        }
    }
    found
}

/// Each header that applies to `request`, with what the body has for it.
fn standard(request: &Message) -> Vec<(HeaderName, Json<'_>)> {
    let version = request.field(Field::Meta).get(modern::VERSION_KEY);
    let mut expected = vec![(VERSION, version), (METHOD, request.method_json())];
    match &*request.method() {
        "tools/call" | "prompts/get" => expected.push((NAME, request.field(Field::Name))),
        "resources/read" => expected.push((NAME, request.params().get("uri"))),
        "tasks/get" | "tasks/update" | "tasks/cancel" => {
            expected.push((NAME, request.params().get("taskId")))
        }
        _ => {}
    }
    expected
}

fn custom<'a>(request: &'a Message, mirrored: &[Mirrored]) -> Vec<(HeaderName, Json<'a>)> {
    let value = |path: &[String]| {
        path.iter()
            .fold(request.field(Field::Arguments), |json, key| json.get(key))
    };
    mirrored
        .iter()
        .map(|parameter| (parameter.header.clone(), value(&parameter.path)))
        .collect()
}

/// The headers for sending `request` on.
pub(super) fn headers(
    request: &Message,
    era: Era,
    mirrored: &[Mirrored],
) -> Vec<(HeaderName, HeaderValue)> {
    if era == Era::Legacy {
        return Vec::new();
    }
    let all = standard(request)
        .into_iter()
        .chain(custom(request, mirrored));
    all.filter_map(|(name, value)| Some((name, encode(&text(value)?)?)))
        .collect()
}

pub(super) fn check_standard(request: &Message, headers: &HeaderMap) -> Result<(), String> {
    check(standard(request), headers)
}

pub(super) fn check_custom(
    request: &Message,
    headers: &HeaderMap,
    mirrored: &[Mirrored],
) -> Result<(), String> {
    check(custom(request, mirrored), headers)
}

fn check(expected: Vec<(HeaderName, Json<'_>)>, headers: &HeaderMap) -> Result<(), String> {
    for (name, value) in expected {
        let mut sent = headers.get_all(&name).iter();
        let problem = match (sent.next().map(decode), text(value)) {
            _ if sent.next().is_some() => "is repeated",
            (None, None) => continue,
            (None, Some(_)) => "is missing",
            (Some(None), _) => "is not ASCII, or not valid base64",
            (Some(Some(sent)), Some(body)) if sent == body => continue,
            (Some(Some(sent)), Some(body))
                if value.is_number() && sent.parse::<f64>() == body.parse() =>
            {
                continue;
            }
            (Some(Some(_)), _) => "does not match the body",
        };
        return Err(format!(
            "Header mismatch: the header {name} {problem}. The call did not run."
        ));
    }
    Ok(())
}

fn text(value: Json<'_>) -> Option<String> {
    match value.raw() {
        [b'"', ..] => value.string().map(String::from),
        [b't' | b'f' | b'-' | b'0'..=b'9', ..] => String::from_utf8(value.raw().to_vec()).ok(),
        _ => None,
    }
}

fn wrapped(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

fn encode(text: &str) -> Option<HeaderValue> {
    let plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    if plain && text.trim() == text && wrapped(text).is_none() {
        return text.parse().ok();
    }
    format!("=?base64?{}?=", STANDARD.encode(text)).parse().ok()
}

fn decode(value: &HeaderValue) -> Option<String> {
    let text = value.to_str().ok()?;
    wrapped(text).map_or(Some(text.into()), |coded| {
        String::from_utf8(STANDARD.decode(coded).ok()?).ok()
    })
}
