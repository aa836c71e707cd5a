//! Opens a server once, in the era that it speaks.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};

use super::connection::Connection;
use super::handshake::Handshake;
use super::observer::Sender;
use crate::hosted::failure::{Cause, Class, Failure, Fate};
use crate::hosted::gate::{Own, Permit};
use crate::wire::era::{LEGACY_VERSIONS, MODERN_VERSION, identity};
use crate::wire::rpc::{self, code};
use crate::wire::{Era, Message};

const LISTEN_AGAIN: Duration = Duration::from_secs(5);

/// The caller bounds the time. `initialize` goes first, since some older servers exit on
/// `server/discover`.
pub(super) async fn open(connection: &Arc<Connection>, era: Option<Era>) -> Result<(), Failure> {
    let handshake = match era {
        Some(Era::Legacy) => initialize(connection).await?,
        Some(Era::Modern) => discover(connection).await?,
        None => match initialize(connection).await {
            // A dual-era server that was merely unavailable for a moment must not end up modern.
            Err(refusal) if refusal.cause.class() == Class::BadReply => {
                discover(connection).await.map_err(|_| refusal)?
            }
            other => other?,
        },
    };
    let announced = ["tools", "prompts", "resources"]
        .into_iter()
        .filter(|list| handshake.announces(list));
    let changes = Value::from_iter(announced.map(|list| (format!("{list}ListChanged"), true)));
    let era = handshake.era;
    connection.opened(handshake);
    if era == Era::Legacy {
        connection.tell(Permit::initialized()?);
        restore(connection).await;
    } else if changes != json!({}) {
        let connection = connection.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = connection.ended() => {}
                () = watch_lists(&connection, changes) => {}
            }
        });
    }
    Ok(())
}

async fn initialize(connection: &Connection) -> Result<Handshake, Failure> {
    let [.., newest] = LEGACY_VERSIONS;
    let mut params = json!({
        "protocolVersion": newest,
        "capabilities": connection.capabilities(),
        "clientInfo": identity(),
    });
    let mut response = connection
        .ask(Era::Legacy, Own::Initialize, params.clone())
        .await?;
    // Servers from before elicitation had modes can refuse keys that they do not know.
    let is_modern = matches!(
        rpc::error_code(&response),
        code::NO_SUCH_METHOD | code::HEADER_MISMATCH | code::UNSUPPORTED_VERSION
    );
    if response.error().exists()
        && !is_modern
        && let Some(elicitation) = params["capabilities"].get_mut("elicitation")
    {
        *elicitation = json!({});
        let again = connection.ask(Era::Legacy, Own::Initialize, params).await;
        response = again
            .ok()
            .filter(|again| again.result().is_object())
            .unwrap_or(response);
    }
    let response = accepted(connection, Own::Initialize, &response)?;
    let version = response.result().get("protocolVersion").string();
    let version = version.unwrap_or(newest.into()).into();
    Ok(Handshake {
        era: Era::Legacy,
        version,
        response,
    })
}

async fn discover(connection: &Connection) -> Result<Handshake, Failure> {
    let response = connection
        .ask(Era::Modern, Own::Discover, json!({}))
        .await?;
    let response = accepted(connection, Own::Discover, &response)?;
    Ok(Handshake {
        era: Era::Modern,
        version: MODERN_VERSION.into(),
        response,
    })
}

fn accepted(connection: &Connection, own: Own, response: &Message) -> Result<Message, Failure> {
    if response.result().is_object() {
        // A copy, since the response holds a share of the budget and a read buffer.
        return Ok(rpc::parse(Bytes::copy_from_slice(response.bytes()))?);
    }
    let said = Some(response.error()).filter(|error| error.exists());
    let scrubber = &connection.settings.context.scrubber;
    let said = scrubber.excerpt(said.unwrap_or(response.result()).raw());
    Err(Cause::Refused(own.method(), said).with(Fate::NotRun))
}

async fn restore(connection: &Connection) {
    let settings = &connection.settings;
    for permit in settings.observer.to_restore() {
        let request = permit.message().clone();
        let again = connection.request(permit, &[], None).await;
        if again.is_ok_and(|response| response.error().exists()) {
            let method = request.method();
            let params = String::from_utf8_lossy(request.params().raw());
            (settings.context).notice(format!("refused `{method}` {params} after it was reopened"));
        }
    }
}

/// A modern server reports changes only to a listener, and the catalog and legacy clients need them
/// all the same. The inbox acts on the notifications.
async fn watch_lists(connection: &Connection, changes: Value) {
    loop {
        let params = json!({"notifications": changes});
        let end = connection.ask(Era::Modern, Own::WatchLists, params).await;
        if end.is_ok_and(|response| response.error().exists()) {
            return;
        }
        tokio::time::sleep(LISTEN_AGAIN).await;
        connection.catalog.invalidate();
    }
}
