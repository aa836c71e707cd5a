//! The requests that need no verdict: the handshake, a ping, discovery and the lists.

use crate::hosted::failure::{Cause, Failure, Fate};
use crate::hosted::gate::era::translate;
use crate::hosted::gate::permit::{Exemption, Permit};
use crate::hosted::gate::refusal::Refusal;
use crate::hosted::gate::reply::filter;
use crate::hosted::gate::request::Request;
use crate::hosted::gate::state::State;
use crate::hosted::reply::Reply;
use crate::hosted::upstream;
use crate::wire::era::{LEGACY_VERSIONS, MODERN_VERSION};
use crate::wire::{Era, Json, Message, Method, quote, rpc};

/// The server was opened once, so a client's `initialize` is answered from that.
pub(in crate::hosted::gate) async fn initialize(
    gate: &State,
    request: &Request,
) -> Result<Reply, Refusal> {
    let connection = gate.connection_for(request).await?;
    let handshake = connection
        .handshake()
        .ok_or(Cause::Moved.with(Fate::NotRun))?;
    let asked = request.message.params().get("protocolVersion").string();
    let asked = asked
        .as_deref()
        .filter(|version| LEGACY_VERSIONS.contains(version));
    let (result, newest) = match handshake.era {
        Era::Legacy => (
            handshake.response.result().raw().to_vec(),
            &*handshake.version,
        ),
        Era::Modern => (
            translate::initialize_result(handshake, &gate.context.slug),
            LEGACY_VERSIONS[LEGACY_VERSIONS.len() - 1],
        ),
    };
    let version = asked.map_or(newest, |asked| asked.min(newest));
    let mut result = Json::new(&result).with(&["protocolVersion"], quote(version).as_bytes());
    // A grant can change the lists even where the server never would.
    for list in ["tools", "prompts", "resources"] {
        if handshake.capabilities().get(list).is_object() {
            result = Json::new(&result).with(&["capabilities", list, "listChanged"], b"true");
        }
    }
    gate.reply(request, handshake.response.with(&["result"], &result)?)
        .await
}

pub(in crate::hosted::gate) async fn relay(
    gate: &State,
    request: &Request,
) -> Result<Reply, Refusal> {
    match upstream::retry(|| send(gate, request), Refusal::failure).await {
        Ok(response) => gate.reply(request, response).await,
        Err(refusal) => while_revoked(gate, request).ok_or(refusal),
    }
}

async fn send(gate: &State, request: &Request) -> Result<Message, Refusal> {
    let (connection, origin) = (gate.connection_for(request).await?, &request.origin);
    let message = translate::request(
        &gate.grants.current(),
        request,
        &connection,
        request.message.clone(),
    )?;
    let permit = Permit::exempt(Exemption::Open, message.clone()).ok_or(Refusal::NoSuchMethod)?;
    let (method, translated) = (message.known(), translate::applies(request, &connection));
    if method == Method::ListTools {
        let listing =
            upstream::list_for_client(&connection, |cursor| page(&message, cursor), origin).await?;
        let tools = filter::tools(&gate.grants.current(), &connection, listing)?;
        return Ok(if translated {
            translate::response(tools)?
        } else {
            tools
        });
    }
    // The modern era has no such requests.
    if translated && !method.is_list() {
        if let Some(uri) = message
            .params()
            .get("uri")
            .string()
            .filter(|_| method == Method::Unsubscribe)
        {
            gate.follows.remove(&uri);
        }
        return Ok(rpc::parse(rpc::result(message.id(), b"{}"))?);
    }
    let response = connection.request(permit, &[], Some(origin)).await?;
    if method == Method::Discover && response.result().is_object() {
        // A server may speak more versions than we relay.
        let versions = format!("[{}]", quote(MODERN_VERSION));
        return Ok(response.with(&["result", "supportedVersions"], versions.as_bytes())?);
    }
    Ok(filter::page(
        &gate.grants.current(),
        &connection,
        method,
        response,
    )?)
}

fn page(listing: &Message, cursor: Option<String>) -> Result<Permit, Failure> {
    let request = match cursor {
        Some(cursor) => listing.with(&["params", "cursor"], quote(&cursor).as_bytes())?,
        None => listing.clone(),
    };
    Permit::exempt(Exemption::Open, request).ok_or(Cause::NoResponse.with(Fate::NotRun))
}

/// A server of which nothing is granted is stopped. Its clients must still drop its tools, and
/// stay for the next grant.
fn while_revoked(gate: &State, request: &Request) -> Option<Reply> {
    let result = match (request.message.known(), request.era) {
        _ if gate.grants.current().policy.usable() => return None,
        (Method::Ping, Era::Legacy) => "{}",
        (Method::ListTools, Era::Legacy) => r#"{"tools":[]}"#,
        (Method::ListTools, Era::Modern) => {
            r#"{"resultType":"complete","tools":[],"ttlMs":0,"cacheScope":"private"}"#
        }
        _ => return None,
    };
    Some(Reply::result(request.message.id(), result))
}
