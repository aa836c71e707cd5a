//! What the 2026 era adds to a request, and how a client of the other era is turned away.

use hyper::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use super::failure::code;
use super::handshake::{LEGACY_VERSIONS, identity};
use super::link::Era;
use super::mirror;
use super::reply::{self, Reply};
use super::site::Site;
use crate::wire::{Field, Invalid, Json, Message, folded};

pub(super) const VERSION: &str = "2026-07-28";
pub(super) const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub(super) const LOG_LEVEL_KEY: &str = "io.modelcontextprotocol/logLevel";
pub(super) const SUBSCRIPTION_KEY: &str = "io.modelcontextprotocol/subscriptionId";
const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
const CLIENT_KEY: &str = "io.modelcontextprotocol/clientInfo";

/// Each client feature, the request that uses it, and a key that only its answers have.
const FEATURES: [(&str, &str, &str); 3] = [
    ("elicitation", "elicitation/create", "action"),
    ("sampling", "sampling/createMessage", "model"),
    ("roots", "roots/list", "roots"),
];

pub(super) fn meta(capabilities: Value) -> Value {
    json!({VERSION_KEY: VERSION, CLIENT_KEY: identity(), CAPABILITIES_KEY: capabilities})
}

pub(super) fn era_of(message: &Message, headers: &HeaderMap) -> Era {
    let header = headers.get(mirror::VERSION);
    let newer =
        header.is_some_and(|version| !LEGACY_VERSIONS.iter().any(|legacy| version == legacy));
    let declared = message.field(Field::Meta).get(VERSION_KEY).exists();
    // The header of an `initialize` is a wish, and the answer settles the version.
    if declared || (newer && !message.is("initialize")) {
        Era::Modern
    } else {
        Era::Legacy
    }
}

/// Makes a 2026 request of a bare one, such as a script sends.
pub(super) fn complete(request: &Message) -> Result<Message, Invalid> {
    let request = request.with(
        &["params", "_meta", VERSION_KEY],
        json!(VERSION).to_string().as_bytes(),
    )?;
    request.with(&["params", "_meta", CAPABILITIES_KEY], b"{}")
}

pub(super) fn validate(request: &Message, headers: &HeaderMap) -> Result<(), Reply> {
    let (id, meta) = (request.id(), request.field(Field::Meta));
    let version = meta
        .get(VERSION_KEY)
        .string()
        .filter(|_| meta.get(CAPABILITIES_KEY).is_object());
    let Some(version) = version else {
        let text = format!("Invalid params: _meta needs {VERSION_KEY} and {CAPABILITIES_KEY}.");
        return Err(Reply::bad_request(id, code::INVALID_PARAMS, &text));
    };
    mirror::check_standard(request, headers)
        .map_err(|text| Reply::bad_request(id, code::HEADER_MISMATCH, &text))?;
    if version != VERSION {
        return Err(unsupported(
            id,
            &version,
            &format!("Unsupported protocol version: this server speaks {VERSION}."),
        ));
    }
    Ok(())
}

/// For a client whose era is not the server's. A 2026 client falls back on this error.
pub(super) fn other_era(site: &Site, request: &Message, headers: &HeaderMap, server: Era) -> Reply {
    let (id, slug) = (request.id(), &site.slug);
    if server == Era::Legacy {
        let text = format!(
            "The MCP server \"{slug}\" was opened with `initialize` and speaks MCP 2025-11-25 or older. Send \
             `initialize`; or, if the server supports {VERSION}, set protocol = \"modern\" for it."
        );
        return Reply::bad_request(id, code::INVALID_REQUEST, &text);
    }
    let text = format!(
        "The MCP server \"{slug}\" speaks only MCP {VERSION} here, and this client does not. If \
         the server supports older versions, set protocol = \"legacy\" for it."
    );
    let header = headers
        .get(mirror::VERSION)
        .and_then(|version| version.to_str().ok());
    match request
        .params()
        .get("protocolVersion")
        .string()
        .as_deref()
        .or(header)
    {
        Some(requested) => unsupported(id, requested, &text),
        None => Reply::bad_request(id, code::HEADER_MISMATCH, &text),
    }
}

fn unsupported(id: Json<'_>, requested: &str, text: &str) -> Reply {
    with_data(
        id,
        code::UNSUPPORTED_VERSION,
        text,
        &json!({"supported": [VERSION], "requested": requested}),
    )
}

fn with_data(id: Json<'_>, code: i32, text: &str, data: &Value) -> Reply {
    let error = Json::new(&reply::error(id, code, text))
        .with(&["error", "data"], data.to_string().as_bytes());
    Reply {
        status: StatusCode::BAD_REQUEST,
        ..Reply::new(error.into())
    }
}

/// Hides from the server the client's features that `client_features` does not permit.
pub(super) fn narrow(site: &Site, request: Message) -> Result<Message, Invalid> {
    let declared = request.field(Field::Meta).get(CAPABILITIES_KEY);
    let permitted = |key: &[u8]| {
        let key = folded(&String::from_utf8_lossy(key));
        FEATURES
            .iter()
            .all(|(feature, method, _)| *feature != key || site.may_ask(method))
    };
    if declared.members().iter().all(|(key, _)| permitted(key)) {
        return Ok(request);
    }
    request.with(
        &["params", "_meta", CAPABILITIES_KEY],
        &declared.retain(permitted),
    )
}

/// A client can send answers that nobody asked for, such as roots that widen a server.
pub(super) fn forbidden_answer(site: &Site, request: &Message) -> Option<&'static str> {
    let answers = Some(request.field(Field::InputResponses))
        .filter(|json| json.exists())?
        .members();
    let keys = answers.iter().flat_map(|(_, answer)| answer.members());
    let keys: Vec<String> = keys
        .map(|(key, _)| folded(&String::from_utf8_lossy(&key)))
        .collect();
    let mut forbidden = FEATURES
        .iter()
        .filter(|(_, method, _)| !site.may_ask(method));
    forbidden
        .find(|(.., sign)| keys.iter().any(|key| key == sign))
        .map(|(feature, ..)| *feature)
}

pub(super) fn needs_input(response: &Message) -> bool {
    response.field(Field::ResultType).string().as_deref() == Some("input_required")
}

/// The error for a result that asks the client for something that it was not offered.
pub(super) fn forbidden_question(site: &Site, id: Json<'_>, response: &Message) -> Option<Reply> {
    if !needs_input(response) {
        return None;
    }
    let questions = response.result().get("inputRequests").members();
    let asks = |method: &str| {
        questions
            .iter()
            .any(|(_, q)| q.get("method").string().as_deref() == Some(method))
    };
    let (feature, ..) = FEATURES
        .iter()
        .find(|(_, method, _)| asks(method) && !site.may_ask(method))?;
    let text = format!(
        "Error: the MCP server \"{}\" needs {feature} to go on, which its client_features do not \
         include. The call did not finish. Go on without it.",
        site.slug
    );
    Some(with_data(
        id,
        code::MISSING_CAPABILITY,
        &text,
        &json!({"requiredCapabilities": {*feature: {}}}),
    ))
}

/// A server may speak more versions than we relay.
pub(super) fn discovered(response: Message) -> Result<Message, Invalid> {
    if !response.result().is_object() {
        return Ok(response);
    }
    response.with(
        &["result", "supportedVersions"],
        json!([VERSION]).to_string().as_bytes(),
    )
}
