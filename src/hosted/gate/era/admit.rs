//! Holds a request to its server's era, and to the client features that are on.

use crate::hosted::gate::grant::Grant;
use crate::hosted::gate::refusal::Refusal;
use crate::hosted::gate::request::Request;
use crate::wire::era::{CAPABILITIES_KEY, MODERN_VERSION, VERSION_KEY};
use crate::wire::{Era, Field, Invalid, Json, Message, Method, folded};

/// Each client feature, the request that uses it, and a key that only its answers have.
const FEATURES: [(&str, Method, &str); 3] = [
    ("elicitation", Method::Elicit, "action"),
    ("sampling", Method::Sample, "model"),
    ("roots", Method::ListRoots, "roots"),
];

pub(in crate::hosted::gate) fn validate(request: &Request, server: Era) -> Result<(), Refusal> {
    let Request {
        message, headers, ..
    } = request;
    let headers = match (request.era, server, headers) {
        (Era::Modern, Era::Legacy, _) => return Err(Refusal::LegacyServer),
        // A client that opens a session is translated.
        (Era::Legacy, Era::Modern, _)
            if request.capabilities.is_none() && message.known() != Method::Initialize =>
        {
            let requested = message.params().get("protocolVersion").string();
            let header = headers.as_ref().and_then(|headers| headers.version());
            return Err(Refusal::ModernServer(
                requested.as_deref().or(header).map(String::from),
            ));
        }
        (Era::Modern, Era::Modern, Some(headers)) => headers,
        _ => return Ok(()),
    };
    let meta = message.field(Field::Meta);
    let version = meta.get(VERSION_KEY).string();
    let version = version.filter(|_| meta.get(CAPABILITIES_KEY).is_object());
    let version = version.ok_or(Refusal::MissingMeta)?;
    headers.check_standard(message).map_err(Refusal::Header)?;
    if version != MODERN_VERSION {
        return Err(Refusal::UnsupportedVersion(version.into()));
    }
    Ok(())
}

/// Hides from the server the client's features that are off. This and the next also apply to a
/// legacy request, since a server of both eras might read them there.
pub(in crate::hosted::gate) fn narrow(
    grant: &Grant,
    request: &Message,
) -> Result<Message, Invalid> {
    let declared = request.field(Field::Meta).get(CAPABILITIES_KEY);
    let permitted = |key: &[u8]| {
        let key = folded(&String::from_utf8_lossy(key));
        !off(grant).any(|(feature, ..)| feature == key)
    };
    if declared.members().iter().all(|(key, _)| permitted(key)) {
        return Ok(request.clone());
    }
    request.with(
        &["params", "_meta", CAPABILITIES_KEY],
        &declared.retain(permitted),
    )
}

/// A client can send answers that nobody asked for, such as roots that widen a server.
pub(in crate::hosted::gate) fn check_answers(
    grant: &Grant,
    request: &Message,
) -> Result<(), Refusal> {
    let answers = request.field(Field::InputResponses).members();
    let keys = answers.iter().flat_map(|(_, answer)| answer.members());
    let keys = Vec::from_iter(keys.map(|(key, _)| folded(&String::from_utf8_lossy(&key))));
    let used = off(grant).find(|(.., sign)| keys.iter().any(|key| key == sign));
    used.map_or(Ok(()), |(feature, ..)| Err(Refusal::AnswersWith(feature)))
}

pub(in crate::hosted::gate) fn needs_input(response: &Message) -> bool {
    response.field(Field::ResultType).is("input_required")
}

/// A result may not ask the client for something that the server was not offered.
pub(in crate::hosted::gate) fn check_questions(
    grant: &Grant,
    result: Json<'_>,
) -> Result<(), Refusal> {
    let questions = result.get("inputRequests").members();
    let asks = |method: Method| {
        questions
            .iter()
            .any(|(_, question)| question.get("method").is(method.name()))
    };
    let asked = off(grant).find(|(_, method, _)| asks(*method));
    asked.map_or(Ok(()), |(feature, ..)| Err(Refusal::AsksFor(feature)))
}

fn off(grant: &Grant) -> impl Iterator<Item = (&'static str, Method, &'static str)> {
    FEATURES
        .into_iter()
        .filter(|(_, method, _)| !grant.may_ask(*method))
}
