//! The HTTP headers in which the 2026 transport repeats parts of a request's body.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};

use super::envelope::{Field, Message};
use super::era::{Era, VERSION_KEY};
use super::json::Json;
use super::method::Method;

pub(crate) const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub(crate) const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
const METHOD: HeaderName = HeaderName::from_static("mcp-method");
const NAME: HeaderName = HeaderName::from_static("mcp-name");
/// Each level of a schema is scanned once for every level above it.
const DEEPEST: usize = 32;

/// A tool's parameter that is marked `x-mcp-header`.
pub(crate) struct Mirrored {
    header: HeaderName,
    path: Vec<String>,
}

/// `None` if an annotation breaks the specification's rules, which makes the tool invalid.
pub(crate) fn parameters(tool: Json<'_>) -> Option<Vec<Mirrored>> {
    let mut found: Vec<Mirrored> = Vec::new();
    // Each schema, with its path if that consists only of `properties`.
    let mut schemas = vec![(tool.get("inputSchema"), Some(Vec::new()), 0)];
    while let Some((schema, path, depth)) = schemas.pop() {
        if memchr::memmem::find(schema.raw(), b"x-mcp-header").is_none() {
            continue;
        }
        let depth = Some(depth + 1).filter(|depth| *depth <= DEEPEST)?;
        schemas.extend(schema.items().into_iter().map(|item| (item, None, depth)));
        for (key, value) in schema.members() {
            match &*key {
                b"x-mcp-header" => {
                    let name = value.string().filter(|name| !name.is_empty())?;
                    let header = format!("mcp-param-{name}").parse().ok()?;
                    let path = path.clone().filter(|path| !path.is_empty())?;
                    if !is_primitive(schema.get("type"))
                        || found.iter().any(|other| other.header == header)
                    {
                        return None;
                    }
                    found.push(Mirrored { header, path });
                }
                b"properties" => {
                    schemas.extend(value.members().into_iter().map(|(name, property)| {
                        let step = || vec![String::from_utf8_lossy(&name).into_owned()];
                        (
                            property,
                            path.clone().map(|path| [path, step()].concat()),
                            depth,
                        )
                    }))
                }
                // These hold data, not schemas.
                b"const" | b"default" | b"enum" | b"examples" => {}
                _ => schemas.push((value, None, depth)),
            }
        }
    }
    Some(found)
}

fn is_primitive(kind: Json<'_>) -> bool {
    let one = |kind: Json<'_>| {
        ["string", "integer", "boolean"]
            .iter()
            .any(|name| kind.is(name))
    };
    let kinds = kind.items();
    one(kind) || !kinds.is_empty() && kinds.into_iter().all(|kind| one(kind) || kind.is("null"))
}

/// Each header that applies to `request`, with what the body has for it.
fn standard(request: &Message) -> Vec<(HeaderName, Json<'_>)> {
    let version = request.field(Field::Meta).get(VERSION_KEY);
    let mut expected = vec![(VERSION, version), (METHOD, request.method_json())];
    match request.known() {
        Method::CallTool | Method::GetPrompt => expected.push((NAME, request.field(Field::Name))),
        Method::ReadResource => expected.push((NAME, request.params().get("uri"))),
        Method::GetTask | Method::UpdateTask | Method::CancelTask => {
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

/// The headers for sending `request` on. A legacy one has none.
pub(crate) fn outgoing(request: &Message, mirrored: &[Mirrored]) -> Vec<(HeaderName, HeaderValue)> {
    if Era::of(request, None) == Era::Legacy {
        return Vec::new();
    }
    let all = standard(request)
        .into_iter()
        .chain(custom(request, mirrored));
    all.filter_map(|(name, value)| Some((name, encode(&text(value)?)?)))
        .collect()
}

#[derive(Debug, thiserror::Error)]
#[error("Header mismatch: the header {0} {1}. The call did not run.")]
pub(crate) struct Mismatch(HeaderName, &'static str);

/// The `Mcp-*` headers that came with a request.
#[derive(Clone)]
pub(crate) struct McpHeaders(Vec<(HeaderName, HeaderValue)>);

impl McpHeaders {
    pub(crate) fn of(all: &HeaderMap) -> Self {
        let own = all
            .iter()
            .filter(|(name, _)| name.as_str().starts_with("mcp-"));
        Self(
            own.map(|(name, value)| (name.clone(), value.clone()))
                .collect(),
        )
    }

    pub(crate) fn version(&self) -> Option<&str> {
        self.named(VERSION).next()?.to_str().ok()
    }

    pub(crate) fn check_standard(&self, request: &Message) -> Result<(), Mismatch> {
        self.check(standard(request))
    }

    pub(crate) fn check_custom(
        &self,
        request: &Message,
        mirrored: &[Mirrored],
    ) -> Result<(), Mismatch> {
        self.check(custom(request, mirrored))
    }

    fn named(&self, name: HeaderName) -> impl Iterator<Item = &HeaderValue> {
        let named = self.0.iter().filter(move |(own, _)| *own == name);
        named.map(|(_, value)| value)
    }

    fn check(&self, expected: Vec<(HeaderName, Json<'_>)>) -> Result<(), Mismatch> {
        for (name, value) in expected {
            let mut sent = self.named(name.clone());
            let same_number = |a: &str, b: &str| value.is_number() && a.parse::<f64>() == b.parse();
            let problem = match (sent.next().map(decode), text(value)) {
                _ if sent.next().is_some() => "is repeated",
                (None, None) => continue,
                (None, Some(_)) => "is missing",
                (Some(None), _) => "is not ASCII, or not valid base64",
                (Some(Some(sent)), Some(body)) if sent == body || same_number(&sent, &body) => {
                    continue;
                }
                (Some(Some(_)), _) => "does not match the body",
            };
            return Err(Mismatch(name, problem));
        }
        Ok(())
    }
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
